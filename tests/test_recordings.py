"""Real recordings whose cause is known."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from gemmscope.analysis.summarize import summarize
from gemmscope.model.recording import Batches
from gemmscope.workflows import stored

FOLDER = Path(__file__).parent / "recordings"
# folder, candidate, time ratio, clock ratio (baseline / candidate), the right verdicts
KNOWN = [
    ("data", "normal", 1.213, 1.216, "power_management"),
    ("same", "second", 1.002, 1.002, "no_difference"),
    ("sgemm", "uniform", 0.998, 0.998, "no_difference inconclusive"),
    ("sgemm", "periodic4", 0.998, 0.998, "no_difference inconclusive"),
    ("membound", "normal", 1.000, 1.000, "no_difference"),
    ("halfbound", "normal", 1.008, 1.230, "no_difference power_management inconclusive"),
    ("burst", "sustained", 1.152, 1.171, "power_management"),
    ("kernel", "b", 1.547, 1.000, "kernel_selection"),
    ("fresh", "alternative", 1.094, 1.003, "kernel_selection"),
    ("hungry", "b", 1.039, 1.038, "kernel_selection"),
    ("both", "a-normal", 1.189, 1.300, "power_management"),
    ("both", "b-ones", 1.194, 0.989, "kernel_selection"),
    ("both", "b-normal", 1.381, 1.237, "both"),
    ("launch", "eager", 3.435, 0.970, "launch_overhead"),
    ("cache", "b", 1.794, 0.987, "other_work"),
    ("neighbour", "b", 2.079, 0.916, "contention"),
]

# The time ratio at equal clock, from a pair whose clocks agree, or from the cycles. Elsewhere only the clock changed.
WORK = {
    ("kernel", "b"): 1.547,
    ("fresh", "alternative"): 1.093,
    ("both", "b-ones"): 1.194,
    ("both", "b-normal"): 1.194,
    ("launch", "eager"): 3.435,
    ("cache", "b"): 1.794,
    ("neighbour", "b"): 2.079 / 0.916,
}


@cache
def recording(name):
    return stored.load(str(FOLDER / name), pytest.fail)


def altered(original, change):
    arm_of = {trial.trial: trial.arm for trial in original.trials}
    batches = {trial: Batches(change(arm_of[trial], x) for x in rows) for trial, rows in original.batches.items()}
    return replace(original, batches=batches)


def without_cycles(original):
    return altered(original, lambda _, batch: batch._replace(cycles=None))


def with_extra_work(original, arm, factor):
    def slowed(name, x):
        return (
            x._replace(duration_ns=round(x.duration_ns * factor), cycles=round(x.cycles * factor)) if name == arm else x
        )

    return altered(original, slowed)


def test_without_a_list_of_processes_a_neighbour_is_not_excluded():
    blind = replace(
        recording("neighbour"), samples=[replace(x, other_processes=None) for x in recording("neighbour").samples]
    )
    found = compare(blind, "b")
    assert "another process is not excluded" in " ".join(found.evidence)
    assert found.next_steps[0].startswith("Make sure that nothing else uses the GPU")
    assert "neighbour" not in " ".join(compare(recording("cache"), "b").evidence)


def compare(found, candidate, baseline=None):
    return next(x for x in summarize(found, baseline).comparisons if x.candidate == candidate)


@pytest.mark.parametrize(("name", "candidate", "time_ratio", "clock_ratio", "verdicts"), KNOWN)
def test_verdict_and_figures(name, candidate, time_ratio, clock_ratio, verdicts):
    found = compare(recording(name), candidate)
    clocks = {arm.name: arm.core_mhz for arm in summarize(recording(name)).arms}
    assert found.verdict in verdicts.split()
    assert found.time_ratio.value == pytest.approx(time_ratio, rel=0.006)
    assert clocks[found.baseline] / clocks[candidate] == pytest.approx(clock_ratio, rel=0.007)
    assert found.work_factor.value == pytest.approx(WORK.get((name, candidate), 1), rel=0.025)
    assert min(1, clock_ratio) - 0.005 < found.clock_factor.value < max(1, clock_ratio) + 0.005
    assert found.clock_source == "on_chip"
    assert found.evidence
    assert found.next_steps or found.verdict == "no_difference"


@pytest.mark.parametrize(("name", "candidate"), [entry[:2] for entry in KNOWN])
def test_without_cycles_only_the_bursts_are_lost(name, candidate):
    before, after = (compare(found, candidate) for found in (recording(name), without_cycles(recording(name))))
    assert after.time_ratio == before.time_ratio
    assert (after.verdict, after.clock_source) == (
        ("inconclusive", "none") if name == "burst" else (before.verdict, "driver")
    )


@pytest.mark.parametrize(("name", "candidate"), [entry[:2] for entry in KNOWN])
def test_a_faster_candidate_is_explained_like_a_slower_one(name, candidate):
    forwards = compare(recording(name), candidate)
    backwards = compare(recording(name), forwards.baseline, baseline=candidate)
    assert (backwards.verdict, backwards.limiter) == (forwards.verdict, forwards.limiter)
    assert backwards.time_ratio.low * forwards.time_ratio.high == pytest.approx(1, rel=1e-5)
    assert backwards.work_factor.value * forwards.work_factor.value == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(("name", "candidate"), [entry[:2] for entry in KNOWN])
def test_timings_alone_name_no_wrong_cause(name, candidate):
    blind = replace(without_cycles(recording(name)), samples=[])
    assert compare(blind, candidate).verdict in (compare(recording(name), candidate).verdict, "inconclusive")


@pytest.mark.parametrize(
    ("name", "candidate"), [("data", "normal"), ("halfbound", "normal"), ("both", "a-normal"), ("burst", "sustained")]
)
@pytest.mark.parametrize("view", [lambda found: found, without_cycles])
def test_where_only_the_clock_moved_the_work_interval_holds_one(name, candidate, view):
    found = compare(view(recording(name)), candidate)
    if (name, view) == ("burst", without_cycles):  # too short for the driver's clock
        assert found.work_factor is None
    else:
        assert found.work_factor.low <= 1 <= found.work_factor.high


def test_data_moves_the_clock_and_not_the_work():
    summary = summarize(recording("data"))
    (found,), (ones, normal) = summary.comparisons, summary.arms
    assert 0.99 < found.work_factor.low < found.work_factor.high < 1.01
    assert found.limiter == "power"
    assert "rules out caching" in " ".join(found.evidence)
    assert normal.factors == {"data": "normal"}
    assert (normal.time_us, normal.tflops, normal.power_w) == pytest.approx((1621.9, 677.9, 700), rel=0.003)
    assert (ones.power_w, normal.period_s, normal.clock_sensitivity) == pytest.approx((485, 1, 1), rel=0.03)
    assert normal.cycles == pytest.approx(ones.cycles, rel=0.003)
    assert normal.energy_pj_per_flop == pytest.approx(700 / 677.9, rel=0.005)
    assert normal.throughput_clock_correlation > 0.99
    assert normal.limited_share == 1
    assert summary.effects is None


@pytest.mark.parametrize("view", [lambda found: found, without_cycles])
def test_a_lower_clock_that_costs_no_time_is_no_better_kernel(view):
    assert compare(view(recording("halfbound")), "normal").work_factor.value == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("factor", [1.02, 1.03, 1.05, 1.1, 1.22, 1.3, 1.5])
def test_planted_work_is_not_blamed_on_the_clock(factor):
    """At 1.22 the cycles of the two arms are equal, just as if the clock explained everything."""
    planted = with_extra_work(recording("halfbound"), "normal", factor)
    found = compare(planted, "normal")
    assert found.verdict == "other_work"
    assert found.work_factor.low < factor < found.work_factor.high
    assert compare(without_cycles(planted), "normal").verdict in ("other_work", "inconclusive")


def test_work_beside_a_real_clock_effect_is_stated_with_both_shares():
    planted = with_extra_work(recording("data"), "normal", 1.05)
    found = compare(planted, "normal")
    assert found.verdict == "other_work"
    assert (found.clock_factor.value, found.work_factor.value) == pytest.approx((1.213, 1.05), abs=0.005)
    assert compare(without_cycles(planted), "normal").verdict == "inconclusive"


@pytest.mark.parametrize("view", [lambda found: found, without_cycles])
def test_a_loose_sensitivity_does_not_swallow_planted_work(view):
    planted = with_extra_work(recording("both"), "a-normal", 1.1)
    assert compare(view(planted), "a-normal").verdict in ("other_work", "inconclusive")


def test_a_hungry_kernel_loses_through_the_clock():
    found = compare(recording("hungry"), "b")
    assert (found.clock_factor.value, found.work_factor.value) == pytest.approx((1.038, 1), abs=0.004)
    assert "draws more power" in " ".join(found.evidence)


def test_unknown_kernels_leave_one_that_draws_more_open():
    hungry = recording("hungry")
    found = compare(replace(hungry, trials=[replace(x, kernel=None, solution=None) for x in hungry.trials]), "b")
    assert found.verdict == "power_management"
    assert "a kernel that draws more power is not excluded" in " ".join(found.evidence)


def test_the_grid_multiplies_to_its_far_corner():
    summary = summarize(recording("both"))
    data, kernel, interaction = (getattr(summary.effects, x).value for x in ("data", "kernel", "interaction"))
    assert (data, kernel, interaction) == pytest.approx((1.189, 1.194, 0.973), abs=0.007)
    assert data * kernel * interaction == pytest.approx(summary.comparisons[-1].time_ratio.value, rel=1e-5)
    assert summary.grids[0].best_kernel_changes is False


def test_kernel_and_data_without_the_grid():
    both = recording("both")
    corners = replace(both, trials=[x for x in both.trials if x.arm in ("a-ones", "b-normal")])
    assert compare(corners, "b-normal").verdict == "both"
    hungry = recording("hungry")
    relabelled = replace(hungry, trials=[replace(x, data=x.arm) for x in hungry.trials])
    assert compare(relabelled, "b").reason == "confounded"


@pytest.mark.parametrize("view", [lambda found: found, without_cycles])
def test_another_card_whose_driver_reads_high(view):
    summary = summarize(view(recording("h200-grid")), "ones-default")
    assert {x.candidate: x.verdict for x in summary.comparisons} == {
        "normal-default": "power_management",
        "ones-alternative": "kernel_selection",
        "normal-alternative": "both",
    }
    assert all(arm.driver_clock_bias is None or 0.09 < arm.driver_clock_bias < 0.12 for arm in summary.arms)


def test_same_kernel_other_data_has_one_answer_for_each_type():
    found = {(x.problem[:4], x.candidate): x for x in summarize(recording("same-kernel-other-data")).comparisons}
    assert {key: x.verdict for key, x in found.items()} == {
        ("fp32", "uniform"): "no_difference",
        ("fp32", "periodic:4"): "no_difference",
        ("bf16", "uniform"): "power_management",
        ("bf16", "periodic:4"): "no_difference",
    }
    assert all("rules out caching" in " ".join(x.evidence) for x in found.values())


def test_heat_is_named_though_the_drivers_counters_call_it_power():
    assert {x.thermal_limited_share for x in recording("hot").samples} <= {0, None}
    found = compare(recording("hot"), "normal")
    assert (found.verdict, found.limiter) == ("power_management", "thermal")
    assert "cooling" in found.next_steps[0]


def test_a_factor_that_we_do_not_know_is_shown_and_is_a_rival_to_the_kernel():
    original = recording("kernel")
    trials = [replace(x, other_factors=f"threads={4 if x.arm == 'a' else 8}&layout=row") for x in original.trials]
    summary = summarize(replace(original, trials=trials))
    assert [arm.factors["threads"] for arm in summary.arms] == ["4", "8"]
    assert "layout" not in summary.arms[0].factors
    assert summary.comparisons[0].reason == "confounded"


@pytest.mark.parametrize(
    ("name", "candidate", "cause"),
    [
        ("data", "normal", "data"),
        ("burst", "sustained", "regime"),
        ("hungry", "b", "kernel"),
        ("hot", "normal", "low_clock"),  # other data, and heat
        ("kernel", "b", None),
    ],
)
def test_the_clock_has_a_cause_only_without_a_rival(name, candidate, cause):
    assert compare(recording(name), candidate).clock_cause == cause


def test_a_rest_that_the_headline_names_is_not_called_the_same_work():
    found = compare(with_extra_work(recording("data"), "normal", 0.985), "normal")
    assert found.verdict == "power_management"
    assert "Work at equal clock differs by at most" in " ".join(found.evidence)
    assert "rules out" not in " ".join(found.evidence)
