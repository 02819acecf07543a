"""A gap's parts, its likely cause, and the words for both."""

from dataclasses import replace

import pytest

from alterations import FOLDERS, TESTS, recorded, with_cycles_at
from gemmscope.analysis.summarize import summarize
from gemmscope.model.recording import Batches
from gemmscope.report import wording
from gemmscope.workflows import import_, stored
from simulated import Load, record


def said(summary, at=0):
    """The headline, and all that follows it."""
    found = summary.comparisons[at]
    return wording.headline(found, summary.margin), " ".join([*found.evidence, *found.next_steps])


def imported(name, *times):
    logs = [TESTS / f"stretch_files/{name}-{side}.csv" for side in "ab"]
    return summarize(import_.join(import_.ImportRequest(logs, times=times, shape="8192", timezone="UTC"), pytest.fail))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda x: f"{x.parent.parent.name}-{x.name}")
def test_parts_add_up_and_come_largest_first(folder):
    summary = summarize(recorded(folder))
    times_us = {(x.problem, x.name): x.time_us for x in summary.arms}
    for x in summary.comparisons:
        before_us, after_us = times_us[x.problem, x.baseline], times_us[x.problem, x.candidate]
        sizes_us = [part.us.value for part in x.parts]
        assert sum(sizes_us) == pytest.approx(after_us - before_us, abs=1e-4 * after_us)
        assert sizes_us == sorted(sizes_us, key=abs, reverse=True)
        assert all(part.us.low <= part.us.value <= part.us.high for part in x.parts)
        assert ("clock" in [part.part for part in x.parts]) == (x.clock_source != "none")
        assert x.kernels is None
        assert x.likely is None or x.verdict == "inconclusive"


def test_without_any_clock_there_is_no_clock_part():
    (found,) = summarize(replace(with_cycles_at(recorded(TESTS / "recordings/data"), None), samples=[])).comparisons
    assert ([x.part for x in found.parts], found.likely) == (["unexplained"], None)


def test_a_little_work_beside_much_clock_names_both_the_larger_first():
    run = recorded(TESTS / "recordings/data")
    slow = {x.trial for x in run.trials if x.arm == "normal"}
    heavier = {name: Batches(x._replace(gemms=100 * x.gemms / 103) for x in run.batches[name]) for name in slow}
    summary = summarize(replace(run, batches=run.batches | heavier))
    clock, work = summary.comparisons[0].parts
    assert (clock.part, work.part) == ("clock", "other_work")
    assert (clock.share, work.share) == pytest.approx((0.22, 0.03), abs=0.006)
    assert "Causes: a lower clock through the power limit (+2" in said(summary)[0]
    assert "and other work (+" in said(summary)[0]


def test_the_headline_says_why_the_clock_fell():
    assert "as heat lowered the clock" in said(summarize(recorded(TESTS / "recordings/hot")))[0]
    assert "as the power limit lowered the clock" in said(summarize(recorded(TESTS / "recordings/data")))[0]
    usual, capped = ({"power_w": power_w, "power_limit_w": power_w} for power_w in (700, 500))
    summary = summarize(record({"a": Load(sample=usual), "b": Load(mhz=1300, sample=capped)}))
    assert "as a lower power limit held the clock down" in said(summary)[0]


def test_the_headline_says_whose_clock_fell():
    headline, _ = said(summarize(recorded(TESTS / "recordings/hot"), baseline="normal"))
    assert headline.endswith("as heat lowered the clock of normal.")


def test_work_that_opposes_the_clock_is_named_and_the_data_is_not_given_the_gap():
    run = recorded(TESTS / "recordings/data")
    longer = {
        trial.trial: Batches(
            x._replace(duration_ns=1.1 * x.duration_ns, cycles=round(1.1 * x.cycles)) for x in run.batches[trial.trial]
        )
        for trial in run.trials
        if trial.arm == "ones"
    }
    headline, rest = said(summarize(replace(run, batches=run.batches | longer)))
    assert "a lower clock through the power limit (+19." in headline and "unexplained (-8." in headline
    assert "overstates" not in rest and "Those two factors multiply" in rest


def test_a_kernel_that_reduced_the_slowdown_has_its_sign_and_a_shared_flag_is_no_evidence():
    summary = summarize(stored.load("example", pytest.fail))
    assert "(+25.2%), perhaps partly offset by kernel selection (-4.8%)" in said(summary, 2)[0]
    assert not any("reported" in said(summary, at)[1] for at in range(3))


def test_a_cache_can_move_the_clock():
    loads = {"warm": Load(trial={"cache": "warm"}), "rotated": Load(mhz=1520, trial={"cache": "rotate"})}
    summary = summarize(record(loads))
    assert (summary.comparisons[0].verdict, summary.comparisons[0].clock_cause) == ("power_management", "cache")
    assert "Time the cache state" in said(summary)[1]
    assert not any(words in said(summary)[1] for words in ("rules out caching", "the data"))


def test_advice_on_nvidia_can_be_followed():
    tf32, launches = (said(summarize(recorded(TESTS / "programs/recordings" / x)))[1] for x in ("tf32", "launches"))
    assert all(words in tf32 for words in ("TF32 was switched on", "lower precision", "768 W (over the 700 W limit)"))
    assert "cuBLASLt has no override file" in launches
    assert "Pin" not in tf32 + launches


@pytest.mark.parametrize("times", [("1400us", "1527us"), ("1400us,1401us,1399us", "1527us,1526us,1528us")])
def test_a_gap_within_the_drivers_error_is_likely_the_clock(times):
    summary = imported("small-clock-gap", *times)
    assert (summary.comparisons[0].verdict, summary.comparisons[0].likely) == ("inconclusive", "power_management")
    assert "Inconclusive, but likely power management" in said(summary)[0]
    assert "from 1980 to 1817 MHz" in said(summary)[1]
    assert "the 700 W limit" in said(summary)[1]


def test_equal_times_of_separate_runs_do_not_differ():
    summary = imported("equal-times", *[",".join(["3900us"] * 4)] * 2)
    assert (summary.comparisons[0].verdict, summary.margin) == ("no_difference", 0.02)
