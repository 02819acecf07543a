"""The service on a real GPU: scripts/test -m gpu."""

import os
from pathlib import Path

import pytest
from rig import outcome, submit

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
