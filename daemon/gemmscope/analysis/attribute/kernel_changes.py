"""The account of two traced arms as the summary has it: one row for each kernel and shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gemmscope.analysis.attribute.step_account import Effect
from gemmscope.analysis.attribute.traced_pair import TracedPair
from gemmscope.analysis.measure.profile import Load
from gemmscope.model.recording import group_by
from gemmscope.model.summary import Amount, Part, PartKind, Verdict
from gemmscope.model.summary import KernelChangeKind as Change

_UNPAIRED = (Change.ADDED, Change.REMOVED)


@dataclass(frozen=True)
class MergedRow:
    change: Change
    effects: Sequence[Effect]  # the largest first

    @property
    def own_ns(self) -> float:
        return sum(x.own_ns.value for x in self.effects)

    @property
    def baseline(self) -> list[Load]:
        return [x.row.baseline for x in self.effects if x.row.baseline]

    @property
    def candidate(self) -> list[Load]:
        return [x.row.candidate for x in self.effects if x.row.candidate]

    @property
    def load(self) -> Load:
        """The one that stands for the row: the candidate's, if it has one."""
        return [*self.candidate, *self.baseline][0]


def _work(load: Load | None) -> object:
    return load and load.work


def merged_rows(pair: TracedPair) -> list[MergedRow]:
    """Return the rows, the largest first. More calls of an unchanged kernel join its row."""
    effects = sorted(pair.steps.effects, key=lambda x: -abs(x.own_ns.value))
    paired = {_work(x.row.baseline) for x in effects if x.change is Change.SAME} - {None}
    recounted = {_work(x.row.sides[0]) for x in effects if x.change in _UNPAIRED} & paired

    def key(x: Effect) -> tuple[Change, object, object]:
        if x.change in (*_UNPAIRED, Change.SAME, Change.CALLS) and (work := _work(x.row.sides[0])) in recounted:
            return Change.CALLS, work, work
        return x.change, _work(x.row.baseline), _work(x.row.candidate)

    rows = [MergedRow(change, own) for (change, _, _), own in group_by(key, effects).items()]
    return sorted(rows, key=lambda row: -abs(row.own_ns))


def part_names(pair: TracedPair, verdict: Verdict) -> dict[PartKind, PartKind]:
    """Return the name under which each part is reported. A neighbour shows as slower kernels, or as idle time."""
    names = {part: part for part in pair.steps.parts}
    return names | {pair.leading[0][0]: PartKind.CONTENTION} if verdict is Verdict.CONTENTION else names


def traced_parts(pair: TracedPair, verdict: Verdict) -> list[Part]:
    names, parts = part_names(pair, verdict), []
    for part, ns in pair.steps.parts.items():
        ends = (ns.value, ns.low, ns.high) if math.isfinite(ns.reach) else (ns.value,)
        amount = Amount(*(round(end * pair.steps.in_time / 1e3, 3) for end in ends))
        parts.append(Part(names[part], amount, round(ns.value / pair.steps.step_ns, 6)))
    return parts
