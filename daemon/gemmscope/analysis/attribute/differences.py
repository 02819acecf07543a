"""What differs between two arms: their kernels, their factors, and the GEMMs that they ask for."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gemmscope.analysis.identity import Identity, Pick, comparable, identity
from gemmscope.analysis.measure.arm import UNKNOWN_REGIME, Arm
from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.measure.kernel_log import Mask, Site, asked, splits
from gemmscope.analysis.thresholds import FALSE_ACCUSATION, MINOR_SHARE

WORKLOAD = "the GEMMs that they ask for"
_NEGLIGIBLE = 0.01  # of the work


@dataclass
class Contrast:
    """Two arms' logs side by side. Each list has the heaviest site first."""

    changed: list[Site] = field(default_factory=list)
    mixed: list[Site] = field(default_factory=list)  # varied within an arm, and may matter
    harmless: list[Site] = field(default_factory=list)  # varied within an arm, and the time did not follow
    same: list[Site] = field(default_factory=list)
    unshared: list[Site] = field(default_factory=list)  # only one arm asked for it, and it is not negligible


def _effect(picks: Sequence[Pick], log_time: Floats) -> float:
    means = [log_time[[x == pick for x in picks]].mean() for pick in set(picks)]
    return float(np.ptp(means))


def _kind(picks: Sequence[Pick], log_time: Floats, in_second: Mask) -> str | None:
    sides = [np.flatnonzero(side & asked(picks)).tolist() for side in (~in_second, in_second)]
    first, second = ({picks[at] for at in side} for side in sides)
    if not (first and second):
        return "unshared"
    if first.isdisjoint(second):
        return "changed"
    if len(first | second) > 1:
        gap = abs(log_time[in_second].mean() - log_time[~in_second].mean())
        effect = max(_effect([picks[at] for at in side], log_time[side]) for side in sides)
        return "harmless" if effect <= MINOR_SHARE * gap else "mixed"
    return "same" if any(x.solution or x.name for x in first.pop()) else None


def contrast(first: Arm, second: Arm) -> Contrast:
    logs, log_time = (first.log, second.log), np.concatenate((first.log_time, second.log_time))
    sites, in_second = Contrast(), np.arange(len(log_time)) >= len(first.trials)
    ways: set[tuple[bool, ...]] = set()
    for site in dict.fromkeys(site for log in logs for site in log.heaviest_first()):
        picks = [pick for log in logs for pick in log.picks.get(site) or [frozenset()] * len(log.trials)]
        kind = _kind(picks := comparable(picks, one_build(first, second)), log_time, in_second)
        if kind == "unshared" and all((log.share([site]) or 0.0) < _NEGLIGIBLE for log in logs if site in log.work):
            continue
        if kind:
            getattr(sites, kind).append(site)
        if kind in ("changed", "mixed", "harmless"):
            ways |= splits(picks)
    # Where choices vary from launch to launch, one of many may separate the arms by chance.
    chance = 2 * max(1, len(ways)) / math.comb(len(log_time), len(first.trials))
    forced = first.levels("kernel_asked") and second.levels("kernel_asked")
    if (sites.mixed or sites.harmless) and not forced and chance > FALSE_ACCUSATION:
        sites.changed, sites.mixed = [], sites.changed + sites.mixed
    return sites


def one_build(first: Arm, second: Arm) -> bool:
    """Return whether the two surely loaded the same libraries, so that their solution indices mean the same."""
    return first.levels("setup") == second.levels("setup") and not (first.run_drift or second.run_drift)


def _logged_identity(first: Arm, second: Arm) -> Identity:
    sites = contrast(first, second)
    if sites.changed or sites.mixed:
        return Identity.CHANGED if sites.changed else Identity.MIXED
    known = sites.same + sites.harmless
    covered = all((arm.log.share([x for x in known if x in arm.log.work]) or 1.0) > 0.9 for arm in (first, second))
    return Identity.SAME if known and covered and not sites.unshared else Identity.UNKNOWN


def added_kernels(first: Arm, second: Arm) -> Counter[tuple[str, str]]:
    """Return what the slower of two functions runs on top of all the kernels of the faster."""
    if first.kernels == second.kernels or first.levels("result") != second.levels("result"):
        return Counter()
    fewer, more = (arm.kernels.calls for arm in sorted((first, second), key=lambda arm: arm.time_ns))
    return more - fewer if fewer and fewer <= more else Counter()


def _other_workload(first: Arm, second: Arm) -> bool:
    if added_kernels(first, second):
        return True
    if not (first.log.work and second.log.work):
        return False
    # A stated time is usually that of one step, however many were run.
    whole = first.evidence.holds_all_calls
    ratio = sum(first.log.work.values()) / sum(second.log.work.values())
    return bool(contrast(first, second).unshared) or (whole and abs(math.log(ratio)) > _NEGLIGIBLE)


def identity_of(first: Arm, second: Arm) -> Identity:
    """Return whether they ran the same kernels: as observed, or else as their libraries logged."""
    if added_kernels(first, second):  # that is more work, and no other choice
        return Identity.SAME
    observed = identity(first.kernels, second.kernels, one_build(first, second))
    return _logged_identity(first, second) if observed is Identity.UNKNOWN else observed


def differing(first: Arm, second: Arm) -> list[str]:
    """Return the factors that are known to differ."""

    def differs(name: str) -> bool:
        if name == "regime":
            return first.regime != second.regime and UNKNOWN_REGIME not in (first.regime, second.regime)
        if name == WORKLOAD:
            return _other_workload(first, second)
        mine, theirs = (
            {level.casefold() if name == "data" else level for level in x.levels(name)} for x in (first, second)
        )
        return bool(mine and theirs and mine != theirs)

    return [name for name in dict.fromkeys([*first.factors, WORKLOAD]) if differs(name)]
