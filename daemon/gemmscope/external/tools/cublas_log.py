"""What cuBLAS logs under CUBLAS_LOGINFO_DBG=1: a line for each call, and then one for each of its arguments."""

import re
from dataclasses import replace
from functools import lru_cache

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "cublas-log"
_CALL = re.compile(r"cuBLAS \(v([\d.]+)\) function \w+ (\w+)\(")
_GEMM = re.compile(r"cublas(?:([HSDCZ])g|G)emm(?:3m)?(?:Strided)?(Batched)?(Ex)?(?:_v2)?(?:_64)?")
_ARGUMENT = re.compile(
    r"\b(trans[ab]|[mnk]|ld[abc]|[ABC]type|computeType|batch(?:Count|Size)): type=[^;]*; val=(\w+)(\()?"
)
_PRECISIONS = {"H": "R_16F", "S": "R_32F", "D": "R_64F", "C": "C_32F", "Z": "C_64F"}


@lru_cache(4096)
def _record(precision: str | None, is_batched: bool, is_ex: bool, allows_tf32: bool, *given: str) -> Record | None:
    stated = dict(argument.split("=") for argument in given)
    element = _PRECISIONS.get(precision or "", "")
    named = {name: stated.get(name, "") for name in ("m", "n", "k", "lda", "ldb", "ldc")}
    named |= {f"trans{x}": stated.get(f"trans{x.lower()}", "").removeprefix("CUBLAS_OP_") for x in "AB"}
    for matrix in "abc":
        own = stated.get(f"{matrix.upper()}type", "").removeprefix("CUDA_")
        named[f"{matrix}_type"] = own if is_ex else element
    # Convert to cuBLASLt's spelling. Before CUDA 11, the compute type was a data type.
    compute = re.sub(r"^(CUBLAS_COMPUTE|CUDA_[RC]|[RC])_", "COMPUTE_", stated.get("computeType", element))
    if allows_tf32 and compute == "COMPUTE_32F" and named["a_type"] == "R_32F":
        compute = "COMPUTE_32F_FAST_TF32"
    named |= {
        "compute_type": compute,
        "batch_count": stated.get("batchCount", stated.get("batchSize", "")) if is_batched else "1",
    }
    return fields.gemm("cublas", named)


class CublasLog(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._routine: re.Match[str] | None = None
        self._arguments: list[str] = []
        self._allows_tf32 = self._is_whole = False

    def read(self, line: str) -> str | None:
        if "cuBLAS (v" in line and (call := _CALL.search(line)):
            self.finish()
            self.tally.fact("cublas_version", call[1])
            self._routine = _GEMM.fullmatch(call[2])
            if not self._routine and "gemm" in call[2].lower():
                self.tally.note(f"Calls of {call[2][:60]} were left out: they are not plain GEMMs.")
        elif not self._routine:
            return None
        elif ": type=" in line:
            if (argument := _ARGUMENT.search(line)) and (argument[3] or not isinstance(line, Unfinished)):
                self._arguments.append(f"{argument[1]}={argument[2]}")
            if len(self._arguments) > 20:  # the next call's first line must have been lost
                self._routine, self._arguments = None, []
        elif "MathMode=" in line and (not isinstance(line, Unfinished) or "_MATH" in line):
            self._allows_tf32, self._is_whole = "TF32" in line, True
            self.finish()
        elif "Time: " in line and " elapsed" in line:
            self._is_whole = True
        else:
            return None
        return FORMAT

    def finish(self) -> None:
        if routine := self._routine:
            record = _record(routine[1], bool(routine[2]), bool(routine[3]), self._allows_tf32, *self._arguments)
            if record and (self._is_whole or (record.ldc and record.batch and record.types)):
                self.tally.call(record, "api")
            else:
                self.tally.partial(record and replace(record, calls=1))
        self._routine, self._arguments, self._is_whole = None, [], False
