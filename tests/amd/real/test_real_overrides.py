"""The real libraries obey the override files that gemmscope writes."""

import random
from dataclasses import asdict

import pytest
from null_hip import calls

from gemmscope.external import tool_files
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


def respelt(text, **cells):
    version, header, row = text.splitlines()[:3]
    named = dict(zip(header.split(","), row.split(","), strict=True)) | cells
    return f"{version}\n{header}\n{','.join(named.values())}\n"


@pytest.mark.parametrize(
    ("architecture", "dtype", "spellings"),
    [
        ("gfx1201", "fp16", [{"compute_type": x} for x in ("c_f32_r", "s", "any")]),
        ("gfx1201", "fp16", [{"a_type": x} for x in ("h", "fp16_r", " f16_r")] + [{"transB": " N"}]),
        ("gfx1201", "tf32", [{"compute_type": x} for x in ("xf32_r", "c_xf32_r")]),
        ("gfx90a", "fp64", [{"compute_type": x} for x in ("d", "c_f64_r")]),
    ],
)
def test_inspect_names_the_rows_that_hipblaslt_ignores(machine, dtype, spellings):
    gemm, path = Gemm(512, 32, 7168, dtype, "T"), machine.folder / "override"
    pick = machine.fresh(calls.solutions, "hipblaslt", gemm, 2)[1]
    text = hipblaslt_override.text(machine.fresh(revision), [record("hipblaslt", gemm, pick.solution)])
    for cells in spellings:
        path.write_text(respelt(text, **cells))
        notes = tool_files.read(path, pytest.fail).notes
        held = machine.fresh(calls.defaults, "hipblaslt", [gemm], HIPBLASLT_TUNING_OVERRIDE_FILE=path) == [pick]
        assert held == all("by ROCm 6.4" in note for note in notes), cells


@pytest.mark.parametrize("architecture", ["gfx1100"])
def test_when_rocblas_warns_of_its_file(machine, capfd):
    gemm, path = Gemm(512, 32, 7168, "fp16", "T"), machine.folder / "override"
    pick = machine.fresh(calls.solutions, "rocblas", gemm)[0]
    good = rocblas_override.text([record("rocblas", gemm, pick.solution)])
    bad, unknown = good.replace("f32_r", "c_f32_r"), good.replace(f",{pick.solution}\n", ",999999\n")
    for text, warns in ((good + bad, False), (bad, True), (good + unknown, True)):
        path.write_text(text)
        machine.fresh(calls.defaults, "rocblas", [gemm], ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH=path)
        assert ("overrides failed to load" in capfd.readouterr().err) == warns


@pytest.mark.parametrize("architecture", ["gfx1100"])
def test_a_negative_index_becomes_the_one_that_rocblas_reads(machine):
    gemm, path = Gemm(512, 32, 7168, "fp16", "T"), machine.folder / "override"
    pick = machine.fresh(calls.solutions, "rocblas", gemm)[-1]
    tensile_index = pick.solution - 1  # which newer releases list as -index - 11
    path.write_text(rocblas_override.text([record("rocblas", gemm, -tensile_index - 11)]))
    (ran,) = machine.fresh(calls.defaults, "rocblas", [gemm], ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH=path)
    assert ran.launches == pick.launches != machine.fresh(calls.defaults, "rocblas", [gemm])[0].launches
