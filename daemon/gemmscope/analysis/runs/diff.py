"""Two runs as one summary: each arm of the first against the matching arm of the second."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemmscope.analysis.attribute.alone import abnormal
from gemmscope.analysis.attribute.causes import attribute
from gemmscope.analysis.attribute.separate_runs import drift_of
from gemmscope.analysis.attribute.traced_pair import separate_pair
from gemmscope.analysis.explain import notes, programs, traced
from gemmscope.analysis.explain.words import with_details
from gemmscope.analysis.measure.alignment import aligned
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.figures import figures, varied_factors
from gemmscope.analysis.measure.programs import outside_steps, step_way, unlike_steps
from gemmscope.analysis.measure.traced import traced_steps
from gemmscope.analysis.runs import conditions
from gemmscope.analysis.runs.conditions import Change
from gemmscope.analysis.runs.matching import arms_of, match, whole_process
from gemmscope.analysis.summarize import comparison, header
from gemmscope.analysis.thresholds import MARGIN_DRIFTS, NVIDIA_DRIFT
from gemmscope.model.recording import Recording
from gemmscope.model.summary import Summary


@dataclass(frozen=True)
class Diff(Summary):
    """A summary of two runs. `run_id`, `name`, `status`, `error` and `environment` are the second's."""

    against: str = ""
    changes: list[Change] = field(default_factory=list)


class Runs:
    def __init__(
        self,
        before: Recording,
        after: Recording,
        margin: float | None = None,
        titles: Sequence[Mapping[str, str]] = ({}, {}),
    ) -> None:
        """`titles` rename each run's arms for people, after they have been matched by their stored names."""
        (before, early), (after, late) = aligned(before), aligned(after)
        self.before, self.after, self._shifts = before, after, early + late
        runs = list(zip((before, after), traced_steps(before, after), strict=True))
        sides = [arms_of(x, steps=steps) for x, steps in runs]
        if len({arm.evidence.of_step or arm.evidence for side in sides for arm in side}) > 1:
            sides = [arms_of(x, whole_processes=True, steps=steps) for x, steps in runs]
        self.matching = match(*sides)
        self.matching.pairs = [self._as_compared(*pair) for pair in self.matching.pairs]
        for side, unmatched in enumerate((self.matching.missing, self.matching.added)):
            for arm in (*(pair[side] for pair in self.matching.pairs), *unmatched):
                arm.name = titles[side].get(arm.name, arm.name)
        self.pairs = []
        for old, new in self.matching.pairs:
            # If only one of the two waits for the host, that is the finding.
            drift = min(drift_of(old), drift_of(new))
            own = margin or max(MARGIN_DRIFTS * drift, before.meta.margin or 0.0)
            apart = old.evidence.traced and old.name != new.name  # traces are named after their files
            names = (old.name, new.name) if apart else (f"{old.name} (before)", f"{new.name} (after)")
            self.pairs.append(separate_pair((old, new), names, own, drift))
        self.attributions = [*map(attribute, self.pairs)]
        self.margins = [round(math.expm1(x.margin), 9) for x in self.pairs] or [margin or MARGIN_DRIFTS * NVIDIA_DRIFT]

    def _as_compared(self, old: Arm, new: Arm) -> tuple[Arm, Arm]:
        """Return the whole processes where steps would hide their gap. A slower step is never hidden in turn."""
        if unlike_steps(old, new) or (outside_steps(old, new) and step_way(old, new) <= 0):
            return whole_process(self.before, old), whole_process(self.after, new)
        return old, new

    def _changes(self) -> list[Change]:
        seen = [
            (change, pair.candidate.group, new.name)
            for pair, (old, new) in zip(self.pairs, self.matching.pairs, strict=True)
            for change in conditions.changes(
                conditions.facts(self.before.meta, old), conditions.facts(self.after.meta, new)
            )
        ]
        count = Counter(change for change, _, _ in seen)
        own = (x if count[x] == len(self.pairs) else replace(x, problem=where, arm=arm) for x, where, arm in seen)
        return list(dict.fromkeys(own))

    def _notes(self) -> Iterator[str]:
        yield from filter(None, [notes.unfinished_run(self.before.meta)])
        yield from map(notes.of_shift, self._shifts)
        yield from notes.of_matching(self.matching, self.margins)
        yield from notes.of_arms(self.before, [pair.baseline for pair in self.pairs])
        yield from notes.of_arms(self.after, [pair.candidate for pair in self.pairs])
        for pair in self.pairs:
            yield from (*traced.notes(self.before, [pair.baseline]), *traced.notes(self.after, [pair.candidate]))
            yield from programs.outside(pair.baseline, pair.candidate)

    def diff(self) -> Diff:
        sides = [(pair.baseline, pair.candidate) for pair in self.pairs]
        return Diff(
            **header(self.after.meta),
            margin=max(self.margins),
            arms=[figures(arm, varied_factors(both), abnormal(arm)) for both in sides for arm in both],
            effects=None,
            grids=[],
            comparisons=[*map(comparison, self.attributions)],
            **with_details("notes", dict.fromkeys(self._notes())),
            against=self.before.meta.run_id,
            changes=self._changes(),
        )
