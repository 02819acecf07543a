"""Trial lengths, lead-in and the stopping rule."""

import pytest

from gemmscope.analysis.summarize import arm_groups, pairs
from gemmscope.analysis.window import Timeline, window
from gemmscope.experiment import pacing, plan
from gemmscope.model.recording import Batch, Batches
from gemmscope.workflows.flags import Request
from simulated import Load, record


def stops(candidate, precision=0.01, **options):
    (arms,) = arm_groups(record({"a": Load(), "b": candidate}, **options))
    return pacing.precise_enough(arms, pairs(arms, "a", 0.01), precision)


def test_it_stops_only_when_tight_and_clear_of_the_margin():
    assert stops(Load(work=1.2))
    assert stops(Load())
    assert not stops(Load(work=1.2), trials=3)
    assert not stops(Load(work=1.2), noise=0.03)
    assert not stops(Load(work=1.2), precision=0.0005)
    assert not stops(Load(work=1.01))


def test_trials_fit_what_the_first_round_showed_and_the_budget():
    experiment, _ = Request(vary={"data": ["ones", "normal", "sine"]}).experiments()
    plans = plan.arms(experiment)
    (seen,) = arm_groups(record({"ones": Load(), "normal": Load(swing=0.05), "sine": Load(ramp=0.2)}, trials=1))
    assert pacing.trial_times_s(experiment, plans, seen, False, 100) == pytest.approx(
        {"ones": 1.3, "normal": 2.1, "sine": 4.4}, abs=0.05
    )
    assert sum(pacing.trial_times_s(experiment, plans, seen, False, 3).values()) == pytest.approx(2.85)


@pytest.mark.parametrize(("slow_until_s", "lead_in_s"), [(0.2, 1.1), (4, 4), (9, 1.1)])
def test_the_lead_in_lasts_until_the_level_holds(slow_until_s, lead_in_s):
    batches = Batches(Batch(step * 10**7, 10**7, 80 if step < 100 * slow_until_s else 100) for step in range(1000))
    assert window(Timeline(batches), None).lead_in_s == pytest.approx(lead_in_s)


@pytest.mark.parametrize("length_s", [2.2, 2.7, 3.4, 12])
def test_whole_periods_cancel_the_swing(length_s):
    ((arm,),) = arm_groups(record({"a": Load(swing=0.1)}, length_s=length_s, noise=0))
    assert arm.period_s == pytest.approx(1, abs=0.03)
    assert arm.time_ns == pytest.approx(1000, rel=0.002)
