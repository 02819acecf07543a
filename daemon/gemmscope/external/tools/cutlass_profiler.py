"""What cutlass_profiler prints: a block for each kernel, and the table that it appends or writes to `--output`."""

import re
from dataclasses import replace

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.columns import TableHeader, plain
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "cutlass-profiler"
_ENTRY = re.compile(r"\b(OperationKind|Operation|Disposition): +(\w[\w ]*)")
_ARGUMENT = re.compile(r"--(\w+)=(\S+)")
_RUNTIME = re.compile(r"\bRuntime: +(\S+) +ms")
_PROVIDER = re.compile(r"\bProvider: +(CUTLASS|cuBLAS|cuDNN)\b")
_CORRECT = {"passed": True, "incorrect": False, "failed": False}
_DTYPES = {"f64": "fp64", "f32": "fp32", "f16": "fp16", "e4m3": "fp8", "fe4m3": "fp8", "s8": "int8"}
_BY_ROWS = {"row": True, "t": True, "column": False, "n": False}
# The arguments that define the problem of a non-GEMM operation. The others describe the kernel.
_OF_PROBLEM = re.compile(
    r"[a-z]|(pad|stride|dilation)_[dhw]|activation|filter|output|batch_count|conv_(kind|mode)|\w*problem.sizes|\w+_mode"
)
_ARGUMENT_LIMIT = 200


def _gemm(named: dict[str, str]) -> Record | None:
    """Return the problem in column-major terms, in which a row-major output makes the operands change places."""
    m, n, k = (fields.size(named.get(name)) for name in "mnk")
    if m is None or n is None or k is None:
        return None
    operands = (named.get("a", ""), named.get("b", ""), named.get("d") or named.get("c", ""))
    (a, _, a_layout), (b, _, b_layout), (c, _, c_layout) = (text.lower().partition(":") for text in operands)
    is_swapped = _BY_ROWS.get(c_layout, False)
    if is_swapped:
        m, n, a, b, a_layout, b_layout = n, m, b, a, b_layout, a_layout
    trans_a, trans_b = (
        None if layout not in _BY_ROWS else "N" if _BY_ROWS[layout] == is_swapped else "T"
        for layout in (a_layout, b_layout)
    )
    dtype = f"{a}/{b}" if a and b and a != b else _DTYPES.get(a, a) or None
    if dtype == "fp32" and "tf32" in named["operation"]:
        dtype = "tf32"
    types = f"{a}/{b}/{c}/{named['accum'].lower()}" if a and b and c and named.get("accum") else None
    return Record(None, m, n, k, dtype, trans_a, trans_b, fields.size(named.get("batch_count", "1")), types=types)


def _other(named: dict[str, str]) -> Record:
    names = sorted(name for name in named if _OF_PROBLEM.fullmatch(name) and name != "split_k_mode" and named[name])
    words = [named.get("operationkind", ""), *(f"{name}={named[name]}" for name in names)]
    return Record(key=" ".join(words).lower() if names else None)


def _record(named: dict[str, str]) -> Record:
    problem = (_gemm(named) if named.get("operationkind", "").lower() == "gemm" else None) or _other(named)
    kernel, split_k = named["operation"], fields.size(named.get("split_k_slices"))
    return replace(
        problem,
        library=named.get("provider", "").lower() or "cutlass",
        solution=f"{kernel}, split-K {split_k}" if (split_k or 1) > 1 else kernel,
        kernel=kernel,
        time_us=fields.microseconds(named.get("runtime")),
        correct=_CORRECT.get(named.get("disposition", "").lower()),
        details=fields.known(split_k=split_k),
    )


class CutlassProfiler(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._block: dict[str, str] = {}
        self._header: TableHeader | None = None
        self._printed: set[tuple[object, ...]] = set()  # the table repeats the blocks before it

    def read(self, line: str) -> str | None:
        if "Provider: " in line and (provider := _PROVIDER.search(line)):
            self.finish()
            if self._header:  # a block after the table starts another run
                self._header, self._printed = None, set()
            self._block = {"provider": provider[1]}
            return None
        if "operationkind" in (lower := line.lower()) and "disposition" in lower:
            self.finish()
            self._header = TableHeader.of(line)
            return FORMAT
        if self._block:
            return self._read_entry(line)
        row = self._header.row(line) if self._header else None
        if not (self._header and row and row.get("operation")):
            return None
        self._add(plain(row, self._header.delimiter))
        return FORMAT

    def _read_entry(self, line: str) -> str | None:
        if runtime := _RUNTIME.search(line):
            self._block["runtime"] = runtime[1]
            self.finish()
        elif isinstance(line, Unfinished):
            return None
        elif entry := _ENTRY.search(line):
            self._block[entry[1].lower()] = entry[2].strip()
        elif (arguments := _ARGUMENT.findall(line)) and len(self._block) < _ARGUMENT_LIMIT:
            self._block = {name.lower(): value for name, value in arguments} | self._block
            return None
        else:
            return None
        return FORMAT

    def _add(self, named: dict[str, str]) -> None:
        record = _record(named)
        identity = (record.library, record.solution, record.problem, record.time_us)
        if not record.time_us:
            self.tally.note("Kernels without a time were left out: they did not run, or their output is cut short.")
        elif not (self._header and identity in self._printed) and self.tally.result(record) and not self._header:
            self._printed.add(identity)

    def finish(self) -> None:
        block, self._block = self._block, {}
        if "operation" in block:
            self._add(block)
