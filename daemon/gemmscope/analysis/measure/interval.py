"""95% intervals of logarithms, where factors add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from gemmscope.model.summary import Ratio

Floats = NDArray[np.float64]
MAD_TO_SIGMA = 1.4826  # standard deviations in the median of absolute deviations


@dataclass(frozen=True)
class Interval:
    """A value and its ends, which are infinite if there is no interval."""

    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> "Interval":
        return cls(value, value, value)

    def __neg__(self) -> "Interval":
        return Interval(-self.value, -self.high, -self.low)

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.value + other.value, self.low + other.low, self.high + other.high)

    def widened(self, amount: float) -> "Interval":
        return Interval(self.value, self.low - amount, self.high + amount)

    def at_least(self, half_width: float) -> "Interval":
        return self.spanning(Interval(self.value, self.value - half_width, self.value + half_width))

    def spanning(self, *others: "Interval") -> "Interval":
        return Interval(self.value, min(x.low for x in (self, *others)), max(x.high for x in (self, *others)))

    @property
    def reach(self) -> float:
        """The furthest that it gets from zero."""
        return max(-self.low, self.high)

    def beyond(self, margin: float) -> bool:
        return self.low > margin or self.high < -margin

    def ratio(self) -> Ratio:
        bounded = self.reach < 700  # where exp overflows
        low, high = (round(math.exp(end), 6) if bounded else None for end in (self.low, self.high))
        return Ratio(round(math.exp(self.value), 6), low, high)


def contrast(terms: Sequence[tuple[float, Floats]], bias: float = 0.0) -> Interval:
    """Return Welch's interval for a weighted sum of means. More trials do not shrink the half-width `bias`."""
    groups = [(weight, values[np.isfinite(values)]) for weight, values in terms]
    value = float(sum(weight * values.mean() for weight, values in groups))
    if any(len(values) < 2 for _, values in groups):
        return Interval(value, -math.inf, math.inf)
    parts = [(weight**2 * float(values.var(ddof=1)) / len(values), len(values) - 1) for weight, values in groups]
    variance = sum(part for part, _ in parts)
    half = 0.0
    if variance > 1e-30:
        freedom = variance**2 / sum(part**2 / count for part, count in parts)
        half = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return Interval.exact(value).widened(math.hypot(half, bias))


def difference(first: Floats, second: Floats, bias: float = 0.0) -> Interval:
    return contrast([(1, first), (-1, second)], bias)


def mean(values: Sequence[float | None] | Floats) -> float | None:
    """Return the mean of the known values."""
    array = np.asarray(values, np.float64)
    known = array[np.isfinite(array)]
    return float(known.mean()) if len(known) else None
