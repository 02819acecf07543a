"""An experiment's results over time, and why they moved. docs/regressions.md describes it for users."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from gemmscope.analysis.attribute.causes import Attribution, attribute
from gemmscope.analysis.attribute.rules import Reason, clock_hides_work
from gemmscope.analysis.attribute.separate_runs import drift_of
from gemmscope.analysis.attribute.traced_pair import separate_pair
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.alignment import aligned
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.figures import figures
from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.runs import conditions
from gemmscope.analysis.runs.change_points import Levels, Stretch
from gemmscope.analysis.runs.conditions import KERNEL, Change, Facts
from gemmscope.analysis.runs.matching import arms_of
from gemmscope.analysis.summarize import comparison
from gemmscope.analysis.thresholds import NEIGHBOUR_STEP
from gemmscope.model.recording import Recording, group_by
from gemmscope.model.summary import Cause, Comparison, Ratio, Verdict

Key = tuple[str, str, str | None, str | None]  # problem, arm, device and timing
COUNTED, ODD, SHARED, WRONG = "counted", "odd", "shared", "wrong_result"
# Standard deviations from run to run, in drifts. Cycles repeat better than a time under a power limit.
_LEAST_SCATTER = (0.5, 0.25)
WORK_ALONE = (Reason.WITHIN_MARGIN.code, Reason.ACROSS_MARGIN.code)  # of a step that the time does not show
_FIGURES = ("time_us", "cycles", "core_mhz", "power_w", "temp_c")
_CAUSES = {
    Verdict.KERNEL_SELECTION: "kernel",
    Verdict.BOTH: "kernel_and_clock",
    Verdict.OTHER_WORK: "work",
    Verdict.LAUNCH_OVERHEAD: "launch",
    Verdict.CONTENTION: "contention",
}
_CLOCK_CAUSES: dict[Cause | None, str] = {x: x.value for x in (Cause.DEVICE, Cause.DATA, Cause.REGIME, Cause.HEAT)}
_CLOCK_CAUSES[Cause.POWER_CAP] = "cap"


@dataclass(frozen=True)
class Point:
    """One arm of one run, in few enough numbers to keep a year of them at hand."""

    run_id: str
    started_ns: int
    problem: str
    arm: str
    device: str | None
    timing: str | None
    time_us: float
    cycles: float | None
    core_mhz: float | None
    power_w: float | None
    temp_c: float | None
    sensitivity: float | None
    neighbours: float | None
    correct: bool | None
    drift: float
    facts: Facts

    @property
    def series(self) -> Key:
        return self.problem, self.arm, self.device, self.timing


@dataclass
class HistoryRun:
    run_id: str
    started_ns: int
    state: str
    time_us: float
    cycles: float | None
    core_mhz: float | None
    power_w: float | None
    temp_c: float | None
    changes: list[Change]  # since the run before


@dataclass(frozen=True)
class Step:
    run_id: str  # the first at the new level
    started_ns: int
    confirmed: bool
    cause: str
    time_ratio: Ratio
    comparison: Comparison  # of a typical run from each side
    changes: list[Change]


@dataclass(frozen=True)
class Series:
    problem: str
    arm: str
    device: str | None
    scatter: float | None  # of the time from run to run, as a share of it
    steps: list[Step]
    runs: list[HistoryRun]


@dataclass(frozen=True)
class History:
    name: str | None
    margin: float
    series: list[Series]
    unfinished: list[str]


def _key(arm: Arm) -> Key:
    return arm.problem, arm.name, arm.level("device"), arm.evidence.name


def arms_by_series(recording: Recording) -> dict[Key, Arm]:
    return {_key(arm): arm for arm in arms_of(aligned(recording)[0], whole_processes=True) if not arm.evidence.is_cut}


def points(recording: Recording) -> list[Point]:
    meta = recording.meta
    return [
        Point(
            meta.run_id,
            meta.started_ns,
            *key,
            **{name: getattr(seen, name) for name in _FIGURES},
            sensitivity=seen.clock_sensitivity,
            neighbours=arm.sensed("other_processes"),
            correct=seen.correct,
            drift=drift_of(arm),
            facts=conditions.facts(meta, arm),
        )
        for key, arm in arms_by_series(recording).items()
        for seen in [figures(arm, ())]
    ]


def _values(own: Sequence[Point]) -> Floats:
    """Return log time; and where cycles were counted, log time at equal clock."""
    time = np.log([x.time_us for x in own])
    clock = np.log([x.core_mhz if x.cycles and x.core_mhz else np.nan for x in own])
    slopes = [x.sensitivity for x in own if x.cycles and x.sensitivity is not None]
    if not slopes:
        return time[:, None]
    work, known = time + median(slopes) * clock, np.isfinite(clock)
    # A run without cycles has the work of the one before it.
    held = np.maximum.accumulate(np.where(known, np.arange(len(own)), known.argmax()))
    return np.column_stack((time, work[held]))


def _cause(result: Attribution) -> str:
    """Return the cause under the name that `history` has for it."""
    if clock_hides_work(result.pair, result.reason):
        return "kernel" if result.pair.identity is Identity.CHANGED else "work"
    if result.reason.verdict is Verdict.POWER_MANAGEMENT:
        return _CLOCK_CAUSES.get(result.clock_cause, "clock")
    return _CAUSES.get(result.reason.verdict, "unknown")


def _step(
    own: Sequence[Point], levels: Levels, sides: tuple[Stretch, Stretch], margin: float, load: Callable[[Point], Arm]
) -> Step:
    before, after = sides
    last, first = own[before[-1]], own[after[0]]
    old, new = own[levels.typical(before, before[-1])], own[levels.typical(after, after[0])]
    # Each stands for its stretch, whose level is known better than that of one run.
    drift = 2 * levels.scatter[0] * math.sqrt(1 / len(before) + 1 / len(after))
    pair = separate_pair((load(old), load(new)), (old.run_id, new.run_id), margin, min(drift, new.drift))
    result, changes = attribute(pair), list(conditions.changes(last.facts, first.facts))
    confirmed = len(after) > 1 or any(change.kind == KERNEL for change in changes)
    ratio = levels.step(before, after).ratio()
    return Step(first.run_id, first.started_ns, confirmed, _cause(result), ratio, comparison(result), changes)


def _series(every: Sequence[Point], margin: float, load: Callable[[Point], Arm], steps: slice) -> Series:
    usual = median(x.neighbours or 0.0 for x in every)
    runs = {}
    for earlier, x in itertools.pairwise([every[0], *every]):
        state = WRONG if x.correct is False else SHARED if (x.neighbours or 0.0) >= usual + NEIGHBOUR_STEP else ODD
        changes = list(conditions.changes(earlier.facts, x.facts))
        runs[x.run_id] = HistoryRun(
            x.run_id, x.started_ns, state, **{a: getattr(x, a) for a in _FIGURES}, changes=changes
        )
    scatter, changed = None, []
    if own := [x for x in every if runs[x.run_id].state == ODD]:
        values = _values(own)
        least = median(x.drift for x in own) * np.array(_LEAST_SCATTER[: values.shape[1]])
        levels = Levels(values, [x.facts[KERNEL] for x in own], least, math.log1p(margin))
        stretches, scatter = levels.stretches(), round(float(levels.scatter[0]), 6)
        for row in itertools.chain(*stretches):
            runs[own[row].run_id].state = COUNTED
        changed = [_step(own, levels, sides, margin, load) for sides in list(itertools.pairwise(stretches))[steps]]
    return Series(*every[0].series[:3], scatter, changed, list(runs.values()))


def series(
    every: Sequence[Point], margin: float, load: Callable[[Point], Arm], steps: slice = slice(None)
) -> Iterator[Series]:
    """Yield each series. `load` gives the arm behind a point, and is called twice for each of the wanted `steps`."""
    alike = group_by(lambda x: x.series, sorted(every, key=lambda x: x.started_ns))
    return (_series(own, margin, load, steps) for own in alike.values())
