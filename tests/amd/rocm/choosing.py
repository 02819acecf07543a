"""The stand-in libraries' kernels, and which of them PyTorch's own call gets.

The files are read by the real parsers' rules, and silently ignored like them. Nothing here comes from gemmscope.
"""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

REVISION = "abc123"
VALIDATORS = {
    "PT_VERSION": "2.9.0",
    "HIPBLASLT_VERSION": f"100200-{REVISION}",
    "GCN_ARCH_NAME": "gfx942:sramecc+:xnack-",
}
FIRST = 140215
# The wrong one is the fastest. The hungry one has the fewest cycles, and loses more of its clock on random data.
WRONG, HUNGRY, BEST, SECOND = FIRST + 1, FIRST + 5, FIRST + 30, FIRST + 20
TWIN = FIRST + 3  # it has the default's name
_LT_COSTS = {WRONG: 0.5, HUNGRY: 0.8, BEST: 0.85, SECOND: 0.87}
_ROCBLAS_COSTS = (1.6, 0.5, 1.4, 1.2, 1.7, 1.25)  # the second is wrong
_LT_NAMES = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index".split(",")  # noqa: SIM905
_LT_PLACES = (0, 1, 3, 4, 5, 6, 17, 17, 19, 21, 34)  # in ROCm 6.4, which does not read B's type


class Call(NamedTuple):
    trans: str
    m: int
    n: int
    k: int
    batch: int
    leading: tuple


def call(left, right, out):
    """PyTorch is row-major, so the library's A is its right operand."""
    trans = "".join("N" if x.strides[2] == x.itemsize else "T" for x in (right, left))
    leading = tuple(max(x.strides[1:]) // x.itemsize for x in (right, left, out))
    return Call(trans, right.shape[2], left.shape[1], left.shape[2], len(out), leading)


def kernel(library, index, noisy):
    """Its name, and its time against that of hipBLASLt's default."""
    if index in (None, FIRST):
        cost = float(os.environ.get("FAKE_DEFAULT_COST", "1")) if library == "hipblaslt" else 1.5
        return f"Cijk_from_{library}", cost
    if library == "rocblas":
        place = index - 1 if index > 0 else -11 - index
        return f"Cijk_rocblas_{place}", _ROCBLAS_COSTS[place]
    cost = _LT_COSTS.get(index, 1 + (index - FIRST) / 50)
    return "Cijk_from_hipblaslt" if index == TWIN else f"Cijk_hipblaslt_{index}", cost * (
        1.12 if noisy and index == HUNGRY else 1
    )


def _lines(path):
    return Path(path).read_bytes().decode("latin-1").split("\n") if path and Path(path).is_file() else []


def _hipblaslt(x):
    lines = _lines(os.environ.get("HIPBLASLT_TUNING_OVERRIDE_FILE"))
    if lines[:1] != [f"Git Version: {REVISION}"]:
        return None
    wanted = [*x.trans, *map(str, (x.batch, x.m, x.n, x.k)), *["f32_r"] * 4]
    for before, line in zip(lines, lines[1:], strict=False):  # noqa: RUF007
        cells = line.split(",")
        if "FAKE_ROCM_6" in os.environ:
            row = [cells[place] for place in _LT_PLACES] if len(cells) == 37 else []
        else:
            named = [(name, cell) for name, cell in zip(before.split(","), cells, strict=False) if name in _LT_NAMES]
            row = [cell for _, cell in named] if [name for name, _ in named] == _LT_NAMES else []
        if row[:-1] == wanted and FIRST <= int(row[-1]) < FIRST + 40:
            return int(row[-1])
    return None


def _rocblas(x):
    wanted = [*x.trans, *map(str, (x.m, x.n, x.batch, x.k)), *["f32_r"] * 3]
    for cells in (line.split(",") for line in _lines(os.environ.get("ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH"))):
        # Most releases that list negative indices still drop them from this file.
        if len(cells) in (15, 18) and cells[:6] + cells[-4:-1] == wanted and int(cells[-1]) > 0:
            return int(cells[-1])
    return None


def _tunableop(x):
    if os.environ.get("PYTORCH_TUNABLEOP_ENABLED") != "1":
        return None
    name = os.environ.get("PYTORCH_TUNABLEOP_FILENAME", "tunableop_results.csv")
    path = name.replace("%d", "0", 1) if "%d" in name else "{0}0.{2}".format(*name.rpartition("."))
    rows = [line.split(",") for line in _lines(path)]
    if {row[1]: row[2] for row in rows if row[0] == "Validator"} != VALIDATORS:
        return None
    operator = f"Gemm{'StridedBatched' * (x.batch > 1)}TunableOp_float_{x.trans}"
    sizes = (x.trans.lower(), x.m, x.n, x.k, *("B", x.batch) * (x.batch > 1), "ld", *x.leading)
    for row in rows:
        if row[:2] == [operator, "_".join(map(str, sizes))]:
            _, library, index = row[2].split("_")
            return {"Hipblaslt": "hipblaslt", "Rocblas": "rocblas"}[library], int(index)
    return None


@cache
def solution(library, x):
    """The library that runs the call, and its index; None for its default."""
    return _tunableop(x) or (library, _hipblaslt(x) if library == "hipblaslt" else _rocblas(x))
