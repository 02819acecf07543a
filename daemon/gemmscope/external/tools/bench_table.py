"""What hipblaslt-bench and rocblas-bench print: a banner, then a header and a row for each solution.

People also collect the rows under one header, and save that from a spreadsheet.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.columns import TableHeader, plain, split, without_prefix
from gemmscope.external.tools.tally import Reader
from gemmscope.formats.text import Unfinished
from gemmscope.worker.protocol import split_of

_BANNERS = {
    "hipblaslt_version": re.compile(r"hipBLASLt version: (\d+)"),
    "hipblaslt_revision": re.compile(r"hipBLASLt git version: ?(\S*)"),
    "rocblas_version": re.compile(r"rocBLAS version: (\S+)"),
}
_DEVICE = re.compile(r"Device ID (\d+) : (.*?) ?(gfx\w+)\S*")
_TARGET = re.compile(r"Target device ID is (\d+)")
_KERNEL_INFO = re.compile(r"--(Solution index|Solution name|kernel name): +(\S+)")
_OWN_HEADER = re.compile(r"(?<![\w,])transA,transB,.*-Gflops.*")
_SPELLINGS = {"transa": "transA", "transb": "transB"}
_CORE_CLOCK = re.compile(r"(lowest.)?avg.freq_?\d*")
# The tools give no verdict on their norm error, so fail any above this. Not even 8-bit rounding comes near it.
_GROSS_ERROR = 0.2
# Dense 16-bit TFLOP/s of each family's largest part, rounded up. The empty prefix stands for any GPU.
_PEAKS = {"gfx90a": 400, "gfx908": 200, "gfx90": 40, "gfx94": 1400, "gfx10": 50, "gfx11": 130, "gfx120": 200, "": 5000}


def _check(named: dict[str, str]) -> tuple[bool | None, float | None]:
    """Return whether the result is correct (None if unknown), and the mean error of one matrix."""
    errors = [fields.number(value) for name, value in named.items() if name.startswith("norm_error")]
    total = None if None in errors else max(filter(None, errors), default=0.0 if errors else None)
    # Both tools add up the errors of a batch's matrices.
    matrices = fields.size(named.get("batch_count", "1"))
    error = total / matrices if total is not None and matrices else None
    if "failed" in (named.get("atol"), named.get("rtol")) or None in errors or (error or 0) > _GROSS_ERROR:
        return False, error
    # A batch's printed tolerances stay those of its first matrices even if a later one fails, so prove nothing.
    return (matrices == 1 and fields.number(named.get("atol")) is not None) or None, error


def _clocks(named: dict[str, str]) -> dict[str, Any]:
    core = [mhz for name, value in named.items() if _CORE_CLOCK.fullmatch(name) and (mhz := fields.number(value))]
    memory = fields.number(named.get("avg-mclk", named.get("avg_mclk")))
    return fields.known(core_mhz=fmean(core) if core else None, mem_mhz=memory)


def _names(titles: Iterable[str]) -> list[str]:
    return [_SPELLINGS.get(name := title.strip().lower(), name) for title in titles]


def _is_impossible(record: Record, architecture: str) -> bool:
    if record.time_us is None or not record.problem.flop:
        return False
    peak = next(tflops for prefix, tflops in _PEAKS.items() if architecture.startswith(prefix))
    # Allow for overclocking, and for types narrower than 16 bits.
    ceiling = peak * (1.5 if record.dtype in ("fp64", "fp32", "tf32", "fp16", "bf16") else 6)
    return record.problem.flop > ceiling * 1e6 * record.time_us


class BenchTable(Reader):
    _library, _target = "hipblaslt", "0"
    _header: Sequence[str] = ()
    _saved: TableHeader | None = None  # the header of a saved table, if it is not in the tools' own form
    _record: Record | None = None
    _in_winner = _is_winner = False

    def read(self, line: str) -> str | None:
        if "-gflops" in (lower := line.lower()) and "transa" in lower:
            self.finish()
            self._library = "rocblas" if "rocblas-gflops" in lower else "hipblaslt"
            own = _OWN_HEADER.search(line)
            self._header, self._saved = (_names(own[0].split(",")), None) if own else ([], TableHeader.of(line))
            self._is_winner, self._in_winner = self._in_winner, False
        elif self._saved and (row := self._saved.row(line)):
            return self._read_saved(plain(row, self._saved.delimiter), isinstance(line, Unfinished))
        elif self._header and (start := fields.ROW.search(line)):
            return self._read_row(split(line[start.start() :], ","), isinstance(line, Unfinished))
        elif self._record and "--" in line and (info := _KERNEL_INFO.search(line)):
            self._record = self._described(self._record, info[1], info[2], isinstance(line, Unfinished))
        elif line.rstrip().endswith("Winner:"):
            self._in_winner = True
            return None
        else:
            return self._read_other(line)
        return f"{self._library}-bench"

    def _read_other(self, line: str) -> str | None:
        if isinstance(line, Unfinished):
            return None
        if " version: " in line or line.endswith(" version:"):
            for name, form in _BANNERS.items():
                if banner := form.search(line):
                    self.tally.fact(name, banner[1])
                    return f"{name.partition('_')[0]}-bench"
        elif "evice ID " in line:
            if target := _TARGET.search(line):
                self._target = target[1]
            elif (device := _DEVICE.search(line)) and device[1] == self._target:
                self.tally.fact("device", device[2])
                self.tally.fact("architecture", device[3])
        elif "NO solution found" in line:
            self.tally.note("hipblaslt-bench found no solution for a problem.")
            return "hipblaslt-bench"
        return None

    def _read_row(self, cells: list[str], is_cut: bool) -> str | None:
        header = self._header
        # Once the header has had its row, a shorter row belongs to another table.
        if not cells or len(cells) > len(header) or (self._record and len(cells) < len(header) and not is_cut):
            return None
        named = plain(dict(zip(header, cells, strict=False)), ",")
        if len(cells) < len(header) or (is_cut and not self._time_agrees(named, header[-1])):
            del named[header[len(cells) - 1]]
            self.tally.cut_short()
        if "batch_count" in header:
            named.setdefault("batch_count", "")
        return self._add(named)

    def _read_saved(self, row: dict[str, str], is_cut: bool) -> str | None:
        named = dict(zip(_names(row), map(str.lower, row.values()), strict=True))
        named |= {name: without_prefix(named.get(name, "")).upper() for name in _SPELLINGS.values()}
        if named["transA"] not in ("N", "T", "C"):
            return None
        if is_cut:
            named.popitem()
            self.tally.cut_short()
        return self._add(named)

    def _add(self, named: dict[str, str]) -> str:
        self.finish()
        correct, error = _check(named)
        gflops = fields.number(named.get(f"{self._library}-gflops"))
        record = fields.gemm(
            self._library,
            named,
            solution=fields.index(named.get("solution_index", named.get("soulution_index"))),
            time_us=fields.number(named.get("us")),
            correct=correct,
            error=error,
            details=fields.known(tflops=gflops and round(gflops / 1e3, 9)) | _clocks(named),
        )
        if not record:
            self.tally.note("Rows whose sizes could not be read were left out.")
        elif _is_impossible(record, self.tally.facts.get("architecture", "")):
            record.details["impossible"] = True
        if record and self._library == "rocblas":
            record = replace(record, kernel=self.tally.take_kernel())
        self._record = record
        return f"{self._library}-bench"

    def _time_agrees(self, named: dict[str, str], last_column: str) -> bool:
        """Return whether a time on an unfinished line has all its six digits, by checking it against the GFLOP/s."""
        record, time_us = fields.gemm(self._library, named), fields.number(named.get("us"))
        gflops = fields.number(named.get(f"{self._library}-gflops"))
        if last_column != "us" or not (record and record.problem.flop and time_us and gflops):
            return False
        return abs(record.problem.flop / 1e3 / gflops / time_us - 1) < 1e-5

    def _described(self, record: Record, name: str, value: str, is_cut: bool) -> Record:
        # A solution's name is its kernel's plus any launch settings, so it shows whether a cut kernel name is whole.
        if is_cut and not re.search(f"{re.escape(value[-12:])}(_WGM|$)", record.details.get("solution_name", "")):
            self.tally.cut_short()
            return record
        if name == "Solution name":
            return record.with_details(solution_name=value, split_k=split_of(value))
        return replace(record, kernel=value) if name == "kernel name" else replace(record, solution=fields.index(value))

    def finish(self) -> None:
        record, self._record = self._record, None
        if record and self._is_winner:
            self._is_winner = False
            self._mark_winner(record)
        elif record:
            self.tally.result(record)

    def _mark_winner(self, winner: Record) -> None:
        results = self.tally.results
        for at in reversed(range(len(results))):
            if (own := results[at]).problem != winner.problem:
                break
            if own.time_us == winner.time_us and len({own.solution, winner.solution} - {None}) < 2:
                results[at] = replace(own.with_details(best=True), solution=own.solution or winner.solution)
                return
        if winner.time_us is not None:
            self.tally.result(winner.with_details(best=True))
