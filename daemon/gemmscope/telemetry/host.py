"""The machine that feeds the GPUs, through psutil."""

import contextlib
from collections.abc import Sequence

import psutil

from gemmscope.model.errors import Warn
from gemmscope.telemetry.source import HOST, Device, Probe, Reading, sysfs_root

_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


def _frequency() -> Reading:
    found = psutil.cpu_freq()
    return {"cpu_mhz": round(found.current) if found and found.current else None}


def _temperature() -> Reading:
    # psutil reads every hwmon sensor, and that would wake a suspended Radeon; so look at the CPU's alone.
    found = []
    for chip in (sysfs_root() / "class/hwmon").glob("hwmon*"):
        with contextlib.suppress(OSError, ValueError):
            if (chip / "name").read_text().strip() in _CPU_SENSORS:
                found.append(int((chip / "temp1_input").read_text()) / 1000)
    return {"cpu_temp_c": max(found, default=None)}


class HostSource:
    def __init__(self, warn: Warn) -> None:
        self._primed = False
        probes = [
            Probe("load", 0.25, self._load, 4.0),
            Probe("frequency", 2.0, _frequency, 12.0),
            Probe("temperature", 2.0, _temperature, 12.0),
        ]
        self.devices: Sequence[Device] = [Device(HOST, None, None, "psutil", HOST, probes)]

    def _load(self) -> Reading:
        # The first answer has no interval behind it.
        share, primed, self._primed = psutil.cpu_percent() / 100, self._primed, True
        return {
            "cpu_share": round(share, 3) if primed else None,
            "memory_share": round(psutil.virtual_memory().percent / 100, 3),
        }

    def close(self) -> None:
        """psutil holds nothing."""
