"""rocprof's kernel traces and counter files as CSV: row by row, and as one record for each kernel and grid."""

import contextlib
import random
from array import array
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.columns import TableHeader, plain
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats import numbers
from gemmscope.formats.text import Unfinished
from gemmscope.model.recording import group_by

_KEPT_VALUES = 501  # size of the random sample that gives each series' median
_SERIES_LIMIT = 8000
_NUMBERS = (
    *(f"{size}_size{axis}" for size in ("grid", "workgroup") for axis in ("", "_x", "_y", "_z")),
    *("queue_id", "stream_id", "counter_value"),
)
_OLDER_NAMES = {
    "kernelname": "kernel_name",
    "beginns": "start_timestamp",
    "endns": "end_timestamp",
    "grd": "grid_size",
    "wgr": "workgroup_size",
    "gpu-id": "agent_id",
    "gpu_id": "agent_id",
    "queue-id": "queue_id",
}
V1, KERNEL_TRACE, COUNTERS = "rocprof-v1", "rocprofv3-kernel-trace", "rocprofv3-counters"
_TIME = ""  # the name of the series of durations, as opposed to a counter


@dataclass
class _Series:
    count: int = 0
    total: float = 0
    kept: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, value: float, chance: random.Random) -> None:
        self.count += 1
        self.total += value
        if len(self.kept) < _KEPT_VALUES:
            self.kept.append(value)
        elif (at := int(chance.random() * self.count)) < _KEPT_VALUES:
            self.kept[at] = value


def kernel_name(symbol: str) -> str:
    """Return the name without the suffix of a kernel descriptor, which only some of rocprof's files keep."""
    return symbol.removesuffix(".kd").removesuffix(" [clone .kd]")


def _whole(cell: str) -> int | None:
    # A spreadsheet may have grouped the digits. A time with an exponent has lost most of them, so it is rejected.
    if (value := fields.size(cell)) is None and cell and "e" not in cell.lower():
        with contextlib.suppress(ValueError):
            # Three digits after a lone mark are thousands, since the number has no fraction.
            return fields.size(str(round(numbers.parse_decimal(cell, lambda: "," if "." in cell else "."))))
    return value


class Dispatch(NamedTuple):
    kernel: str
    start_ns: int | None
    end_ns: int | None
    cells: dict[str, str]  # under rocprofv3's titles, in lower case


class DispatchRows(Reader):
    """A reader that finds the dispatch rows, and passes each to `add`."""

    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._header: TableHeader | None = None
        self._format = KERNEL_TRACE

    def add(self, dispatch: Dispatch) -> bool:
        """Take one dispatch, and return whether it had a usable value."""
        raise NotImplementedError

    def read(self, line: str) -> str | None:
        is_v1 = "kernelname" in (lower := line.lower()) and "endns" in lower
        if is_v1 or ("kernel_name" in lower and ("end_timestamp" in lower or "counter_value" in lower)):
            names, delimiter = TableHeader.of(line)
            if "kernel_name" not in (names := [_OLDER_NAMES.get(name, name) for name in names]):
                return None
            self._header = TableHeader(names, delimiter)
            self._format = V1 if is_v1 else COUNTERS if "counter_value" in names else KERNEL_TRACE
        elif not self._header or not self._read_row(line, self._header):
            return None
        return self._format

    def _read_row(self, line: str, header: TableHeader) -> bool:
        if isinstance(line, Unfinished) and header.delimiter in line:
            self.tally.cut_short()
        if not (row := header.row(line)):
            return False
        if odd := {name: row[name] for name in _NUMBERS if not row.get(name, "0").isdigit()}:
            row |= plain(odd, header.delimiter)
            row |= {name: str(_whole(row[name]) or "") for name in odd if name != "counter_value"}
        kernel = row.get("kernel_name", "").strip()
        start_ns, end_ns = _whole(row.get("start_timestamp", "")), _whole(row.get("end_timestamp", ""))
        if kernel and self.add(Dispatch(kernel_name(kernel) if self._format == V1 else kernel, start_ns, end_ns, row)):
            return True
        if not isinstance(line, Unfinished):
            self.tally.note("Rows without a kernel or a readable value were left out. Spreadsheets round times.")
        return False


class Rocprof(DispatchRows):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._series: dict[tuple[str, str, str], _Series] = {}  # by kernel, grid and counter
        self._chance = random.Random(0)

    def add(self, dispatch: Dispatch) -> bool:
        kernel, start_ns, end_ns, row = dispatch
        grid = row.get("grid_size") or "×".join(row.get(f"grid_size_{axis}", "") for axis in "xyz")
        if grid.endswith("×") and grid.strip("×"):  # its last size is cut off
            grid = next((y for x, y, _ in self._series if x == kernel and y.startswith(grid)), "")
        counter = row.get("counter_name", _TIME)
        value = fields.number(row.get("counter_value"))
        if counter == _TIME and start_ns is not None and end_ns is not None and end_ns >= start_ns:
            value = (end_ns - start_ns) / 1e3
        if value is None:
            return False
        key = (kernel, grid.strip(" ×"), counter)
        if key in self._series or len(self._series) < _SERIES_LIMIT:
            self._series.setdefault(key, _Series()).add(value, self._chance)
        else:
            self.tally.note(f"Only the first {_SERIES_LIMIT:,} combinations of kernel, grid and counter were kept.")
        return True

    def finish(self) -> None:
        for (kernel, grid), keys in group_by(lambda key: key[:2], self._series).items():
            counters = {key[2]: self._series[key] for key in keys}
            if "GRBM_GUI_ACTIVE" in counters:
                self.tally.note("On an MI300, GRBM_GUI_ACTIVE is the sum over its XCDs; divide by their number.")
            calls, times = max(series.count for series in counters.values()), counters.pop(_TIME, None)
            details = fields.known(
                grid=grid or None,
                total_us=times and round(times.total, 3),
                counters={name: median(series.kept) for name, series in counters.items()} or None,
            )
            time_us = round(median(times.kept), 4) if times else None
            self.tally.result(Record(kernel=kernel, time_us=time_us, calls=calls, details=details))
