"""A recording's telemetry, by device and by time."""

import math
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.measure.limiters import COUNTED, misbooked
from gemmscope.model.recording import Sample, Trial, between, group_by

LIMITERS = ("thermal", "hardware", "current", "power", "clock_setting")
_NEVER_ZERO = ("core_mhz", "mem_mhz", "power_w", "power_avg_w", "power_limit_w", "chip_mhz")
_LONGEST_READING = 1.5  # times the usual one
_CHIP_COVERS = 1 / 3  # of a span; one reading in the shortest that holds any
_LARGEST = {"energy_j": 1e18}


class Sensors:
    """One device's samples."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = sorted(samples, key=attrgetter("t_ns"))
        self._origin_ns = self.samples[0].t_ns if samples else 0
        self._columns: dict[str, tuple[Floats, Floats, Floats]] = {}

    def between(self, from_ns: int, to_ns: int) -> list[Sample]:
        return between(self.samples, from_ns, to_ns)

    @cached_property
    def power_range_w(self) -> tuple[float, float] | None:
        """The least that the device ever drew, and the most but for spikes."""
        known = next((x for name in ("power_w", "power_avg_w") if len(x := self._column(name)[1])), None)
        return None if known is None else (float(known.min()), float(np.quantile(known, 0.99)))

    @cached_property
    def _times_s(self) -> Floats:
        return (np.fromiter(map(attrgetter("t_ns"), self.samples), np.int64) - self._origin_ns) / 1e9

    @cached_property
    def _limiter_shares(self) -> dict[str, Floats]:
        """The share of time that each was active, and as `limited`, that any was."""
        flags = list(map(attrgetter("limiters"), self.samples))
        places = {names: at for at, names in enumerate(set(flags))}
        place = np.fromiter(map(places.__getitem__, flags), np.intp)
        active = {x: np.array([np.nan if on is None else x in on for on in places], float)[place] for x in LIMITERS}
        counted = {name: self._values(column) for name, column in COUNTED.items()}
        by_flags = misbooked(active["thermal"], counted["thermal"])
        for name, shares in counted.items():
            active[name] = np.where(np.isnan(shares) | by_flags, active[name], shares)
        return active | {"limited": np.fmax.reduce(list(active.values()))}

    def _values(self, name: str) -> Floats:
        """Return each sample's value; NaN is unknown."""
        if name in (*LIMITERS, "limited"):
            return self._limiter_shares[name]
        values = np.fromiter(map(attrgetter(name), self.samples), np.float64)
        # Means come from a running sum, in which one absurd reading would drown all that follow.
        possible = (values > 1e-3) & (values < 1e6) if name in _NEVER_ZERO else abs(values) < _LARGEST.get(name, 1e6)
        return np.where(possible, values, np.nan)

    def _column(self, name: str) -> tuple[Floats, Floats, Floats]:
        """Return times in seconds, the values known at them, and their running sum."""
        if name not in self._columns:
            times_s, values = self._times_s, self._values(name)
            if not (known := ~np.isnan(values)).all():
                times_s, values = times_s[known], values[known]
            self._columns[name] = (times_s, values, np.concatenate(([0.0], np.cumsum(values))))
        return self._columns[name]

    def readings(self, name: str, origin_ns: int) -> tuple[Floats, Floats]:
        """Return the seconds after `origin_ns` at which a value is known, and those values."""
        times_s, values, _ = self._column(name)
        return times_s + (self._origin_ns - origin_ns) / 1e9, values

    def means(self, name: str, origin_ns: int | NDArray[np.int64], from_s: Floats, to_s: Floats) -> Floats:
        """Return the mean within each span, in seconds after `origin_ns`; NaN where there is no sample."""
        times_s, _, running = self._column(name)
        shift_s = (origin_ns - self._origin_ns) / 1e9
        first, last = times_s.searchsorted(from_s + shift_s), times_s.searchsorted(to_s + shift_s)
        return np.asarray((running[last] - running[first]) / np.where(last > first, last - first, np.nan))

    def _places(self, name: str, origin_ns: int, from_s: float, to_s: float) -> list[int]:
        shift_s = (origin_ns - self._origin_ns) / 1e9
        return list(self._column(name)[0].searchsorted((from_s + shift_s, to_s + shift_s)).tolist())

    def mean(self, name: str, origin_ns: int, from_s: float, to_s: float) -> float:
        (first, last), running = self._places(name, origin_ns, from_s, to_s), self._column(name)[2]
        return float(running[last] - running[first]) / (last - first) if last > first else math.nan

    def chip_mhz(self, origin_ns: int, from_s: float, to_s: float) -> float:
        """Return the clock probe's mean over those of its readings that lie wholly within the span."""
        (first, last), (times_s, mhz, _) = self._places("chip_mhz", origin_ns, from_s, to_s), self._column("chip_mhz")
        if last - first < 2:
            return math.nan
        lengths_s = np.diff(times_s[first:last])
        # After a stamp that failed its check, a reading covers less than the time since the last.
        weights = np.minimum(lengths_s, _LONGEST_READING * np.median(lengths_s))
        covered = weights.sum() > _CHIP_COVERS * (to_s - from_s)
        return float(weights @ mhz[first + 1 : last] / weights.sum()) if covered else math.nan

    def power_w(self, origin_ns: int, from_s: float, to_s: float) -> float:
        times_s, energy_j, _ = self._column("energy_j")
        first, last = self._places("energy_j", origin_ns, from_s, to_s)
        span_s = times_s[last - 1] - times_s[first] if last - first > 1 else 0.0
        # The counter steps about ten times a second, so it only beats the instant field over several seconds.
        if span_s < 5 and not math.isnan(instant := self.mean("power_w", origin_ns, from_s, to_s)):
            return instant
        rising = span_s > 0 and energy_j[last - 1] > energy_j[first] and (np.diff(energy_j[first:last]) >= 0).all()
        from_energy = float((energy_j[last - 1] - energy_j[first]) / span_s) if rising else math.nan
        others = (self.mean(name, origin_ns, from_s, to_s) for name in ("power_w", "power_avg_w"))
        return next((power for power in (from_energy, *others) if not math.isnan(power)), math.nan)


def by_device(samples: Sequence[Sample], trials: Sequence[Trial]) -> dict[str | None, Sensors]:
    """Return the sensors of each device that the trials name; empty ones where the match would be a guess."""
    groups = group_by(attrgetter("device"), samples)
    wanted = {trial.device for trial in trials}
    if len(wanted) == len(groups) == 1 and None in (*wanted, *groups):
        return {wanted.pop(): Sensors(samples)}
    return {device: Sensors(groups.get(device, [])) for device in wanted}
