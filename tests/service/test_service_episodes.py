"""Episodes in the real service: who hears of them, and what `explain` says afterwards."""

import getpass
import signal
import subprocess
import sys
import time
import urllib.request

import pytest
from rig import QUICK, free_port, outcome, submit

from commands import ROOT, as_json, gemmscope, wait_for
from gemmscope import system
from gemmscope.service.channel import ask

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
HOT = {"busy_share": 1, "temp_c": 89, "limiters": ["thermal"]}


def said(*arguments, **options):
    return " ".join(gemmscope(*arguments, **options).stdout.split())


def test_the_hot_recording_raises_one_episode_that_outlasts_a_restart(service, broker, subscribe):
    broker.start()
    client, port, replay = subscribe(), free_port(), {"replay": str(ROOT / "tests/recordings/hot")}
    service.start(mqtt={"port": broker.port}, metrics={"port": port}, telemetry=replay)
    turned = client.first("episodes/replay-0")
    assert [turned[key] for key in ("state", "limiter", "abnormal", "replay")] == ["open", "thermal", True, True]
    assert turned["end_ns"] - turned["start_ns"] < 30e9
    status = ask("status")
    assert status["healthy"]
    assert ["Heat held the GPU" in problem for problem in status["problems"]] == [True]
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        metrics = page.read().decode()
    for name in ("gpu_abnormal", "gpu_abnormal_episodes_total"):
        assert f'gemmscope_{name}{{cause="heat",device="replay-0"}} 1.0' in metrics

    service.stop()
    assert service.log.count("warning: GPU replay-0, since") == 1
    service.start(mqtt={"port": broker.port})
    wait_for(lambda: len(client.on("episodes/replay-0")) > 1)
    assert [(x["state"], x["start_ns"]) for x in client.on("episodes/replay-0")] == [
        (state, turned["start_ns"]) for state in ("open", "closed")
    ]
    service.stop()
    text = said("explain", "--at", time.strftime("%H:%M", time.localtime(turned["end_ns"] / 1e9)))
    assert all(x in text for x in ("1 of 1 episode of work was abnormal: heat.", "Next: Check the cool", "REPLAY"))
    assert "Mean readings at that time" in text
    assert [x["state"] for x in as_json("explain", "--since", "10 minutes ago")["episodes"]] == ["closed"]
    assert "no episode and no readings" in said("explain", "--at", "2h")


@pytest.mark.parametrize("publish_users", [False, True])
def test_who_ran_is_kept_and_an_episode_waits_for_the_broker_through_a_kill(
    service, broker, subscribe, home, publish_users
):
    if system.in_container():
        pytest.skip("in a container, only a process that has a real GPU open is named")
    broker.start()
    client = subscribe()
    broker.stop(signal.SIGTERM)
    settings = {"mqtt": {"port": broker.port}, "episodes": {"publish_users": publish_users}}
    with subprocess.Popen([sys.executable, "-c", "input()", "--token=hush"], stdin=subprocess.PIPE) as job:
        service.reads(FIRST, pids=[job.pid], **HOT)
        service.start(simulated=True, **settings)
        service.until(lambda status: status["mqtt"]["unsent_episodes"])
        job.stdin.write(b"\n")
    service.stop(signal.SIGKILL)
    service.reads(FIRST, busy_share=0)
    broker.start()
    wait_for(lambda: client.client.is_connected())
    service.start(simulated=True, **settings)
    wait_for(lambda: len(client.on(f"episodes/{FIRST}")) == 2)
    own = {"pid": job.pid, "program": "python", "user": getpass.getuser(), "slurm_job": None}
    sent = own if publish_users else own | {"user": None}
    assert [(x["state"], x["processes"]) for x in client.on(f"episodes/{FIRST}")] == [
        ("open", [sent]),
        ("closed", [sent]),
    ]
    assert [x["processes"] for x in as_json("explain")["episodes"]] == [[own]]
    assert not any(b"hush" in path.read_bytes() for path in home.glob("*.sqlite"))


def test_a_slurm_job_is_explained_by_its_mark_while_our_jobs_wait(service):
    service.start(simulated=True)
    gemmscope("pause", "--keep-sampling")
    waiting = submit(QUICK)
    ask("mark_start", label="slurm-77")
    service.reads(SECOND, busy_share=1)
    service.until(lambda status: status["episodes"] and status["jobs"][0]["waiting_for"] == "the service to resume")
    assert as_json("mark", "stop", "--no-summary", "slurm-77")["devices"] is None
    ask("resume")
    text = said("explain", "--job", "77")
    assert all(x in text for x in ("no fault was found in 1 episode", SECOND, "No process could be tied"))
    assert not as_json("explain", "--mark", "slurm-77", "--device", FIRST)["episodes"]
    ask("mark_start", label="next")
    assert [(x["label"], bool(x["end_ns"])) for x in as_json("mark", "list")["marks"]] == [
        ("slurm-77", True),
        ("next", False),
    ]
    assert "no episode or mark here is of Slurm job '7'" in gemmscope("explain", "--job", "7", status=2).stderr
    assert outcome(waiting)["status"] == "done"


@pytest.mark.parametrize(
    ("flags", "message"),
    [((), "holds no history"), (("--at", "2099-01-01"), "has not come"), (("--at", "1h", "--job", "1"), "give one of")],
)
def test_bad_questions(flags, message):
    assert message in gemmscope("explain", *flags, status=2).stderr
