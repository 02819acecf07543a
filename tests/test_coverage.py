"""A quick part of benchmarks/coverage.py. Its bounds leave room for the chance in so few experiments."""

from statistics import mean

import numpy as np
import pytest

from gemmscope.analysis.measure.grouping import arm_groups
from simulated_gpu import Gpu, Kernel, Load
from simulated_study import FIGURES, LARGE_CLOCK, MIXED, experiment

VIEWS = ("with_cycles", "without_cycles")


@pytest.fixture(scope="module")
def outcomes(once):
    return once("outcomes", lambda: [experiment(seed) for seed in range(100, 160)])


@pytest.mark.parametrize("capped", [True, False])
def test_the_simulators_truth_is_what_long_trials_show(capped):
    gpu, load = Gpu(np.random.default_rng(1), Kernel((16384, 128, 16384), 1500)), Load(1500, capped, 0.7, 0, 0)
    for _ in range(6):
        gpu.run("a", load, 30)
    ((arm,),) = arm_groups(gpu.recording)
    assert arm.time_ns == pytest.approx(1e9 * gpu.endless_gemm_s(load), rel=0.002)


def test_intervals_hold_the_truth_and_causes_are_right(outcomes):
    for view in VIEWS:
        for figure in FIGURES:
            assert mean(x.covers(view, figure) for x in outcomes) >= 0.88, (view, figure)
        assert not [x for x in outcomes if x.wrong(view) and x.plant != MIXED]
    assert mean(x.right("with_cycles") for x in outcomes if x.plant.startswith("3%")) >= 0.9


@pytest.mark.parametrize("view", VIEWS)
def test_work_beside_a_lower_clock_is_seldom_missed_and_never_excluded(outcomes, view):
    """Of ten. The full study misses under 1% with cycles, and under 3% without."""
    missed = [x for x in outcomes if x.plant == MIXED and x.wrong(view)]
    assert len(missed) <= 1
    assert all(getattr(x, view).verdict == "power_management" and x.covers(view, "work_factor") for x in missed)


def test_without_cycles_the_evidence_leans_the_right_way(outcomes):
    view = "without_cycles"
    assert mean(x.right(view) or x.leans_right(view) for x in outcomes if x.plant == LARGE_CLOCK) >= 0.8
    assert mean(x.leans_right(view) for x in outcomes if x.leans(view)) >= 0.9
