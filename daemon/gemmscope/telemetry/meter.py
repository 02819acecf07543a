"""Reads one GPU's energy counter as often as it can, for the length of a short measurement."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from gemmscope.telemetry.source import Probe, Reading, device_at
from gemmscope.telemetry.sources import SOURCES

_POLL_S = 0.004


@dataclass
class EnergyLog:
    limit_w: float | None = None
    steps: list[tuple[int, float]] = field(default_factory=list)  # (monotonic ns, joules) at each change of the counter


def _read(probe: Probe) -> Reading:
    try:
        return probe.read()
    except Exception:  # the measurement goes on without it
        return {}


class EnergyMeter:
    """Polls one GPU's energy counter. The source stays open, since opening it can take longer than a measurement."""

    def __init__(self, address: str) -> None:
        self._thread = ThreadPoolExecutor(1, "gemmscope-meter")
        self._probes = self._thread.submit(self._open, address).result()
        self.counts = self._thread.submit(lambda: any("energy_j" in _read(x) for x in self._probes)).result()

    @staticmethod
    def _open(address: str) -> list[Probe]:
        for open_source in SOURCES:
            with contextlib.suppress(Exception):  # such as when the vendor's hardware is absent
                source = open_source(lambda _: None)
                gpu = device_at(address, source.devices)
                if gpu and (probes := [x for x in gpu.probes if _read(x).keys() & {"energy_j", "power_limit_w"}]):
                    return probes
                source.close()
        return []

    def _follow(self, log: EnergyLog, done: threading.Event) -> None:
        readings = [(probe, _read(probe)) for probe in self._probes]
        log.limit_w = next((x["power_limit_w"] for _, x in readings if x.get("power_limit_w")), None)
        counter = next((probe for probe, x in readings if "energy_j" in x), None)
        last_j, last_ns = None, 0
        while counter and not done.wait(_POLL_S):
            energy_j, now_ns = _read(counter).get("energy_j"), time.perf_counter_ns()
            if energy_j is not None and last_j not in (None, energy_j):
                log.steps.append(((last_ns + now_ns) // 2, energy_j))
            last_j, last_ns = last_j if energy_j is None else energy_j, now_ns

    @contextlib.contextmanager
    def reading(self) -> Iterator[EnergyLog]:
        """Poll during the block. The yielded log is complete once the block exits."""
        log, done = EnergyLog(), threading.Event()
        following = self._thread.submit(self._follow, log, done)
        try:
            yield log
        finally:
            done.set()
            following.result()
