"""Where a series of runs changed its level. In logarithms: one row a run, and one column each for time and work."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from gemmscope.analysis.measure.interval import MAD_TO_SIGMA, Floats, Interval

Stretch = list[int]  # rows
_CHANCE = 0.05  # that a steady series shows a step anywhere
_MEDIAN = 1.25  # how much more a median scatters than a mean
_WANDER_RUNS, _EDGE_RUNS = 10, 3


def _partition(scaled: Floats, penalty: float) -> list[int]:
    """Return the change points that fit best by least squares, with a penalty for each."""
    sums = np.cumsum(np.vstack([np.zeros(scaled.shape[1]), scaled - scaled[0]]), axis=0)
    best, start = np.zeros(len(sums)), [0] * len(sums)
    for end in range(1, len(sums)):
        costs = best[:end] - ((sums[end] - sums[:end]) ** 2).sum(axis=1) / np.arange(end, 0, -1)
        start[end] = int(costs.argmin())
        best[end] = costs[start[end]] + penalty
    edges = [len(scaled)]
    while edges[-1]:
        edges.append(start[edges[-1]])
    return edges[::-1]


def _wandering(values: Floats, spans: Sequence[Stretch]) -> Floats:
    """Return the scatter between runs that lie far apart, without any steady creep."""
    moves = np.concatenate([values[span[_WANDER_RUNS:]] - values[span[:-_WANDER_RUNS]] for span in spans])
    if len(moves) < _WANDER_RUNS:
        return np.zeros(values.shape[1])
    return np.asarray(MAD_TO_SIGMA * np.median(np.abs(moves - np.median(moves, axis=0)), axis=0) / math.sqrt(2))


class Levels:
    def __init__(self, values: Floats, kernels: Sequence[object], least: Floats, margin: float) -> None:
        """Measure the scatter. Each column is taken to have at least `least`, however steady it has been."""
        self.values, self._kernels, self._margin = values, kernels, margin
        rows = range(len(values))
        self.kernel_spans = [list(span) for _, span in itertools.groupby(rows, kernels.__getitem__)]
        # From one run to the next, where a step or an outlier spoils only one or two of many.
        moves = np.concatenate([np.diff(values[span], axis=0) for span in self.kernel_spans])
        self.scatter = (
            np.maximum(least, MAD_TO_SIGMA * np.median(np.abs(moves), axis=0) / math.sqrt(2)) if len(moves) else least
        )
        # What does not average out over a stretch. Both figures are rough, so a small excess is treated as chance.
        self._wander = np.sqrt(np.maximum(0.0, _wandering(values, self.kernel_spans) ** 2 - 1.5 * self.scatter**2))
        # A step may lie at any run, so it has many chances to arise by luck. The kernel changed at only a few.
        self._reach, self._reach_at_kernel = (
            float(stdtrit(4 + len(moves) / 3, 1 - _CHANCE / 4 / places / values.shape[1]))
            for places in (len(values), max(1, len(self.kernel_spans) - 1))
        )

    def _reach_between(self, before: Stretch, after: Stretch) -> float:
        return self._reach if self._kernels[before[-1]] == self._kernels[after[0]] else self._reach_at_kernel

    def step(self, before: Stretch, after: Stretch, column: int = 0) -> Interval:
        """Return the step, with an interval that allows for every place at which one was looked for."""
        sides = [np.sort(self.values[stretch, column]) for stretch in (before, after)]
        # Of two middle values the nearer counts, so that one outlier cannot decide a stretch of two.
        old, new = ((side[(len(side) - 1) // 2], side[len(side) // 2]) for side in sides)
        error = self.scatter[column] * math.sqrt(sum(min(1.0, _MEDIAN**2 / len(x)) for x in sides))
        half = self._reach_between(before, after) * error
        value = float(sum(new) - sum(old)) / 2
        return Interval(value, float(new[0] - old[1] - half), float(new[1] - old[0] + half))

    def _clearance(self, before: Stretch, after: Stretch) -> float:
        """Return a positive number if time or work moved beyond the margin: at once, or beyond its wandering."""

        def of(column: int) -> float:
            whole, edge = self.step(before, after, column), self.step(before[-_EDGE_RUNS:], after[:_EDGE_RUNS], column)
            far, sudden = (whole.low, edge.low) if whole.value > 0 else (-whole.high, -edge.high)
            wander = self._reach_between(before, after) * self._wander[column] * math.sqrt(2)
            return float(min(far - self._margin, max(sudden, far - wander)) / self.scatter[column])

        return max(map(of, range(self.values.shape[1])))

    def _joined(self, stretches: list[Stretch]) -> list[Stretch]:
        """Join neighbouring stretches with no clear step between them, the least clear first."""
        clear = [self._clearance(*pair) for pair in itertools.pairwise(stretches)]
        while clear and min(clear) <= 0:
            at = clear.index(min(clear))
            stretches[at : at + 2] = [stretches[at] + stretches[at + 1]]
            del clear[at]
            for near in (x for x in (at - 1, at) if 0 <= x < len(clear)):
                clear[near] = self._clearance(stretches[near], stretches[near + 1])
        return stretches

    def stretches(self) -> list[Stretch]:
        """Return the runs at each level, without outliers. The newest may stand alone: it is too early to tell."""
        penalty = (self.values.shape[1] + 1) * math.log(max(len(self.values), 8))
        pieces = [
            span[start:end]
            for span in self.kernel_spans
            for start, end in itertools.pairwise(_partition(self.values[span] / self.scatter, penalty))
        ]
        *earlier, newest = self._joined(pieces)
        lasting = [stretch for stretch in earlier if len(stretch) > 1]
        return self._joined([*(lasting or (earlier[-1:] if len(newest) == 1 else [])), newest])

    def typical(self, stretch: Stretch, beside: int) -> int:
        """Return the run nearest to the stretch's level, of those with the kernel that ran at `beside`."""
        span = next(span for span in self.kernel_spans if beside in span)
        rows = sorted(set(stretch) & set(span), key=lambda row: abs(row - beside))
        away = (self.values[rows] - np.median(self.values[stretch], axis=0)) / self.scatter
        return rows[int((away**2).sum(axis=1).argmin())]
