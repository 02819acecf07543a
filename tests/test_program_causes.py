"""Comparisons of programs with a planted cause, as the benchmarks recorded them: on an H100, or an H200 by name."""

from dataclasses import asdict, replace

import pytest

from commands import ROOT, in_process, json_in_process, shown_on, unpacked
from gemmscope.analysis.runs.diff import Runs
from gemmscope.analysis.summarize import summarize
from gemmscope.workflows import stored
from program_cases import CASES, is_right

CAUSES = ROOT / "tests/programs/causes"
RECORDED = sorted(path.name.removesuffix(".sqlite.xz") for path in CAUSES.glob("*.sqlite.xz"))


@pytest.fixture
def run_of(tmp_path):
    return lambda case: unpacked(f"causes/{case}", tmp_path)


@pytest.mark.parametrize("case", RECORDED)
def test_the_planted_cause_is_named_from_either_side(run_of, case):
    recording = stored.load(run_of(case), pytest.fail)
    for baseline in recording.meta.arms:
        (found,) = summarize(recording, baseline).comparisons
        assert is_right(CASES[case.partition(".")[0]], asdict(found)), found


def test_every_case_has_a_recording():
    assert set(CASES) <= set(RECORDED)


def test_the_same_program_in_separate_runs_gets_no_cause(run_of):
    runs = [stored.load(run_of(case), pytest.fail) for case in ("again", "quiet", "stall", "upcast", "vocab")]
    first, *others = (replace(run, trials=[x for x in run.trials if x.arm == "plain"]) for run in runs)
    for other in others:
        (found,) = Runs(first, other).diff().comparisons
        assert is_right(CASES["again"], asdict(found)), found


def test_a_diff_of_two_runs_names_the_cause_too(run_of):
    before, after = (stored.load(run_of(case), pytest.fail) for case in ("again", "vocab"))
    before.trials, after.trials = ([x for x in run.trials if x.arm != "plain"] for run in (before, after))
    (found,) = Runs(before, after).diff().comparisons
    assert is_right(CASES["vocab"], asdict(found)), found


def test_the_manual_shows_the_real_output_and_a_report_has_the_account(run_of, tmp_path):
    shown = shown_on("programs.md")
    assert shown in in_process("analyze", run_of("stall")).stdout
    assert shown_on(ROOT / "README.md") in in_process("analyze", run_of("attention")).stdout
    json_in_process("report", run_of("stall"), "-o", tmp_path / "page.html")
    assert "vectorized_layer_norm_kernel" in (tmp_path / "page.html").read_text()


def test_kernels_are_paired_alike_from_either_side(run_of):
    recording = stored.load(run_of("convolution"), pytest.fail)
    there, back = (summarize(recording, baseline).comparisons[0].kernels for baseline in recording.meta.arms)
    swaps = {(x.baseline, x.candidate) for x in there if x.change == "swapped"}
    assert swaps == {(x.candidate, x.baseline) for x in back if x.change == "swapped"}
    assert not [x for x in swaps if "init_device_workspace" in x[0] and "gemm" in x[1]]


@pytest.mark.parametrize("more_shapes", [False, True])
def test_the_logs_give_the_shape_that_the_traces_lack(run_of, more_shapes):
    recording = stored.load(run_of("vocab"), pytest.fail)
    recording.choices += [replace(x, k=64) for x in recording.choices if more_shapes and (x.m or 0) > 50000]
    (step,) = summarize(recording).comparisons[0].next_steps
    assert step.startswith("The shape of plain, 50304×8192×4096, gets the faster kernel")


def test_kernels_of_one_short_name_get_lines_that_differ(run_of):
    first, second, *_ = (x["text"] for x in json_in_process("analyze", run_of("training"))["comparisons"][0]["account"])
    assert first == second.replace("TN ran", "TN with bias ran") != second
