"""Watches one GPU's sensors closely, to learn how they really behave."""

import itertools
import statistics
import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any

from gemmscope.model.clock import now_ns
from gemmscope.model.errors import Warn
from gemmscope.model.recording import Sample, columns
from gemmscope.telemetry.source import PIDS, Device, OpenSource, Probe, Reading, Source

_PERIOD_S = 0.005
_RAW_PERIOD_S = 0.05  # as often as a run reads a table through amdsmi
_WHOLE_EVERY = 20  # one raw reading in this many is whole, since reading each extra file can query the firmware
_MAX_RAW = 2000
_MIN_CHANGES = 4
FIELDS = columns(Sample)[2:]


@dataclass(frozen=True)
class FieldReport:
    field: str
    present: bool
    refresh_ms: float | None  # None if the value hardly changed
    read_us: float | None  # the cost of the call that reads this field, and perhaps others too


class Examination:
    def __init__(self, address: str) -> None:
        self._address = address
        self._values: defaultdict[str, list[tuple[float, Any]]] = defaultdict(list)
        self._costs_s: defaultdict[str, list[float]] = defaultdict(list)
        self._raw: deque[dict[str, Any]] = deque(maxlen=_MAX_RAW)
        self._raw_count = itertools.count()
        self.closely = False  # whether to also keep the partial raw readings between the whole ones
        self.listed: int | None = None  # the number of processes on the driver's latest list

    def watching(self, open_source: OpenSource) -> OpenSource:
        """Wrap a source so that it has only the examined GPU, and reads it far faster than any sensor refreshes."""

        def open_watched(warn: Warn) -> Source:
            source = open_source(warn)
            source.devices = [self._device(x) for x in source.devices if x.address == self._address]
            return source

        return open_watched

    def restart(self) -> None:
        """Forget how the fields have behaved so far."""
        self._values, self._costs_s = defaultdict(list), defaultdict(list)

    def raw_since(self, t_ns: int) -> list[dict[str, Any]]:
        """Return the raw readings, starting from the last whole one at or before `t_ns`."""
        raw = list(self._raw)
        return raw[max((at for at, x in enumerate(raw) if x["whole"] and x["t_ns"] <= t_ns), default=0) :]

    def _device(self, device: Device) -> Device:
        def keep_raw() -> Reading:
            whole = next(self._raw_count) % _WHOLE_EVERY == 0
            if device.raw and (whole or self.closely):
                self._raw.append({"t_ns": now_ns(), "whole": whole, **device.raw(whole)})
            return {}

        probes = [*map(self._timed, device.probes), Probe("raw", _RAW_PERIOD_S, keep_raw)]
        return replace(device, probes=probes)

    def _timed(self, probe: Probe) -> Probe:
        def read() -> Reading:
            began_s = time.perf_counter()
            reading = probe.read()
            ended_s = time.perf_counter()
            if reading.get(PIDS) is not None:
                self.listed = len(reading[PIDS])
            for name, value in reading.items():
                if value is not None:
                    column = "other_processes" if name == PIDS else name
                    self._values[column].append((ended_s, value))
                    self._costs_s[column].append(ended_s - began_s)
            return reading

        return Probe(probe.name, _PERIOD_S, read)

    def fields(self) -> list[FieldReport]:
        return [self._field(name) for name in FIELDS]

    def _field(self, name: str) -> FieldReport:
        if not (values := self._values[name]):
            return FieldReport(name, False, None, None)
        changes_s = [at_s for (_, before), (at_s, after) in itertools.pairwise(values) if after != before]
        gaps_s = sorted(later - earlier for earlier, later in itertools.pairwise(changes_s))
        # A refresh may repeat the value, so the shorter gaps between changes give the true period.
        refresh_ms = round(1e3 * gaps_s[len(gaps_s) // 4], 1) if len(changes_s) >= _MIN_CHANGES else None
        return FieldReport(name, True, refresh_ms, round(1e6 * statistics.median(self._costs_s[name]), 1))
