"""Each decision rule, on a simulated GPU whose truth is known."""

import json
import re
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import ROOT
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.identity import Identity, KernelSet, identity
from gemmscope.analysis.summarize import summarize
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batch, Batches, Recording, Trial
from gemmscope.model.run_meta import RunMeta
from gemmscope.report import terminal
from simulated import Load, record

SKINNY = (16384, 16, 16384)
OTHER_KERNEL = {"kernel": "k1"}
ONES = {"data": "ones"}


def compare(baseline, candidate, **options):
    return summarize(record({"a": baseline, "b": candidate}, **options)).comparisons[0]


def slower_clock(**sample):
    return Load(mhz=1300, swing=0.05, sample=sample)


@pytest.mark.parametrize(
    ("baseline", "candidate", "limiter", "wording"),
    [
        ({"limiters": ()}, {"limiters": ("thermal",)}, "thermal", "reported 100%"),
        ({"limiters": ("power",)}, {"limiters": ("power", "thermal", "hardware")}, "thermal", "reported"),
        ({"limiters": ("thermal",)}, {"limiters": ("thermal", "power")}, "power", "reported"),
        ({"limiters": ()}, {"limiters": ("clock_setting",)}, "clock_setting", "reported"),
        ({}, {"power_limited_share": 0.6, "thermal_limited_share": 0.0}, "power", "reported 60%"),
        ({}, {"power_w": 748, "power_limit_w": 750}, "power", "inferred"),
        ({}, {"power_w": 600, "power_limit_w": 750}, "unknown", "Limiter: unknown"),
    ],
)
def test_limiter(baseline, candidate, limiter, wording):
    found = compare(Load(sample=baseline), slower_clock(**candidate))
    assert (found.verdict, found.limiter) == ("power_management", limiter)
    assert wording in " ".join(found.evidence)


def test_a_clock_that_is_still_rising_is_a_ramp():
    summary = summarize(record({"a": Load(), "b": Load(ramp=0.4)}))
    assert (summary.comparisons[0].verdict, summary.comparisons[0].limiter) == ("power_management", "ramp")
    assert "was still changing" in " ".join(summary.notes)


def test_the_memory_clock_explains_only_a_memory_bound_gemm():
    def loads(sensitivity):
        fast = Load(sensitivity=sensitivity, sample={"mem_mhz": 2600})
        return fast, Load(sensitivity=sensitivity, swing=0.03, work=1.3, sample={"mem_mhz": 2000})

    found = compare(*loads(0), shape=SKINNY)
    assert (found.verdict, found.limiter) == ("power_management", "memory_clock")
    assert compare(*loads(1)).verdict == "other_work"


def test_steady_clocks_are_blamed_only_with_evidence_of_sensitivity():
    assert "equal cycles" in " ".join(compare(Load(), Load(mhz=1300)).evidence)
    assert compare(Load(), Load(mhz=1300)).verdict == "power_management"
    # The same figures would come from a memory-bound kernel with more work.
    assert compare(Load(), Load(mhz=1300), shape=SKINNY).reason == "clock_unproven"
    assert compare(Load(cycles=False), Load(mhz=1300, cycles=False), shape=(2048,) * 3).reason == "clock_unproven"


def test_a_biased_driver_does_not_turn_work_into_clock():
    found = compare(Load(cycles=False, driver_bias=0.08), Load(cycles=False, work=1.08, swing=0.05))
    assert (found.verdict, found.clock_source) == ("inconclusive", "driver")
    assert "Record cycles" in found.next_steps[0]


def test_clock_and_work_that_cancel():
    found = compare(Load(swing=0.03), Load(mhz=1600 / 1.1, work=1 / 1.1, swing=0.03))
    assert found.verdict == "no_difference"
    assert re.search(r"clock \+(9\.\d|10\.0)%.*work at equal clock -(8|9)\.\d%", " ".join(found.evidence))


def test_another_kernel_that_costs_nothing_is_no_cause():
    assert compare(Load(), Load(trial=OTHER_KERNEL)).verdict == "no_difference"
    loads = {
        "a-ones": Load(trial=ONES),
        "b-ones": Load(trial=ONES | OTHER_KERNEL),
        "a": slower_clock(),
        "b": replace(slower_clock(), trial=OTHER_KERNEL),
    }
    assert summarize(record(loads)).comparisons[-1].reason == "grid_clock"


def test_the_best_kernel_can_change_with_the_data():
    loads = {
        "a-ones": Load(trial=ONES),
        "b-ones": Load(work=0.95, trial=ONES | OTHER_KERNEL),
        "a": slower_clock(),
        "b": Load(mhz=1150, work=0.95, swing=0.05, trial=OTHER_KERNEL),
    }
    assert summarize(record(loads)).grids[0].best_kernel_changes is True


def test_the_solution_is_part_of_a_kernels_identity():
    found = compare(Load(trial={"solution": "tile=1 split=1"}), Load(work=1.2, trial={"solution": "tile=1 split=4"}))
    assert found.verdict == "kernel_selection"
    assert "split=4 in place of split=1" in found.evidence[0]


TENSILE = "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT{}x64_MI16x16x1_SN_GRVWA{}_GSUAMB_ISA90a".format


@pytest.mark.parametrize(
    ("slow", "said"),
    [
        ({"kernel": TENSILE("64x48", 8)}, "Tensile 64×48×64 TN in place of Tensile 64×32×64 TN"),
        ({"kernel": TENSILE("64x32", 4)}, "Tensile 64×32×64 TN with GRVWA4 in place of one with GRVWA8"),
        ({"solution": "8"}, "solution 8 in place of 7"),
    ],
)
def test_long_names_are_told_by_what_differs(slow, said):
    usual = {"kernel": TENSILE("64x32", 8), "solution": "7" if "solution" in slow else None}
    (found,) = summarize(record({"a": Load(trial=usual), "b": Load(work=1.2, trial=usual | slow)})).comparisons
    assert found.evidence[0] == f"Another kernel ran ({said})."


def test_a_profilers_name_with_the_helper_of_a_split_is_no_other_kernel():
    name = TENSILE("64x32", 8)
    assert identity(KernelSet.of(f"{name}+Cijk_SB_PostGSU8", None), KernelSet.of(name, "7")) is Identity.UNKNOWN
    assert identity(KernelSet.of("nvjet+splitKreduce", None), KernelSet.of("nvjet", None)) is Identity.CHANGED


def test_heat_beside_another_kernel_is_not_the_kernels_doing():
    hot = Load(mhz=1300, swing=0.05, trial=OTHER_KERNEL, sample={"limiters": ("thermal",)})
    assert compare(Load(sample={"limiters": ()}), hot).reason == "confounded"
    assert compare(Load(sample={"limiters": ()}), replace(hot, work=1.2)).verdict == "both"


def test_another_kernel_with_another_cache_state_needs_a_grid():
    cold = Load(work=1.5, trial=OTHER_KERNEL | {"cache": "rotated"})
    assert compare(Load(trial={"cache": "warm"}), cold).reason == "confounded"


def test_an_arm_that_ran_several_kernels():
    found = record({"a": Load(), "b": Load(work=1.2)})
    found.trials[1] = replace(found.trials[1], kernel="k1")
    assert summarize(found).comparisons[0].reason == "mixed_kernels"


def test_an_idle_neighbour_is_no_cause():
    alone = Load(sample={"other_processes": 0})
    assert compare(alone, slower_clock(other_processes=1)).verdict == "power_management"
    assert compare(alone, Load(work=2, sample={"other_processes": 1})).verdict == "contention"
    assert (
        compare(Load(work=2, sample={"other_processes": 0}), Load(sample={"other_processes": 1})).verdict
        == "other_work"
    )


def test_a_neighbour_needs_the_other_arms_count_and_a_path():
    crowded = Load(work=2, sample={"other_processes": 1})
    assert compare(Load(), crowded).reason == "neighbour_unclear"
    assert "nothing else uses" in compare(Load(sample={"other_processes": 1}), crowded).next_steps[0]
    alone, crowded = (
        Load(work=1 + count, cycles=False, sample={"core_mhz": None, "other_processes": count}) for count in (0, 1)
    )
    assert compare(alone, crowded).verdict == "contention"
    assert compare(replace(alone, trial=ONES), crowded).reason == "neighbour_unclear"


@pytest.mark.parametrize("cycles", [True, False])
def test_sensitivity_below_a_knee_is_no_evidence_above_it(cycles):
    baseline = Load(mhz=1900, knee_mhz=1500, cycles=cycles)
    found = compare(baseline, replace(baseline, mhz=1400, swing=0.03, work=1.25), shape=(4096, 200, 4096))
    assert found.verdict == "inconclusive"
    assert found.work_factor.low < 1.25 < found.work_factor.high


def test_a_kernel_is_hungry_only_if_power_bears_it_out():
    def reason(**sample):
        return compare(Load(sample={"power_w": 480}), replace(slower_clock(**sample), trial=OTHER_KERNEL)).reason

    assert reason(power_w=699, power_limit_w=700) == "kernel_alone"
    assert reason(power_w=300, power_limit_w=700) == "confounded"


def test_a_setup_that_costs_time_is_not_put_down_to_the_kernel():
    loads = {
        f"{kernel}-{setup}": Load(work=work, trial={"kernel": kernel, "setup": setup})
        for setup, work in (("old", 1), ("new", 1.2))
        for kernel in ("k0", "k1")
    }
    assert [x.verdict for x in summarize(record(loads)).comparisons] == ["no_difference", "other_work", "other_work"]
    assert compare(loads["k0-old"], loads["k1-new"]).verdict == "kernel_selection"


def test_a_driver_whose_clock_stands_still_at_the_power_limit_is_doubted():
    quiet = Load(cycles=False, sample={"core_mhz": 1980, "power_w": 485, "power_limit_w": 700})
    assert compare(quiet, replace(quiet, mhz=1330, sample=quiet.sample | {"power_w": 700})).verdict == "inconclusive"
    assert compare(quiet, replace(quiet, work=1.2)).verdict == "other_work"


def test_two_clocks_that_contradict_each_other_name_no_cause():
    """As a counter that ticks at a constant rate would."""
    baseline, candidate = (Load(mhz=100, work=work, sample={"core_mhz": mhz}) for work, mhz in ((1, 2100), (1.2, 1750)))
    summary = summarize(record({"a": baseline, "b": candidate}))
    assert summary.comparisons[0].reason == "no_clock"
    assert "contradict each other" in summary.notes[0]


def test_a_swing_that_outlasts_the_trials_widens_the_interval():
    summary = summarize(record({"a": Load(), "b": Load(swing=0.05, period_s=2)}))
    assert summary.comparisons[0].verdict == "inconclusive"
    assert "was still changing" in summary.notes[0]


def test_a_draw_above_the_limit_cannot_last():
    def found(**options):
        return compare(Load(), Load(work=1.03, sample={"power_w": 740, "power_limit_w": 700}), **options)

    assert found().time_ratio.high > 1.03 * 1.05
    assert found(length_s=9, trials=2, noise=0).verdict == "other_work"  # by then, it is the sensor that is wrong


def test_trials_that_all_rest_on_one_clock_step_leave_room_for_the_next():
    def half_width(load):
        return compare(Load(), load, noise=0).time_ratio.half_width

    assert half_width(Load()) < 0.0005
    found = record({"a": Load(), "b": Load()}, noise=0)
    for trial in "1357":
        rows = list(found.batches[trial])
        found.batches[trial] = Batches([x._replace(gemms=x.gemms // 2) for x in rows[:5]] + rows[5:])
    assert summarize(found).comparisons[0].time_ratio.half_width == pytest.approx(0.01 / 5, rel=0.01)


@pytest.mark.parametrize("load", [Load(swing=0.05, period_s=2), Load(ramp=0.05)])
def test_trials_that_proved_too_short_are_left_out(load):
    found = record({"a": load}, trials=3, length_s=6)
    found.batches["0"] = Batches(list(found.batches["0"])[:75])
    assert summarize(found).arms[0].trials == 3  # in somebody else's recording, every trial counts
    found.trials = [replace(x, kernel_asked="default", correct=x.trial != "0") for x in found.trials]
    summary = summarize(found)
    assert (summary.arms[0].trials, summary.arms[0].correct) == (2, False)
    assert any("too short" in note for note in summary.notes)


def test_drift_is_no_cause_where_only_one_arms_last_trials_count():
    found = record(dict.fromkeys("ab", Load(trial={"kernel_asked": "default"})), trials=12, length_s=5)
    for at, trial in enumerate(found.trials):
        rows = list(found.batches[trial.trial])[: 250 if trial.arm == "b" and at > 19 else 100]
        slowed = (
            x._replace(gemms=round(x.gemms / (1 + at / 400)), cycles=round(x.cycles / (1 + at / 400))) for x in rows
        )
        found.batches[trial.trial] = Batches(slowed)
    summary = summarize(found)
    assert ([arm.trials for arm in summary.arms], summary.comparisons[0].verdict) == ([12, 2], "inconclusive")


def test_a_limiter_that_rose_with_the_clock_is_no_second_cause():
    hot = Load(work=1.4, mhz=1700, swing=0.03, trial={"kernel": "k1"}, sample={"limiters": ("thermal",)})
    (found,) = summarize(record({"a": Load(swing=0.03, sample={"limiters": ()}), "b": hot})).comparisons
    assert found.verdict == "kernel_selection"


def test_a_busy_host_beside_another_kernel_is_unclear():
    assert compare(Load(queueing=0.01), Load(queueing=0.99, work=3, trial=OTHER_KERNEL)).reason == "host_unclear"
    slower_but_busier = Load(queueing=0.99, idle=0.15, work=3, trial=OTHER_KERNEL)
    assert compare(Load(queueing=0.99, idle=0.6), slower_but_busier).reason == "host_unclear"


def test_arms_on_several_devices_are_compared_on_each():
    found = record({"a": Load(), "b": Load(work=1.5)}, trials=8)
    found.trials = [replace(x, device=f"0000:0{int(x.trial) // 8}:00.0") for x in found.trials]
    assert [x.problem for x in summarize(found).comparisons] == [f"8192×8192×8192 at 0000:0{n}:00.0" for n in (0, 1)]


def test_what_is_not_compared_is_told():
    assert "no counterpart: a (8192×" in summarize(record({"a": Load(), "b": Load(trial={"m": 64})})).notes[0]


def test_a_full_queue_is_no_launch_overhead():
    assert compare(Load(queueing=0.01, idle=0), Load(queueing=0.99, idle=0.5)).reason == "gpu_idle"
    assert compare(Load(queueing=0.01, idle=0), Load(queueing=0.99, idle=0, work=1.5)).verdict == "other_work"
    assert compare(Load(queueing=0.99), Load(queueing=0.99, work=1.5)).verdict == "other_work"
    assert compare(Load(queueing=0.01), Load(queueing=0.99, work=1.5, swing=0.05)).verdict == "other_work"


def test_one_timing_has_no_interval():
    found = compare(Load(), Load(work=2), trials=1)
    assert (found.reason, found.time_ratio.low, found.work_factor.high) == ("one_trial", None, None)


def test_arms_that_ran_one_after_the_other_allow_for_drift():
    assert compare(Load(), Load(work=1.015)).verdict == "other_work"
    found = compare(Load(), Load(work=1.015), interleave=False)
    assert found.verdict == "inconclusive"
    assert "not interleaved" in found.evidence[-1]


def test_a_wrong_result_is_never_recommended():
    found = compare(Load(), Load(work=0.5, trial=OTHER_KERNEL | {"correct": False}))
    assert found.evidence[0] == "b gave a wrong result."
    assert found.next_steps[0].startswith("Do not use")


def test_only_like_is_compared_with_like():
    found = record({"a": Load(), "b": Load(work=1.5), "c": Load(trial={"m": 64}), "d": Load(trial={"m": 64})})
    assert [(x.baseline, x.candidate) for x in summarize(found).comparisons] == [("a", "b"), ("c", "d")]
    with pytest.raises(InputError, match="no arm 'z'; the arms are: a, b, c, d"):
        summarize(found, "z")


def test_telemetry_of_another_gpu_is_not_used():
    elsewhere = {"trial": {"device": "0000:03:00.0"}, "sample": {"device": "0000:04:00.0"}, "cycles": False}
    summary = summarize(record({"a": Load(**elsewhere), "b": Load(mhz=1300, **elsewhere)}))
    assert summary.comparisons[0].reason == "no_clock"
    assert "No telemetry matches" in " ".join(summary.notes)


@given(
    work=st.sampled_from([1.0, 1.03, 1.2]),
    mhz=st.sampled_from([1600, 1500, 1250]),
    sensitivity=st.floats(0, 1),
    swing=st.sampled_from([0.02, 0.08]),
    bias=st.floats(0, 0.11),
    cycles=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_no_wrong_cause(work, mhz, sensitivity, swing, bias, cycles, seed):
    baseline = Load(sensitivity=sensitivity, cycles=cycles, driver_bias=bias, swing=0.01)
    found = compare(baseline, Load(mhz, work, sensitivity, swing, cycles=cycles), seed=seed, shape=(2048,) * 3)
    clock = (1600 / mhz) ** sensitivity
    assert found.verdict != "other_work" or work > 1
    assert found.verdict != "power_management" or clock > 1.01
    assert found.verdict != "no_difference" or work * clock < 1.012
    assert found.work_factor.low - 0.003 < work < found.work_factor.high + 0.003


counts = st.none() | st.integers(0, 10**12)
batches = st.builds(
    Batch, st.integers(0, 10**10), st.integers(1, 10**10), st.none() | st.integers(1, 99), counts, counts, counts
)


@pytest.mark.filterwarnings("error")
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from([None, "k0", "k1"]), st.lists(batches, max_size=9)), max_size=8
    )
)
def test_any_recording_has_a_summary(trials):
    found = Recording(
        [Trial(str(number), arm, number, number, kernel=kernel) for number, (arm, kernel, _) in enumerate(trials)],
        {str(number): Batches(rows) for number, (_, _, rows) in enumerate(trials)},
        meta=RunMeta(run_id="x"),
    )
    summary = summarize(found)
    assert json.loads(json.dumps(asdict(summary), allow_nan=False))["schema"] == 1
    assert terminal.render(summary).plain.endswith("Run x\n")


def test_the_manual_states_every_rule():
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)` \|", (ROOT / "docs/rules.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted((reason.code, reason.verdict) for reason in Reason)
