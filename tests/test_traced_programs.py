"""The tracer, and launches that do not end by themselves: real child processes, on a stand-in PyTorch."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from commands import ROOT, gemmscope, in_process, json_in_process, start, stored_trials, wait_for
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.targets.command import LaunchOptions
from gemmscope.experiment.targets.stopwatch import TimePattern
from gemmscope.workflows import compare, stored
from gemmscope.workflows.export import export

STEPS = [sys.executable, str(ROOT / "tests/programs/stand_ins/steps.py")]
OLD_PYTHON = ROOT / ".tools/python3.10/bin/python"


@pytest.fixture(autouse=True)
def own_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def steps(changes=""):
    return f"{shlex.join(STEPS)} {changes}"


def compared(first, second, rounds=3, **options):
    arms = compare.arms_of([steps(first), steps(second)], ["a", "b"], [])
    session = RunSession(SimpleNamespace(step=len), sources=())
    work = compare.compare(session, arms, rounds, LaunchOptions(warm_ups=1, trace=True, **options))
    summary = summarize(asyncio.run(work))
    return summary, summary.comparisons[0], " ".join(summary.notes)


def test_a_swapped_kernel_is_named_in_a_program_that_forks_and_the_run_travels(tmp_path):
    summary = json.loads(gemmscope("compare", "--json", "-n", 3, steps(), steps("swapped forks")).stdout)
    (found,) = summary["comparisons"]
    assert (found["verdict"], found["parts"][0]["part"]) == ("kernel_selection", "kernel_selection")
    assert [(x["timing"], x["time_us"]) for x in summary["arms"]] == [
        ("step", pytest.approx(us, rel=0.03)) for us in (4000, 5200)
    ]
    export("last", tmp_path / "out", pytest.fail)
    assert json_in_process("analyze", "out") == json_in_process("analyze", "last")


def test_the_time_leaves_out_what_the_tracer_costs():
    summary, found, notes = compared("", "waits")
    assert (found.verdict, found.parts[0].part) == ("launch_overhead", "idle")
    assert (summary.arms[1].time_us, summary.arms[1].tracing_cost) == pytest.approx((8000, 3 / 8), rel=0.1)
    assert "without the tracer, which changed the step" in notes


def test_a_program_that_allocates_nothing_is_timed_by_its_traces_only_while_its_gpu_never_waits():
    summary, found, notes = compared("in-place", "in-place swapped")
    assert (found.verdict, [x.timing for x in summary.arms]) == ("kernel_selection", ["trace"] * 2)
    assert "Tracing added at most" in notes
    assert {x.timing for x in compared("in-place", "in-place small", 1)[0].arms} == {"process"}


def test_a_gap_in_the_start_up_is_not_put_down_to_the_kernels():
    summary, found, notes = compared("", "start-up", 1)
    assert ({x.timing for x in summary.arms}, found.verdict) == ({"process"}, "inconclusive")
    assert "lies in the start-up, or in the number of steps" in notes


@pytest.mark.parametrize("change", ["accumulates", "trains swapped longer"])
def test_steps_that_are_not_the_same_unit_of_work_are_not_compared(change):
    summary, found, notes = compared("trains", change, 1)
    assert ({x.timing for x in summary.arms}, found.kernels) == ({"process"}, None)
    assert "in the number of steps: about 2" in notes


def test_a_faster_step_does_not_hide_a_slower_process():
    summary, found, _ = compared("swapped", "start-up", 1)
    assert found.time_ratio.value == pytest.approx(1 / 1.3, rel=0.03)
    assert summary.findings[0].startswith("As a whole process b is slower than a")


def test_launches_has_the_kernels_too_and_the_gate_sees_a_slower_step_or_start_up():
    runs = [
        json.loads(in_process("launches", "--json", "-n", 4, *STEPS, x).stdout) for x in ("", "start-up", "swapped")
    ]
    assert [(x["timing"], x["trials"]) for x in runs[0]["arms"]] == [("step", 4)]
    assert "sm90_xmma_gemm_bf16" in " ".join(runs[0]["findings"])
    # With no sensors, a slower process is undecided.
    for run, timing, status in zip(runs[1:], ("process", "step"), (4, 3), strict=True):
        done = in_process("check", run["run_id"], "--against", runs[0]["run_id"], "--json", status=status)
        assert json.loads(done.stdout)["arms"][1]["timing"] == timing


def test_launches_that_differ_only_in_their_start_up_form_two_groups():
    script = f"if rm odd 2>/dev/null; then sleep 2; else touch odd; fi; {steps()}"
    summary = json.loads(gemmscope("launches", "--json", "-n", 6, "sh", "-c", script).stdout)
    assert [(x["name"], x["timing"], x["trials"]) for x in summary["arms"]] == [
        (name, "process", 3) for name in ("fast", "slow")
    ]


def test_a_time_for_part_of_a_step_does_not_get_the_account_of_all_of_it():
    pattern = TimePattern.parse(r"took (\S+)", "ms")
    _, found, notes = compared("; echo took 1.000", "swapped; echo took 1.300", 1, pattern=pattern)
    assert (found.time_ratio.value, found.kernels) == (pytest.approx(1.3), None)
    assert "The traces are not used" in notes


def test_a_trace_waits_for_the_capture_of_a_graph_and_says_what_it_covers():
    summary = json.loads(gemmscope("watch", "--json", "--trace", *STEPS, "captures").stdout)
    assert "sm90_xmma_gemm_bf16" in summary["findings"][0]
    assert "come from the first 4." in " ".join(summary["notes"])


def test_a_command_that_drops_the_tracer_is_told_so():
    Path("libtorch_python.so").write_bytes(b"x")
    code = "import mmap, time; f = open('libtorch_python.so', 'r+'); m = mmap.mmap(f.fileno(), 0); time.sleep(1)"
    done = gemmscope("watch", "--json", "--trace", "env", "PYTHONPATH=.", sys.executable, "-c", code)
    assert "sets PYTHONPATH without" in " ".join(json.loads(done.stdout)["notes"])


@pytest.mark.parametrize(("change", "why"), [("profiles", "runs a profiler of its own"), ("fragile", "was killed")])
def test_a_program_that_cannot_be_traced_is_still_compared(change, why):
    summary, _, notes = compared("", f"waits {change}", 2)
    assert [(x.timing, x.trials) for x in summary.arms] == [("process", 2)] * 2
    assert f"waits {change}` has no kernel times" in notes
    assert why in notes
    assert "If the programs run for a fixed time" in notes


def test_servers_are_compared_by_their_steps():
    summary, found, _ = compared("server", "server swapped", for_s=2.0)
    assert (found.verdict, found.time_ratio.value) == ("kernel_selection", pytest.approx(1.3, rel=0.03))
    assert {x.timing for x in summary.arms} == {"step"}
    series = json_in_process("history")["series"]
    assert [x["runs"][0]["time_us"] for x in series] == pytest.approx([4000, 5200], rel=0.03)


def test_how_long_we_let_a_program_run_is_not_its_time():
    done = in_process("compare", "--for", "0.2s", "sleep 10", "sleep 11", status=1)
    assert "give --pattern" in done.stderr
    assert not summarize(stored.load("last", pytest.fail)).comparisons


def test_watch_times_a_server_before_it_traces_it():
    with start("watch", "--json", "--trace", "--for", "4s", *STEPS, "server", "waits") as command:
        summary = json.loads(command.communicate(timeout=60)[0])
    (arm,) = summary["arms"]
    assert (arm["time_us"], arm["tracing_cost"]) == pytest.approx((8000, 3 / 8), rel=0.1)
    assert "sm90_xmma_gemm_bf16" in summary["findings"][0]


@pytest.mark.parametrize("python", [sys.executable, OLD_PYTHON], ids=["ours", "3.10"])
def test_the_users_own_sitecustomize_still_runs_and_no_other_program_gets_a_thread(python):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MINE = 'kept'")
    code = "import sitecustomize as x, os; print(x.MINE, len(os.listdir('/proc/self/task')))"
    done = gemmscope("watch", "--trace", python, "-c", code, env=os.environ | {"PYTHONPATH": "own"})
    assert "kept 1\n" in done.stderr


def test_two_regions_of_one_program_are_compared():
    code = """
import time, gemmscope
for name, seconds in [("a", 0.01), ("b", 0.1), ("c", 0)] * 3:
    with gemmscope.region(name):
        time.sleep(seconds)
"""
    summary = json_in_process(
        "compare", "-n", 3, "--region", "a", "--region", "b", shlex.join([sys.executable, "-c", code])
    )
    (found,) = summary["comparisons"]
    assert (found["baseline"], found["candidate"], found["time_ratio"]["value"] > 2) == ("a", "b", True)
    assert [x["trials"] for x in summary["arms"]] == [3, 3]


SERVER = """
import sys, time
sys.stdout.reconfigure(write_through=False)  # so that only an orderly end shows these lines
print("took 2.000 ms\\n" * 5)
open("ready", "w")
time.sleep(60)
"""


def test_ctrl_c_keeps_what_a_server_has_shown():
    with start("watch", "--json", "--pattern", r"took ([\d.]+)", sys.executable, "-c", SERVER) as command:
        wait_for(Path("ready").exists)
        command.send_signal(signal.SIGINT)
        command.communicate(timeout=60)
    (arm,) = summarize(stored.load("last", print)).arms
    assert (command.returncode, arm.time_us) == (1, pytest.approx(2000))


def test_a_flood_of_output_can_be_interrupted_and_its_launch_is_kept():
    script = "echo took 3 ms; yes a | head -c 100000000; touch ready; sleep 60"
    argv = [sys.executable, "-m", "gemmscope", "watch", "--pattern", r"took (\d+)", "sh", "-c", script]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as command:
        wait_for(Path("ready").exists)
        command.send_signal(signal.SIGINT)
    assert (command.returncode, stored_trials()) == (1, 1)


def test_work_that_a_command_leaves_running_is_noted():
    notes = json_in_process("compare", "-n", 1, "--warmup", 0, "sleep 0.2", "sleep 9 &")["notes"]
    assert [x.split("`")[1] for x in notes if "left work running" in x] == ["sleep 9 &"]
