"""Many launches of one command: fast and slow groups, the choices that track them, and what forcing those showed."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.identity import Identity, Pick
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.grouping import LAUNCHES, arm_groups
from gemmscope.analysis.measure.interval import Floats, Interval
from gemmscope.analysis.measure.kernel_log import KernelLog, Mask, Site, describe, splits
from gemmscope.analysis.thresholds import FALSE_ACCUSATION
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import RunMeta
from gemmscope.model.summary import Launches, VariedChoice

Split = tuple[bool, ...]

_STRAYS = 2
FAST, SLOW = "fast", "slow"
FORCED = "forced"  # the part of the recording in which each side's kernels were pinned
_SMALLEST_GROUP = 2
_EXACT_UP_TO = 50


@dataclass
class SortedChoices:
    """The choices of launches in two groups, or in one where `slow` is None."""

    log: KernelLog
    slow: Mask | None = None
    # Choices that the time follows, each with its own slow launches. Those that separate the groups come first.
    tracking: dict[Site, Mask] = field(default_factory=dict)
    others: list[Site] = field(default_factory=list)  # choices that varied too
    chance: float | None = None  # that some choice would track the time so closely, if none mattered

    @property
    def beyond_chance(self) -> bool:
        return self.chance is not None and self.chance <= FALSE_ACCUSATION

    def picks(self, site: Site, slow: bool) -> list[Pick]:
        """Return what one group ran there, the commonest first."""
        assert self.slow is not None
        sides = zip(self.log.picks[site], self.tracking.get(site, self.slow), strict=True)
        side = (pick for pick, is_slow in sides if is_slow == slow)
        return [pick for pick, _ in Counter(side).most_common()]

    def varied(self, accused: bool) -> list[VariedChoice]:
        def solutions(site: Site, on_slow: bool) -> list[str]:
            if self.slow is None:
                return [] if on_slow else sorted({describe([pick]) for pick in self.log.picks[site]})
            return [describe([pick]) for pick in self.picks(site, on_slow)]

        return [
            VariedChoice(site.label, accused and site in self.tracking, solutions(site, False), solutions(site, True))
            for site in [*self.tracking, *self.others]
        ]


@dataclass(kw_only=True)
class LaunchGroups(SortedChoices):
    launches: Arm


def slow_group(log_time: Floats, margin: float) -> Mask | None:
    """Return the slower of two groups, if they lie further apart than one scattered group's halves do."""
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
    """Return the Mann-Whitney p-value. Ranks keep one outlier from making or hiding a finding."""
    from scipy.stats import mannwhitneyu  # half a second to import

    method = "exact" if len(side) <= _EXACT_UP_TO else "asymptotic"
    return float(mannwhitneyu(log_time[side], log_time[~side], method=method).pvalue)


def _closest(log_time: Floats, ways: Collection[Split]) -> tuple[Split, Mask, float] | None:
    """Return the division that the time follows best, its slow side, and the chance of so close a one."""
    tested = {x: _p_value(log_time, np.array(x)) for x in ways if _SMALLEST_GROUP <= sum(x) <= len(x) - _SMALLEST_GROUP}
    if not (best := min(tested, key=tested.__getitem__, default=None)):
        return None
    side = np.array(best)
    slow = side if np.median(log_time[side]) > np.median(log_time[~side]) else ~side
    return best, slow, min(1.0, tested[best] * len(tested))


def _by_split(log: KernelLog) -> tuple[dict[Split, list[Site]], list[Site]]:
    """Return the shapes whose choices divide the launches in each way, and all of them."""
    # Shapes whose choices always move together are one test, however many they are.
    sites: defaultdict[Split, list[Site]] = defaultdict(list)
    for site in log.heaviest_first():
        for split in sorted(splits(log.picks[site])):
            sites[split].append(site)
    return sites, list(dict.fromkeys(site for alike in sites.values() for site in alike))


def sort_untimed(log: KernelLog, slow: Mask) -> SortedChoices:
    """Find the choices that separate fast from slow launches, where no times are known."""
    sites, varied = _by_split(log)
    sorting, count, slow_count = SortedChoices(log, slow), len(slow), int(slow.sum())
    if parting := sites.get(tuple((slow != slow[0]).tolist())):
        # The share of all ways to call so many launches slow that some choice would match.
        matched = sum((sum(split), count - sum(split)).count(slow_count) for split in sites)
        sorting.chance = matched / math.comb(count, slow_count)
        # Among few launches, a choice that is random each time seldom repeats across the sides, whatever it costs.
        steady = [site for site in parting if len(set(log.picks[site])) == 2]
        sorting.tracking = dict.fromkeys(parting if sorting.beyond_chance or not steady else steady, slow)
    sorting.others = [site for site in varied if site not in sorting.tracking]
    return sorting


def sort(launches: Arm, margin: float) -> LaunchGroups:
    """Group the launches, and find the choices that track their time. `margin` is a log ratio."""
    sites, varied = _by_split(launches.log)
    groups = slow_group(launches.log_time, margin + 2 * launches.bias)  # one step of a printed digit is no gap
    sorting, left = LaunchGroups(launches.log, groups, launches=launches), launches.log_time.copy()
    while closest := _closest(left, [x for x in sites if not sorting.tracking.keys() & sites[x]]):
        split, slow, chance = closest
        effect = left[slow].mean() - left[~slow].mean()
        shown = chance <= FALSE_ACCUSATION and effect > margin
        if shown or (not sorting.tracking and groups is not None and (groups == slow).all()):
            if not sorting.tracking:
                sorting.slow, sorting.chance = slow, chance
            sorting.tracking |= dict.fromkeys(sites[split], slow)
        if not shown:
            break
        left[slow] -= effect  # a second choice shows in what the first leaves
    sorting.others = [site for site in varied if site not in sorting.tracking]
    return sorting


def lone_launch(sorting: LaunchGroups, margin: float) -> tuple[int, list[Site]] | None:
    """Return a launch that is far slower than all others, and the shapes on which only it made its choice."""
    log_time = sorting.launches.log_time
    *rest, last = np.sort(log_time)
    if sorting.slow is not None or len(rest) < 3 or last - rest[-1] <= max(margin, 2 * (rest[-1] - rest[0])):
        return None
    at, picks = int(np.argmax(log_time)), sorting.launches.log.picks
    return at, [site for site in sorting.others if picks[site].count(picks[site][at]) == 1]


def _traces_by_side(launches: Arm, slow: Mask) -> dict[str, str]:
    """Return the side of each traced launch, if their steps fall into two groups as far apart as the timed ones."""
    if not launches.traced or len(log_time := launches.traced.log_time) < 2:
        return {}
    ordered = np.sort(log_time)
    at = int(np.diff(ordered).argmax())
    if ordered[at + 1] - ordered[at] < (launches.log_time[slow].mean() - launches.log_time[~slow].mean()) / 2:
        return {}
    return {
        x.trial: SLOW if own > ordered[at] else FAST for x, own in zip(launches.traced.trials, log_time, strict=True)
    }


def _regrouped(recording: Recording, launches: Arm, slow: Mask) -> list[list[Arm]]:
    names = {x.trial: SLOW if is_slow else FAST for x, is_slow in zip(launches.trials, slow, strict=True)}
    names |= _traces_by_side(launches, slow)
    trials = [replace(x, arm=names.get(x.trial, x.arm)) for x in recording.trials]
    order = [FAST, SLOW, f"{FORCED}-{FAST}", f"{FORCED}-{SLOW}"]
    # A launch that has no time of the kind that the others have is in neither group.
    trials = [x for x in trials if x.arm in order or x.evidence.traced]
    meta = RunMeta(kind=LAUNCHES, arms=order, devices=recording.meta.devices)
    return arm_groups(replace(recording, trials=trials, meta=meta))


@dataclass
class LaunchStudy:
    sorting: LaunchGroups
    groups: list[list[Arm]]  # the launches as they came, then the forced ones
    margin: float

    @classmethod
    def of(cls, recording: Recording, margin: float) -> Self | None:
        groups = arm_groups(recording)
        if not groups or len(groups[0]) > 1:
            return None
        launches = groups[0][0]
        sorting = sort(launches, math.log1p(margin))
        if sorting.slow is not None:
            return cls(sorting, _regrouped(recording, launches, sorting.slow), margin)
        if launches.whole and not launches.whole.evidence.is_cut:  # they may differ outside their steps
            wholes = sort(launches.whole, math.log1p(margin))
            parted = [] if wholes.slow is None else _regrouped(recording, launches.whole, wholes.slow)
            if parted and not parted[0][0].evidence.of_step:
                return cls(wholes, parted, margin)
        return cls(sorting, groups, margin)

    def _pair(self, group: list[Arm]) -> Pair | None:
        return Pair(group[0], group[1], self.margin) if len(group) == 2 else None

    @cached_property
    def observed(self) -> Pair | None:
        return self._pair(self.groups[0])

    @cached_property
    def forced(self) -> Interval | None:
        """The log time ratio of the slow side's kernels to the fast side's, when both were forced."""
        pair = self._pair(self.groups[-1]) if self.groups[-1][0].level("part") == FORCED else None
        return pair.as_candidate(pair.time) if pair else None

    @property
    def confirmed(self) -> bool | None:
        if not (self.observed and self.forced):
            return None
        half = self.observed.time.value / 2
        if self.forced.low > self.observed.margin and self.forced.value >= half:
            return True
        # Where the groups do not overlap, a forced launch in the wrong one shows that something else decides.
        fast, slow = (arm.log_time for arm in self.groups[0])
        forced_fast, forced_slow = (arm.log_time for arm in self.groups[-1])
        strays = (forced_fast >= slow.min()).sum() + (forced_slow <= fast.max()).sum()
        strays *= self.groups[0][0].evidence.of_step == self.groups[-1][0].evidence.of_step
        return False if self.forced.high < half or (fast.max() < slow.min() and strays >= _STRAYS) else None

    @property
    def accused(self) -> bool:
        return bool(self.confirmed) if self.forced else self.sorting.beyond_chance

    @property
    def identity(self) -> Identity | None:
        """Whether the kernel changed. The groups were formed after the fact, so a choice that differs is no proof."""
        if self.accused:
            return Identity.CHANGED
        return Identity.MIXED if self.observed and self.observed.identity is Identity.CHANGED else None

    def summary(self, override_file: str | None) -> Launches:
        sorting = self.sorting
        trials = [trial.trial for trial in sorting.launches.trials]
        slow = [] if sorting.slow is None else [x for x, is_slow in zip(trials, sorting.slow, strict=True) if is_slow]
        choices = sorting.varied(self.accused)
        return Launches(
            [x for x in trials if x not in slow], slow, choices, sorting.chance, self.confirmed, override_file
        )
