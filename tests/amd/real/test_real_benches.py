"""Both real benches as jobs, and how their checks are judged.

rocblas-bench runs as gfx1100 alone: it reads all of an architecture's kernels at each start, and gfx90a's take 1.7 GB.
"""

import pytest
from null_hip import calls
from null_hip.build import CARDS

from commands import as_json, gemmscope
from gemmscope.worker.problem import Gemm

TOOLS = {"hipblaslt": "hipblaslt-bench", "rocblas": "rocblas-bench"}
BRIEF = "trial_time: 20ms\nbudget: 1ms\n"


def arguments(machine, library, gemm, **vary):
    machine.variables["PATH"] = f"{machine.programs}:/usr/bin:/bin"
    sizes = f"m: {gemm.m}, n: {gemm.n}, k: {gemm.k}, dtype: {gemm.dtype}, trans_a: {gemm.trans_a}, batch: {gemm.batch}"
    path = machine.folder / "experiment.yaml"
    path.write_text(f"{BRIEF}problem: {{{sizes}}}\nvary: { ({'tool': TOOLS[library]} | vary) }\n")
    return "run", path, "--no-probe"


def arms(machine, library, gemm, **vary):
    return as_json(*arguments(machine, library, gemm, **vary), env=machine.environment)["arms"]


@pytest.mark.parametrize(("library", "architecture"), [*(("hipblaslt", x) for x in CARDS), ("rocblas", "gfx1100")])
def test_one_wrong_matrix_of_a_batch_fails_its_solution_alone(machine, library):
    gemm = Gemm(64, 48, 128, "fp16", "T", batch=16)
    *_, right, wrong = sorted(machine.fresh(calls.solutions, library, gemm))
    machine.variables["NULLHIP_WRONG"] = str(wrong.solution)
    found = arms(machine, library, gemm, kernel=["default", right.solution, wrong.solution])
    assert [arm["correct"] for arm in found] == [True, True, False]
    for arm, ran in zip(found[1:], (right, wrong), strict=True):
        assert arm["solution"] == str(ran.solution)
        assert arm["kernel"] in [launch.name for launch in ran.launches]
    if library == "rocblas":
        assert len(found[1]["solution"]) == 10


@pytest.mark.parametrize(("library", "architecture"), [("hipblaslt", "gfx90a"), ("rocblas", "gfx1100")])
@pytest.mark.parametrize(
    ("dtype", "k", "batch"),
    [("bf16", 64, 128), ("fp32", 64, 128), ("fp32", 2048, 1), ("fp64", 600, 3), ("fp64", 601, 3)],
)
def test_a_right_result_passes_in_every_type_and_batch(machine, library, dtype, k, batch):
    (arm,) = arms(machine, library, Gemm(64, 64, k, dtype, batch=batch))
    assert arm["correct"], arm["error"]


@pytest.mark.parametrize("architecture", ["gfx1201"])
def test_hipblaslt_bench_has_the_fills_that_we_name_and_an_alternative(machine):
    fills = ["zeros", "normal", "rand_int", "trig_float", "special"]
    gemm = Gemm(256, 128, 512, "bf16")
    assert len({arm["factors"]["data"] for arm in arms(machine, "hipblaslt", gemm, data=fills)}) == len(fills)
    default, other = arms(machine, "hipblaslt", gemm, kernel=["default", "alternative"])
    assert other["correct"] and other["solution"] != default["solution"]


@pytest.mark.parametrize("architecture", ["gfx1100"])
def test_rocblas_bench_has_the_fills_that_we_name(machine):
    fills = ["zeros", "rand_int", "trig_float", "denorm"]
    assert len(arms(machine, "rocblas", Gemm(64, 64, 64, "fp16"), data=fills)) == len(fills)


@pytest.mark.parametrize("architecture", ["gfx1100"])
@pytest.mark.parametrize(
    ("library", "vary", "message"),
    [
        ("hipblaslt", {"kernel": 1}, "kernel 1 did not run"),
        ("hipblaslt", {"kernel": 1140851882}, "kernel 1140851882 did not run"),
        ("hipblaslt", {"data": "uniform"}, "cannot make uniform"),
        ("rocblas", {"kernel": 5}, "kernel 5 did not run"),
        ("rocblas", {"kernel": -1140851892}, "runs its default in place of -1140851892"),
    ],
)
def test_what_did_not_run_is_not_timed(machine, library, vary, message):
    words = arguments(machine, library, Gemm(64, 64, 256, "fp16"), **vary)
    assert message in " ".join(gemmscope(*words, env=machine.environment, status=2).stderr.split())


@pytest.mark.parametrize("architecture", ["gfx90a"])
def test_two_solutions_of_one_name_are_told_apart(machine):
    gemm = Gemm(512, 32, 7168, "bf16", "T")
    default, *others = machine.fresh(calls.solutions, "hipblaslt", gemm, 16)
    twin = next(x for x in others if x.launches[0].name == default.launches[0].name and x.launches != default.launches)
    words = arguments(machine, "hipblaslt", gemm, kernel=["default", twin.solution])
    first, second = as_json(*words, env=machine.environment)["arms"]
    assert (first["kernel"], first["solution"], second["solution"]) == (
        second["kernel"],
        *map(str, (default.solution, twin.solution)),
    )
    assert "split-K" in gemmscope("analyze", "last", env=machine.environment).stdout
