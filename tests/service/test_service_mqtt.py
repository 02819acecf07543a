"""The service against a real Mosquitto."""

import asyncio
import json
import os
import re
import signal
import subprocess
from itertools import pairwise

import pytest
from rig import QUICK, outcome, submit, tool, validate

from commands import ROOT, wait_for
from gemmscope.model.errors import InputError
from gemmscope.mqtt.link import _Client
from gemmscope.service import admission, config
from gemmscope.service.channel import ask

LATER = "2999-01-01T00:00:00Z"
DEVICE = "0000:01:00.0"


def job(identity, experiment=QUICK, expires=LATER):
    return {"id": identity, "expires": expires, "experiment": experiment}


def connected(status):
    return status["mqtt"]["connected"]


def test_a_job_from_a_message_to_its_summary(service, broker, subscribe):
    broker.start()
    client = subscribe()
    client.send(job("left-over"), retain=True)
    mqtt = {"port": broker.port, "accept_jobs": True, "batch": "200ms"}
    service.start(mqtt=mqtt, experiments={"own": QUICK}, telemetry={"replay": str(ROOT / "tests/recordings/data")})
    assert [client.first("/status")[key] for key in ("schema", "state", "gpus")] == [1, "online", []]
    assert "retained" in client.first("replies/left-over")["reason"]

    validate(job("a"), "job")
    for message in (
        job("a"),
        job("a"),
        job("b", "own"),
        job("old", expires="2001-01-01T00:00:00Z"),
        job("a/#"),
        "[" * 9999,
    ):
        client.send(message)
    client.send(job("kept"), retain=True)
    client.send(job("big") | {"padding": "x" * 70_000})
    run_id = client.first("replies/a")["run_id"]
    assert client.first(f"runs/{run_id}/summary") == outcome(run_id)["summary"]
    assert client.first(f"runs/{client.first('replies/b')['run_id']}/summary")["name"] == "own"
    assert [(x["accepted"], x["run_id"]) for x in client.on("replies/a")] == [(True, run_id), (False, run_id)]
    for topic, reason in (("old", "expired"), ("kept", "retained"), ("big", "too large"), ("_", "id: must be")):
        assert reason in client.first(f"replies/{topic}")["reason"]
    events = [event["event"] for event in client.on(f"runs/{run_id}/events")]
    assert events[:3] + events[-1:] == ["queued", "started", "step", "finished"]

    batches = client.on("telemetry/replay-0")
    assert [batch["seq"] for batch in batches] == list(range(1, len(batches) + 1))
    assert all(batch["replay"] for batch in batches)
    service.stop()
    assert subscribe(name="late").first("/status")["state"] == "offline"


def test_jobs_are_off_by_default(service, broker, subscribe):
    broker.start()
    client = subscribe()
    service.start(mqtt={"port": broker.port})
    service.until(connected)
    client.send(job("a"))
    assert "takes no jobs" in client.first("replies/a")["reason"]
    assert ask("status")["jobs"] == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"python": "python3"}, "python: only"),
        ({"Launcher": ["env"]}, "launcher: only"),
        ({"env": {"A": "1"}}, "env: only"),
        ({"vary": {"env": [{}, {"A": "1"}]}}, "vary.env: only"),
        ({"vary": {"python": "python3"}}, "vary.python: only"),
        ({"vary": {"launcher": "env"}}, "vary.launcher: only"),
        ({"vary": {"data": {"a": "~nobody-at-all/a.npy", "b": "b.npy"}}}, "operand files: only"),
        ({"command": "true"}, "command: unknown key"),
        ({"budget": "1h"}, "budget: the limit is 600 s"),
        ({"trial_time": "1h"}, "trial_time: the limit"),
        ({"problem": {"m": 10**5, "n": 10**5, "k": 10**5, "dtype": "fp32"}}, "its matrices take"),
        ({"vary": {"data": ["ones"] * 33}}, "32 arms"),
        ({"problem": 7}, "problem: must be a mapping"),
    ],
)
def test_a_stranger_can_only_describe_a_gemm(change, reason):
    with pytest.raises(InputError, match=reason):
        admission.job(QUICK | change, config.load(None).config, "mqtt", trusted=False)


def test_a_stranger_cannot_take_the_launcher_away():
    found = admission.job(QUICK | {"launcher": [], "python": ""}, config.load(None).config, "mqtt", trusted=False)
    assert not {"launcher", "python"} & found.experiment.keys()


def test_every_job_of_a_burst_is_answered(service, broker, subscribe):
    broker.start()
    client = subscribe()
    service.start(mqtt={"port": broker.port, "accept_jobs": True})
    ask("pause")
    service.until(connected)
    for number in range(150):
        client.client.publish("gemmscope/bench/jobs", json.dumps(job(f"j{number}")), 1)
    assert [client.first(f"replies/j{number}")["accepted"] for number in range(150)] == [True] * 100 + [False] * 50


def test_a_strangers_job_is_capped_in_time():
    problems = [{"m": m, "n": 8, "k": 8, "dtype": "fp32"} for m in range(1, 17)]
    vary = {"data": ["ones", "zeros", "sine", "normal"], "kernel": ["default", "first"]}  # 768 s by default
    found = admission.job({"problem": problems, "vary": vary}, config.load(None).config, "mqtt", trusted=False)
    assert (found.experiment["budget"], found.limit_s) == (600, 900)
    small = admission.job({"problem": problems[:1]}, config.load(None).config, "mqtt", trusted=False)
    assert "budget" not in small.experiment  # so that it may grow, as a local run's does


def test_a_broker_that_is_absent_killed_paused_and_restarted(service, broker, subscribe):
    def sampling_goes_on():
        before = ask("status")["mqtt"]["produced"]
        counts = service.until(lambda status: status["mqtt"]["produced"] > before + 100)["mqtt"]
        assert counts["produced"] == counts["sent"] + counts["dropped"] + counts["pending"]
        assert counts["pending"] <= 1000  # the simulated service's limit

    def comes_through(cure):
        run_id = submit(QUICK)
        outcome(run_id)
        sampling_goes_on()
        cure()
        assert client.first(f"runs/{run_id}/summary")["status"] == "done"
        service.until(lambda status: connected(status) and not status["mqtt"]["unsent_summaries"])

    def after_an_overflow():
        service.until(lambda status: status["mqtt"]["dropped"])
        sampling_goes_on()
        broker.start()

    def after_a_time_out():
        service.says("timed out")
        broker.process.send_signal(signal.SIGCONT)

    broker.start()
    client = subscribe()
    broker.stop(signal.SIGTERM)  # which saves the subscription
    service.start(simulated=True, mqtt={"port": broker.port, "batch": "200ms"}, telemetry={"period": "2ms"})
    comes_through(after_an_overflow)
    broker.stop()
    comes_through(broker.start)
    broker.process.send_signal(signal.SIGSTOP)
    comes_through(after_a_time_out)

    wait_for(lambda: client.on("/status")[-1]["state"] == "online")
    ask("pause")
    counts = service.until(lambda status: not status["mqtt"]["pending"])["mqtt"]
    assert counts["produced"] == counts["sent"] + counts["dropped"]
    batches = sorted({batch["seq"]: batch for batch in client.on(DEVICE)}.items())
    assert batches[0][0] > 1  # the loss shows
    assert all(a["samples"][-1]["t_ns"] < b["samples"][0]["t_ns"] for (_, a), (_, b) in pairwise(batches))


def test_a_reload_shows_its_new_link_while_the_old_one_is_still_leaving(service, broker):
    broker.start()
    service.start(mqtt={"port": broker.port})
    service.until(connected)
    broker.process.send_signal(signal.SIGSTOP)  # so that the goodbye gets no answer
    service.configure(node="renamed", mqtt={"port": broker.port})
    service.process.send_signal(signal.SIGHUP)
    status = service.until(lambda status: status["node"] == "renamed")
    assert (connected(status), "MQTT broker" in status["problems"][0]) == (False, True)
    broker.process.send_signal(signal.SIGCONT)
    service.until(connected)


def certificate(folder, name, *signer):
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "1",
    ]
    files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    use = ["-addext", "subjectAltName=IP:127.0.0.1" if signer else "keyUsage=critical,keyCertSign"]
    subprocess.run([*command, *files, *use, *signer], cwd=folder, check=True, capture_output=True)


def test_the_shipped_broker_config_with_tls_accounts_and_acls(service, broker, subscribe, tmp_path):
    certificate(tmp_path, "ca")
    for name in ("broker", "client"):
        certificate(tmp_path, name, "-CA", "ca.pem", "-CAkey", "ca.key")
    (tmp_path / "gemmscope.passwd").touch(0o600)
    for user in ("bench", "other", "operator"):
        subprocess.run([tool("mosquitto_passwd"), "-b", tmp_path / "gemmscope.passwd", user, f"{user} pw"], check=True)
    (tmp_path / "gemmscope.acl").write_text((ROOT / "config/mosquitto/gemmscope.acl").read_text())
    shipped = re.sub(
        "/etc/mosquitto|/var/lib/mosquitto", str(tmp_path), (ROOT / "config/mosquitto/mosquitto.conf").read_text()
    )
    tls = f"cafile {tmp_path}/ca.pem\ncertfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.key\n"
    tls += "require_certificate true"
    broker.settings = shipped.replace("listener 1883 127.0.0.1", f"listener {broker.port} 127.0.0.1\n{tls}")
    broker.start()
    files = [str(tmp_path / name) for name in ("ca.pem", "client.pem", "client.key")]
    operator, other = (subscribe(name=user, login=(user, f"{user} pw"), tls=files) for user in ("operator", "other"))

    (tmp_path / "mqtt-password").write_text("wrong\n")
    mqtt = {"port": broker.port, "accept_jobs": True, "username": "bench", "password_credential": "mqtt-password"}
    mqtt["tls"] = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    service.start(mqtt=mqtt, env=os.environ | {"CREDENTIALS_DIRECTORY": str(tmp_path)})
    service.says("Not authorized")
    (tmp_path / "mqtt-password").write_text("bench pw\r\n")
    service.process.send_signal(signal.SIGHUP)
    service.until(connected)

    other.send(job("by-a-node"))
    other.send({"schema": 1, "state": "offline"}, "gemmscope/bench/status")
    operator.send(job("by-the-operator"))
    assert operator.first(f"{operator.first('replies/by-the-operator')['run_id']}/summary")["status"] == "done"
    assert operator.on("by-a-node") == []
    assert [x["state"] for x in operator.on("bench/status")] == ["online"]
    assert "bench pw" not in service.log

    # What the broker refuses holds up nothing else, and a summary is not counted as sent.
    acl = tmp_path / "gemmscope.acl"
    acl.write_text(acl.read_text().replace("pattern write gemmscope/%u/runs/#", ""))
    broker.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "Reloading" in (tmp_path / "mosquitto.log").read_text())
    outcome(submit(QUICK))
    operator.send(job("late", expires="2001-01-01T00:00:00Z"))
    assert operator.first("replies/late")["accepted"] is False
    status = ask("status")
    assert (status["mqtt"]["unsent_summaries"], connected(status)) == (1, True)
    assert "Not authorized" in status["problems"][0]


def test_a_socket_that_closes_with_a_write_pending_is_left_alone(broker):
    async def errors():
        seen = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: seen.append(context))
        client = await _Client("127.0.0.1", broker.port).__aenter__()
        client._client.publish("topic")
        client.abandon()
        await asyncio.sleep(0)
        return seen

    broker.start()
    assert asyncio.run(errors()) == []
