"""Which points are slow beside their neighbours: suspected from the screen, and decided by later trials alone.

No curve is fitted. A GEMM need not take longer than a larger one, nor longer for each FLOP than a smaller one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from gemmscope.analysis.measure.interval import Floats, Interval
from gemmscope.analysis.sweep.points import Stage, SweptShape
from gemmscope.analysis.thresholds import FALSE_ACCUSATION, LEAST_CLIFF, SWEEP_NEIGHBOURS
from gemmscope.model.recording import group_by

MOST_ROUNDS = 4  # of confirmation; each is one more look
_SUSPECT, _SUSPECT_BY_CLOCK = 0.8 * LEAST_CLIFF, 1.5 * LEAST_CLIFF  # the clock of a burst varies by several percent
_SURELY = LEAST_CLIFF / 2  # the least that chance may leave of a cliff
_AS_FAST = 0.03  # of the best neighbour; within this, the nearest is named
_UNCOUNTED_ROUNDS = 3  # without cycles, a disturbance can outlast two trials
_LEAST_SCATTER = 0.001


@dataclass(frozen=True)
class Noise:
    """The scatter of one shape's trials, pooled over all shapes."""

    variance: float
    freedom: int

    @classmethod
    def of(cls, points: Sequence[SweptShape], in_cycles: bool) -> "Noise":
        each = [point.values(in_cycles) for point in points]
        freedom = sum(len(x) - 1 for x in each)
        return cls(max(_LEAST_SCATTER**2, sum(len(x) * x.var() for x in each) / max(1, freedom)), freedom)

    def difference(self, first: Floats, second: Floats, chance: float = 0.025) -> Interval | None:
        """Return it with ends that each err by that chance. A side that scatters more than the rest has its own."""
        if not (len(first) and len(second) and self.freedom):
            return None
        variance = sum(max(self.variance, x.var(ddof=1) if len(x) > 1 else 0) / len(x) for x in (first, second))
        half = float(stdtrit(self.freedom, 1 - chance)) * math.sqrt(variance)
        return Interval.exact(float(first.mean() - second.mean())).widened(half)


@dataclass(frozen=True)
class Suspect:
    point: SweptShape
    reference: SweptShape  # the neighbour that it is slow beside

    @property
    def more_work(self) -> float:
        """The log factor by which it may take longer than its reference."""
        return max(0.0, math.log(self.point.gemm.flop / self.reference.gemm.flop))


def _suspects(series: Sequence[SweptShape], in_cycles: bool, least: float) -> Iterator[Suspect]:
    sizes = np.log([point.sizes for point in series])
    figures = np.array([point.values(in_cycles, Stage.SCREEN)[0] for point in series])
    usable = np.array([point.first.correct is not False for point in series])
    for place, point in enumerate(series):
        steps = sizes - sizes[place]
        distance, near = np.abs(steps).max(axis=1), np.zeros(len(series), bool)
        for side in ((steps >= 0).all(axis=1), (steps <= 0).all(axis=1)):
            if (side := side & usable & (distance > 0)).any():
                near |= side & (distance <= max(SWEEP_NEIGHBOURS, distance[side].min()))
        slowdowns = np.where(near, figures[place] - figures + np.minimum(0, steps.sum(axis=1)), -np.inf)
        if (most := slowdowns.max()) > least:
            # Near the limit, only the best will do; or a cliff's fate would hang on the choice.
            good = np.flatnonzero(slowdowns >= min(most, max(most - _AS_FAST, LEAST_CLIFF + _AS_FAST)))
            yield Suspect(point, series[good[distance[good].argmin()]])


class Survey:
    def __init__(self, points: Sequence[SweptShape]) -> None:
        self.points = points
        self.counted = bool(points) and all(np.isfinite(point.values(in_cycles=True)).all() for point in points)
        self._noise = {x: Noise.of(points, x) for x in {False, self.counted}}

    @cached_property
    def suspects(self) -> list[Suspect]:
        found: dict[SweptShape, Suspect] = {}
        for series in group_by(lambda point: point.series, self.points).values():
            by_clock = _suspects(series, False, _SUSPECT_BY_CLOCK) if self.counted else ()
            found |= {x.point: x for x in (*by_clock, *_suspects(series, self.counted, _SUSPECT))}
        return [found[point] for point in self.points if point in found]

    def difference(self, first: Floats, second: Floats) -> Interval | None:
        """Return it with its 95% interval, for figures in cycles if they were `counted`."""
        return self._noise[self.counted].difference(first, second)

    def slowdown(self, suspect: Suspect, in_cycles: bool, strict: bool = False) -> Interval | None:
        """Return it from the later trials. The `strict` interval allows for all suspects, looks and figures."""
        chance = FALSE_ACCUSATION / (len(self.suspects) * MOST_ROUNDS * len(self._noise)) if strict else 0.025
        own, other = (x.values(in_cycles, Stage.CONFIRM) for x in (suspect.point, suspect.reference))
        gap = self._noise[in_cycles].difference(own, other, chance)
        return gap and gap + Interval.exact(-suspect.more_work)

    def is_cliff(self, suspect: Suspect) -> bool | None:
        """Return whether the suspect is a cliff, or None while that is undecided."""
        rounds = min(len(x.values(False, Stage.CONFIRM)) for x in (suspect.point, suspect.reference))
        time, work = (self.slowdown(suspect, x, strict=True) for x in (False, self.counted))
        if not (time and work):
            return None
        # A kernel that waits for the memory takes more cycles at a higher clock, and no more time.
        deep = [x for x in (time, work) if x.value > LEAST_CLIFF and time.value > LEAST_CLIFF / 2]
        if any(x.low > _SURELY for x in deep) and rounds >= (1 if self.counted else _UNCOUNTED_ROUNDS):
            return True
        return None if deep else False

    def needs_trials(self, suspect: Suspect) -> bool:
        """Return whether it is undecided, or so near the limit that a repeat could change the answer."""
        if self.is_cliff(suspect) is None:
            return True
        gaps = filter(None, (self.slowdown(suspect, x) for x in (False, self.counted)))
        deepest = max(gaps, key=lambda x: x.value)
        return deepest.low < LEAST_CLIFF < deepest.high
