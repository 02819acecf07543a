"""The distributions that the analysis needs. Importing SciPy for them would add a third to each command's start."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

_SERIES_SUFFICES = 2000  # degrees of freedom
_MOST_STEPS = 1000
_EXACT_UP_TO = 50  # values


def normal_beyond(chance: float) -> float:
    """Return the value that a standard normal variable exceeds by that chance."""
    return -NormalDist().inv_cdf(chance)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """Return the continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    upper, lower = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    value = lower
    for m in range(1, _MOST_STEPS):
        n = a + 2 * m
        for term in (m * (b - m) * x / (n * (n - 1)), -(a + m) * (a + b + m) * x / (n * (n + 1))):
            upper, lower = 1 + term / upper, 1 / (1 + term * lower)
            value *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return value


def _student_tail(freedom: float, t: float) -> tuple[float, float]:
    """Return the chance of exceeding a positive `t`, and `t` times the density there."""
    half, odds = freedom / 2, t * t / freedom
    scale = math.lgamma(half + 0.5) - math.lgamma(half) - (half + 0.5) * math.log1p(odds)
    slope = math.exp(scale) * math.sqrt(odds / math.pi)
    if odds * (half + 1) > 1.5:  # each fraction converges quickly on its own side
        return slope / freedom * _beta_fraction(half, 0.5, 1 / (1 + odds)), slope
    return 0.5 - slope * _beta_fraction(0.5, half, odds / (1 + odds)), slope


def student_beyond(chance: float, freedom: float) -> float:
    """Return the value that Student's t exceeds by that chance, for one degree of freedom or more."""
    if chance >= 0.5:
        return -student_beyond(1 - chance, freedom) if chance > 0.5 else 0.0
    z = normal_beyond(chance)
    s = z * z
    # Fisher's series in 1 / freedom, and from there Newton's method on the logarithms, in which the tail is concave.
    terms = ((s + 1) / 4, ((5 * s + 16) * s + 3) / 96, (((3 * s + 19) * s + 17) * s - 15) / 384)
    t = z * (1 + (terms[0] + (terms[1] + terms[2] / freedom) / freedom) / freedom)
    for _ in range(_MOST_STEPS if freedom < _SERIES_SUFFICES else 0):
        tail, slope = _student_tail(freedom, t)
        step = math.log(tail / chance) * tail / slope
        t *= math.exp(step)
        if abs(step) < 1e-6:  # what is left is about its square
            break
    return t


@cache
def _orders_up_to(first: int, second: int) -> NDArray[np.int64]:
    """Count the orders of two groups of these sizes in which at most 0, 1, 2, ... pairs have the first one ahead."""
    counts = np.zeros(first * second + 1, np.int64)
    counts[0] = 1
    for size in range(1, first + 1):  # they are the coefficients of a Gaussian binomial
        counts[second + size :] -= counts[: -second - size].copy()
        for start in range(size):
            counts[start::size] = counts[start::size].cumsum()
    return counts.cumsum()


def rank_test(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Return Mann and Whitney's two-sided p-value: exact for few values, where it takes no account of ties."""
    _, places, ties = np.unique(np.concatenate([first, second]), return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - (ties - 1) / 2)[places]
    count, pairs = len(ranks), len(first) * len(second)
    ahead = float(ranks[: len(first)].sum()) - len(first) * (len(first) + 1) / 2
    fewer = min(ahead, pairs - ahead)
    if count <= _EXACT_UP_TO:
        orders = _orders_up_to(len(first), len(second))
        return min(1.0, 2 * float(orders[math.ceil(fewer)] / orders[-1]))
    variance = pairs / 12 * (count + 1 - float((ties**3 - ties).sum()) / (count * (count - 1)))
    return min(1.0, math.erfc((pairs / 2 - fewer - 0.5) / math.sqrt(2 * variance))) if variance > 0 else 1.0
