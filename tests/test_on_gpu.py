"""On a real GPU: scripts/test -m gpu. The verdicts assume a card that BF16 on random data drives to its power limit."""

import contextlib
import os
import signal
import subprocess

import numpy as np
import pytest

from commands import (
    PID_NAMESPACE,
    ROOT,
    as_json,
    by_candidate,
    experiment,
    gemmscope,
    start,
    stored_trials,
    wait_for,
    workers,
)
from gemmscope.jobs import gpus, pythons

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpus.vendors(), reason="this machine has no GPU")]
SHIPPED = ROOT / "config/experiments"
SMALL = "problem: {m: 512, n: 32, k: 7168, dtype: bf16, trans_a: T}\ntrial_time: 400ms\nbudget: 8s\n"


def test_the_default_grid_finds_the_data_effect():
    summary = as_json("run")
    data = by_candidate(summary)["normal-default"]
    assert (data["verdict"], data["limiter"], data["clock_source"]) == ("power_management", "power", "on_chip")
    assert data["work_factor"]["value"] == pytest.approx(1, abs=0.01)
    for ratio in (comparison["time_ratio"] for comparison in summary["comparisons"]):
        assert ratio["high"] / ratio["low"] < 1.01**2
    assert summary["effects"]["data"] == data["time_ratio"]
    assert all(arm["correct"] and arm["kernel"] and arm["solution"] for arm in summary["arms"])
    assert data["parts"][0]["part"] == "clock"


def test_same_kernel_other_data():
    summary = as_json("run", SHIPPED / "same-kernel-other-data.yaml")
    verdicts = {x["problem"][:4]: x["verdict"] for x in summary["comparisons"] if x["candidate"] == "uniform"}
    fp32 = next(arm for arm in summary["arms"] if arm["name"] == "uniform" and arm["problem"].startswith("fp32"))
    assert verdicts["bf16"] == "power_management"
    assert verdicts["fp32"] == "no_difference" or fp32["limited_share"] > 0.5


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("two-kernels", "kernel_selection"),
        ("burst-vs-sustained", "power_management"),
        ("against-itself", "no_difference"),
    ],
)
def test_shipped_experiment(name, verdict):
    assert [x["verdict"] for x in as_json("run", SHIPPED / f"{name}.yaml")["comparisons"]] == [verdict]


def test_each_type_passes_its_check():
    arms = as_json("run", SHIPPED / "types.yaml", "--kernel", "default,first", "--budget", "6s")["arms"]
    assert len(arms) == 12
    assert all(arm["correct"] and arm["cycles"] for arm in arms)


def test_layouts_and_own_operands(tmp_path):
    random = np.random.default_rng(0)
    np.save(tmp_path / "a.npy", random.normal(size=(250, 70)))
    np.save(tmp_path / "b.npy", random.normal(size=(3, 70, 130)))
    problems = [
        f"{{m: 250, n: 130, k: 70, dtype: fp16, trans_a: {a}, trans_b: {b}, batch: 3, lda: 256, ldb: 136, ldc: 264}}"
        for a in "NT"
        for b in "NT"
    ]
    vary = "vary: {data: {a: a.npy, b: b.npy}, kernel: [default, first]}"
    text = f"problem: [{', '.join(problems)}]\n{vary}\nbudget: 2s"
    arms = as_json("run", experiment(tmp_path, text))["arms"]
    assert [arm["correct"] for arm in arms] == [True] * 8


def test_launch_and_cache(tmp_path):
    found = by_candidate(
        as_json("run", experiment(tmp_path, SMALL + "vary: {launch: [graph, eager], cache: [warm, rotated]}"))
    )
    assert found["warm-eager"]["verdict"] == "launch_overhead"
    assert found["rotated-graph"]["verdict"] == "other_work"


def test_our_own_workers_are_no_neighbours(tmp_path):
    text = (
        SMALL.replace("8s", "40s") + f"vary: {{launcher: [null, '{PID_NAMESPACE}']}}\npython: {pythons.with_torch()[0]}"
    )
    summary = as_json("run", experiment(tmp_path, text))
    assert "nother process" not in " ".join(summary["comparisons"][0]["evidence"])
    assert not workers()


def test_a_fresh_process_for_each_trial(tmp_path):
    summary = as_json(
        "run", experiment(tmp_path, SMALL + "vary: {kernel: [default, alternative], process: fresh}"), "--budget", "25s"
    )
    assert all(arm["trials"] >= 2 and arm["kernel"] and arm["power_w"] for arm in summary["arms"])
    assert "nother process" not in " ".join(summary["comparisons"][0]["evidence"])


def test_a_real_neighbour_is_seen_and_ctrl_c_leaves_nothing(tmp_path):
    program = "import sys, torch; torch.zeros(1, device='cuda'); print(flush=True); sys.stdin.read()"
    with contextlib.ExitStack() as stack:
        other = stack.enter_context(subprocess.Popen([pythons.with_torch()[0], "-c", program], stdin=-1, stdout=-1))
        other.stdout.readline()
        run = start("run", "--data", "ones,normal")
        wait_for(lambda: stored_trials() >= 2)
        run.send_signal(signal.SIGINT)
        out, _ = run.communicate(timeout=30)
    assert run.returncode == 1
    assert "was interrupted" in out
    assert "Another process had the GPU open" in " ".join(out.split())
    assert not workers()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--shape", "500000"), "GiB of memory"),
        (("--kernel", "9999999"), "there is no kernel"),
        (("--device", "99"), "no GPU 99"),
    ],
)
def test_refused_before_the_run(flags, cause):
    assert cause in gemmscope("run", *flags, status=2).stderr
    assert as_json("runs") == {"runs": []}


nvidia = pytest.mark.skipif(gpus.NVIDIA not in gpus.vendors(), reason="needs an NVIDIA GPU")
# Without the driver's compiler, the stamp kernel cannot load.
NO_STAMPS = {"CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}


@nvidia
def test_without_stamps_the_drivers_clock_finds_the_data_effect():
    summary = as_json("run", "--data", "ones,normal", env=os.environ | NO_STAMPS)
    (found,) = summary["comparisons"]
    assert (found["likely"] or found["verdict"], found["clock_source"]) == ("power_management", "driver")
    assert "No cycle stamps" in " ".join(summary["notes"])


@nvidia
def test_the_library_is_a_factor(tmp_path):
    summary = as_json("run", experiment(tmp_path, SMALL + "vary: {library: [cublas, cublaslt]}"))
    preferred = [worker["settings"]["preferred_blas_library"] for worker in summary["environment"]["workers"]]
    assert preferred == ["Cublas", "Cublaslt"]


def test_doctor():
    report = as_json("doctor")
    assert [check for check in report["checks"] + report["gpus"][0]["checks"] if check["ok"] is False] == []
