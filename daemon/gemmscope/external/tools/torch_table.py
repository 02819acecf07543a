"""The table that `print(prof.key_averages().table())` of torch.profiler puts among a program's output."""

import re

from gemmscope.external.tools import fields
from gemmscope.external.tools.kernel_stats import summary_record
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "torch-profiler-table"
_GAP = re.compile(r"\s{2,}|\t")
_FIRST_TITLES = re.compile(r"Name\s+Self CPU")
_TIME = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)(us|ms|s)")
_US_IN = {"us": 1, "ms": 1e3, "s": 1e6}
_FOOTER = "Self CUDA time total: "
_ROUNDING = 0.01  # each time is printed with at least four digits


def _time_us(cell: str) -> float | None:
    return float(time[1]) * _US_IN[time[2]] if (time := _TIME.fullmatch(cell)) else None


class TorchTable(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._titles: list[str] = []
        self._prefix = re.compile("")
        self._on_host: set[str] = set()
        self._on_gpu: dict[str, tuple[int, float]] = {}  # calls and µs
        self._stated_us: float | None = None

    def read(self, line: str) -> str | None:
        if "# of Calls" in line and _FIRST_TITLES.search(line):
            self._start(line)
        elif not self._titles:
            return None
        elif _FOOTER in line:
            self._stated_us = _time_us(line.partition(_FOOTER)[2].strip())
        elif not self._read_row(line):
            return None
        return FORMAT

    def _start(self, line: str) -> None:
        if self._on_gpu:  # several tables usually repeat the same calls in another order, or are another rank's
            self.tally.note("Of several tables of torch.profiler, the last was read.")
        prefix, _, rest = line.partition("Name")
        self._titles = ["Name", *_GAP.split(rest.strip())]
        self._on_host, self._on_gpu, self._stated_us = set(), {}, None
        self._prefix = re.compile(re.sub(r"\d+", r"\\d+", re.escape(prefix.strip())))  # a rank or a time

    def _read_row(self, line: str) -> bool:
        prefix = self._prefix.match(text := line.lstrip())
        row = dict(zip(self._titles, _GAP.split(text[prefix.end() if prefix else 0 :].strip()), strict=False))
        calls, host_us = fields.size(row.get("# of Calls")), _time_us(row.get("CPU total", ""))
        if host_us is None:
            return False
        if isinstance(line, Unfinished) or not calls:
            self.tally.cut_short()
        elif host_us:
            self._on_host.add(row["Name"])
        elif (gpu_us := _time_us(row.get("Self CUDA", ""))) and self.tally.has_room(len(self._on_gpu)):
            earlier_calls, earlier_us = self._on_gpu.get(row["Name"], (0, 0.0))
            self._on_gpu[row["Name"]] = earlier_calls + calls, earlier_us + gpu_us
        return True

    def finish(self) -> None:
        # Keep only rows with no host time. An operator's row repeats its kernels' time, and an annotation has both a
        # host row and a GPU row.
        work = {x: row for x, row in self._on_gpu.items() if x not in self._on_host and "ProfilerStep" not in x}
        for name, (calls, total_us) in work.items():
            if not name.startswith(("Memcpy ", "Memset ")):
                self.tally.result(summary_record(name, calls, total_us))
        if self._titles and not work:
            self.tally.note("The table has no kernel: the profile is CPU-only, or row_limit left the kernels out.")
        if any(name.endswith("...") for name in work):
            self.tally.note("Kernels whose truncated names are equal count as one. Raise max_name_column_width.")
        if self._stated_us and work:
            share = sum(total_us for _, total_us in work.values()) / self._stated_us
            if share < 1 - _ROUNDING:
                self.tally.note(f"The rows hold {share:.0%} of the GPU's time. Print all with row_limit=-1.")
            elif share > 1 + _ROUNDING:
                self.tally.note("The rows hold more than the GPU's time, so some may be annotations, not kernels.")
