"""Clock sensitivity: how much of a change in the clock shows in the time, from 0 to 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gemmscope.analysis.measure.interval import Floats, Interval
from gemmscope.analysis.thresholds import NVIDIA_DRIVER_NOISE

Points = tuple[Floats, Floats]  # one trial's log clocks and log times

MIN_SWING = 0.005
_MIN_PAIRS = 3
_MIN_DRIVER_PAIRS = 6  # the fewest whose range holds their true median at 95%
_SLOPE_FLOOR = 0.01
_TRACKS = 0.7
_TIGHT = 0.25  # looser slopes still bound the sensitivity, but do not set its value


@dataclass(frozen=True)
class Slope:
    """The sensitivity that was measured between two log clocks."""

    sensitivity: Interval
    from_clock: float
    to_clock: float


def correlation(trials: Sequence[Points], min_swing: float) -> float | None:
    """Return the correlation of throughput with clock, within trials."""
    moving = [(clock, time) for clock, time in trials if len(clock) > 2]
    if not moving:
        return None
    counts = np.array([len(clock) for clock, _ in moving])
    starts, (clocks, times) = np.cumsum(counts) - counts, map(np.concatenate, zip(*moving, strict=True))
    if (np.maximum.reduceat(clocks, starts) - np.minimum.reduceat(clocks, starts)).max() < min_swing:
        return None
    clock, throughput = (
        x / np.repeat(np.add.reduceat(x, starts) / counts, counts) - 1 for x in (np.exp(clocks), np.exp(-times))
    )
    scale = math.sqrt(float((clock**2).sum() * (throughput**2).sum()))
    return float((clock * throughput).sum() / scale) if scale > 1e-15 else 0.0


def _pairs(clock: Floats, time: Floats, min_swing: float) -> Floats:
    """Return rows of (low clock, high clock, slope): the slowest batch with the fastest, and so on inwards."""
    order = np.argsort(clock, kind="stable")
    clock, time, half = clock[order], time[order], len(order) // 2
    swing = clock[::-1][:half] - clock[:half]  # falls, so the wide ones come first
    wide = np.count_nonzero(swing >= max(min_swing, swing[0] / 2)) if half else 0
    return np.array((clock[:wide], clock[::-1][:wide], (time[:wide] - time[::-1][:wide]) / swing[:wide])).T


def slope(trials: Sequence[Points], on_chip: bool, above: float = -math.inf) -> Slope | None:
    """Measure it within trials, from batches whose log clock is `above` or more. None if the clock hardly moved."""
    min_swing = MIN_SWING if on_chip else NVIDIA_DRIVER_NOISE
    pairs = np.concatenate([_pairs(x[x >= above], y[x >= above], min_swing) for x, y in trials] or [np.empty((0, 3))])
    if len(pairs) < _MIN_PAIRS:
        return None
    # The median's interval by ranks, but never inside the quartiles: the slope itself varies with the clock.
    tail = min(0.25, max(0.0, 0.5 - 1 / math.sqrt(len(pairs))))
    low, value, high = np.quantile(pairs[:, 2], (tail, 0.5, 1 - tail))
    if not on_chip:
        # Errors in the driver's clock flatten the slope. Unless time tracks it, a flat one proves nothing.
        tracking = correlation(trials, min_swing) or 0.0
        proven = tracking > _TRACKS and len(pairs) >= _MIN_DRIVER_PAIRS
        low, high = (low, high / tracking**2) if proven else (0.0, 1.0)
    ends = np.clip((value, low - _SLOPE_FLOOR, high + _SLOPE_FLOOR), 0, 1).tolist()
    return Slope(Interval(*ends), float(np.median(pairs[:, 0])), float(np.median(pairs[:, 1])))


def nearest(trials: Sequence[Points], clock: float) -> Points | None:
    """Return each trial's mean log clock and log time, over its few batches nearest to a log clock."""
    if any(len(clocks) < _MIN_PAIRS for clocks, _ in trials):
        return None
    means = []
    for clocks, times in trials:
        distances = np.abs(clocks - clock)
        near = distances <= np.partition(distances, _MIN_PAIRS - 1)[_MIN_PAIRS - 1] + MIN_SWING / 2
        means.append((clocks[near].mean(), times[near].mean()))
    near_clocks, near_times = np.array(means).T
    return near_clocks, near_times


def between(slopes: Sequence[Slope], low_clock: float, high_clock: float, guess: float, bends: bool) -> Interval:
    """Return the mean sensitivity between two log clocks.

    It can only grow as the clock falls. So where it was not measured, a slope at a lower clock bounds it from above,
    and one at a higher clock from below. With no slope at all it is `guess`, within all that is possible.
    If the kernel `bends`, no slope is carried on above the clocks that were seen: the middle of the bounds stands in.
    """
    if not slopes:
        return Interval(guess, 0.0, 1.0)
    tight = [entry for entry in slopes if entry.sensitivity.high - entry.sensitivity.low < _TIGHT]
    ordered = sorted(tight or slopes, key=lambda entry: entry.from_clock + entry.to_clock)
    clocks = np.linspace(low_clock, high_clock, 33)
    bounds = []
    for clock in clocks:
        if here := [x.sensitivity for x in slopes if x.from_clock <= clock <= x.to_clock]:
            bounds.append((min(x.low for x in here), max(x.high for x in here)))
        else:
            below = [x.sensitivity for x in slopes if x.to_clock < clock]
            above = [x.sensitivity for x in slopes if x.from_clock > clock]
            low, high = max((x.low for x in above), default=0.0), min((x.high for x in below), default=1.0)
            # Slopes out of order belong to different curves, and either may hold.
            bounds.append((low, high) if low <= high else (min(x.low for x in below), max(x.high for x in above)))
    middles = [(entry.from_clock + entry.to_clock) / 2 for entry in ordered]
    values = np.interp(clocks, middles, [entry.sensitivity.value for entry in ordered])
    unseen = bends & (clocks > max(entry.to_clock for entry in slopes))
    value = float(np.where(unseen, np.mean(bounds, axis=1), values).mean())
    low, high = np.mean(bounds, axis=0).tolist()
    return Interval(value, min(low, value), max(high, value))
