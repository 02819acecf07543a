"""How far healthy GPUs lie from their median, in logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from gemmscope.analysis.measure.interval import MAD_TO_SIGMA

_PRIOR_GPUS = 4  # the expected scatter weighs as much as this many GPUs
_LEAST_SKEW, _MOST_SKEW = 0.5, 1.2  # healthy fleets have a tail of slow chips
_SKEW_PER_LOG_RATIO = 0.8  # of the two sides' variances


class Expected(NamedTuple):
    """The scatter that is assumed until enough GPUs show another, and the least that is ever believed."""

    sigma: float
    least: float


GPU_TIME, CPU_TIME, WORK = Expected(0.025, 0.01), Expected(0.07, 0.03), Expected(0.01, 0.003)


@dataclass(frozen=True)
class Scatter:
    sigma: float
    freedom: int
    count: int
    skew: float = _MOST_SKEW

    def error(self, others: int = 1) -> float:
        """Return the standard error between the median of that many other GPUs, and that of these."""
        return self.sigma * math.sqrt(sum(1 / n if n < 3 else math.pi / 2 / n for n in (others, self.count)))

    def limit(self, chance: float, others: int = 1) -> float:
        """Return the gap that healthy GPUs exceed only with that probability: Student's t, by Cornish-Fisher."""
        z = -float(ndtri(chance))
        stretch = 1 + self.skew / math.sqrt(others) * (z * z - 1) / (6 * z)
        return -float(stdtrit(self.freedom, chance)) * stretch * self.error(others)


def estimate(gaps: Sequence[float], expected: Expected, chance: float) -> Scatter:
    """Estimate it from gaps to the median: from the closer half, and then the slow side up to the outliers."""

    def blended(sigma: float, gpus: int) -> Scatter:
        variance = (_PRIOR_GPUS * expected.sigma**2 + gpus * sigma**2) / (_PRIOR_GPUS + gpus)
        return Scatter(max(expected.least, math.sqrt(variance)), _PRIOR_GPUS + gpus, max(1, len(gaps)))

    every = np.array(gaps or [0.0])
    robust = MAD_TO_SIGMA * float(np.quantile(np.abs(every), 0.5, method="lower"))
    scatter, taken = blended(robust, (len(every) - 1) // 2), 0
    while len(slow := every[(every > 0) & (every <= scatter.limit(chance))]) > taken:
        taken = len(slow)
        scatter = blended(max(robust, math.sqrt(np.mean(slow**2))), min(taken, len(every) // 2))
    if len(slow) and len(fast := every[every < 0]):
        # Less skew is believed only as far as this many GPUs can show that the two sides are alike.
        ratio = max(1.0, float(np.mean(slow**2) / np.mean(fast**2)))
        lopsided = _SKEW_PER_LOG_RATIO * math.log(ratio) + 3 / math.sqrt(len(every))
        return replace(scatter, skew=min(_MOST_SKEW, max(_LEAST_SKEW, lopsided)))
    return scatter
