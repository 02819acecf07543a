"""Two jobs in one log, or in one process, are never averaged; and one job is never taken for two."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from commands import ROOT, json_in_process
from gemmscope.analysis.measure.stretches import only_job, stretches
from gemmscope.analysis.summarize import summarize
from gemmscope.external import monitors
from gemmscope.formats import recording_folder
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batch, Batches, Recording, Sample, Trial
from gemmscope.workflows import import_

FILES = ROOT / "tests/stretch_files"
S = 10**9
TIMES = ["1420us,1421us,1419us,1420us", "1775us,1776us,1774us,1775us"]
# MHz and W
IDLE, FAST, SLOW, OTHER, LIGHT = (1980, 110), (1950, 520), (1560, 700), (1980, 590), (1980, 290)


def readings(*parts, period_s=1.0, start_s=1798195000, utilization=True):
    """Each part is seconds, and a level or a function that gives one for the seconds since its start."""
    samples, noise = [], np.random.default_rng(0)
    for length_s, level in parts:
        for at in range(round(length_s / period_s)):
            mhz, power_w, *limiters = level(at * period_s) if callable(level) else level
            busy_share = float(level != IDLE) if utilization else None
            sample = Sample(round((start_s + len(samples) * period_s) * S), core_mhz=mhz, busy_share=busy_share)
            samples.append(replace(sample, power_w=power_w + noise.normal(0, 2), limiters=tuple(limiters)))
    return samples


def seen_in(samples):
    return stretches(samples, samples[0].t_ns, samples[-1].t_ns)


def log(path, *parts, **how):
    rows = (
        f"{datetime.fromtimestamp(x.t_ns / S, UTC):%F %T.%f}, {x.core_mhz}, {x.power_w:.2f}, {100 * x.busy_share:.0f}\n"
        for x in readings((3, IDLE), *parts, (3, IDLE), **how)
    )
    path.write_text("".join(["timestamp, clocks.sm, power.draw, utilization.gpu\n", *rows]))
    return path


def imported(*logs, **request):
    request = {"times": TIMES, "shape": "8192", "timezone": "UTC"} | request
    return summarize(import_.join(import_.ImportRequest(logs, **request), pytest.fail))


@pytest.mark.parametrize("first_s", [4, 5])
def test_a_short_job_at_a_far_lower_clock_is_a_stretch_of_its_own(first_s):
    seen = seen_in(readings((3, IDLE), (first_s, SLOW), (20, (1950, 640)), (3, IDLE)))
    assert [round(x.clock_mhz.value) for x in seen] == [1560, 1950]


def pair(name):
    return [FILES / f"{name}-{side}.csv" for side in "ab"]


@pytest.mark.parametrize("name", ["two-jobs-merged", "logger-runs-on"])
def test_either_job_may_be_the_timed_one_so_the_user_is_asked(name):
    with pytest.raises(InputError, match="--stretch N") as asked:
        imported(*pair(name))
    for row in ("1: second 2.5 to 12.5, 1950 MHz", "1: second 2.5 to 14.5, 1560 MHz", "1980 MHz", "41 °C", "61 °C"):
        assert row in str(asked.value)


@pytest.mark.parametrize("name", ["two-jobs-merged", "logger-runs-on"])
@pytest.mark.parametrize(
    ("numbers", "verdict", "clocks_mhz", "temps_c"),
    [([1], "power_management", [1950, 1560], [44, 56]), ([2, 2], "other_work", [1980, 1980], [61, 41])],
)
def test_the_chosen_stretch_alone_gives_clock_and_temperature(name, numbers, verdict, clocks_mhz, temps_c):
    summary = imported(*pair(name), stretches=numbers)
    assert summary.comparisons[0].verdict == verdict
    assert [x.core_mhz for x in summary.arms] == pytest.approx(clocks_mhz, abs=8)
    assert [x.temp_c for x in summary.arms] == temps_c
    assert sum("stretch 1: " in note and "stretch 2: " in note for note in summary.notes) == 2


def test_the_command_asks_and_takes_the_answer():
    command = ("import", *pair("logger-runs-on"), "--time", TIMES[0], "--time", TIMES[1], "--shape", "8192")
    assert "stretch 2: second 84.5 to 104.5" in json_in_process(*command, status=2)["error"]
    assert json_in_process(*command, "--stretch", "1")["comparisons"][0]["verdict"] == "power_management"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"stretches": [3]}, r"no stretch 3 in (?s:.*)stretch 2: "),
        ({"stretches": [0]}, "no stretch 0"),
        ({"stretches": [1, 1, 1]}, "--stretch: give one for each log"),
        ({"stretches": [1], "times": (), "timings": FILES}, "--stretch goes with --time"),
    ],
)
def test_a_faulty_choice(request_, message):
    with pytest.raises(InputError, match=message):
        imported(*pair("two-jobs-merged"), **request_)


def test_a_stretch_that_is_alike_in_both_logs_may_still_be_the_timed_one(tmp_path):
    # Two kernels can draw the same at the same clock. The first jobs fit the times only by chance.
    logs = [log(tmp_path / f"{at}.csv", (10, x), (8, IDLE), (20, OTHER)) for at, x in enumerate((FAST, SLOW))]
    with pytest.raises(InputError, match="--stretch N"):
        imported(*logs)


@pytest.mark.parametrize("idle_s", [0, 1, 8])
def test_both_sides_in_one_log(tmp_path, idle_s):
    both = log(tmp_path / "both.csv", (10, FAST), (idle_s, IDLE), (12, SLOW))
    summary = imported(both, both, arms=["a", "b"], stretches=[1, 2])
    assert [x.core_mhz for x in summary.arms] == [1950, 1560]
    with pytest.raises(InputError, match="the same stretch of work"):
        imported(both, both, arms=["a", "b"], stretches=[2])


@pytest.mark.parametrize("before", [(10, None), (1, OTHER)], ids=["a repeat", "filling the operands"])
def test_one_job_needs_no_question_and_keeps_idle_time_out(tmp_path, before):
    logs = [log(tmp_path / f"{x[0]}.csv", (before[0], before[1] or x), (5, IDLE), (12, x)) for x in (FAST, SLOW)]
    summary = imported(*logs)
    assert (summary.comparisons[0].verdict, [x.core_mhz for x in summary.arms]) == ("power_management", [1950, 1560])
    assert sum("Stretch 2 alone" in note for note in summary.notes) == 2


def test_a_job_s_pauses_stay_out_of_its_clock(tmp_path):
    summary = imported(log(tmp_path / "a.csv", (9, FAST)), log(tmp_path / "b.csv", *[(4, SLOW), (1, IDLE)] * 3))
    assert [x.core_mhz for x in summary.arms] == [1950, 1560]


@pytest.mark.parametrize("utilization", [True, False])
@pytest.mark.parametrize("period_s", [0.1, 1.0])
@pytest.mark.parametrize(
    "jobs",
    [
        [(3, SLOW), (60, FAST)],
        [(10, FAST), (10, OTHER)],
        [(10, SLOW), (10, (1400, 700))],
        [(8, FAST), (8, SLOW), (8, FAST)],
        [(10, LIGHT), (8, IDLE), (20, SLOW)],
        [(4, SLOW), (1, IDLE), (20, (1400, 700))],
        [(2, SLOW), (8, IDLE), (60, FAST)],
    ],
)
def test_unlike_jobs_are_told_apart(jobs, period_s, utilization):
    seen = seen_in(readings((3, IDLE), *jobs, (3, IDLE), period_s=period_s, utilization=utilization))
    busy = [job for job in jobs if job[1] != IDLE]
    assert [x.clock_mhz.value for x in seen] == [level[0] for _, level in busy]
    assert [x.length_s for x in seen] == pytest.approx([length_s for length_s, _ in busy], abs=1.1)
    assert only_job(seen) is None


def swing(period_s):
    return lambda s: tuple(x * (1 + 0.08 * math.sin(2 * math.pi * s / period_s)) for x in SLOW)


ONE_JOB = {
    "pauses": [(6, SLOW), (1, IDLE), (6, SLOW), (1, IDLE), (6, SLOW)],
    "a controller that answers late": [(4, (1980, 780)), (20, SLOW)],
    "operands that are filled first": [(1, LIGHT), (20, SLOW)],
    "warming up": [(60, lambda s: (1500 + 300 * math.exp(-s / 10), 700))],
    "heat that sets in": [(20, SLOW), (20, (1100, 480, "thermal"))],
    **{f"a swing of {period_s} s": [(40, swing(period_s))] for period_s in (1.1, 2.5, 4, 8)},
}


@pytest.mark.parametrize("period_s", [0.1, 1.0])
@pytest.mark.parametrize("how", ONE_JOB)
def test_one_job_is_one_stretch(how, period_s):
    assert len(seen_in(readings((3, IDLE), *ONE_JOB[how], (3, IDLE), period_s=period_s))) == 1


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/**/recordings/*/")), ids=lambda x: x.name)
def test_no_real_trial_holds_two_jobs(folder):
    recording = recording_folder.read(folder, pytest.fail)
    counts = [
        len(stretches(recording.samples[::every], trial.start_ns, trial.end_ns))
        for trial in recording.trials[-8:]
        for every in (1, 10)
    ]
    assert max(counts) == (0 if folder.name == "launch" else 1)  # which draws too little to be seen working


def test_the_steps_of_a_real_log_are_where_its_data_changed():
    samples = monitors.read(ROOT / "tests/monitor_files/h100-query.csv", pytest.fail, "UTC").samples
    trials = recording_folder.read(ROOT / "tests/recordings/data", pytest.fail).trials
    starts_s = [x.start_ns / S for at, x in enumerate(trials) if not at or x.arm != trials[at - 1].arm]
    seen = seen_in(samples)
    assert [x.start_ns / S for x in seen[:5]] == pytest.approx(starts_s, abs=0.4)
    assert seen[5].length_s > 45  # sixteen trials at the power limit, under a swinging clock


def watched(first, second, timing):
    recording = Recording()
    for number in range(8):
        arm, parts, time_s = (("a", first, 1.0), ("b", second, 1.25))[number % 2]
        samples = readings((3, IDLE), *parts, (1, IDLE), period_s=0.1, start_s=100 * number)
        start_ns, end_ns = samples[0].t_ns, samples[-1].t_ns
        recording.trials.append(Trial(str(number), arm, start_ns, end_ns, m=8192, n=8192, k=8192, timing=timing))
        time_ns = round(time_s * S) if timing == "reported" else end_ns - start_ns
        recording.batches[str(number)] = Batches([Batch(start_ns, time_ns + 1000 * number)])
        recording.samples += samples
    return summarize(recording)


@pytest.mark.parametrize("timing", ["reported", "process"])
@pytest.mark.parametrize("idle_s", [0, 4])
def test_a_process_with_two_jobs_has_no_clock(timing, idle_s):
    summary = watched([(8, FAST), (idle_s, IDLE), (16, LIGHT)], [(10, SLOW), (idle_s, IDLE), (16, LIGHT)], timing)
    assert (summary.comparisons[0].verdict, [x.core_mhz for x in summary.arms]) == ("inconclusive", [None, None])


@pytest.mark.parametrize("timing", ["reported", "process"])
def test_a_process_that_repeats_its_job_has_that_job_s_clock(timing):
    summary = watched([(8, FAST), (4, IDLE), (8, FAST)], [(10, SLOW), (4, IDLE), (10, SLOW)], timing)
    assert [x.core_mhz for x in summary.arms] == [1950, 1560]
    assert summary.comparisons[0].verdict in ("power_management", "inconclusive")


def test_a_longer_pause_between_repeats_is_not_other_work():
    summary = watched([(8, FAST), (2, IDLE), (8, FAST)], [(8, FAST), (6, IDLE), (8, FAST)], "process")
    assert summary.comparisons[0].reason == "gpu_idle"


@pytest.mark.parametrize("off_s", [-5, 5])
def test_a_log_whose_clock_is_seconds_off_is_kept_for_the_analysis(tmp_path, off_s):
    path = log(tmp_path / "log.csv", (12, IDLE), (3, FAST), (12, IDLE), (3, SLOW), (12, IDLE), period_s=0.1)
    starts_s = {"a": 1798195015.1 + off_s, "b": 1798195030.1 + off_s}
    rows = (f"{arm},{start_s},{start_s + 2.8},5.5\n" for arm, start_s in starts_s.items())
    (tmp_path / "t.csv").write_text("".join(["arm,start,end,us\n", *rows]))
    recording = import_.join(import_.ImportRequest([path], tmp_path / "t.csv", timezone="UTC"), pytest.fail)
    assert sum(x.busy_share for x in recording.samples) == 60
    assert recording.samples[-1].t_ns - recording.samples[0].t_ns > 34 * S
