"""A real broker, a real subscriber and the real service, each on loopback and in a process or thread of its own."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import paho.mqtt.client as paho

from commands import COMMAND, ROOT, need, wait_for
from gemmscope.model.errors import RunError
from gemmscope.service.channel import ask

QUICK = {
    "problem": {"m": 64, "n": 64, "k": 64, "dtype": "fp32"},
    "vary": {"kernel": ["default", "einsum"]},
    "device": "cpu",
    "precision": "50%",
    "trial_time": "30ms",
    "budget": "60s",
}
ENDLESS = QUICK | {"precision": 1e-9, "budget": "5min"}
_SCHEMAS = {"status": "status", "telemetry": "telemetry", "events": "event", "summary": "summary", "replies": "reply"}
_SCHEMAS["episodes"] = "episode"


def tool(name):
    found = shutil.which(name, path=f"{ROOT}/.tools/bin:{os.environ['PATH']}:/usr/sbin")
    need(found, f"{name}, which scripts/test gets")
    return found


def daily_from_now(experiment, **more):
    """Schedules whose turn is due at once, and only once: `every` could come round again during a test."""
    return [{"experiment": experiment, "at": time.strftime("%H:%M"), **more}]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def validate(payload, schema):
    jsonschema.validate(payload, json.loads((ROOT / f"config/schemas/{schema}.json").read_text()))


class Broker:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.settings = f"listener {self.port} 127.0.0.1\nallow_anonymous true\npersistence true\n"
        self.settings += f"persistence_location {folder}/\nmax_queued_messages 0\n"

    def start(self):
        (self.folder / "mosquitto.conf").write_text(f"user {getpass.getuser()}\n{self.settings}")
        with (self.folder / "mosquitto.log").open("a") as log:
            self.process = subprocess.Popen([tool("mosquitto"), "-c", self.folder / "mosquitto.conf"], stderr=log)
        wait_for(self._listens, 20)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self, number=signal.SIGKILL):
        if self.process:
            self.process.send_signal(number)
            self.process.wait()


class Subscriber:
    """With a persistent session, and checking every payload against its schema."""

    def __init__(self, broker, name="watcher", login=None, tls=None):
        self.heard, self.subscribed = [], False
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2, name, clean_session=False)
        self.client.reconnect_delay_set(0.1, 0.2)
        if login:
            self.client.username_pw_set(*login)
        if tls:
            self.client.tls_set(*tls)
        self.client.on_connect = lambda client, *_: client.subscribe("gemmscope/#", qos=1)
        self.client.on_subscribe = lambda *_: setattr(self, "subscribed", True)
        self.client.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))
        self.client.connect("127.0.0.1", broker.port)
        self.client.loop_start()
        wait_for(lambda: self.subscribed, 20)

    def on(self, ending):
        return [json.loads(payload) for topic, payload in self.heard if topic.endswith(ending)]

    def first(self, ending):
        return wait_for(lambda: self.on(ending))[0]

    def send(self, payload, topic="gemmscope/bench/jobs", **options):
        self.client.publish(
            topic, payload if isinstance(payload, str) else json.dumps(payload), 1, **options
        ).wait_for_publish(20)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
        for topic, payload in dict(self.heard).items():
            if kind := next((_SCHEMAS[part] for part in topic.split("/")[2:] if part in _SCHEMAS), None):
                validate(json.loads(payload), kind)


class Service:
    def __init__(self, folder):
        self.folder, self.process, self.config = folder, None, folder / "gemmscope.yaml"
        (folder / "faults").mkdir()

    def configure(self, **settings):
        self.config.write_text(json.dumps({"node": "bench", **settings}))

    def start(self, simulated=False, prefix=(), env=None, ready=True, **settings):
        if settings or not self.config.exists():
            self.configure(**settings)
        script = [sys.executable, Path(__file__).parent / "simulated_service.py", self.folder / "faults", self.config]
        command = script if simulated else [*COMMAND, "serve", "--config", self.config]
        with (self.folder / "service.log").open("a") as log:
            self.process = subprocess.Popen([*prefix, *command], stderr=log, env=env)
        if ready:
            self.until(lambda status: True)

    def until(self, holds):
        def status():
            assert self.process.poll() is None, self.log
            with contextlib.suppress(RunError):
                return found if holds(found := ask("status")) else None

        return wait_for(status, 60)

    @property
    def log(self):
        return (self.folder / "service.log").read_text()

    def says(self, text):
        wait_for(lambda: text in self.log, 60)

    def fault(self, name, present=True):
        path = self.folder / "faults" / name
        path.touch() if present else path.unlink()

    def reads(self, address, **reading):
        """Set a simulated GPU's readings."""
        (draft := self.folder / "reading").write_text(json.dumps(reading))
        draft.replace(self.folder / "faults" / f"reads-{address}")

    def stop(self, number=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(number)
            assert self.process.wait(60) == (0 if number == signal.SIGTERM else -number), self.log


def submit(experiment):
    return ask("submit", experiment=experiment)["run_id"]


def outcome(run_id):
    return wait_for(lambda: ask("outcome", run_id=run_id)["outcome"])
