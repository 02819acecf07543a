"""The form of an answer: headline, plain cause, account, next step; details on request; and the names of its sides."""

import re
import shutil
from dataclasses import replace

import pytest

from awkward import named, with_meta
from commands import ROOT, in_process, json_in_process, on_linux
from gemmscope.analysis.summarize import arm_named, summarize
from gemmscope.jobs import gpus
from gemmscope.model.errors import InputError
from gemmscope.model.summary import Ratio
from gemmscope.report import account, wording
from gemmscope.report.figures import LEGEND
from gemmscope.report.titles import title, titled
from gemmscope.workflows import stored
from gemmscope.workflows.report import Report

RECORDINGS, TRACES = ROOT / "tests/recordings", ROOT / "tests/decoder_traces"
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
    loose = said("analyze", ROOT / "tests/programs/recordings/data")
    assert "Effects on the time: clock +21.1% (+0.0% to +43.3%)" in loose
    assert "Other work is not excluded by these intervals alone." in loose
    assert "the shape is compute-bound" in loose  # which the verdict rests on
    assert "Effects on" not in said("analyze", RECORDINGS / "hungry")


def test_the_interval_is_the_same_from_either_side():
    assert "(+14.369 µs, ±0.173)" in said("analyze", RECORDINGS / "launch")
    assert "(-14.37 µs, ±0.17)" in said("analyze", RECORDINGS / "launch", "--baseline", "eager")


def test_a_part_that_narrows_the_gap_is_not_called_its_cause():
    named = "Cause: another process on the GPU (+126.3%), partly offset by a higher clock (-18.4%)."
    assert named in said("analyze", RECORDINGS / "neighbour")


def test_a_small_part_that_gave_the_verdict_does_not_hide_a_large_one():
    text = said("analyze", RECORDINGS / "same-kernel-other-data", "--margin", "0.1%")
    assert "Causes: a lower clock through the power limit (+14.1%), and other work (+0.5%)." in text


def test_a_wrong_result_leads_the_answer_and_the_next_step():
    recording = stored.load(str(RECORDINGS / "hot"), pytest.fail)
    recording.trials = [replace(x, correct=x.arm != "ones") for x in recording.trials]
    (gap,) = (summary := summarize(recording)).comparisons
    assert account.headline(summary, gap).startswith("ones gave a wrong result. normal is 25.7% slower")
    assert "ones gave a wrong result." in wording.evidence(gap, verbose=False)
    assert gap.next_steps == ["Find out why the result of ones is wrong. Until then, the times mean little."]


def test_another_kind_of_card_is_named():
    text = said("diff", "example", RECORDINGS / "h200-grid")
    assert "it is another kind of card. " in text
    assert "Next: To find a cause other than the card," in text


def test_a_failed_check_says_what_to_do_about_its_own_ground():
    text = said("check", TRACES / "upcast", "--against", TRACES / "quiet", status=3)
    assert "likely power management. The evidence is too weak to be sure of the cause." in text
    assert "Remove or fuse the work that only upcast does" in text


def test_long_names_do_not_push_a_large_part_off_the_account(tmp_path):
    folder = shutil.copytree(TRACES / "vocab", tmp_path / ("v" * 200))
    assert re.search(r"-8\.\d ms clock", said("diff", TRACES / "base", folder))


@pytest.mark.parametrize("command", ["compare", "import", "diff", "miopen diff"])
def test_help_shows_no_python_types(command):
    assert not re.search(r"<\S+>", said(*command.split(), "--help"))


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
        ("1+1", "python m.py --a 1 --b 1", "a=1 b=1"),
        ("new.py+2", "python new.py 2", "new.py 2"),
        ("g++", "time g++ a.cc", "g++"),
        ("python+old.py-2", "python old.py", "old.py-2"),
    ],
)
def test_a_side_is_shown_under_a_name_that_means_something(name, command, shown):
    assert title(name, command) == shown


@pytest.mark.parametrize(("baseline", "shown"), [("1", "mode=1"), ("no trials", "no trials"), (None, None)])
def test_titles_keep_the_baseline(baseline, shown):
    recording = with_meta(named(["0", "1"]), kind="compare", baseline=baseline)
    recording.trials = [replace(x, setup=f"bench --mode {x.arm}") for x in recording.trials]
    assert titled(recording).meta.baseline == shown


def programs(commands):
    recording = with_meta(named(list(commands)), kind="compare")
    recording.trials = [replace(x, setup=commands[x.arm]) for x in recording.trials]
    return recording


@pytest.mark.parametrize(
    ("commands", "name", "shown"),
    [
        ({"0": "bench --mode 0", "1": "python x.py 1"}, "0", "mode=0"),
        ({"0": "bench --mode 0", "1": "python x.py 1"}, "1", "x.py 1"),
        ({"a=2": "a=2 bench", "2": "bench"}, "2", "2"),
        ({"0": "bench --mode 0", "1": "bench --mode 1"}, "1", "mode=1"),
        ({"0+0": "m --a 0 --b 0", "1+0": "m --a 1 --b 0"}, "1+0", "a=1 b=0"),
        ({"python+old.py": "python old.py", "python+old.py-2": "python old.py"}, "python+old.py", "old.py"),
        ({"cat": "cat x.py", "python3": "python3 x.py"}, "python3", "x.py"),
    ],
)
def test_a_baseline_may_be_given_as_it_is_stored_or_shown(commands, name, shown):
    for given in (name, shown):
        report = Report(programs(commands), "last", given)
        assert [x.summary.comparisons[0].baseline for x in (report, report.titled)] == [name, shown]


def test_a_baseline_that_only_resembles_an_arm_is_refused():
    with pytest.raises(InputError, match="the arms are: a=1, b=1"):
        arm_named("1", ["a=1", "b=1"])
    assert "no arm 'typo+ones'" in in_process("analyze", RECORDINGS / "hot", "--baseline", "typo+ones", status=2).stderr


@on_linux
def test_people_get_those_names_and_scripts_the_stored_ones():
    commands = [f"echo took {ms} ms" for ms in (1, 2)]
    assert "echo 2 is 100.0% slower" in said("compare", "-n2", "--pattern", r"took (\d+)", *commands)
    assert "echo 1 takes 50.0% less" in said("report", "last", "--baseline", "2")
    assert "echo 1 takes 50.0% less" in said("analyze", "last", "--baseline", "2")
    assert json_in_process("analyze", "last", "--baseline", "echo 2")["comparisons"][0]["baseline"] == "2"
    assert "<b>echo 2</b> is 100.0% slower" in said("report", "last", "--format", "html")
    first = json_in_process("analyze", "last")
    assert [arm["name"] for arm in first["arms"]] == ["1", "2"]
    in_process("compare", "-n2", "--pattern", r"took (\d+)", *commands)
    against = "last", "--against", first["run_id"]
    assert "echo 2 (after) is 0.0% slower than echo 2 (before)" in said("diff", first["run_id"], "last")
    assert ": echo 2, +0.0%" in said("check", *against, status=4)
    assert " echo 2 at " in said("history")
    assert [x["arm"] for x in json_in_process("check", *against, status=4)["results"]] == ["1", "2"]
    assert [x["arm"] for x in json_in_process("history")["series"]] == ["1", "2"]


@on_linux
@pytest.mark.skipif(bool(gpus.vendors()), reason="this machine has a GPU")
def test_without_a_gpu_nobody_is_told_to_keep_one_busy():
    commands = [f"echo took {ms}.00 ms" for ms in (1, 2)]
    assert "Next: No GPU was seen." in said("compare", "-n2", "--pattern", r"took ([\d.]+)", *commands)


@on_linux
def test_a_usage_error_is_one_line():
    assert in_process("mark", status=2).stderr.endswith("Choose from: start, stop, list. See --help.\n")
