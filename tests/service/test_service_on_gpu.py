"""The service on a real GPU: scripts/test -m gpu."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from rig import outcome, submit

from commands import ROOT, as_json, gemmscope
from gemmscope.jobs import gpus
from gemmscope.service.channel import ask

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpus.vendors(), reason="this machine has no GPU")]


def test_a_job_gives_live_telemetry_and_its_summary_to_a_subscriber(service, broker, subscribe):
    broker.start()
    client = subscribe()
    service.start(mqtt={"port": broker.port})
    problem = {"m": 8192, "n": 8192, "k": 8192, "dtype": "bf16", "trans_a": "T"}
    run_id = submit({"problem": problem, "vary": {"data": ["ones", "normal"]}})
    assert outcome(run_id)["status"] == "done"
    summary = client.first(f"runs/{run_id}/summary")
    (found,), (ones, normal) = summary["comparisons"], summary["arms"]
    assert (found["verdict"], found["clock_source"]) == ("power_management", "on_chip")
    assert "nother process" not in " ".join(found["evidence"])

    topics = [topic for topic, _ in client.heard]
    live = topics[: topics.index(f"gemmscope/bench/runs/{run_id}/summary")].count(
        f"gemmscope/bench/telemetry/{ones['device']}"
    )
    samples = [sample for batch in client.on(ones["device"])[:live] for sample in batch["samples"]]
    assert max(sample["power_w"] for sample in samples) >= normal["power_w"]
    assert any(event["event"] == "progress" and event["core_mhz"] for event in client.on(f"{run_id}/events"))

    def device_files():
        return [
            path
            for path in map(os.path.realpath, Path(f"/proc/{service.process.pid}/fd").iterdir())
            if "/dev/nvidia" in path
        ]

    ask("pause")
    assert device_files() == []
    ask("resume")
    service.until(lambda status: status["gpus"][0]["sample"])


TRACED_JOB = """
import sys, torch
from decoder import build, timed
for change in ("base", "quiet"):
    timed(step := build([change]), 3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(step, 1.2)
    profile.export_chrome_trace(f"{sys.argv[1]}/{change}.json")
"""


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch in this environment")
@pytest.mark.parametrize(("probe", "source"), [(False, "driver"), (True, "on_chip")])
def test_a_plain_job_is_a_normal_episode_and_its_traces_get_their_clock(service, tmp_path, probe, source):
    service.start(telemetry={"probe": probe})
    with subprocess.Popen([sys.executable, "-c", TRACED_JOB, tmp_path], cwd=ROOT / "tests/programs") as job:
        assert job.wait() == 0
    print(gemmscope("explain").stdout, gemmscope("diff", tmp_path / "base.json", tmp_path / "quiet.json").stdout)
    (episode,) = as_json("explain")["episodes"]
    assert (episode["abnormal"], episode["limiter"], bool(episode["chip_mhz"])) == (False, "power", probe)
    assert [(x["pid"], x["program"][:6]) for x in episode["processes"]] == [(job.pid, "python")]
    (found,) = as_json("diff", tmp_path / "base.json", tmp_path / "quiet.json")["comparisons"]
    assert (found["clock_source"], found["parts"][0]["part"]) == (source, "clock")
