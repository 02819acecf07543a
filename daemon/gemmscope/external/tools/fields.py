"""Values as the libraries spell them, in commands, profiles and tables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gemmscope.external.records import Record

# A table row starts with its transposes. Putting the letter before the lookbehind makes a search far quicker.
ROW = re.compile(r"[NTC](?<![A-Za-z_,].) ?, ?[NTC] ?,")
TYPES = ("a_type", "b_type", "c_type", "compute_type")
_FLAG = re.compile(r" --?([A-Za-z]\w*) +((?:-\d|[\w.])\S*)")
_PAIR = re.compile(r"(?<!\w)(\w+):+[\"']?([\w.+-]+)[\"']?(?=[,}])")  # some builds print stray colons
N_TAKEN_FOR_T = "there is other text beside an N, which the library then takes for T"
_DTYPES = {
    **dict.fromkeys(("f64_r", "R_64F"), "fp64"),
    **dict.fromkeys(("f32_r", "R_32F"), "fp32"),
    **dict.fromkeys(("f16_r", "fp16_r", "R_16F"), "fp16"),
    **dict.fromkeys(("bf16_r", "R_16BF"), "bf16"),
    **dict.fromkeys(("f8_r", "f8_fnuz_r", "R_8F_E4M3"), "fp8"),
    **dict.fromkeys(("i8_r", "R_8I"), "int8"),
}
_AMD_TYPES = {
    "fp64": "f64_r/f64_r/f64_r/f64_r",
    "fp32": "f32_r/f32_r/f32_r/f32_r",
    "tf32": "f32_r/f32_r/f32_r/xf32_r",
    "fp16": "f16_r/f16_r/f16_r/f32_r",
    "bf16": "bf16_r/bf16_r/bf16_r/f32_r",
}


def flags(command: str, is_cut: bool = False) -> dict[str, str]:
    return dict(_FLAG.findall(command.rpartition(" ")[0] if is_cut else command))


def pairs(profile: str) -> dict[str, str]:
    """Return the values in a line of YAML that are complete, as a comma or brace after them shows."""
    return dict(_PAIR.findall("".join(profile.split())))


def integer(text: str | None) -> int | None:
    digits = (text or "").strip().removeprefix("-")
    return int(text or "") if digits.isascii() and digits.isdigit() and len(digits) < 19 else None


def size(text: str | None) -> int | None:
    return value if (value := integer(text)) is not None and value >= 0 else None


def index(text: str | None) -> str | None:
    return None if (value := integer(text)) is None else str(value)


def number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if value == 0 or 1e-100 < abs(value) < 1e100 else None


def microseconds(milliseconds: str | None) -> float | None:
    return None if (value := number(milliseconds)) is None else float(f"{value * 1e3:.12g}")


def known(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def dtype(a: str | None, b: str | None, compute: str | None) -> str | None:
    if not a or (b and a != b):
        return a and f"{a}/{b}"
    name = _DTYPES.get(a, a)
    return "tf32" if name == "fp32" and compute and ("xf32" in compute.lower() or "TF32" in compute) else name


def gemm(library: str, named: Mapping[str, str], **rest: Any) -> Record | None:
    """Return a record from values under hipBLASLt's and rocBLAS's names, or None without all three sizes."""
    m, n, k = (size(named.get(name, named.get(name.upper()))) for name in "mnk")
    if m is None or n is None or k is None:
        return None
    a, b, c = (named.get(f"{matrix}_type") for matrix in "abc")
    compute = named.get("compute_type", "").removeprefix("c_")
    transposes = (named.get(f"trans{matrix}", named.get(f"transpose{matrix}")) for matrix in "AB")
    trans_a, trans_b = (text if text in ("N", "T", "C") else None for text in transposes)
    return Record(
        *(library, m, n, k, dtype(a or named.get("d_type"), b, compute), trans_a, trans_b),
        batch=size(named.get("batch_count", "1")),
        lda=size(named.get("lda")),
        ldb=size(named.get("ldb")),
        ldc=size(named.get("ldc")),
        types=f"{a}/{b}/{c}/{compute}" if a and b and c and compute else None,
        **rest,
    )


def packed(record: Record) -> tuple[int | None, int | None, int | None]:
    """Return the leading dimensions without padding."""
    return (
        record.m if record.trans_a in ("N", None) else record.k,
        record.k if record.trans_b in ("N", None) else record.n,
        record.m,
    )


def leading(record: Record) -> tuple[int | None, int | None, int | None]:
    lda, ldb, ldc = packed(record)
    return record.lda or lda, record.ldb or ldb, record.ldc or ldc


def pin_cells(pin: Record) -> dict[str, object]:
    """Return a pin's cells, under the names that `gemm` reads. Raise ValueError if a tuning file cannot hold it."""
    types = (pin.types or _AMD_TYPES.get(pin.dtype or "", "")).split("/")
    if len(types) != 4 or not (pin.problem.flop and pin.trans_a and pin.trans_b) or index(pin.solution) is None:
        raise ValueError(f"{pin.problem.label}: a pin needs sizes, transposes, types and a solution index")
    cells: dict[str, object] = {"transA": pin.trans_a, "transB": pin.trans_b, "m": pin.m, "n": pin.n, "k": pin.k}
    cells |= zip(("lda", "ldb", "ldc"), leading(pin), strict=True)
    cells |= zip(TYPES, types, strict=True)
    return cells | {"batch_count": pin.batch or 1, "alpha": 1, "solution_index": pin.solution}


def has_padded_n(prefix: str, cells: Sequence[str]) -> bool:
    return (bool(prefix) and cells[0] == "N") or any(cell != "N" == cell.strip() for cell in cells[:2])
