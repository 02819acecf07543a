"""The real libraries obey the override files that gemmscope writes."""

import random
from dataclasses import asdict

import pytest
from null_hip import calls

from gemmscope.external.records import Record
from gemmscope.external.tools import hipblaslt_override, rocblas_override
from gemmscope.worker.problem import Gemm

SHAPES = (
    {"m": 8192, "n": 8192, "k": 8192, "trans_a": "T"},
    {"m": 512, "n": 32, "k": 7168, "trans_a": "T"},
    {"m": 4096, "n": 16, "k": 2048},
    {"m": 256, "n": 128, "k": 64, "trans_b": "T", "batch": 8},
    {"m": 1000, "n": 200, "k": 300, "trans_a": "T", "trans_b": "T", "lda": 320, "ldb": 256, "ldc": 1024},
)
DTYPES = {"hipblaslt": ("bf16", "fp16", "fp32", "fp64", "tf32", "fp8"), "rocblas": ("bf16", "fp16", "fp32", "fp64")}


def other_solutions(library):
    """For each problem that has one, a solution that launches something else than the default."""
    picks, chance = {}, random.Random(0)
    for gemm in (Gemm(dtype=dtype, **shape) for dtype in DTYPES[library] for shape in SHAPES):
        if offered := calls.solutions(library, gemm, 200):
            (default,) = calls.defaults(library, [gemm])
            if others := sorted(x for x in offered if x.launches != default.launches):
                picks[gemm] = chance.choice(others)
    return picks


def revision():
    return calls.hipblaslt().version().partition(" ")[2]


def record(library, gemm, solution):
    leading = {name: x.leading for name, x in zip(("lda", "ldb", "ldc"), gemm.layouts, strict=True)}
    types = "f8_r/f8_r/bf16_r/f32_r" if gemm.dtype == "fp8" else None
    return Record(library, **asdict(gemm) | leading, types=types, solution=str(solution), time_us=12.5)


@pytest.mark.parametrize("library", DTYPES)
def test_a_fresh_process_runs_each_pinned_solution(machine, library):
    machine.need(library)
    picks, path = machine.fresh(other_solutions, library), machine.folder / "override"
    assert {"bf16", "fp16"} <= {gemm.dtype for gemm in picks}
    records = [record(library, gemm, pick.solution) for gemm, pick in picks.items()]
    if library == "hipblaslt":
        path.write_text(hipblaslt_override.text(machine.fresh(revision), records))
        ran = machine.fresh(calls.defaults, library, [*picks], HIPBLASLT_TUNING_OVERRIDE_FILE=path)
        assert [x.solution for x in ran] == [pick.solution for pick in picks.values()]
    else:
        path.write_text(rocblas_override.text(records))
        ran = machine.fresh(calls.defaults, library, [*picks], ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH=path)
    assert [x.launches for x in ran] == [pick.launches for pick in picks.values()]
