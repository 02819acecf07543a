"""Many launches of one command: fast and slow groups, and the libraries' choices that track them."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.arm import Arm
from gemmscope.analysis.choices import CHANCE, Pick, Site, splits
from gemmscope.analysis.interval import Floats

Mask = NDArray[np.bool_]

FAST, SLOW = "fast", "slow"
FORCED = "forced"  # the part of the recording in which each side's kernels were pinned
_SMALLEST_GROUP = 2
_EXACT_UP_TO = 50


@dataclass
class Sorting:
    """Launches in two groups, or in one where `slow` is None."""

    launches: Arm
    slow: Mask | None = None
    tracking: list[Site] = field(default_factory=list)  # choices that part the groups, heaviest first
    others: list[Site] = field(default_factory=list)  # choices that varied too
    chance: float | None = None  # that some choice would track the time so closely, if none mattered

    @property
    def beyond_chance(self) -> bool:
        return self.chance is not None and self.chance <= CHANCE

    def picks(self, site: Site, slow: bool) -> list[Pick]:
        """The commonest first."""
        assert self.slow is not None
        side = (pick for pick, is_slow in zip(self.launches.log.picks[site], self.slow, strict=True) if is_slow == slow)
        return [pick for pick, _ in Counter(side).most_common()]


def slow_group(log_time: Floats, margin: float) -> Mask | None:
    """The slower of two groups, if they lie further apart than one scattered group's halves do."""
    ordered, count = np.sort(log_time), len(log_time)

    def scatter(at: int) -> float:
        return float(at * ordered[:at].var() + (count - at) * ordered[at:].var())

    at = min(range(_SMALLEST_GROUP, count - _SMALLEST_GROUP + 1), key=scatter, default=None)
    if at is None or ordered[at] - ordered[at - 1] <= margin:
        return None
    # In standard deviations. Normal scatter passes this in under one case of twenty, for any count.
    needed = 4.0 + 48 / (count - 2) ** 1.5
    apart = ordered[at:].mean() - ordered[:at].mean()
    return log_time >= ordered[at] if apart >= needed * math.sqrt(scatter(at) / (count - 2)) else None


def _p_value(log_time: Floats, side: Mask) -> float:
    """By ranks, so that one stray launch can neither make nor hide a finding."""
    from scipy.stats import mannwhitneyu  # half a second to import

    method = "exact" if len(side) <= _EXACT_UP_TO else "asymptotic"
    return float(mannwhitneyu(log_time[side], log_time[~side], method=method).pvalue)


def sort(launches: Arm, margin: float) -> Sorting:
    """`margin` is a log ratio."""
    log_time, log = launches.log_time, launches.log
    sites: defaultdict[tuple[bool, ...], list[Site]] = defaultdict(list)
    for site in log.heaviest_first():
        for split in splits(log.picks[site]):
            sites[split].append(site)
    varied = list(dict.fromkeys(site for found in sites.values() for site in found))
    # Shapes whose choices always move together are one test, however many they are.
    tested = {
        x: _p_value(log_time, np.array(x)) for x in sites if _SMALLEST_GROUP <= sum(x) <= len(x) - _SMALLEST_GROUP
    }
    groups = slow_group(log_time, margin + 2 * launches.bias)  # one step of a printed digit is no gap
    if best := min(tested, key=tested.__getitem__, default=None):
        side, chance = np.array(best), min(1.0, tested[best] * len(tested))
        side = side if np.median(log_time[side]) > np.median(log_time[~side]) else ~side
        matters = log_time[side].mean() - log_time[~side].mean() > margin
        if (chance <= CHANCE and matters) or (groups is not None and (groups == side).all()):
            return Sorting(launches, side, sites[best], [x for x in varied if x not in sites[best]], chance)
    return Sorting(launches, groups, [], varied)
