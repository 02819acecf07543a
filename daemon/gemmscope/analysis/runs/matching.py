"""Pairs up the arms of separate runs."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gemmscope.analysis.attribute.differences import differing, identity_of
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.kernels.launches import FORCED
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.measure.steps import Steps
from gemmscope.analysis.sweep.points import Stage
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import SWEEP
from gemmscope.model.timing import BUSY_WINDOW


def arms_of(recording: Recording, whole_processes: bool = False, steps: Mapping[str, Steps] | None = None) -> list[Arm]:
    """Return a run's arms. Two runs may differ on whether busy windows stand for `whole_processes`."""
    trials = [trial for trial in recording.trials if trial.part != FORCED]
    if recording.meta.kind == SWEEP:  # its remedies ran something else
        trials = [replace(x, part=None) for x in trials if x.part in (Stage.SCREEN, Stage.CONFIRM)]
    arms = [arm for group in arm_groups(replace(recording, trials=trials), steps) for arm in group]
    return [whole_process(recording, arm) for arm in arms] if whole_processes else arms


def whole_process(recording: Recording, arm: Arm) -> Arm:
    """Return the arm with its start-up; but a server's step stays, since we chose how long it ran."""
    if arm.whole and not arm.whole.evidence.is_cut:
        arm = arm.whole
    return arm_groups(replace(recording, trials=arm.trials))[0][0] if arm.evidence is BUSY_WINDOW else arm


@dataclass
class Matching:
    pairs: list[tuple[Arm, Arm]]
    missing: list[Arm]  # of the first run
    added: list[Arm]  # of the second


def _distance(first: Arm, second: Arm) -> tuple[int, bool]:
    asked = first.levels("kernel_asked"), second.levels("kernel_asked")
    other_request = all(asked) and asked[0] != asked[1]
    return len(differing(first, second)) + other_request, identity_of(first, second) is not Identity.SAME


def _timed_alike(first: Arm, second: Arm) -> bool:
    if first.evidence.of_step and second.evidence.of_step:
        return True
    return first.evidence == second.evidence and not first.evidence.is_cut


def _comparable(first: Arm, second: Arm) -> bool:
    return first.problem == second.problem and _timed_alike(first, second)


def _may_be_one_problem(first: Arm, second: Arm) -> bool:
    """Return whether they agree in all that both say of their problem."""
    sides = [(*x.problem._replace(batch=x.batch or 1), x.part) for x in (first.trials[0], second.trials[0])]
    return _timed_alike(first, second) and all(a == b or None in (a, b) for a, b in zip(*sides, strict=True))


def match(before: Sequence[Arm], after: Sequence[Arm]) -> Matching:
    """Pair the arms by name, and then those that are nearest in what they ran; among equals, in their order."""
    if len(before) == len(after) == 1 and _may_be_one_problem(before[0], after[0]):
        return Matching([(before[0], after[0])], [], [])
    matching = Matching([], list(before), list(after))
    for by_name in (True, False):
        both = itertools.product(matching.missing, matching.added)
        fitting = [(a, b) for a, b in both if (a.name == b.name or not by_name) and _comparable(a, b)]
        for old, new in sorted(fitting, key=lambda pair: _distance(*pair)):
            if old in matching.missing and new in matching.added:
                matching.pairs.append((old, new))
                matching.missing.remove(old)
                matching.added.remove(new)
    matching.pairs.sort(key=lambda pair: before.index(pair[0]))
    return matching
