"""What a machine does to a service over months."""

import asyncio
import contextlib
import inspect
import json
import math
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from rig import ENDLESS, QUICK, outcome, submit

from commands import as_json, wait_for, workers
from gemmscope.experiment.spec.file import Experiment, Vary
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import Sample
from gemmscope.service.channel import ask
from gemmscope.service.control import Commands
from gemmscope.store import home as runs
from gemmscope.store.background import Background, pack
from gemmscope.store.ledger import Ledger

KILLS = int(os.environ.get("KILLS", "4"))
FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
IDLE, BUSY, HOT = {"busy_share": 0}, {"busy_share": 1}, {"busy_share": 1, "temp_c": 89, "limiters": ["thermal"]}


def trials_by_run():
    return {run.meta.run_id: run.trials for run in runs.list_runs(pytest.fail)}


def in_mid_run():
    return any(run.meta.status == "running" and run.trials for run in runs.list_runs(pytest.fail))


def closed_episodes(home):
    with contextlib.closing(Ledger(home, create=False)) as ledger:
        return {(x.device, x.start_ns): x for x in asyncio.run(ledger.episodes()) if x.state == "closed"}


class Onlooker:
    """Gives the simulated GPUs work, and notes the episodes that `status` shows to be abnormal or over."""

    def __init__(self, service):
        self.service, self.open, self.closed, self.abnormal = service, set(), set(), set()

    def load(self, first, second):
        self.service.reads(FIRST, **first)
        self.service.reads(SECOND, **second)

    def look(self):
        shown = {(x["device"], x["start_ns"]): x["abnormal"] for x in ask("status")["episodes"]}
        self.closed |= self.open - shown.keys()
        self.abnormal |= {key for key, abnormal in shown.items() if abnormal}
        self.open = set(shown)
        return sorted(shown.values())

    def look_for(self, seconds):
        end_s = time.monotonic() + seconds
        while (left_s := end_s - time.monotonic()) > 0:
            self.look()
            time.sleep(min(left_s, 0.05))


def test_killed_at_random_points(service, broker, subscribe, home):
    broker.start()
    client, chance, accepted, kept = subscribe(), random.Random(0), [], {}
    onlooker, closed = Onlooker(service), {}
    service.configure(mqtt={"port": broker.port})
    for turn in range(KILLS):
        onlooker.open.clear()
        onlooker.load(*(chance.sample([HOT, BUSY], 2) if turn % 4 < 2 else chance.choices([HOT, BUSY, IDLE], k=2)))
        service.start(simulated=True, ready=turn % 4 != 3)  # some die while they start
        if turn % 4 != 3:
            if len(ask("status")["jobs"]) < 2:
                accepted.append(submit(ENDLESS if turn == 1 else ENDLESS | {"budget": "1s"}))
            if turn == 1:  # one run is cut for certain
                wait_for(lambda: trials_by_run().get(accepted[-1]))
            elif turn % 2:
                wait_for(lambda: in_mid_run() or not ask("status")["jobs"])
            if turn % 4 == 0 or turn == 1:
                wait_for(lambda: onlooker.look() == [False, True])
            if turn % 4 == 0:  # these die at about the time when their episodes close; the first just after it
                onlooker.load(IDLE, IDLE)
                onlooker.look_for(2) if turn else wait_for(lambda: not onlooker.look())
        (time.sleep if turn % 4 == 3 else onlooker.look_for)(chance.uniform(0, 1.2) if turn else 0)
        kept = trials_by_run()
        # Every third time its runners die with it, as in a power cut.
        children = psutil.Process(service.process.pid).children() if turn % 3 == 1 else []
        service.stop(signal.SIGKILL)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        wait_for(lambda: not workers() and all(x.meta.status != "running" for x in runs.list_runs(pytest.fail)), 30)
        wait_for(lambda: [x["state"] for x in client.on("/status")][-1:] != ["online"])
        assert all(trials_by_run()[run_id] >= count for run_id, count in kept.items())
        for path in home.glob("*.sqlite"):
            with contextlib.closing(sqlite3.connect(path)) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        before, closed = closed, closed_episodes(home)
        assert before.items() <= closed.items()
        assert onlooker.closed <= closed.keys()
    onlooker.load(IDLE, IDLE)
    service.start(simulated=True)
    summaries = [client.first(f"{run_id}/summary") for run_id in accepted]
    assert {x["run_id"]: sum(arm["trials"] for arm in x["arms"]) for x in summaries} == trials_by_run()
    assert {x["status"] for x in summaries} - {"done"} == {"interrupted"}
    assert "offline" in [x["state"] for x in client.on("/status")]

    def heard():
        messages = [x for gpu in (FIRST, SECOND) for x in client.on(f"episodes/{gpu}")]
        return {(x["device"], x["start_ns"], x["state"]) for x in messages}

    service.until(lambda status: not status["mqtt"]["unsent_episodes"])
    stored = closed_episodes(home)
    abnormal = {key for key, episode in stored.items() if episode.abnormal}
    assert closed.items() <= stored.items()
    assert onlooker.abnormal <= abnormal < stored.keys()
    wait_for(lambda: heard() == {(*key, state) for key in abnormal for state in ("open", "closed")}, 20)
    print(f"{len(accepted)} jobs, {len(stored)} episodes, {len(abnormal)} abnormal, {len(onlooker.closed)} seen to end")


def test_sensors_that_fail_vanish_and_return(service):
    def up(*expected):
        return service.until(lambda status: [gpu["up"] for gpu in status["gpus"]] == list(expected))

    service.start(simulated=True)
    service.fault(f"gone-{SECOND}")
    assert up(True, False)["problems"] == [f"GPU {SECOND} gives no readings"]
    assert f"{SECOND}: cannot read sensors: the GPU has fallen off the bus" in service.log
    waiting = submit(QUICK | {"device": SECOND})
    service.until(lambda status: status["jobs"][0]["waiting_for"] == f"the sensors of {SECOND}")
    ask("pause"), ask("resume")
    assert [gpu["up"] for gpu in ask("status")["gpus"]] == [True, False]
    ask("cancel", run=waiting)
    service.fault(f"gone-{SECOND}", False)
    up(True, True)
    service.says(f"GPU {SECOND} gives readings again")
    service.fault("fail")
    up(False, False)
    service.fault("fail", False)
    up(True, True)


def test_the_watchdog_is_fed_only_while_sampling_is_alive(service, tmp_path):
    def heard():
        messages = []
        with contextlib.suppress(BlockingIOError):
            while True:
                messages.append(systemd.recv(100, socket.MSG_DONTWAIT))
        return messages

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # the kernel picks an abstract name
        service.start(simulated=True, env=os.environ | {"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()})
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
        service.fault("hang")
        assert "a sensor call hangs" in service.until(lambda status: not status["healthy"])["problems"]
        heard()
        service.says("A sensor call has hung")
        assert outcome(submit(QUICK))["status"] == "done"  # the rest of the service goes on
        assert heard() == []
        for _ in range(2):
            with pytest.raises(RunError, match="still hangs"):
                ask("pause")
        service.fault("hang", False)
        ask("resume")
        wait_for(lambda: b"WATCHDOG=1" in heard())
        service.until(lambda status: not status["problems"])


def test_a_wall_clock_jump_is_followed_and_deletes_nothing(service, tmp_path):
    service.start(simulated=True)
    before_ns = service.until(lambda status: status["gpus"][0]["sample"])["gpus"][0]["sample"]["t_ns"]
    ask("flush")
    service.fault("next-year")
    service.says("The wall clock jumped by +31536000 s")
    service.until(lambda status: status["gpus"][0]["sample"]["t_ns"] > before_ns + 3e16)
    ask("flush")
    service.fault("next-year", False)
    service.says("jumped by -31536000 s")
    as_json("telemetry", tmp_path / "all.csv")
    assert str(before_ns) in (tmp_path / "all.csv").read_text()


def test_a_full_disk(service, home, monkeypatch):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    home.mkdir()
    small_disk = [*namespace, "sh", "-c", 'mount -t tmpfs -o size=8m none "$GEMMSCOPE_HOME" && exec "$@"', "sh"]
    service.start(simulated=True, prefix=small_disk, ready=False)
    inside = Path(f"/proc/{service.process.pid}/root{home}")
    monkeypatch.setenv("GEMMSCOPE_HOME", str(inside))
    service.until(lambda status: status["gpus"][0]["sample"])
    ask("pause")
    waiting = submit(QUICK)
    with pytest.raises(OSError, match="No space"):
        (inside / "filler").write_bytes(bytes(2**23))
    ask("resume")
    with pytest.raises(RunError, match="disk is full"):
        submit(QUICK)
    service.until(lambda status: status["jobs"][0]["waiting_for"] == "room on the disk")
    with pytest.raises(RunError, match="disk is full"):
        ask("flush")
    assert not ask("status")["healthy"]
    service.says("Cannot store telemetry")
    (inside / "filler").unlink()
    assert outcome(waiting)["status"] == "done"
    ask("flush")
    assert (ask("status")["healthy"], ask("status")["store"]["dropped"]) == (True, 0)

    cut = submit(ENDLESS)
    wait_for(runs.path_of(cut).exists)
    with (inside / "filler").open("wb", buffering=0) as filler:

        def fill():  # again and again, since a journal that goes leaves room
            with contextlib.suppress(OSError):
                filler.write(bytes(2**23))
            return f"end of run {cut}" in service.log or not ask("status")["jobs"]

        wait_for(fill)
    stored = as_json("analyze", shutil.copy(runs.path_of(cut), service.folder))  # SQLite cannot reach it from here
    (inside / "filler").unlink()
    assert (stored["status"], stored["error"]) == ("failed", outcome(cut)["error"])
    assert "disk is full" in stored["error"]


def test_every_argument_of_every_request_gets_an_answer_whatever_it_holds(service):
    odd = [
        "\ud800",
        "\udcff",
        "\0",
        "",
        "x" * 10**5,
        None,
        True,
        -1,
        10**400,
        math.nan,
        [],
        [["\ud800"]],
        {"\ud800": 1},
    ]
    odd += [{}, json.loads("[" * 500 + "]" * 500)]
    sound = {"experiment": QUICK, "run_id": "1", "run": "1", "label": "open", "summary": False}
    requests = [{"op": value} for value in odd]
    for op, method in inspect.getmembers(Commands, inspect.iscoroutinefunction):
        names = list(inspect.signature(method).parameters)[1:]
        requests += [{"op": op} | {x: sound[x] for x in names} | {name: value} for name in names for value in odd]
    keys = [*Experiment.model_fields, "\ud800"]
    nested = [{key: x} for key in keys for x in odd] + [{"vary": {key: x}} for key in Vary.model_fields for x in odd]
    service.start(jobs={"max_queued": 1})
    ask("pause")
    for request in [*requests, *({"op": "submit", "experiment": QUICK | x} for x in nested)]:
        try:
            ask(**request)
        except InputError:
            pass
        except RunError as error:
            assert "the queue is full" in str(error), ascii(request)[:300]
    with pytest.raises(InputError, match="run_id: holds an escape"):
        ask("outcome", run_id="\ud800")
    with pytest.raises(InputError, match="label: must be a str"):
        ask("mark_stop", label=7)


def test_retention_by_age_and_by_size(tmp_path):
    chance = random.Random(0)
    samples = [
        Sample(t_ns, "gpu", power_w=chance.random(), limiters=((), ("power",), None)[t_ns % 3])
        for t_ns in range(60_000)
    ]
    store = Background(tmp_path, create=True)
    store.append([pack(samples[at : at + 100]) for at in range(0, len(samples), 100)])
    assert list(store.between(150, 250)) == samples[150:250]
    store.prune(before_ns=10_000, max_bytes=10**9)
    assert next(store.between(0, 10**9)) == samples[10_000]
    store.prune(before_ns=0, max_bytes=300_000)
    left = list(store.between(0, 10**9))
    assert store.path.stat().st_size <= 300_000
    assert left == samples[-len(left) :]
