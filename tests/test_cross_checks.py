"""Evidence as people bring it: out of step, stuck, thinned, or with a second job."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from alterations import ALTERATIONS, FOLDERS, TESTS, cases, recorded, sampled_every, shifted, stuck, with_cycles_at
from gemmscope.analysis.measure.alignment import aligned
from gemmscope.analysis.runs.diff import Runs
from gemmscope.analysis.summarize import summarize
from gemmscope.workflows import import_
from simulated import Load, record


def real(name):
    return recorded(TESTS / "recordings" / name)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda x: f"{x.parent.parent.name}-{x.name}")
def test_clean_telemetry_is_left_alone(folder):
    run = recorded(folder)
    alone = [replace(run, trials=[x for x in run.trials if x.arm == arm]) for arm in {x.arm for x in run.trials}]
    assert [shift for x in (run, *alone) for shift in aligned(x)[1]] == []


@pytest.mark.parametrize("kind", range(len(ALTERATIONS)), ids=list(ALTERATIONS))
def test_no_alteration_gives_a_wrong_cause(kind):
    """A quick part of benchmarks/altered_evidence.py: every third recording."""
    seeds = range(kind * len(FOLDERS) + kind % 3, (kind + 1) * len(FOLDERS), 3)
    seen = [case for seed in seeds for case in cases(seed)]
    assert [x.label for x in seen if x.wrong or x.wrong_likely or x.false_signs] == []
    assert any(x.kept and x.truth.verdict != "inconclusive" for x in seen)


@pytest.mark.parametrize("offset_s", [-2, -1, 1, 2])
@pytest.mark.parametrize(
    ("name", "verdict", "limiter"), [("hot", "power_management", "thermal"), ("neighbour", "contention", None)]
)
def test_shifted_telemetry_is_aligned_with_a_note(name, verdict, limiter, offset_s):
    summary = summarize(shifted(real(name), offset_s))
    assert (summary.comparisons[0].verdict, summary.comparisons[0].limiter) == (verdict, limiter)
    assert f"was {offset_s:+.1f} s out of step" in summary.notes[0]


def test_a_logger_that_drifts_is_aligned():
    run = shifted(real("hot"), -1, 2.5)
    (shift,) = aligned(run)[1]
    assert (shift.offset_s, shift.drift_s) == pytest.approx((-1, 2.5), abs=0.3)
    true_w, seen_w = ([arm.power_w for arm in summarize(x).arms] for x in (real("hot"), run))
    assert seen_w == pytest.approx(true_w, rel=0.01)


def test_telemetry_that_no_one_shift_fits_is_left_out_and_clears_no_neighbour():
    summary = summarize(shifted(real("neighbour"), 8.2))
    assert "no single shift fits" in summary.notes[0]
    assert [x.power_w for x in summary.arms] == [None, None]
    assert summary.comparisons[0].verdict == "inconclusive"


@pytest.mark.parametrize(("name", "offset_s"), [("neighbour", 12), ("hot", -15)])
def test_telemetry_that_is_far_out_of_step_is_left_out(name, offset_s):
    summary = summarize(shifted(real(name), offset_s))
    assert "out of step" in summary.notes[0]
    assert [x.power_w for x in summary.arms] == [None, None]


def test_a_neighbour_is_not_cleared_by_readings_of_an_idle_gpu():
    run = with_cycles_at(real("neighbour"), None)
    slow = [x for x in run.trials if x.arm == "b"]
    samples = [
        replace(x, power_w=125.0, power_avg_w=None, energy_j=None, other_processes=0)
        if any(y.start_ns - 2e8 <= x.t_ns <= y.end_ns + 2e8 for y in slow)
        else x
        for x in run.samples
    ]
    (found,) = summarize(replace(run, samples=samples)).comparisons
    assert (found.reason, found.likely) == ("neighbour_unclear", None)


def test_other_data_alone_does_not_make_the_clock_likely():
    run = shifted(with_cycles_at(real("hot"), None), 1.5)
    (found,) = summarize(replace(run, trials=run.trials[:2])).comparisons
    assert found.clock_factor.value < 1.01
    assert (found.verdict, found.likely) == ("inconclusive", None)


def test_the_idle_time_between_short_trials_is_no_better_place_for_them():
    summary = summarize(real("fresh"))
    assert [round(x.power_w) for x in summary.arms] == [223, 262]
    assert summary.comparisons[0].verdict == "kernel_selection"


def test_a_load_that_always_reads_zero_does_not_hide_a_shift():
    run = shifted(real("hot"), 2)
    (shift,) = aligned(replace(run, samples=[replace(x, busy_share=0.0) for x in run.samples]))[1]
    assert shift.offset_s == pytest.approx(2, abs=0.1)


def sparse(run, period_s, phase_s, offset_s):
    origin_ns = run.trials[0].start_ns + round(1e9 * phase_s)
    return shifted(sampled_every(run, round(1e9 * period_s), -origin_ns), offset_s)


def test_a_sparse_log_that_swaps_the_arms_is_not_taken_for_other_work():
    run = with_cycles_at(real("same-kernel-other-data"), None)
    found = [summarize(sparse(run, 2, x / 4, -4.3)).comparisons[2] for x in range(8)]
    assert {x.verdict for x in found} <= {"inconclusive", "power_management"}
    assert any("timestamps may be off" in " ".join(x.evidence) for x in found)


def test_a_few_readings_do_not_show_that_a_kernel_ignores_the_clock():
    (found,) = summarize(sparse(with_cycles_at(real("hot"), None), 1, 0.66, -3.6)).comparisons
    assert (found.likely or found.verdict) == "power_management"
    assert found.clock_factor.high > found.time_ratio.value


def test_a_flag_has_not_risen_over_an_arm_without_readings():
    flags = {"power_w": 600, "power_limit_w": 700, "power_limited_share": 1.0, "thermal_limited_share": 0.5}
    (found,) = summarize(record({"a": Load(), "b": Load(mhz=1300, sample=flags)})).comparisons
    assert (found.verdict, found.limiter) == ("power_management", "thermal")


def test_a_log_that_ends_early_is_not_out_of_step():
    run = real("same")
    assert aligned(replace(run, samples=run.samples[: len(run.samples) * 2 // 3]))[1] == []


def test_separate_runs_are_aligned_too():
    run = real("hot")
    summary = Runs(run, shifted(run, 1)).diff()
    assert {x.verdict for x in summary.comparisons} == {"no_difference"}
    assert any("+1.0 s out of step" in note for note in summary.notes)


@pytest.mark.parametrize("offset_s", [-2, -1, 1, 2])
def test_an_imported_log_whose_clock_is_off(tmp_path, offset_s):
    run, log, table = real("hot"), tmp_path / "gpu.csv", tmp_path / "runs.csv"
    rows = ["timestamp, clocks.sm, power.draw, power.limit, clocks_event_reasons.active"]
    for x in shifted(run, offset_s).samples[::5]:
        mask = 0x4 * ("power" in x.limiters) + 0x20 * ("thermal" in x.limiters)
        stamp = datetime.fromtimestamp(x.t_ns / 1e9, UTC)
        rows.append(f"{stamp:%F %T.%f}, {x.core_mhz}, {x.power_w}, 700, {mask:#018x}")
    log.write_text("\n".join(rows))
    times_us = {
        x.trial: run.batches[x.trial].duration_ns.sum() / run.batches[x.trial].gemms.sum() / 1e3 for x in run.trials
    }
    rows = [f"{x.arm},{x.start_ns},{x.end_ns},{times_us[x.trial]:.2f}" for x in run.trials]
    table.write_text("\n".join(["arm,start_ns,end_ns,time_us", *rows]))
    request = import_.ImportRequest([log], timings=table, shape="8192", timezone="UTC")
    summary = summarize(import_.join(request, pytest.fail))
    (found,) = summary.comparisons
    assert (found.likely or found.verdict, found.limiter) == ("power_management", "thermal")
    assert "It was aligned" in summary.notes[0]


@pytest.mark.parametrize(
    ("run", "said"),
    [
        (lambda: with_cycles_at(real("data"), 1500), "does not show the clock"),
        (lambda: stuck(with_cycles_at(real("data"), 1500), 1500), "does not show the clock"),
        (lambda: stuck(with_cycles_at(real("hot"), 1755), 1980), "does not show the clock"),
        (lambda: with_cycles_at(real("data"), 100), "contradict each other"),
        (lambda: stuck(with_cycles_at(real("hot"), None), 1980), "it is not trusted"),
    ],
)
def test_sources_that_contradict_each_other_lower_the_claim(run, said):
    (found,) = summarize(run()).comparisons
    assert (found.verdict, found.clock_factor) == ("inconclusive", None)
    assert found.likely in (None, "power_management")
    assert said in " ".join(found.evidence)
    assert "gemmscope doctor" in found.next_steps[-1]
