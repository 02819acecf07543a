"""The Trace line of a matmul, which cuBLASLt and hipBLASLt write alike."""

import re
from functools import lru_cache

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import Tally
from gemmscope.formats.text import Unfinished

_HIPBLASLT_TYPES = {
    "R_16F": "f16_r",
    "R_16BF": "bf16_r",
    "R_32F": "f32_r",
    "R_64F": "f64_r",
    "R_8I": "i8_r",
    "R_32I": "i32_r",
    "R_8F_E4M3": "f8_r",
    "R_8F_E5M2": "bf8_r",
    "R_8F_E4M3_FNUZ": "f8_fnuz_r",
    "R_8F_E5M2_FNUZ": "bf8_fnuz_r",
    "COMPUTE_16F": "f16_r",
    "COMPUTE_32F": "f32_r",
    "COMPUTE_64F": "f64_r",
    "COMPUTE_32I": "i32_r",
    "COMPUTE_32XF": "xf32_r",
    "COMPUTE_32F_16F": "f32_f16_r",
    "COMPUTE_32F_16BF": "f32_bf16_r",
}
_DESCRIPTIONS = re.compile(
    r"Adesc=\[([^]]*)\] [^[]*Bdesc=\[([^]]*)\] [^[]*Cdesc=\[([^]]*)\] (?:[^[]*Ddesc=\[([^]]*)\] )?"
    r"[^[]*computeDesc=\[([^]]*)\](?: [^[]*algo=\[([^]]*)\])?"
)
_POINTER = re.compile(r"=0[xX]\w+")
_OTHER_WAY = {"N": "T", "T": "N", "C": "N"}


def _named(description: str) -> dict[str, str]:
    return {name.lower().replace("_", ""): value for name, _, value in (x.partition("=") for x in description.split())}


def call(line: str, library: str) -> Record | None:
    if not (match := _DESCRIPTIONS.search(line)):
        return None
    a, b, c, d, operation, algorithm = match.groups()
    return _record(library, a, b, c or d or "", _POINTER.sub("", operation), algorithm)


def note_broken(line: str, tally: Tally) -> None:
    """Note why a Trace line could not be read as a complete call."""
    if isinstance(line, Unfinished):
        tally.cut_short()
    else:
        tally.note("A Trace line is wrapped or shortened, and could not be read in full. Put each call on one line.")


@lru_cache(4096)
def _record(library: str, a_text: str, b_text: str, c_text: str, how: str, algorithm: str | None) -> Record | None:
    a, b, c, operation = map(_named, (a_text, b_text, c_text, how))
    # Defaults are left out of the line.
    trans_a, trans_b = (operation.get(name, "OP_N").removeprefix("OP_") for name in ("transa", "transb"))
    m, n, k = c.get("rows", ""), c.get("cols", ""), a.get("cols" if trans_a == "N" else "rows", "")
    a_by_rows, b_by_rows, c_by_rows = (x.get("order") == "ORDER_ROW" for x in (a, b, c))
    trans_a = _OTHER_WAY.get(trans_a, "") if a_by_rows != c_by_rows else trans_a
    trans_b = _OTHER_WAY.get(trans_b, "") if b_by_rows != c_by_rows else trans_b
    if c_by_rows:
        m, n, a, b, trans_a, trans_b = n, m, b, a, trans_b, trans_a
    types = [*(x.get("type", "") for x in (a, b, c)), operation.get("computetype", "")]
    if library == "hipblaslt":
        types = [_HIPBLASLT_TYPES.get(name, name) for name in types]
    named = {"transA": trans_a, "transB": trans_b, "m": m, "n": n, "k": k, "batch_count": c.get("batchcount", "1")}
    named |= {"lda": a.get("ld", ""), "ldb": b.get("ld", ""), "ldc": c.get("ld", "")}
    named |= zip(fields.TYPES, types, strict=True)
    return fields.gemm(library, named, solution=algorithm)
