"""`diff` and `check`, on runs that are cut from real recordings."""

import itertools
import json
from dataclasses import asdict, replace
from xml.etree import ElementTree

import pytest

from commands import gemmscope, in_process
from gemmscope.analysis.runs.check import check_runs
from gemmscope.analysis.runs.diff import Runs
from gemmscope.analysis.summarize import summarize
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batches, Choice, Recording, Trial
from gemmscope.model.run_meta import RunMeta
from gemmscope.report.check import check_lines
from gemmscope.report.diff import diff_lines
from gemmscope.workflows import check as workflow
from nights import altered, cut, keep, software

NORMAL = cut("data/normal")
# One kernel on normal data, in three runs on one card and in one on another. The last names its solutions otherwise.
UNNAMED = {"solution": None, "device": None}
REPEATS = [cut(x, **UNNAMED) for x in ("data/normal", "same/first", "same/second", "burst/sustained")]
OTHER_CARD = cut("example/normal-default", **UNNAMED)


def check(before, after, margin=None):
    found = check_runs(Runs(before, after, margin))
    json.dumps(asdict(found), allow_nan=False)
    assert all(len(line) <= 80 for line in (*check_lines(found), *diff_lines(found)))
    return found


def stated(times_ms, solution=None, timing="reported", **columns):
    """The launches of somebody's program."""
    run = Recording(meta=RunMeta(run_id=f"{times_ms[0]}ms"))
    for at, time_ms in enumerate(times_ms):
        start_ns = at * 10**10
        run.trials.append(Trial(str(at), "job", start_ns, start_ns + 10**9, timing=timing, **columns))
        run.batches[str(at)] = Batches([(start_ns, time_ms * 1e6, 1, None, None, None)])
        if solution:
            run.choices.append(Choice(str(at), "hipblaslt", 8192, 8192, 8192, solution=solution))
    return run


def test_real_repeats_pass_and_do_not_differ():
    for before, after in itertools.permutations(REPEATS, 2):
        found = check(before, after)
        assert (found.outcome, found.comparisons[0].verdict, found.changes) == ("pass", "no_difference", [])
    assert check(REPEATS[0], OTHER_CARD).outcome == "warning"
    assert check(OTHER_CARD, REPEATS[0]).outcome == "pass"


def test_runs_are_never_interleaved_even_if_their_times_overlap():
    within = summarize(cut("data")).comparisons[0]
    across = check(cut("data/ones"), NORMAL).comparisons[0]
    assert across.time_ratio.value == pytest.approx(within.time_ratio.value)
    assert across.time_ratio.half_width > 0.012 > 2 * within.time_ratio.half_width
    assert across.work_factor.half_width > 0.01 > within.work_factor.half_width
    assert "not interleaved" in across.evidence[-1]


@pytest.mark.parametrize(
    ("before", "after", "verdict", "outcome"),
    [
        ("data/ones", "data/normal", "power_management", "warning"),
        ("data/normal", "data/ones", "power_management", "warning"),
        ("both/a-ones", "both/a-normal", "power_management", "warning"),
        ("halfbound/zeros", "halfbound/normal", "no_difference", "pass"),
        ("kernel/a", "kernel/b", "kernel_selection", "regression"),
        ("kernel/b", "kernel/a", "kernel_selection", "pass"),
        ("hungry/a", "hungry/b", "kernel_selection", "regression"),
        ("both/a-ones", "both/b-normal", "both", "regression"),
        ("both/a-normal", "both/b-ones", "no_difference", "regression"),  # easier data hides the slower kernel
        (
            "example/ones-default",
            "example/normal-alternative",
            "inconclusive",
            "undecided",
        ),  # fewer cycles, at a lower clock
        ("cache/a", "cache/b", "other_work", "regression"),
        ("launch/graph", "launch/eager", "launch_overhead", "regression"),
        ("neighbour/a", "neighbour/b", "contention", "undecided"),
        ("neighbour/b", "neighbour/a", "contention", "undecided"),
    ],
)
def test_known_causes(before, after, verdict, outcome):
    found = check(cut(before), cut(after))
    assert (found.comparisons[0].verdict, found.outcome) == (verdict, outcome)


@pytest.mark.parametrize(
    ("before", "after", "outcomes"),
    [
        ("data/normal", "same/first", {"pass"}),
        ("data/ones", "data/normal", {"warning"}),
        ("kernel/a", "kernel/b", {"regression"}),
        ("hungry/a", "hungry/b", {"regression", "undecided"}),
        ("both/a-ones", "both/b-normal", {"regression", "undecided"}),
        ("both/a-normal", "both/b-ones", {"regression", "undecided"}),
    ],
)
def test_without_cycles(before, after, outcomes):
    assert check(*(altered(cut(x), cycles=False) for x in (before, after))).outcome in outcomes


def test_heat_is_neither_blamed_on_a_kernel_nor_allowed_to_hide_work():
    warm = {"clock": 0.96, "warmer_c": 15}
    found = check(NORMAL, altered(NORMAL, **warm))
    assert (found.outcome, found.comparisons[0].verdict) == ("warning", "power_management")
    assert "57 to 72 °C" in " ".join(found.comparisons[0].evidence)
    found = check(NORMAL, altered(cut("data/normal", kernel="renamed"), **warm))
    assert (found.outcome, found.comparisons[0].verdict) == ("undecided", "inconclusive")
    assert check(altered(NORMAL, **warm), altered(NORMAL, work=1.04)).outcome == "regression"


def test_a_lower_clock_needs_a_reason_if_the_kernels_are_unknown():
    unknown = cut("data/normal", kernel=None, solution=None)
    assert check(unknown, altered(unknown, clock=0.9)).outcome == "undecided"
    capped = altered(unknown, clock=0.9, sample={"power_limit_w": 600, "power_w": 600})
    assert check(unknown, capped).outcome == "warning"
    # Neither a limit that is higher or not reached, nor a few degrees for a tenth of the clock.
    for sample in ({"power_limit_w": 900}, {"power_limit_w": 650, "power_w": 500}):
        assert check(unknown, altered(unknown, clock=0.9, sample=sample)).outcome == "undecided"
    assert check(unknown, altered(unknown, clock=0.9, warmer_c=6)).outcome == "undecided"
    assert check(unknown, altered(unknown, clock=0.96, warmer_c=15)).outcome == "warning"


def test_the_drivers_clock_excuses_only_a_gap_that_follows_it():
    before = altered(NORMAL, cycles=False)
    assert check(before, altered(NORMAL, clock=0.93, cycles=False)).outcome == "warning"
    assert check(before, altered(NORMAL, clock=0.97, work=1.04, cycles=False)).outcome == "undecided"


def test_work_that_easier_data_may_hide_never_passes_silently():
    before, after = altered(NORMAL, cycles=False), altered(cut("data/ones"), work=1.2, cycles=False)
    unnamed = [cut(x, data=None) for x in ("both/a-normal", "both/b-ones")]
    for runs in ((before, after), (replace(before, samples=[]), replace(after, samples=[])), unnamed):
        (result,) = check(*runs).results
        assert (result.outcome, "hide more work" in result.message) == ("warning", True)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "words"),
    [
        (NORMAL, cut("same/first", slice(1)), "undecided", "One trial"),
        (NORMAL, altered(NORMAL, work=1.02), "undecided", "crosses the margin"),
        (NORMAL, altered(NORMAL, clock=0.9, cycles=False, sample={"core_mhz": None}), "undecided", "no clock"),
        (cut("data"), NORMAL, "undecided", "no matching arm"),
        (NORMAL, cut("kernel/a"), "undecided", "nothing in common"),
        (NORMAL, Recording(meta=RunMeta(run_id="x", status="failed", error="no GPU")), "undecided", "failed: no GPU"),
        (NORMAL, altered(NORMAL, status="interrupted"), "undecided", "was interrupted"),
        (altered(NORMAL, status="running"), NORMAL, "undecided", "still running"),
        (NORMAL, altered(NORMAL, work=1.1, status="interrupted"), "regression", "more than the clock"),
        (NORMAL, cut("h200-grid/ones-default"), "undecided", "another kind of device"),
        (NORMAL, cut("same/first", correct=False), "regression", "result check"),
        (cut("same/first", correct=False), NORMAL, "undecided", "reference failed"),
        (NORMAL, NORMAL, "warning", "against itself"),
    ],
)
def test_it_never_passes_silently(before, after, outcome, words):
    found = check(before, after)
    assert found.outcome == outcome
    assert any(words in result.message for result in found.results if result.outcome == outcome)


def test_programs_and_the_cpu_get_the_hosts_drift():
    quick, again, slow = ([x * factor for x in (100, 101, 99, 100)] for factor in (1, 1.03, 2))
    repeat = check(stated(quick, "1"), stated(again, "1"))
    assert (repeat.outcome, repeat.margin) == ("pass", 0.1)
    assert repeat.comparisons[0].time_ratio.half_width > 0.05
    assert check(stated(quick), stated(again), margin=0.02).outcome == "undecided"
    assert check(stated(quick), stated(quick[:1])).outcome == "undecided"  # as from `watch`
    assert check(stated(quick), stated(quick, timing="process")).comparisons == []
    logged = check(stated(quick, "1"), stated(slow, "2"))
    assert (logged.outcome, [(x.kind, x.before, x.after) for x in logged.changes]) == (
        "undecided",
        [("kernel", "1", "2")],
    )
    on_cpu = {"timing": None, "device": "cpu", "data": "normal", "kernel": "matmul"}
    assert check(stated(quick, **on_cpu), stated(slow, **on_cpu)).outcome == "undecided"
    assert check(stated(quick, **on_cpu), stated(slow, **on_cpu | {"kernel": "einsum"})).outcome == "regression"


def test_arms_pair_by_name_and_then_by_what_they_ran():
    def pairs(before, after):
        return [(old.name, new.name) for old, new in Runs(before, after).matching.pairs]

    assert pairs(cut("data"), cut("data")) == [("ones", "ones"), ("normal", "normal")]
    assert pairs(cut("data"), cut("example", **UNNAMED)) == [("ones", "ones-default"), ("normal", "normal-default")]
    assert pairs(cut("same"), cut("hungry")) == [("first", "a"), ("second", "b")]
    assert pairs(cut("same/first", m=None, dtype=None), NORMAL) == [("first", "normal")]
    notes = " ".join(check(cut("data"), cut("same")).notes)
    assert "ones with second; normal with first" in notes


def test_what_changed():
    old = software(libraries=["libcublasLt.so.12", "libcuda.so.1"], settings={"allow_tf32": False}, environment={})
    new = software("13.2", "590.1", libraries=["libcublasLt.so.13", "libcuda.so.1"], settings={"allow_tf32": True})
    new["workers"][0]["environment"] = {"CUBLAS_X": "1"}
    after = altered(cut("data"), sample={"power_limit_w": 500}, **new)
    after.trials = [replace(x, kernel="other") if x.arm == "ones" else x for x in after.trials]
    found = check(altered(cut("data"), **old), after)
    assert [(x.kind, x.name, x.before, x.after, x.arm) for x in found.changes] == [
        ("kernel", "kernel", NORMAL.trials[0].kernel, "other", "ones"),
        ("driver", "driver", "580.1", "590.1", None),
        ("library", "cublaslt", "13.1.0", "13.2", None),
        ("cap", "power_limit_w", "700", "500", None),
        ("setting", "allow_tf32", "False", "True", None),
        ("library", "libcublasLt", "libcublasLt.so.12", "libcublasLt.so.13", None),
        ("variable", "CUBLAS_X", None, "1", None),
    ]
    # What one run does not know has not changed, and run.json may hold anything.
    assert (
        check(altered(NORMAL, devices=7, workers=[{"versions": [], "libraries": 1}, 2]), after).changes[0].kind == "cap"
    )


def test_junit_keeps_text_as_text_and_replaces_only_its_own_file(tmp_path):
    name, file = '<a href="x">&\x1b]]>', tmp_path / "new/junit.xml"
    old, new = keep(altered(cut("data"))), keep(altered(cut("data/normal", arm=name), work=1.1, day=1))
    workflow.check(new, old, None, file, print)
    suite = ElementTree.parse(file).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["2", "1", "1"]
    assert [(case.get("name"), case[0].tag) for case in suite] == [
        (name.replace("\x1b", r"\x1b"), "failure"),
        ("ones", "error"),
    ]
    with pytest.raises(InputError, match="neither a recording folder"):
        workflow.check("absent", old, None, file, print)
    assert "absent" in file.read_text()
    file.write_text("mine")
    for path, cause in ((file, "exists already"), (tmp_path, "Is a directory|denied")):
        with pytest.raises(InputError, match=cause):
            workflow.check(new, old, None, path, print)
    assert file.read_text() == "mine"


def test_the_commands_and_their_statuses():
    old, new = (keep(altered(cut(f"hungry/{arm}"), day=day)) for day, arm in enumerate("ab"))
    assert gemmscope("check", new, "--against", old, status=3).stdout.startswith("Regression: b on bf16")
    unclear = json.loads(in_process("check", new, "--against", old, "--margin", "4%", "--json", status=4).stdout)
    assert (unclear["outcome"], unclear["against"], unclear["margin"]) == ("undecided", old, 0.04)
    assert "b (after) is 3.9% slower than a (before)" in in_process("diff", old, new).stdout


def test_a_hand_written_description_still_shows_what_changed():
    def described(driver, torch):
        worker = {"versions": {"torch": torch}, "settings": None, "libraries": "libcublas"}
        return altered(NORMAL, devices=[{"driver": driver}], workers=[worker], seed=str(torch))

    changes = Runs(described(550.54, 2), described(580.1, 3)).diff().changes
    assert {(x.name, x.after) for x in changes} == {("driver", "580.1"), ("torch", "3"), ("seed", "3")}
