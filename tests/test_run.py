"""`gemmscope run` on the CPU, with real child processes."""

import asyncio
import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from commands import (
    COMMAND,
    OTHER_USER,
    PID_NAMESPACE,
    ROOT,
    as_json,
    by_candidate,
    experiment,
    gemmscope,
    in_process,
    json_in_process,
    need,
    start,
    stored_trials,
    wait_for,
    workers,
)
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import RunSession
from gemmscope.jobs.worker import Worker
from gemmscope.telemetry.source import PIDS, Device, Probe
from gemmscope.workflows import run, stored
from gemmscope.workflows.flags import Request

PROBLEM = "problem: {m: 128, n: 128, k: 128, dtype: fp32}\ndevice: cpu\n"
# Precision ends these runs, since a budget would buy fewer trials on a busy machine.
QUICK = PROBLEM + "vary: {kernel: [default, einsum]}\nprecision: 50%\nbudget: 60s\ntrial_time: 50ms\n"
ENDLESS = PROBLEM + "vary: {data: [ones, normal]}\nprecision: 0.0001%\nbudget: 5min\ntrial_time: 50ms\n"
OLD_PYTHON = ROOT / ".tools/python3.10/bin/python"
ON_CPU = ("run", "--device", "cpu")


def test_the_default_run_on_a_cpu_is_real_and_says_what_it_cannot_see():
    loose = ("--budget", "2min", "--precision", "50%", "--margin", "50%")
    summary = as_json(*ON_CPU, *loose, "--kernel", "default,einsum", "--data", "ones,normal")
    found = by_candidate(summary)["ones-einsum"]
    assert (found["baseline"], found["verdict"], found["clock_source"]) == ("ones-default", "kernel_selection", "none")
    assert found["clock_factor"] is found["work_factor"] is None
    assert summary["effects"]["kernel"] == found["time_ratio"]
    assert all(arm["correct"] and arm["core_mhz"] is None and arm["tflops"] > 0 for arm in summary["arms"])
    assert "`gemmscope analyze example`" in summary["notes"][0]
    assert json_in_process("analyze", "last") == summary
    assert [(x["run_id"], x["status"]) for x in json_in_process("runs")["runs"]] == [(summary["run_id"], "done")]
    assert not workers()


def test_several_problems_factors_and_fresh_processes(tmp_path):
    text = (
        "problem:\n- {m: 64, n: 48, k: 32, dtype: fp32, batch: 2, ldc: 70}\n"
        "- {m: 256, n: 256, k: 32, dtype: fp64, trans_b: T}\n"
        "vary: {cache: [warm, rotated], process: [shared, fresh], kernel: alternative}\ndevice: cpu\nbudget: 1s"
    )
    summary = json_in_process("run", experiment(tmp_path, text))
    assert [(x["problem"], x["baseline"]) for x in summary["comparisons"]] == [
        *[("fp32 64×48×32 N,N batch 2 ldc 70", "warm-shared")] * 3,
        *[("fp64 256×256×32 N,T", "warm-shared")] * 3,
    ]
    assert summary["arms"][3]["factors"] == {"cache": "rotated", "setup": "(fresh process)"}
    assert "the budget of" in " ".join(summary["notes"])


def test_a_fresh_process_is_started_for_each_trial(tmp_path):
    log = tmp_path / "starts"
    launcher = f"sh -c 'echo >> {log}; exec \"$@\"' sh"
    text = PROBLEM + "vary: {process: fresh}\ntrial_time: 20ms\nprecision: 50%\nbudget: 60s"
    flags = ("--launcher", launcher, "--python", sys.executable)
    (arm,) = json_in_process("run", experiment(tmp_path, text), *flags)["arms"]
    assert len(log.read_text()) == arm["trials"] + 1 > 2  # one more checks the arms beforehand


def test_a_run_keeps_its_settings_and_no_secrets(tmp_path, home):
    text = QUICK + "seed: 7\nenv: {HIP_FORCE_DEV_KERNARG: 1, HF_TOKEN: s3cret, GH_PAT: ghp_s3cret_1}\n"
    text += "launcher: env API_KEY=s3cret"
    variables = os.environ | {"CUDA_API_TOKEN": "s3cret", "UNRELATED": "s3cret", "ROCBLAS_LAYER": "2"}
    kept = as_json("run", experiment(tmp_path, text), "--python", sys.executable, env=variables)["environment"]
    (worker,) = kept["workers"]
    assert (kept["seed"], worker["environment"]["HIP_FORCE_DEV_KERNARG"], worker["environment"]["ROCBLAS_LAYER"]) == (
        7,
        "1",
        "2",
    )
    assert worker["versions"]["numpy"]
    assert not any(b"s3cret" in path.read_bytes() for path in (home / "runs").iterdir())


def test_the_worker_runs_on_python_3_10_without_an_install(tmp_path):
    need(OLD_PYTHON.exists(), "Python 3.10, which scripts/test sets up")
    (tmp_path / "queue.py").write_text("raise SystemExit('the working folder was imported from')")
    variables = os.environ | {"PYTHONSAFEPATH": "1"}  # for the command; Python 3.10 does not know it
    summary = as_json("run", experiment(tmp_path, QUICK), "--python", OLD_PYTHON, cwd=tmp_path, env=variables)
    assert summary["environment"]["workers"][0]["versions"]["python"].startswith("3.10.")
    assert summary["comparisons"][0]["verdict"] == "kernel_selection"


def test_the_workers_gpu_half_is_python_3_10_too():
    need(OLD_PYTHON.exists(), "Python 3.10, which scripts/test sets up")
    program = "import sys, unittest.mock; sys.modules['torch'] = unittest.mock.Mock(); import gemmscope.worker.gpu"
    assert subprocess.run([OLD_PYTHON, "-B", "-c", program], cwd=ROOT / "daemon").returncode == 0


# As with a container daemon, the worker is no descendant of ours; and the launcher prints a banner.
DETACHED = f"sh -c 'echo Welcome; printf no-newline; exec setsid --fork {PID_NAMESPACE} \"$@\"' sh"


@pytest.mark.parametrize("launcher", [PID_NAMESPACE, DETACHED])
def test_a_worker_in_its_own_pid_namespace_is_no_neighbour(tmp_path, launcher):
    need(subprocess.run([*PID_NAMESPACE.split(), "true"]).returncode == 0, "PID namespaces")
    opened = set()

    def listed():
        """Stands in for a driver: the workers that have been asked to open the device, by their ids on the host."""
        return {PIDS: [x.pid for x in workers() if x.pid in opened]}

    def driver(warn):
        return SimpleNamespace(
            devices=[Device("cpu", None, None, "test", "cpu", [Probe("", 0.02, listed)])], close=list
        )

    ask = Worker.ask

    async def watched(worker, op, *arguments, **settings):
        if op == "open":
            waiting = [x for x in workers() if x.pid not in opened and x.cmdline()[0] == sys.executable]
            opened.add(min(waiting, key=lambda x: (x.create_time(), x.pid)).pid)
        return await ask(worker, op, *arguments, **settings)

    vary = {"launcher": [None, launcher], "kernel": ["default", "einsum"]}
    request = Request(experiment(tmp_path, QUICK), vary=vary, settings={"python": sys.executable, "budget": "1s"})
    with mock.patch.object(Worker, "ask", watched):
        recording = asyncio.run(run.run(RunSession(mock.Mock(), [driver]), *request.experiments()))
    assert len(opened) == 2
    assert {sample.other_processes for sample in recording.samples} == {0}
    assert "contention" not in [x.verdict for x in summarize(recording).comparisons]
    wait_for(lambda: not workers(), 10)


@pytest.mark.serial
def test_two_users_take_turns(tmp_path):
    other_home = tmp_path / "other"
    other_home.mkdir()
    other_home.chmod(0o777)
    path = experiment(tmp_path, ENDLESS)
    with start("run", path) as first:
        wait_for(stored_trials)
        command = [*OTHER_USER, *COMMAND, "run", path, "--budget", "0.5s", "--json"]
        variables = os.environ | {"GEMMSCOPE_HOME": str(other_home)}
        with subprocess.Popen(command, env=variables, stdout=-1, stderr=-1, text=True) as second:
            told = next((line for line in second.stderr if "Waiting" in line), "")
            waiting_from = stored_trials()
            wait_for(lambda: stored_trials() > waiting_from + 10)
            first.terminate()
            first.communicate()
            assert json.loads(second.communicate()[0])["error"] is None
    assert f"Waiting for cpu, which process {first.pid} of user {os.geteuid()} is measuring" in told
    first_end_ns = stored.load("last", print).trials[-1].end_ns
    assert next(other_home.glob("runs/*")).stat().st_uid == (65534 if OTHER_USER else os.geteuid())
    with mock.patch.dict(os.environ, variables):
        assert stored.load("last", print).trials[0].start_ns > first_end_ns


@pytest.mark.parametrize(
    ("victim", "number", "status", "cause"),
    [
        ("command", signal.SIGINT, "interrupted", "told to stop"),
        ("command", signal.SIGTERM, "interrupted", "told to stop"),
        ("command", signal.SIGKILL, "interrupted", "its process was killed"),
        ("worker", signal.SIGSEGV, "failed", "the worker was killed (Segmentation fault)"),
        ("worker", signal.SIGSTOP, "failed", "the worker hung"),
    ],
)
def test_finished_trials_outlive_any_end(tmp_path, victim, number, status, cause):
    text = ENDLESS + "timeout: 2s" if number == signal.SIGSTOP else ENDLESS
    with start("run", experiment(tmp_path, text), "--json", cwd=tmp_path) as command:
        wait_for(lambda: stored_trials() >= 4)
        assert [x["status"] for x in json_in_process("runs")["runs"]] == ["running"]
        (command if victim == "command" else workers()[0]).send_signal(number)
        out, errors = command.communicate(timeout=60)
    summary = json_in_process("analyze", "last")
    assert (summary["status"], cause in summary["error"]) == (status, True)
    assert sum(arm["trials"] for arm in summary["arms"]) >= 4
    if number != signal.SIGKILL:
        assert (command.returncode, json.loads(out), "Traceback" in errors) == (1, summary, False)
    wait_for(lambda: not workers(), 10)


def test_what_a_launcher_leaves_behind_is_ended(tmp_path):
    launcher = f"sh -c 'sleep 60 & echo $! > {tmp_path}/pid; exec \"$@\"' sh"
    gemmscope("run", experiment(tmp_path, QUICK), "--launcher", launcher, "--python", sys.executable)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--shape", "2000000"), 2, r"fp32 2000000×2000000×2000000 T,N: needs [\d,.]+ GiB of memory"),
        (("--dtype", "bf16"), 2, "bf16 needs a GPU; the CPU runs fp32 and fp64"),
        (("--kernel", "default,7"), 2, "there is no kernel '7'; the candidates are: blas, split-k, einsum"),
        (("--launch", "graph"), 2, "graph launch needs a GPU"),
        (("--data", "constant:1e40"), 2, "does not fit fp32"),
        (("--operands", "a.npy", "b.npy"), 2, "a.npy: No such file"),
        (("--python", "/no/python"), 2, "python: cannot start /no/python"),
        (("--colour",), 2, "No such option"),
        (("absent.yaml",), 2, "absent.yaml: No such file"),
        (("--launcher", "sh -c 'echo no such image >&2; exit 125'"), 1, "ended with status 125\n  no such image"),
    ],
)
def test_a_fault_is_told_before_the_run(flags, status, message, home):
    done = in_process(*ON_CPU, *flags, "--json", status=status)
    assert re.search(message, done.stderr)
    assert re.search(message, json.loads(done.stdout)["error"])
    assert not home.exists()
    assert not workers()


def test_a_home_that_cannot_be_written(tmp_path, home):
    home.write_text("")
    assert "GEMMSCOPE_HOME" in in_process("run", experiment(tmp_path, QUICK), status=1).stderr
    assert not workers()


@pytest.mark.skipif(any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))), reason="this machine has a real GPU")
@pytest.mark.parametrize(
    ("vendor", "line"), [("0x1002", "pip install torch --index-url .*/rocm6.4\n"), ("0x10de", "pip install torch\n")]
)
def test_a_gpu_machine_never_falls_back_to_the_cpu(tmp_path, vendor, line):
    for name, text in {
        "bus/pci/devices/0/vendor": vendor,
        "bus/pci/devices/0/class": "0x120000",
        ".info/version": "6.4.1-83",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    variables = os.environ | {"GEMMSCOPE_SYSFS_ROOT": str(tmp_path), "ROCM_PATH": str(tmp_path)}
    for flags in ((), ("--python", sys.executable)):
        errors = in_process("run", *flags, env=variables, status=1).stderr
        assert re.search(line, errors)
        assert "--device cpu" in errors


def test_kernels_lists_the_candidates():
    found = json_in_process("kernels", "--device", "cpu", "--shape", "64")["kernels"]
    assert [(x["id"], x["is_default"], x["correct"]) for x in found] == [
        ("default", True, True),
        ("blas", True, True),
        ("split-k", False, True),
        ("einsum", False, True),
    ]


def test_a_terminal_gets_a_live_bar(tmp_path):
    ours, theirs = pty.openpty()
    path = experiment(tmp_path, ENDLESS.replace("50ms", "600ms").replace("5min", "60s"))
    with subprocess.Popen(
        [*COMMAND, "run", path], stdout=-1, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as command:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", 0) as screen:
            while not re.search(rb"ones +[\d.]+ TFLOP/s", shown) and (more := screen.read(4096)):
                shown += more
            command.terminate()
            while screen.read(4096):
                pass
        assert b"\x1b" not in command.communicate()[0]
    assert re.search(rb"ones +[\d.]+ TFLOP/s", shown)
