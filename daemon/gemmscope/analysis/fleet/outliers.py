"""Finds the GPUs that are slower than others of their model."""

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import median, stdev

from gemmscope.analysis.attribute import causes
from gemmscope.analysis.attribute.limiter import active
from gemmscope.analysis.explain import fleet as explain
from gemmscope.analysis.fleet import scatter
from gemmscope.analysis.fleet.gap import FleetGap
from gemmscope.analysis.fleet.records import CauseSize, FleetComparison, GpuResult, GpuTime, Group, Outlier, typical
from gemmscope.analysis.thresholds import NEIGHBOUR_STEP
from gemmscope.model.recording import CPU, DEFAULT_MARGIN, group_by
from gemmscope.model.summary import Cause

# The chance of a false alarm in a whole fleet run, for each of the three tests: time, work and kernel.
_CHANCE = 0.05 / 3
_SIZEABLE = 0.25
_OWN_PEERS = 3
_NAMED = 5


def _log_time(readings: Sequence[GpuResult]) -> float:
    return math.log(median(x.time_us for x in readings))


def _ratio(gap: float) -> float:
    return round(math.exp(min(gap, 100)), 4)


def _sizeable(kinds: Iterable[list[GpuResult]], count: int) -> list[list[GpuResult]]:
    every = list(kinds)
    least = min(_SIZEABLE * count, max(map(len, every)))
    return [kind for kind in every if len(kind) >= least]


def _kind(gpu: GpuResult) -> Hashable:
    neighbours = math.floor((gpu.other_processes or 0.0) + 1 - NEIGHBOUR_STEP)
    return gpu.kernel_label, round(gpu.power_limit_w or 0), frozenset(active(gpu)) - {"power"}, neighbours


def _peers(readings: Sequence[GpuResult], expected: scatter.Expected) -> list[GpuResult]:
    """Return the GPUs that set the standard: the fastest sizeable kind, since the faulty ones may be the majority."""
    kinds = group_by(_kind, readings)
    alike = min(_sizeable(kinds.values(), len(readings)), key=_log_time)
    versions = [x for x in group_by(lambda x: x.libraries, alike).values() if len(x) >= max(2, _SIZEABLE * len(alike))]
    best = min(map(_log_time, versions), default=0.0)
    slow = {x[0].libraries for x in versions if _log_time(x) - best > 2 * expected.sigma}
    return [x for x in alike if x.libraries not in slow]


class _Standard:
    """Comparable GPUs, and what is usual among them."""

    def __init__(self, readings: Sequence[GpuResult], margin: float, chance: float) -> None:
        expected = scatter.CPU_TIME if readings[0].device == CPU else scatter.GPU_TIME
        self.readings, self._margin = readings, margin
        peers = _peers(readings, expected)
        self.usual = typical(peers)
        gaps = [self.gap(x) for x in peers]
        self.time = scatter.estimate([x.time.value for x in gaps], expected, chance)
        work = scatter.estimate([x.split.work.value for x in gaps if x.split], scatter.WORK, chance)
        self.time_limit, self._work_limit = max(margin, self.time.limit(chance)), max(margin, work.limit(chance))
        self._libraries = group_by(lambda x: x.libraries, readings)

    def gap(self, reading: GpuResult) -> FleetGap:
        return FleetGap(reading, self.usual, self._margin)

    def kernel_costs(self, ran_it: Sequence[GpuResult], chance: float) -> bool:
        """Return whether they are slower than chance allows, or do more work that no higher clock gives back."""
        gap, count = self.gap(typical(ran_it)), len(ran_it)
        works = gap.split and gap.split.work.low > self._work_limit and gap.time.value > 2 * self.time.error(count)
        return gap.time.low > self._margin and (works or gap.time.value > self.time.limit(chance, count))

    def _library_costs(self, gap: FleetGap) -> bool:
        # One machine differs from the rest in more than its libraries, so it takes two.
        if not gap.other_libraries:
            return False
        fellows = self._libraries[gap.slow.libraries]
        fastest, work = min(fellows, key=lambda x: x.time_us), gap.split.work if gap.split else gap.time
        return self.gap(fastest).time.value > work.value / 3 and any(x.node != fastest.node for x in fellows)

    def outlier(self, gpu: GpuResult, kernel_costs: bool, shared: bool) -> Outlier | None:
        gap = self.gap(gpu)
        if gap.time.low <= self._margin:
            return None
        split = gap.split
        more_work = split and not gap.other_kernel and split.work.low > math.hypot(self._work_limit, gap.noise)
        stands_out = more_work or kernel_costs or gap.time.value > math.hypot(self.time_limit, 2 * gap.noise)
        parts = causes.parts(gap, 2 * self.time.sigma, kernel_costs and shared, stands_out and self._library_costs(gap))
        # What was seen to hold a GPU back needs no statistics.
        seen = {Cause.POWER_CAP, Cause.NEIGHBOUR} | ({Cause.HEAT} if gap.signs.hot and gap.signs.hotter_c else set())
        if not stands_out and seen.isdisjoint(part.cause for part in parts):
            return None
        clock, work = (_ratio(split.clock.value), _ratio(split.work.value)) if split else (None, None)
        sizes = [CauseSize(part.cause, _ratio(part.size), explain.evidence(gap, part)) for part in parts]
        return Outlier(gpu.node, gpu.device, gpu.problem, gpu.arm, _ratio(gap.time.value), clock, work, sizes)


def _outliers(standard: _Standard, margin: float, chance: float, kernel_chance: float) -> Iterable[Outlier | None]:
    for ran_it in group_by(lambda x: x.kernel_label, standard.readings).values():
        other = standard.gap(ran_it[0]).other_kernel
        costs = other and standard.kernel_costs(ran_it, kernel_chance)
        # A harmless kernel may trade cycles for clock, which would pass for a cause of something else's gap.
        judge = _Standard(ran_it, margin, chance) if other and not costs and len(ran_it) >= _OWN_PEERS else standard
        yield from (judge.outlier(x, costs, len(ran_it) > 1) for x in ran_it)


def _notes(standards: Sequence[_Standard], groups: Sequence[Group]) -> list[str]:
    slow = {(x.node, x.device) for group in groups for x in group.outliers}
    gaps = [(x.gap(gpu), x.time_limit) for x in standards for gpu in x.readings if (gpu.node, gpu.device) not in slow]
    fast = [gap.slow for gap, limit in gaps if gap.time.value < -limit]
    alone = [x.usual for x in standards if len(x.readings) == 1]
    return list(explain.notes([gap for gap, _ in gaps], fast, alone))


def _group(standard: _Standard, outliers: list[Outlier]) -> Group:
    usual, slow = standard.usual, {(x.node, x.device) for x in outliers}
    ordered = sorted(standard.readings, key=lambda x: x.time_us)
    rest = [math.log(x.time_us) for x in ordered if (x.node, x.device) not in slow]
    return Group(
        usual.model,
        usual.problem,
        f"{usual.arm} ({usual.kernel_label})" if usual.screened and usual.kernel_label else usual.arm,
        usual.time_us,
        round(stdev(rest), 4) if len(rest) > 1 else None,
        _ratio(standard.time_limit) if len(ordered) > 1 else None,
        [GpuTime(x.node, x.device, x.time_us, x.core_mhz) for x in ordered],
        sorted(outliers, key=lambda x: -x.time_ratio),
    )


def compare(readings: Sequence[GpuResult], margin: float = DEFAULT_MARGIN) -> FleetComparison:
    sound = [x for x in readings if x.correct is not False]
    likes = group_by(lambda x: (x.model, x.problem, x.arm, x.kernel_label if x.screened else None), sound).values()
    margin, chance = math.log1p(margin), _CHANCE / max(1, len(sound))
    # Twice, because the faster kernel was made the standard.
    kernel_chance = _CHANCE / 2 / max(1, sum(len({x.kernel_label for x in like}) - 1 for like in likes))
    standards = [_Standard(like, margin, chance) for like in likes]
    groups = [_group(x, [*filter(None, _outliers(x, margin, chance, kernel_chance))]) for x in standards]
    groups.sort(key=lambda group: (group.model, group.problem, group.arm))
    wrong = sorted({(x.node, x.device) for x in readings if x.correct is False})
    return FleetComparison(groups, wrong, _notes(standards, groups))
