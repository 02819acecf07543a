"""The file that ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH names, as rocblas-gemm-tune prints it. Fields go by position."""

import re
from collections.abc import Iterator, Sequence

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import Reader

FORMAT = "rocblas-override"
_SIZES = ("transA", "transB", "M", "N", "batch_count", "K", "alpha", "beta", "lda", "ldb", "ldc")
_STRIDES = ("stride_a", "stride_b", "stride_c")
_REST = ("input_type", "output_type", "compute_type", "solution_index")
_TYPE = re.compile(r"(b?f16|f32|f64|i8|i32|b?f8)_r|f(32|64)_c|[hsdcz]")
_RESERVED = 10  # from rocBLAS 5, indices -1 to -10 are its own kernels, and lower ones are Tensile's


def file_index(solution: str | None) -> int | None:
    """Convert a call's index to the form that every release reads from this file; None if it is not Tensile's."""
    index = fields.integer(solution) or 0
    return index if index > 0 else -index - _RESERVED if index < -_RESERVED else None


def text(pins: Sequence[Record]) -> str:
    """Return the file's text. It is for packed batches, and for beta 0 unless a pin's details give another."""
    lines = [",".join(_SIZES + _REST)]
    for pin in pins:
        row = fields.pin_cells(pin) | {"M": pin.m, "N": pin.n, "K": pin.k, "beta": f"{pin.details.get('beta', 0):g}"}
        if not (index := file_index(pin.solution)):
            raise ValueError(f"{pin.problem.label}: this file cannot pin solution {pin.solution}")
        row |= {"input_type": row["a_type"], "output_type": row["c_type"], "solution_index": index}
        if row["compute_type"] == "xf32_r":  # rocBLAS has no compute type for TF32, which is a mode of the handle
            row["compute_type"] = "f32_r"
        lines.append(",".join(str(row[name]) for name in _SIZES + _REST))
    return "".join(f"{line}\n" for line in lines)


def _faults(named: dict[str, str], prefix: str) -> Iterator[str]:
    if fields.has_padded_n(prefix, list(named.values())):
        yield fields.N_TAKEN_FOR_T
    yield from (f"{x} is not a whole number" for x in (*_SIZES[2:6], *_SIZES[8:]) if fields.size(named[x]) is None)
    yield from (
        f"{name} is {named[name]!r}, which is not the library's name of a type"
        for name in _REST[:3]
        if not _TYPE.fullmatch(named[name])
    )
    if not file_index(named["solution_index"]):
        yield f"it has no index above 0 or below -{_RESERVED}"


class RocblasOverride(Reader):
    _has_header = False

    def read(self, line: str) -> str | None:
        if "transA" in line and "input_type" in line:
            self._has_header = True
            return FORMAT
        if not (start := fields.ROW.search(line)):
            return None
        cells = line[start.start() :].split(",")
        names = {15: _SIZES + _REST, 18: _SIZES + _STRIDES + _REST}.get(len(cells))
        if not self._has_header and not (names and _TYPE.fullmatch(cells[-2].strip())):
            return None
        self.tally.loaded_as_is(line)
        row = f"The row {','.join(cells[:6])[:60]},..."
        if not names:
            self.tally.note_ignored(f"{row} is ignored: it has {len(cells)} fields, not 15 or 18.")
            return FORMAT
        named = dict(zip(names, cells, strict=False))
        if faults := list(_faults(named, line[: start.start()])):
            self.tally.note_ignored(f"{row} is ignored: {'; '.join(faults)}.")
        elif named["solution_index"].strip().startswith("-"):
            cause = f"its index is negative. For all releases, write {file_index(named['solution_index'])}"
            self.tally.note_ignored(f"{row} is ignored by releases before August 2026: {cause}.")
        named = {name: value.strip() for name, value in named.items()}
        named |= {"a_type": named["input_type"], "b_type": named["input_type"], "c_type": named["output_type"]}
        details = fields.known(beta=fields.number(named.get("beta")), ignored=bool(faults))
        if record := fields.gemm("rocblas", named, solution=fields.index(named.get("solution_index")), details=details):
            self.tally.result(record)
        return FORMAT
