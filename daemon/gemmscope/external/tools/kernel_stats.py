"""The tables of calls and times for each kernel that `rocprofv3 --stats` and `nsys stats` write."""

import re

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.columns import TableHeader, plain
from gemmscope.external.tools.rocprof import kernel_name
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats.text import Unfinished

ROCPROF, NSYS = "rocprof-stats", "nsys-kernel-summary"
_NS_IN = {"ns": 1, "nsec": 1, "us": 1e3, "usec": 1e3, "ms": 1e6, "msec": 1e6, "s": 1e9, "sec": 1e9}
_TIME_TITLE = re.compile(r"(total_time|med)_\((\w+)\)")
# rocprof's tables of API calls, copies and domains have the same titles.
_NO_KERNEL = re.compile(r"(_*hip[A-Z]|hsa_|roctx[A-Z]|nccl[A-Z](?!evKernel|ernel))\w+|(MEMORY|KERNEL)_[A-Z_]+|\w+_API")
_GAP = re.compile(r"\s{2,}")  # between the columns that nsys prints for the terminal


def summary_record(kernel: str, calls: int, total_us: float, median_us: float | None = None) -> Record:
    """Return the record of a table's row. Its time is the median where there is one, as in a trace's records."""
    mean_us = round(total_us / calls, 4)
    details = {"total_us": round(total_us, 3), "mean_us": mean_us, "median_us": median_us}
    return Record(kernel=kernel, time_us=median_us or mean_us, calls=calls).with_details(**details)


class KernelStats(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._header: TableHeader | None = None
        self._is_aligned = False
        self._times: dict[str, tuple[str, float]] = {}  # the column title and ns per unit, for the total and the median

    def read(self, line: str) -> str | None:
        if "total" in (lower := line.lower()) and ("totaldurationns" in lower or "total time (" in lower):
            self._start(line)
        elif not (self._header and self._read_row(line, self._header)):
            return None
        return self._header and (ROCPROF if "calls" in self._header.names else NSYS)

    def _start(self, line: str) -> None:
        self._is_aligned = not any(mark in line for mark in ",;\t|")
        # Join titles of several words, since TableHeader would take the first word for a line prefix.
        joined = re.sub(r"(?i)(?<=\w) (?=\(|time)", "_", line)
        header = TableHeader(_GAP.split(joined.strip().lower()), ",") if self._is_aligned else TableHeader.of(joined)
        titles = filter(None, map(_TIME_TITLE.fullmatch, header.names))
        self._times = {x[1]: (x[0], _NS_IN[x[2]]) for x in titles if x[2] in _NS_IN}
        if "totaldurationns" in header.names:
            self._times["total_time"] = ("totaldurationns", 1)
        counts_calls = "calls" in header.names or "instances" in header.names
        self._header = header if counts_calls and "name" in header.names and "total_time" in self._times else None

    def _cells(self, line: str, header: TableHeader) -> dict[str, str]:
        if not self._is_aligned:
            return header.row(line)
        cells = _GAP.split(line.strip(), len(header.names) - 1)
        whole = len(cells) == len(header.names) and not isinstance(line, Unfinished)
        return dict(zip(header.names, cells, strict=True)) if whole else {}

    def _read_row(self, line: str, header: TableHeader) -> bool:
        if isinstance(line, Unfinished) and header.names[-1] == "name" and self._cells(line[:], header).get("name"):
            line = line[:]  # drop `Unfinished`: the name is the last column, so the figures are complete
        elif isinstance(line, Unfinished):
            self.tally.cut_short()
        cells = self._cells(line, header)
        kernel, row = cells.pop("name", ""), plain(cells, header.delimiter)
        if not any(map(fields.number, row.values())):
            return False
        calls = fields.size(row.get("calls") or row.get("instances"))
        times_us = {
            name: time * unit_ns / 1e3
            for name, (title, unit_ns) in self._times.items()
            if (time := fields.number(row.get(title))) is not None and time >= 0
        }
        if not (kernel and calls and "total_time" in times_us):
            self.tally.note("Rows without a kernel, a count or a readable time were left out.")
        elif _NO_KERNEL.fullmatch(kernel):
            self.tally.note("Rows of API calls and copies were left out. The kernels are in kernel_stats.csv.")
        elif kernel.lower() != "total":  # a spreadsheet's total row
            self.tally.result(summary_record(kernel_name(kernel), calls, times_us["total_time"], times_us.get("med")))
        return True
