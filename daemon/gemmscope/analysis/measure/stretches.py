"""The stretches of work in one device's telemetry, and whether they are one job."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.measure.busy import SHORTEST_S, Span, edges, working
from gemmscope.analysis.measure.interval import Floats
from gemmscope.model.recording import Sample

Places = NDArray[np.intp]


class _Step(NamedTuple):
    """A change of level that marks another job. Its sizes are logarithms, and one of them suffices."""

    holds_s: float  # on either side
    power: float
    clock_fall: float
    clock_rise: float


# A power controller swings both power and clock by a tenth, with a period of up to 8 s. A small step must outlast it.
_SMALL = _Step(5.0, math.log(1.1), math.log(1.05), math.log(1.05))
_LARGE = _Step(2.0, math.log(1.25), math.inf, math.log(1.2))  # a controller that answers late lowers the clock as far
_ABRUPT = 3  # a step is this many times what the level moves beside it; a card that warms up only drifts
_BLUR_S = 0.5  # on either side of a step, since drivers average over up to a second
_PAUSE_S = 1.5  # a new process takes longer to start, and one idle reading at 1 Hz is less
_BRIEF_S = 1.5  # no sustained work: the filling of operands, or a check
_MINOR = 0.25  # of the main job's length
_FORCED = {"thermal", "hardware"}


class Level(NamedTuple):
    """A sensor's median, and how far that may be off for the scatter of few readings, in logarithms."""

    value: float
    doubt: float

    def differs(self, other: "Level", by: float) -> bool:
        return abs(math.log(self.value / other.value)) > by + math.hypot(self.doubt, other.doubt)


@dataclass(frozen=True)
class Stretch:
    start_ns: int
    end_ns: int
    clock_mhz: Level | None
    power_w: Level | None
    temp_c: float | None
    forced_down: bool  # by heat or the hardware, most of the time
    room_ns: tuple[int, int] = (0, 0)  # it and the idle time round it, which holds no reading of another stretch

    @property
    def length_s(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9

    def is_like(self, other: "Stretch") -> bool:
        levels = (self.clock_mhz, other.clock_mhz, _SMALL.clock_fall), (self.power_w, other.power_w, _SMALL.power)
        return not any(own and theirs and own.differs(theirs, by) for own, theirs, by in levels)

    def is_throttled(self, other: "Stretch") -> bool:
        """Return whether it is the other's work, with clock and power both forced down."""
        levels = (self.clock_mhz, other.clock_mhz), (self.power_w, other.power_w)
        lower = all(own and theirs and own.value < theirs.value for own, theirs in levels)
        return lower and self.forced_down and not other.forced_down


def _level(values: Floats) -> Level | None:
    if not len(known := values[np.isfinite(values)]):
        return None
    low, median, high = np.quantile(known, (0.25, 0.5, 0.75))
    return Level(float(median), math.log(high / low) / math.sqrt(len(known)))


def _step_sizes(values: Floats, half: int, blur: int, fall: float, rise: float) -> Floats:
    """Return the size of the step at each reading: 0 unless two steady halves before it differ from two after it."""
    known, reach = np.isfinite(values), 2 * half + blur
    sizes = np.zeros(len(values))
    if len(values) <= 2 * reach or not known.any():
        return sizes
    logs = np.interp(np.arange(len(values)), np.flatnonzero(known), np.log(values[known]))
    running, at = np.concatenate(([0.0], np.cumsum(logs))), np.arange(reach, len(values) - reach)
    starts = at - reach, at - half - blur, at + blur + 1, at + blur + 1 + half
    early, before, after, late = ((running[x + half] - running[x]) / half for x in starts)
    size, beside = abs(early + before - after - late) / 2, np.maximum(abs(early - before), abs(after - late))
    # Several readings beside a sharp step qualify. The halves that touch a reading tell which is nearest.
    nearest = abs(running[at + 1 + half] - running[at + 1] - running[at] + running[at - half]) / half
    least = np.where(after > before, rise, fall)
    sizes[at] = np.where((size > least) & (size > _ABRUPT * beside), size + nearest, 0.0)
    return sizes


class _Readings:
    def __init__(self, samples: Sequence[Sample], origin_ns: int, ever_w: Span | None) -> None:
        self._samples, self._origin_ns = samples, origin_ns
        self._times_s = np.array([x.t_ns - origin_ns for x in samples]) / 1e9
        self._edges_s = edges(self._times_s)
        self._clock_mhz, self._temp_c = self._column("core_mhz"), self._column("temp_c")
        self._power_w = self._column("power_w", "power_avg_w")
        told_s, busy = working(samples, origin_ns, ever_w)
        self._busy = np.interp(self._times_s, told_s, busy) >= 0.5 if len(told_s) else np.zeros(len(samples), bool)

    def _column(self, *names: str) -> Floats:
        columns = (np.array([*map(attrgetter(name), self._samples)], np.float64) for name in names)
        values = next((x for x in columns if (x > 0).any()), np.zeros(len(self._samples)))
        return np.where(values > 0, values, np.nan)

    def runs(self) -> list[Places]:
        """Return the busy readings, split wherever the GPU idled for longer than a pause."""
        busy = np.flatnonzero(self._busy)
        idle_s = self._edges_s[busy[1:]] - self._edges_s[busy[:-1] + 1]
        return np.split(busy, np.flatnonzero(idle_s > _PAUSE_S) + 1) if len(busy) else []

    def stretch(self, places: Places) -> Stretch:
        start_ns, end_ns = (self._origin_ns + round(self._edges_s[at] * 1e9) for at in (places[0], places[-1] + 1))
        clock_mhz, power_w, temp_c = (_level(x[places]) for x in (self._clock_mhz, self._power_w, self._temp_c))
        forced = sum(not _FORCED.isdisjoint(self._samples[at].limiters or ()) for at in places.tolist())
        return Stretch(start_ns, end_ns, clock_mhz, power_w, temp_c.value if temp_c else None, 2 * forced > len(places))

    def _steps(self, run: Places) -> list[int]:
        """Return the places in a run at which its level may step."""
        if len(run) < 2 or not (period_s := float(np.median(np.diff(self._times_s[run])))):
            return []
        blur = int(_BLUR_S / period_s)  # at 1 Hz, the reading at the step is all that is blurred
        # After a pause, another job may differ by little and need not last.
        resumed = np.flatnonzero(self._edges_s[run[1:]] - self._edges_s[run[:-1] + 1] >= SHORTEST_S) + 1
        lasting = np.diff([0, *resumed, len(run)]) * period_s > _LARGE.holds_s + _BLUR_S
        steps: list[int] = resumed[lasting[:-1] & lasting[1:]].tolist()
        for kind in (_LARGE, _SMALL):
            half = max(1, math.ceil(kind.holds_s / 2 / period_s - 0.1))
            sizes = _step_sizes(self._power_w[run], half, blur, kind.power, kind.power)
            sizes += _step_sizes(self._clock_mhz[run], half, blur, kind.clock_fall, kind.clock_rise)
            for at in np.argsort(-sizes)[: np.count_nonzero(sizes)].tolist():
                place = bisect(steps, at)
                if all(abs(at - other) >= 2 * half + blur for other in steps[max(0, place - 1) : place + 1]):
                    steps.insert(place, at)
        return steps

    def by_level(self, run: Places) -> list[Stretch]:
        """Return the stretches of a run without idle time."""
        steps = self._steps(run)
        sides = pairwise(map(self.stretch, np.split(run, steps)))
        between_jobs = [
            at
            for at, (before, after) in zip(steps, sides, strict=True)
            if not (after.is_like(before) or after.is_throttled(before) or before.is_throttled(after))
        ]
        return [*map(self.stretch, np.split(run, between_jobs))]


def stretches(samples: Sequence[Sample], from_ns: int, to_ns: int, ever_w: Span | None = None) -> list[Stretch]:
    """Return each stretch of work between two times. Idle time or a lasting change of level ends a stretch."""
    within = sorted((x for x in samples if from_ns <= x.t_ns <= to_ns), key=attrgetter("t_ns"))
    if len(within) < 2:
        return []
    readings = _Readings(within, from_ns, ever_w)
    seen = [x for run in readings.runs() for x in readings.by_level(run) if x.length_s >= SHORTEST_S]
    starts_ns, ends_ns = [from_ns], []
    for before, after in pairwise(seen):
        middle_ns = (before.end_ns + after.start_ns) // 2
        # A reading at the step itself may belong to either.
        blur_ns = round(2 * _BLUR_S * 1e9) if after.start_ns - before.end_ns <= _PAUSE_S * 1e9 else 0
        ends_ns.append(middle_ns - blur_ns // 2)
        starts_ns.append(middle_ns + blur_ns)
    rooms_ns = zip(starts_ns, [*ends_ns, to_ns], strict=True)
    return [replace(x, room_ns=room_ns) for x, room_ns in zip(seen, rooms_ns, strict=False)]


def without_pauses(samples: Sequence[Sample], window: tuple[int, int]) -> list[Sample]:
    """Return samples, which are in order of time, without the idle ones between the work in that window."""
    readings = _Readings(samples, window[0], None)
    busy = {at for run in readings.runs() for at in run.tolist() if window[0] <= samples[at].t_ns <= window[1]}
    between = range(min(busy, default=0), max(busy, default=0))
    return [sample for at, sample in enumerate(samples) if at in busy or at not in between]


def only_job(seen: Sequence[Stretch], timed_whole: bool = False) -> Stretch | None:
    """Return the longest stretch, if all others repeat it or are too slight to be what was timed. Otherwise None.

    A time that was stated may belong to a short job, so there only brief work is slight. With `timed_whole`, the time
    covers every stretch.
    """
    if not seen:
        return None
    longest = max(seen, key=attrgetter("length_s"))
    unlike_s = [x.length_s for x in seen if not x.is_like(longest)]
    minor = sum(unlike_s) <= _MINOR * (sum(x.length_s for x in seen) - sum(unlike_s))
    return longest if minor and (timed_whole or max(unlike_s, default=0.0) < _BRIEF_S) else None
