"""Replays a recording's telemetry in a loop, under device names that no real GPU has."""

import bisect
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gemmscope.model.errors import Warn
from gemmscope.model.recording import Sample, as_dict
from gemmscope.model.run_meta import DeviceInfo
from gemmscope.telemetry.source import Device, Probe, Reading, Source

PREFIX = "replay-"
_PERIOD_S = 0.02
# The energy counter would jump back at every repeat, and `chip_mhz` covers only the time since its previous reading.
_LEFT_OUT = ("t_ns", "device", "energy_j", "chip_mhz")


class Replay(NamedTuple):
    samples: Sequence[Sample]
    cards: Sequence[DeviceInfo] = ()  # the cards' ratings, against which the episodes are judged


class ReplaySource(Source):
    def __init__(self, replay: Replay, warn: Warn) -> None:
        samples, cards = replay
        by_device: defaultdict[str | None, list[Sample]] = defaultdict(list)
        for sample in sorted(samples, key=lambda sample: sample.t_ns):
            by_device[sample.device].append(sample)
        self._began_ns = time.monotonic_ns()
        self.devices = [
            Device(
                *(name := f"{PREFIX}{number}", "a replayed recording", None, "replay", name),
                [Probe("replay", _PERIOD_S, partial(self._now, own))],
                ratings=next((x.model_dump() for x in cards if device in (x.device, None)), {}),
            )
            for number, (device, own) in enumerate(by_device.items())
        ]

    def _now(self, samples: Sequence[Sample]) -> Reading:
        at_ns = samples[0].t_ns + (time.monotonic_ns() - self._began_ns) % (samples[-1].t_ns - samples[0].t_ns + 1)
        sample = samples[bisect.bisect_right(samples, at_ns, key=lambda sample: sample.t_ns) - 1]
        return {name: value for name, value in as_dict(sample).items() if name not in _LEFT_OUT}
