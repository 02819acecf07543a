"""Trial lengths, lead-in and the stopping rule."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import simulated_gpu
from commands import ROOT
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.measure.window import Timeline, window
from gemmscope.analysis.summarize import pairs, summarize
from gemmscope.experiment import pacing, stopping
from gemmscope.experiment.session import Budget
from gemmscope.experiment.spec import plan
from gemmscope.model.recording import Batch, Batches
from gemmscope.workflows import stored
from gemmscope.workflows.flags import Request
from simulated import Load, record
from simulated_study import follow

LIGHT = simulated_gpu.Load(1650, capped=False, draw=0.7, trace=0, driver_bias=0)
HEAVY = replace(LIGHT, mhz=1350, capped=True)


def gpu(period_s):
    found = simulated_gpu.Gpu(np.random.default_rng(0), simulated_gpu.Kernel((8192,) * 3))
    found.period_s, found.reads_power = period_s, True
    return found


def wanted_s(load, round_budget_s=100, **options):
    experiment, _ = Request(vary={"data": ["ones"]}).experiments()
    (seen,) = arm_groups(record({"ones": load}, **options))
    return pacing.trial_times_s(experiment, plan.arms(experiment), seen, False, round_budget_s)["ones"]


def stops(candidate, precision=0.01, **options):
    (arms,) = arm_groups(record({"a": Load(), "b": candidate}, **options))
    return stopping.precise_enough(arms, pairs(arms, "a", 0.01), precision)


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


@pytest.mark.parametrize(("power_w", "seconds"), [(480, 0.75), (690, 1.3), (None, 1.3), (760, 2.2)])
def test_a_steady_load_waits_for_the_controller_unless_it_is_light(power_w, seconds):
    assert wanted_s(Load(sample={"power_w": power_w, "power_limit_w": 700}), trials=1, length_s=1.5) == seconds


def test_a_swing_is_searched_for_its_period_and_then_kept_brief_if_time_is_short():
    assert wanted_s(Load(swing=0.05), trials=1, length_s=1.5) == 2.2
    assert wanted_s(Load(swing=0.05), round_budget_s=2.5, trials=1) == pytest.approx(1.5, abs=0.03)
    assert wanted_s(Load(swing=0.05, period_s=3), trials=1) == pytest.approx(4.4)


@pytest.mark.parametrize(
    ("loads", "most_s"), [([LIGHT, HEAVY], 15), ([LIGHT, replace(LIGHT, work=0.95), HEAVY, HEAVY], 24)]
)
def test_a_verdict_is_quick_under_the_usual_controller(loads, most_s):
    pacer = follow(usual := gpu(1.0), dict(zip("abcd", loads, strict=False)))
    assert (pacer.shortfall, pacer.budget_s) == (None, 24)
    assert usual.now_s <= most_s
    assert min(Counter(trial.arm for trial in usual.recording.trials).values()) >= 4


def test_a_known_controller_gives_the_cause_after_two_short_rounds():
    recording = stored.load(str(ROOT / "tests/recordings/data"), pytest.fail)
    long = summarize(recording).comparisons[0].time_ratio.value
    for trial, x in recording.batches.items():
        rows = zip(x.start_ns.tolist(), x.duration_ns, x.gemms, x.cycles, strict=True)
        recording.batches[trial] = Batches(Batch(*row) for row in rows if row[0] < x.start_ns[0] + 1.17e9)
    (found,) = summarize(replace(recording, trials=recording.trials[:4])).comparisons
    assert found.verdict == "power_management"
    assert summarize(recording).comparisons[0].time_ratio.value == pytest.approx(long, rel=0.003)
    for name, period_s in (("NVIDIA H100 80GB HBM3", 1), ("another card", None)):
        trials = [replace(x, device_name=name) for x in recording.trials]
        assert arm_groups(replace(recording, trials=trials))[0][1].period_s == period_s


@pytest.mark.parametrize(("late_mhz", "seconds"), [(1650, 0.75), (1665, 2.2)])
def test_a_late_step_of_the_clock_is_no_swing_and_gets_longer_trials(late_mhz, seconds):
    experiment, _ = Request(vary={"data": ["ones"]}).experiments()
    light = Load(sample={"power_w": 480, "power_limit_w": 700}, trial={"device_name": "NVIDIA H200"})
    recording = record({"ones": light}, trials=2, length_s=1.17)
    for trial in recording.trials:
        paces = [1650 if step < 55 else late_mhz for step in range(117)]
        rows = (Batch(trial.start_ns + step * 10**7, 10**7, mhz) for step, mhz in enumerate(paces))
        recording.batches[trial.trial] = Batches(rows)
    ((arm,),) = arm_groups(recording)
    assert arm.time_ns == pytest.approx(1e7 / late_mhz, rel=1e-3)
    assert pacing.trial_times_s(experiment, plan.arms(experiment), [arm], False, 100, 1.0) == {"ones": seconds}


def test_the_cause_is_shown_once_and_before_the_size_is_known():
    experiment, _ = Request(vary={"data": ["ones", "normal"]}).experiments()
    usual, loads, shown = gpu(1.0), {"ones": LIGHT, "normal": replace(HEAVY, data="normal")}, []
    study = stopping.Study(experiment, usual.recording, Budget(24, lambda: usual.now_s), pytest.fail)
    rule = stopping.by_paced_precision(
        plan.arms(experiment), study, False, True, 1.0, lambda x: shown.append((usual.now_s, x))
    )
    for arm, seconds in (trial for trials in rule for trial in trials):
        usual.run(arm.name, loads[arm.name], seconds)
        usual.recording.trials[-1] = replace(usual.recording.trials[-1], device_name="NVIDIA H200")
    ((at_s, line),) = shown
    assert at_s < 5 < usual.now_s < 15
    assert line.startswith("So far: normal is") and "Cause: power management" in line


def test_only_the_default_budget_grows_under_a_slow_controller():
    assert follow(slow := gpu(4.0), {"a": LIGHT, "b": HEAVY}).shortfall is None
    assert slow.now_s > 24
    assert [arm.period_s for arm in arm_groups(slow.recording)[0] if arm.name == "b"] == [pytest.approx(4, rel=0.05)]
    assert "the budget of 12 s ended" in follow(slow := gpu(4.0), {"a": LIGHT, "b": HEAVY}, budget=12).shortfall
    assert slow.now_s <= 12


def test_an_arm_whose_answer_stands_sits_out_a_third_of_the_rounds_at_most():
    pacer = follow(usual := gpu(1.0), {"a": LIGHT, "far": HEAVY, "edge": replace(LIGHT, work=1.01)}, budget=40)
    counts = Counter(trial.arm for trial in usual.recording.trials)
    assert pacer.done > 8
    assert 2 / 3 * pacer.done <= counts["far"] < counts["edge"]


@pytest.mark.parametrize(("slow_until_s", "lead_in_s"), [(0.2, 1.1), (4, 4), (9, 1.1)])
def test_the_lead_in_lasts_until_the_level_holds(slow_until_s, lead_in_s):
    batches = Batches(Batch(step * 10**7, 10**7, 80 if step < 100 * slow_until_s else 100) for step in range(1000))
    assert window(Timeline(batches), None).lead_in_s == pytest.approx(lead_in_s)


@pytest.mark.parametrize("length_s", [2.2, 2.7, 3.4, 12])
def test_whole_periods_cancel_the_swing(length_s):
    ((arm,),) = arm_groups(record({"a": Load(swing=0.1)}, length_s=length_s, noise=0))
    assert arm.period_s == pytest.approx(1, abs=0.03)
    assert arm.time_ns == pytest.approx(1000, rel=0.002)
