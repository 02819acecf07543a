"""A recording's trials as arms, and the arms that may be compared."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from gemmscope.analysis import cards
from gemmscope.analysis.measure import pace, programs, sensors, timing
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.steps import Steps
from gemmscope.analysis.measure.traced import traced_steps
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Problem, Recording, Trial, group_by

LAUNCHES = "launches"  # the `kind` in a recording's metadata; each launch needs a time of its own
_OTHER_PHASE = 1.5  # more than the clock moves a step
_MOST_ARMS = 1024  # the search for grids grows with the square


def _label(problem: Problem, part: str | None, device: str | None) -> str:
    return " ".join(filter(None, (", ".join(filter(None, (problem.label, part))), device and f"at {device}")))


class _ArmMaker:
    def __init__(self, recording: Recording, trials: Sequence[Trial], steps: Mapping[str, Steps]) -> None:
        self._recording, self._steps = recording, steps
        self._planned = {name: place for place, name in enumerate(map(str, recording.meta.arms))}
        self._readings = sensors.by_device(recording.samples, trials)
        self._choices = group_by(lambda x: x.trial, recording.choices)
        self._counts = group_by(lambda x: x.trial, recording.counts)

    def _arm(self, name: str, label: str, runs: Sequence[timing.Measurement]) -> Arm:
        arm = Arm(name, label, runs, self._readings[runs[0].trial.device], self._choices)
        arm.out_of_step = arm.trials[0].device in self._recording.out_of_step
        arm.card = cards.ratings(arm.level("device"), arm.level("device_name"), self._recording.meta.devices)
        if totals := [self._counts[x.trial][-1].count for x in arm.trials if x.trial in self._counts]:
            arm.allocations = median(totals)
        return arm

    def arms(self, label: str, trials: Sequence[Trial]) -> list[Arm]:
        if len(group := group_by(lambda x: x.arm, trials)) > _MOST_ARMS:
            raise InputError(f"{len(group)} arms share one problem, and the limit is {_MOST_ARMS}")
        names = sorted(group, key=lambda name: self._planned.get(name, len(self._planned)))
        runs = timing.measurements([group[x] for x in names], self._recording.batches, self._readings, self._steps)
        return [self._arm(name, label, own) for name, own in zip(names, runs, strict=True)]

    def _paced(self, arm: Arm, traces: Sequence[Trial]) -> Arm | None:
        """Return the arm with step times from its launches' counts, if most launches give one.

        Any trace of the same command shows how much the count rises in a step.
        """
        own = [x for x in traces if x.arm == arm.name]
        used = own or [x for x in traces if x.setup == arm.level("setup")]
        if not (per_step := pace.count_per_step([(self._steps[x.trial], self._counts.get(x.trial, [])) for x in used])):
            return None
        each = (
            timing.by_pace(x, self._counts.get(x.trial, []), per_step, self._readings[x.device]) for x in arm.trials
        )
        # A tracer only adds idle time. Counts that give a step far outside that come from another phase.
        steps = [self._steps[x.trial] for x in own]
        least_ns = min((x.busy_ns.mean() for x in steps), default=0.0) / _OTHER_PHASE
        most_ns = max((x.duration_ns.mean() for x in steps), default=math.inf) * _OTHER_PHASE
        runs = list(filter(None, each))
        fits = (least_ns <= x.batches.duration_ns[0] / x.batches.gemms[0] <= most_ns for x in runs)
        # One that fits is enough, since the launches of one command may differ by any factor.
        if 2 * len(runs) <= len(arm.trials) or not any(fits):
            return None
        paced = self._arm(arm.name, arm.group, runs)
        arm.steps_run = paced.steps_run = paced.allocations and paced.allocations / per_step[0]
        return paced

    def with_traces(self, arms: Sequence[Arm], traces: Sequence[Trial], by_trace: bool) -> list[Arm]:
        own = ([x for x in traces if x.arm == arm.name] for arm in arms)
        traced = [self.arms(arms[0].group, x)[0] if x else None for x in own]
        return programs.joined(arms, [self._paced(arm, traces) for arm in arms], traced, by_trace)


def _comparable(arms: list[Arm]) -> list[list[Arm]]:
    """Return groups of comparable arms. An arm that we cut short has no real time, so it stands alone."""
    cut = [[arm] for arm in arms if any(x.evidence.is_cut for x in arm.trials) and not arm.evidence.of_step]
    return [*filter(None, [[arm for arm in arms if [arm] not in cut]]), *cut]


def arm_groups(recording: Recording, steps: Mapping[str, Steps] | None = None) -> list[list[Arm]]:
    """Return the arms in groups of one problem and part, and of one device unless each arm keeps to its own.

    `steps` are those of its traces, if they were found together with another recording's.
    """
    found = traced_steps(recording)[0] if steps is None else steps
    timed = [x for x in recording.trials if (found if x.evidence.traced else recording.batches).get(x.trial)]
    if recording.meta.tuning:  # only the final counts: the trials before it chose its kernels, and hold their luck
        timed = [trial for trial in timed if not trial.part]
    maker = _ArmMaker(recording, timed, found)
    # A command's traces go with its timed launches, and are no arms of their own.
    commands = {x.setup for x in timed if not x.evidence.traced} - {None}
    traces = [x for x in timed if x.evidence.traced and x.setup in commands]
    timed = [x for x in timed if not (x.evidence.traced and x.setup in commands)]
    by_arm = group_by(lambda x: (x.problem, x.arm), timed)
    by_device = {problem for (problem, _), trials in by_arm.items() if len({x.device for x in trials}) > 1}
    keyed = group_by(
        lambda x: (x.problem, x.part, x.device if x.problem in by_device else None, x.trial in found), timed
    )
    groups = [maker.arms(_label(*key[:3]), trials) for key, trials in keyed.items()]
    names = [arm.name for group in groups for arm in group]
    if traces and len(set(names)) == len(names):  # with several regions, nothing says whose the kernels are
        groups = [maker.with_traces(group, traces, recording.meta.kind != LAUNCHES) for group in groups]
    return [own for group in groups for own in _comparable(group)]
