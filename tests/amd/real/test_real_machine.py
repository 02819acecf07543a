"""The null runtime gives the other tests what they rely on."""

import pytest
from null_hip import calls

from gemmscope.worker.problem import Gemm


@pytest.mark.parametrize("library", ["hipblaslt", "rocblas"])
def test_a_run_goes_through_the_real_library_and_passes_its_check(machine, library):
    machine.need(library)
    gemm = Gemm(256, 128, 512, "bf16", "T")
    (default,) = machine.fresh(calls.defaults, library, [gemm])
    forced = machine.fresh(calls.solutions, library, gemm, 2)[-1]
    level = f"rocblas:{forced.solution}" if library == "rocblas" else forced.solution
    problem = ("--shape", "256x128x512", "--dtype", "bf16", "--trans", "TN", "--data", "normal", "--budget", "0.2s")
    arms = machine.command("run", *problem, "--library", library, "--kernel", f"default,{level}")["arms"]
    for arm, ran in zip(arms, (default, forced), strict=True):
        assert arm["correct"]
        assert arm["time_us"] == pytest.approx(ran.seconds * 1e6, rel=0.01)


@pytest.mark.parametrize("architecture", ["gfx90a"])
def test_solutions_that_share_a_name_can_differ_in_time(machine):
    offered = machine.fresh(calls.solutions, "hipblaslt", Gemm(512, 32, 7168, "bf16", "T"))
    names = {tuple(launch.name for launch in x.launches) for x in offered}
    assert len({(*(launch.name for launch in x.launches), x.seconds) for x in offered}) > len(names)
