"""The worker's candidates, identities and pins, against what the real hipBLASLt does."""

import pytest
from null_hip import calls
from test_real_overrides import record, revision

from commands import gemmscope
from gemmscope.external.tools import hipblaslt_override
from gemmscope.worker.problem import Gemm
from gemmscope.workflows import stored

SKINNY = Gemm(512, 32, 7168, "bf16", "T")
BRIEF = ("--data", "normal", "--budget", "1min")


@pytest.fixture(autouse=True)
def on_hipblaslt(machine):
    machine.variables |= {"FAKE_INSTANT": "1", "TORCH_BLAS_PREFER_CUBLASLT": "1"}


def flags(gemm):
    return "--shape", f"{gemm.m}x{gemm.n}x{gemm.k}", "--dtype", gemm.dtype, "--trans", gemm.trans_a + gemm.trans_b


@pytest.mark.parametrize("gemm", [SKINNY, Gemm(1000, 200, 304, "fp16")], ids=["skinny", "odd"])
def test_each_command_begins_with_the_candidates_of_a_fresh_process(machine, gemm):
    fresh = machine.fresh(calls.solutions, "hipblaslt", gemm, 16)
    indices, (own,) = [str(x.solution) for x in fresh], machine.fresh(calls.defaults, "hipblaslt", [gemm])
    default, *listed = machine.command("kernels", *flags(gemm))["kernels"]
    assert [(x["id"], x["kernel"]) for x in listed] == [(str(x.solution), x.launches[0].name) for x in fresh]
    assert len(listed) == 16
    assert (default["solution"], default["kernel"]) == (str(own.solution), own.launches[0].name)

    (arm,) = machine.command("run", *flags(gemm), *BRIEF, "--kernel", "alternative")["arms"]
    assert arm["solution"] in indices[1:]
    assert arm["time_us"] == pytest.approx(1e6 * min(x.seconds for x in fresh[1:]), rel=0.01)

    run_id = machine.command("tune", *flags(gemm), "--budget", "10s")["run_id"]
    screened = [x.id for x in stored.load(run_id, pytest.fail).meta.tuning[0].kernels]
    assert screened[:17] == ["default", *indices]
    assert len(set(screened)) == len(screened) > 17
    assert not (machine.folder / "profiled").exists()


@pytest.mark.parametrize("architecture", ["gfx90a"])
def test_two_solutions_of_one_name_are_told_apart_and_a_pin_of_either_is_verified(machine):
    offered = machine.fresh(calls.solutions, "hipblaslt", SKINNY, 16)
    one = offered[0]
    other = next(x for x in offered[1:] if x.launches[0].name == one.launches[0].name)
    summary = machine.command("run", *flags(SKINNY), *BRIEF, "--kernel", f"default,{other.solution}")
    (found,) = summary["comparisons"]
    assert len({arm["kernel"] for arm in summary["arms"]}) == 1
    assert found["verdict"] == "kernel_selection"
    said = f"solution {other.solution} in place of {one.solution}: Tensile 64×32×64 TN split-K 5 in place of"
    assert f"{said} Tensile 64×32×64 TN split-K 7" in found["evidence"][0]

    for slow, quick in ((one, other), (other, one)):
        # The slow one is the default, by a file of the user's.
        users = machine.folder / f"{slow.solution}.txt"
        users.write_text(hipblaslt_override.text(machine.fresh(revision), [record("hipblaslt", SKINNY, slow.solution)]))
        machine.variables["HIPBLASLT_TUNING_OVERRIDE_FILE"] = str(users)
        machine.variables["NULL_TORCH_QUICK"] = f"{quick.launches[0].name} {quick.launches[0].grid}"
        folder = machine.folder / f"pin-{quick.solution}"
        tuning = machine.command("tune", *flags(SKINNY), "--budget", "10s", "--pin", folder)["tuning"]
        ((problem,), (pin,)) = tuning["problems"], tuning["pins"]
        ran = {x["id"]: x for x in problem["kernels"]}
        assert (ran["default"]["solution"], problem["pick"]) == (str(slow.solution), str(quick.solution))
        assert ran["default"]["kernel"] == ran[problem["pick"]]["kernel"]
        assert pin["status"] == "verified"
        assert machine.fresh(calls.defaults, "hipblaslt", [SKINNY], **pin["variables"]) == [quick]


@pytest.mark.parametrize("architecture", ["gfx90a"])
def test_the_default_is_what_ran_and_a_pin_that_pytorchs_call_misses_is_ignored(machine):
    asked, sent = Gemm(1, 4096, 4096, "bf16", "T"), Gemm(1, 4096, 4096, "bf16", "N")
    would, did = machine.fresh(calls.defaults, "hipblaslt", [asked, sent])
    quick = machine.fresh(calls.solutions, "hipblaslt", asked, 2)[1].launches[0]
    machine.variables["NULL_TORCH_QUICK"] = f"{quick.name} {quick.grid}"
    tuning = machine.command("tune", *flags(asked), "--budget", "6s", "--pin", machine.folder / "pins")["tuning"]
    default = next(x for x in tuning["problems"][0]["kernels"] if x["id"] == "default")
    assert int(default["solution"]) == did.solution != would.solution
    assert [pin["status"] for pin in tuning["pins"]] == ["ignored"]


@pytest.mark.parametrize("architecture", ["gfx90a"])
def test_an_eager_arm_is_timed_without_the_log(machine):
    (arm,) = machine.command("run", *flags(SKINNY), *BRIEF, "--kernel", "default", "--launch", "eager")["arms"]
    assert (arm["solution"], arm["kernel"].count("+")) == (None, 1)


@pytest.mark.parametrize("architecture", ["gfx1100"])
def test_fp64_is_tuned_only_where_pytorch_sends_it(machine):
    arguments = ("tune", "--shape", "64", "--dtype", "fp64", "--device", "0", "--python", machine.python)
    assert "add `--library rocblas`" in gemmscope(*arguments, env=machine.environment, status=2).stderr


@pytest.mark.parametrize("architecture", ["gfx90a"])
def test_a_name_takes_one_line(machine):
    arguments = ("kernels", *flags(SKINNY), "--device", "0", "--python", machine.python)
    lines = gemmscope(*arguments, env=machine.environment).stdout.splitlines()
    assert (lines[2], len(lines)) == ("    Tensile 64×32×64 TN split-K 7", 1 + 3 + 2 * 16)
