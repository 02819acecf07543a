"""The real service over simulated sensors, which files in the folder given as the first argument can break."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from gemmscope.analysis.episodes import cutter, notices
from gemmscope.mqtt import backlog
from gemmscope.service import daemon, sensors
from gemmscope.telemetry.source import PIDS, Device, Probe

FAULTS = Path(sys.argv[1])
ADDRESSES = ("0000:01:00.0", "0000:02:00.0")


def gpu(address):
    def read():
        while (FAULTS / "hang").exists():
            time.sleep(0.05)
        if (FAULTS / "fail").exists() or (FAULTS / f"gone-{address}").exists():
            raise OSError("the GPU has fallen off the bus")
        usual = {"core_mhz": 1500, "power_w": 300, "temp_c": 60, "limiters": ("power",), PIDS: []}
        if not (other := FAULTS / f"reads-{address}").exists():
            return usual
        given = json.loads(other.read_text())
        return usual | given | {"limiters": tuple(given.get("limiters", ()))}

    return Device(address, "Simulated", "1", "test", address, [Probe("sensors", 0.0001, read)])


def source(warn):
    (FAULTS / "open").touch()
    present = [gpu(address) for address in ADDRESSES if not (FAULTS / f"gone-{address}").exists()]
    return SimpleNamespace(devices=present, close=lambda: (FAULTS / "open").unlink(missing_ok=True))


real_ns = time.time_ns
time.time_ns = lambda: real_ns() + (FAULTS / "next-year").exists() * 365 * 86400 * 10**9
time.time = lambda: time.time_ns() / 1e9
sensors.PATIENCE_S = 1.0
backlog.MAX_SAMPLES = 1000
cutter.ABNORMAL_S, cutter.PAUSE_NS, cutter.LEAST_NS = 0.5, 15 * 10**8, 10**8
cutter.REST_NS, notices.HOLD_OFF_NS = cutter.PAUSE_NS, 0
daemon.serve(Path(sys.argv[2]), [source])
