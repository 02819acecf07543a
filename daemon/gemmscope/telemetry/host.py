"""The host's CPU and memory readings, through psutil."""

import psutil

from gemmscope.model.errors import Warn
from gemmscope.telemetry.source import HOST, Device, Probe, Reading, Source, read_int, read_text, sysfs_root

_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


def _frequency() -> Reading:
    mhz = psutil.cpu_freq()
    return {"cpu_mhz": round(mhz.current) if mhz and mhz.current else None}


def _temperature() -> Reading:
    # psutil reads every hwmon sensor, and that would wake a suspended Radeon; so look at the CPU's alone.
    chips = [x for x in (sysfs_root() / "class/hwmon").glob("hwmon*") if read_text(x / "name") in _CPU_SENSORS]
    temps_c = [milli_c / 1000 for chip in chips if (milli_c := read_int(chip / "temp1_input")) is not None]
    return {"cpu_temp_c": max(temps_c, default=None)}


class HostSource(Source):
    def __init__(self, warn: Warn) -> None:
        self._primed = False
        probes = [
            Probe("load", 0.25, self._load, 4.0),
            Probe("frequency", 2.0, _frequency, 12.0),
            Probe("temperature", 2.0, _temperature, 12.0),
        ]
        self.devices = [Device(HOST, None, None, "psutil", HOST, probes)]

    def _load(self) -> Reading:
        # psutil's first CPU reading covers no interval, so it is dropped.
        share, primed, self._primed = psutil.cpu_percent() / 100, self._primed, True
        return {
            "cpu_share": round(share, 3) if primed else None,
            "memory_share": round(psutil.virtual_memory().percent / 100, 3),
        }
