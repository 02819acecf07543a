"""A fleet of simulated eight-GPU nodes on a real Mosquitto with its default limits: a fleet run, and the telemetry.

Each node is a connection of its own. The payloads are made by the product's code from real recordings. The nodes speak
just enough MQTT 5 by hand, since a thousand ordinary clients would take the processors that are being measured.

Run it with: python benchmarks/fleet_scale.py [NODES]
"""

import json
import resource
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import psutil

sys.path.extend(str(Path(__file__).parent.parent / folder) for folder in ("tests", "tests/service"))
from rig import Broker

from commands import COMMAND
from gemmscope.analysis.summarize import summarize
from gemmscope.mqtt import payloads
from gemmscope.mqtt.backlog import Backlog
from gemmscope.workflows import stored

GPUS = [f"0000:{slot:02x}:00.0" for slot in range(1, 9)]
CONNECT, PUBLISH, PUBACK, SUBSCRIBE = 0x10, 0x32, 0x40, 0x82
EXAMPLE = stored.load("example", print)
TELEMETRY_S = 20


def text(value):
    return len(value).to_bytes(2) + value.encode()


class Node:
    def __init__(self, name, port, selector):
        self.name, self.count, self.answered, self.unread = name, 0, 0, b""
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        selector.register(self.socket, selectors.EVENT_READ, self)
        self.send(CONNECT, text("MQTT") + b"\5\2\0\0\0" + text(name))
        self.send(SUBSCRIBE, b"\xff\xff\0" + text(f"gemmscope/{name}/jobs") + b"\1")

    def send(self, kind, body):
        size, head = len(body), [kind]
        while size > 127:
            head, size = [*head, size & 127 | 128], size >> 7
        self.socket.sendall(bytes([*head, size]) + body)

    def publish(self, topic, payload, retain=False):
        self.count += 1
        self.send(PUBLISH | retain, text(f"gemmscope/{self.name}/{topic}") + self.count.to_bytes(2) + b"\0" + payload)

    def receive(self):
        """The payloads that have come."""
        self.unread += self.socket.recv(2**16)
        while (last := next((at for at, x in enumerate(self.unread[1:5], 1) if x < 128), None)) is not None:
            end = last + 1 + sum((x & 127) << 7 * at for at, x in enumerate(self.unread[1 : last + 1]))
            if end > len(self.unread):
                return
            kind, body, self.unread = self.unread[0], self.unread[last + 1 : end], self.unread[end:]
            self.answered += kind == PUBACK
            if kind & 0xF6 == PUBLISH:
                at = 2 + int.from_bytes(body[:2])
                self.send(PUBACK, body[at : at + 2])
                yield body[at + 3 :]


def serve(selector, time_s, on_message):
    for key, _ in selector.select(time_s):
        for payload in key.data.receive():
            on_message(key.data, payload)


def summaries(nodes):
    """The example's four arms on each GPU, with a scatter of 2%. One GPU in a thousand has a lower cap."""
    real, random, found = asdict(summarize(EXAMPLE)), np.random.default_rng(0), {}
    for place, key in enumerate((node.name, gpu) for node in nodes for gpu in GPUS):
        card, arms = np.exp(random.normal(0, 0.02)), []
        for arm in real["arms"]:
            capped = place % 1000 == 7 and arm["power_w"] > 600
            slower = card * (1.1 if capped else 1)
            arms.append(arm | {"time_us": arm["time_us"] * slower, "core_mhz": arm["core_mhz"] / slower})
            arms[-1] |= {"power_w": 600, "power_limit_w": 600} if capped else {}
        found[key] = json.dumps(real | {"arms": arms}).encode()
    return found


def fleet_run(nodes, selector, broker):
    ready, asked = summaries(nodes), Counter()

    def answer(node, payload):
        job = json.loads(payload)
        device = job["experiment"]["device"]
        asked[node.name, device] += 1
        node.publish(f"replies/{job['id']}", payloads.encode({"accepted": True, "run_id": device}))
        node.publish(f"runs/{device}/summary", ready[node.name, device])

    config, experiment, out = (broker.folder / name for name in ("client.yaml", "experiment.yaml", "out.json"))
    config.write_text(f"mqtt: {{port: {broker.port}}}")
    experiment.write_text("problem: {m: 8192, n: 8192, k: 8192, dtype: bf16}")
    command = [*COMMAND, "fleet", "run", experiment, "--config", config, "--timeout", "2min", "--json"]
    start_s = time.monotonic()
    with out.open("w") as file:
        client = subprocess.Popen(command, stdout=file, env={"GEMMSCOPE_HOME": str(broker.folder / "home")})
    while client.poll() is None:
        serve(selector, 0.05, answer)
    took_s, usage = time.monotonic() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN)
    result = json.loads(out.read_text())
    print(
        f"fleet run: {dict(Counter(job['state'] for job in result['jobs']))} in {took_s:.1f} s, with"
        f" {usage.ru_utime + usage.ru_stime:.1f} s of CPU and {usage.ru_maxrss / 1024:.0f} MiB;"
        f" {sum(map(len, ready.values())) / 1e6:.0f} MB of summaries, {asked.total() - len(asked)} asked for again;"
        f" {len({(x['node'], x['device']) for x in result['outliers']})} slow GPUs,"
        f" of {len(range(7, len(ready), 1000))} capped"
    )


def telemetry(nodes, selector, broker):
    """Ten samples a second from each GPU, in one message."""
    backlog, mosquitto = Backlog(), psutil.Process(broker.process.pid)
    backlog.add_samples(GPUS[0], [replace(x, device=GPUS[0]) for x in EXAMPLE.samples[1000:1010]], False)
    payload, before = backlog.next().payload, sum(node.answered for node in nodes)
    start_s, cpu_s = time.monotonic(), sum(mosquitto.cpu_times()[:2])
    for turn in range(TELEMETRY_S * len(nodes)):
        for gpu in GPUS:
            nodes[turn % len(nodes)].publish(f"telemetry/{gpu}", payload)
        while True:
            left_s = start_s + (turn + 1) / len(nodes) - time.monotonic()
            serve(selector, max(0, left_s), lambda *_: None)
            if left_s <= 0:
                break
    took_s = time.monotonic() - start_s
    rate = (sum(node.answered for node in nodes) - before) / took_s
    print(
        f"telemetry: {rate:,.0f} messages a second of {len(payload):,} bytes,"
        f" {rate * len(payload) / 1e6:.1f} MB/s;"
        f" Mosquitto took {(sum(mosquitto.cpu_times()[:2]) - cpu_s) / took_s:.0%} of a core"
        f" and {mosquitto.memory_info().rss / 2**20:.0f} MiB"
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, selectors.DefaultSelector() as selector:
        broker = Broker(Path(folder))
        broker.settings = f"listener {broker.port} 127.0.0.1\nallow_anonymous true\n"
        broker.start()
        try:
            names = [f"node-{number:04}" for number in range(count)]
            nodes = [Node(name, broker.port, selector) for name in names]
            for node in nodes:
                node.publish("status", payloads.status(True, {"gpus": [{"device": x} for x in GPUS]}), retain=True)
            fleet_run(nodes, selector, broker)
            telemetry(nodes, selector, broker)
        finally:
            broker.stop()
