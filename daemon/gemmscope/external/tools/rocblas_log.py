"""What rocBLAS logs under ROCBLAS_LAYER, and the kernel names that Tensile prints under TENSILE_DB=0x8000.

The log holds the index that the caller passed. That is what ran only with `--algo 1` and an index other than 0 or -1.
"""

import re
from dataclasses import replace
from functools import lru_cache

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import BENCH, Reader
from gemmscope.formats.text import Unfinished

FORMAT = "rocblas-log"
_FUNCTION = re.compile(r"(?:rocblas_([hsdcz])?)?gemm(?:_strided)?(_batched)?(_ex)?(?:_64)?")
_PRECISIONS = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "c": "f32_c", "z": "f64_c"}
_KERNEL = re.compile(r"Running kernel: ((?:Custom_)?Cijk_\w+)")
_OVERRIDE_FAILURE = "One or more problem overrides failed to load"
_BACKEND = re.compile(r"rocblas_gemm_(\w+)_backend,")
_TRACE = re.compile(r"rocblas_\w*gemm\w*,[NTC],[NTC],.*")
_POINTER = re.compile(r"(?<=,)(?:0x[0-9a-f]+|[0-9A-F]{16})(?=,)")
_OPERAND = re.compile(r",@,(?:([a-z]\w+),)?(\d+)")


def _record(function: str, named: dict[str, str]) -> Record | None:
    if not (kind := _FUNCTION.fullmatch(function)):
        return None
    if not kind[3] and (precision := named.get("r") or _PRECISIONS.get(kind[1] or "")):
        named = dict.fromkeys(fields.TYPES, precision) | named
    index = fields.index(named.get("solution_index")) if named.get("algo") == "1" else None
    defaults = {"batch_count": ""} if kind[2] else {}
    return fields.gemm("rocblas", defaults | named, solution=None if index in ("0", "-1") else index)


@lru_cache(4096)
def _command(text: str, is_cut: bool) -> Record | None:
    named = fields.flags(text, is_cut)
    # A user's echoed command may lack ldc, which the library always logs.
    return _record(named.get("f", ""), named) if "ldc" in named or is_cut else None


@lru_cache(4096)
def _trace(text: str) -> Record | None:
    function, *cells = text.split(",")
    named = dict(zip(("transA", "transB", "m", "n", "k"), cells, strict=False))
    for matrix, (element, leading) in zip("abc", _OPERAND.findall(text), strict=False):
        named |= fields.known(**{f"ld{matrix}": leading, f"{matrix}_type": element or None})
    # The batch count comes before the compute type, or last.
    if types := [at for at, cell in enumerate(cells) if cell.endswith(("_r", "_c"))]:
        named |= zip(("compute_type", "algo", "solution_index"), cells[types[-1] :], strict=False)
        cells = cells[: types[-1]]
    if "batched" in function:
        named["batch_count"] = next((cell for cell in reversed(cells) if cell.isdigit()), "")
    return _record(function, named)


class RocblasLog(Reader):
    def read(self, line: str) -> str | None:
        is_cut = isinstance(line, Unfinished)
        if "Running kernel: " in line and (kernel := _KERNEL.search(line)):
            if is_cut:
                self.tally.cut_short()
            else:
                self.tally.name_kernel(kernel[1])
            return next(iter(self.tally.formats), "tensile-log")
        if _OVERRIDE_FAILURE in line:
            self.tally.note(f"rocBLAS said: {_OVERRIDE_FAILURE}.")
            return next(iter(self.tally.formats), FORMAT)
        if "rocblas" not in line:
            return None
        if (at := line.find("rocblas-bench -")) >= 0:
            self.tally.forget_call()  # other routines launch GEMM kernels too
            is_cut = is_cut and " --flags " not in line  # --flags comes last, and is not read
            self._add(_command(line[at:], is_cut), BENCH, 1, is_cut)
            return FORMAT if "./rocblas-bench -f " in line or "--ldc" in line or is_cut else None
        if "rocblas_function:" in line:
            named = fields.pairs(line[line.index("rocblas_function:") :])
            count = fields.size(named.get("call_count"))
            self._add(_record(named.get("rocblas_function", ""), named), "profile", count, not count)
        elif backend := _BACKEND.search(line):
            self.tally.fact(f"rocblas_{backend[1]}_backend", "used")
        elif trace := _TRACE.search(line):
            self._add(None if is_cut else _trace(_POINTER.sub("@", trace[0].strip())), "trace", 1, is_cut)
        else:
            return None
        return FORMAT

    def _add(self, record: Record | None, kind: str, count: int | None, is_cut: bool) -> None:
        if is_cut:
            self.tally.partial(record and replace(record, calls=count))
        elif record and count:
            self.tally.call(record, kind, count)
