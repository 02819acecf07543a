"""The form of an answer: headline, plain cause, account, next step; details on request; and the names of its sides."""

import re
from dataclasses import replace

import pytest

from awkward import named, with_meta
from commands import ROOT, in_process, json_in_process, on_linux
from gemmscope.analysis.summarize import arm_named, summarize
from gemmscope.model.errors import InputError
from gemmscope.model.summary import Ratio
from gemmscope.report import account, wording
from gemmscope.report.figures import LEGEND
from gemmscope.report.titles import title, titled
from gemmscope.workflows import stored

RECORDINGS = ROOT / "tests/recordings"
FOLDERS = sorted([*RECORDINGS.glob("*/"), *ROOT.glob("tests/programs/recordings/*/")])


def said(*arguments, **options):
    return " ".join(in_process(*arguments, **options).stdout.replace("“", "").replace("”", "").split())


def test_the_answer_comes_first_then_the_account_then_the_next_step():
    headline, parts, step, *_ = in_process("analyze", RECORDINGS / "hot").stdout.split("\n\n")
    assert headline.splitlines() == [
        "normal is 25.7% slower than ones (+0.348 ms, ±0.013). Cause: power management.",
        "During normal, the GPU lowered its clock because it was too hot.",
    ]
    assert parts.startswith("  +0.342 ms  clock: 1632 -> 1297 MHz on the chip; 521 W -> 659 W\n  +0.006 ms  ")
    assert step.startswith("Next: Check the cooling")


@pytest.mark.parametrize("form", [["analyze"], ["report"], ["report", "--format", "html"]], ids=str)
def test_every_form_has_the_plain_sentence(form):
    assert "During b, another program was using the same GPU." in said(*form, RECORDINGS / "neighbour")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_an_account_adds_up_and_verbose_leaves_nothing_out(folder):
    summary, whole = json_in_process("analyze", folder), said("analyze", folder, "--verbose")
    times_us = {arm["name"]: arm["time_us"] for arm in summary["arms"]}
    for gap in summary["comparisons"]:
        assert all(" ".join(text.split()) in whole for text in [*gap["evidence"], *gap["next_steps"]])
        assert set(gap["details"]) <= set(gap["evidence"])
        assert not [text for text in gap["details"] if re.search("not excluded|could hide|wrong result|unknown", text)]
        if gap["account"]:
            gap_us = times_us[gap["candidate"]] - times_us[gap["baseline"]]
            assert sum(line["us"] for line in gap["account"]) == pytest.approx(gap_us, rel=0.01)
    assert all(note in whole for note in summary["notes"])


def test_a_term_is_printed_only_with_its_meaning():
    short, whole = said("analyze", "example"), said("analyze", "example", "-v")
    for term in ("arm", "kcycles", "r(clock)", "sensitivity"):
        assert term not in short.split()
        assert f"{term}: {LEGEND[term]}" in whole


def test_a_wide_interval_is_given_by_its_ends():
    summary = summarize(stored.load(str(RECORDINGS / "hot"), pytest.fail))
    wide = replace(summary.comparisons[0], time_ratio=Ratio(1.257, 1.02, 1.55))  # as ±, it would reach below zero
    assert "(+0.348 ms, +0.027 to +0.744)" in account.headline(summary, wide)
    assert "(+2.0% to +55.0%)" in wording.headline(wide, summary.margin)


def test_a_loose_split_keeps_its_intervals_in_the_short_answer():
    assert "Clock +21.1% (+0.0% to +43.3%)" in said("analyze", ROOT / "tests/programs/recordings/data")
    assert "Clock " not in said("analyze", RECORDINGS / "hungry")


@pytest.mark.parametrize(
    ("name", "command", "shown"),
    [
        ("old.py", "python a/old.py", "old.py"),
        ("1", "python x.py --mode 1", "mode=1"),
        ("0", "python -u x.py 0", "x.py 0"),
        ("2e3", "A=b ./bench 2e3 fast", "bench 2e3"),
        ("off", "bench --tf32 off", "tf32=off"),
        ("N=0", "N=0 bench", "N=0"),
        ("ones", "bench --data ones", "ones"),
        ("true", "true", "true"),
        ("7", "bench 'unclosed 7", "7"),
        ("python3.12", "/env/bin/python3.12 -u work/train.py --out a.py", "train.py"),
        ("python", "python -m pkg.serve", "pkg.serve"),
        ("torchrun", "torchrun --nproc-per-node 8 train.py", "train.py"),
        ("python", "python -c pass a.py", "python"),
        ("bench", "./bench input.py", "bench"),
    ],
)
def test_a_side_is_shown_under_a_name_that_means_something(name, command, shown):
    assert title(name, command) == shown


@pytest.mark.parametrize(("baseline", "shown"), [("1", "mode=1"), ("no trials", "no trials"), (None, None)])
def test_titles_keep_the_baseline(baseline, shown):
    recording = with_meta(named(["0", "1"]), kind="compare", baseline=baseline)
    recording.trials = [replace(x, setup=f"bench --mode {x.arm}") for x in recording.trials]
    assert titled(recording).meta.baseline == shown


def test_a_baseline_may_be_given_as_it_is_stored_or_shown():
    assert [arm_named(x, ["mode=0", "x.py 1", "a=2", "2"]) for x in "012"] == ["mode=0", "x.py 1", "2"]
    assert arm_named("mode=1", ["0", "1"]) == "1"
    with pytest.raises(InputError, match="the arms are: a=1, b=1"):
        arm_named("1", ["a=1", "b=1"])


@on_linux
def test_people_get_those_names_and_scripts_the_stored_ones():
    commands = [f"echo took {ms} ms" for ms in (1, 2)]
    assert "echo 2 is 100.0% slower" in said("compare", "-n2", "--pattern", r"took (\d+)", *commands)
    assert "echo 1 takes 50.0% less" in said("report", "last", "--baseline", "2")
    assert "<b>echo 2</b> is 100.0% slower" in said("report", "last", "--format", "html")
    assert [arm["name"] for arm in json_in_process("analyze", "last")["arms"]] == ["1", "2"]


@on_linux
def test_a_usage_error_is_one_line():
    assert in_process("mark", status=2).stderr.endswith("Choose from: start, stop, list. See --help.\n")
