"""Joins a program's timed launches with its traced ones: the first give the time, and the second the kernels."""

import copy
import math
from collections.abc import Sequence

from gemmscope.analysis import thresholds
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import Interval, difference

_SAME_STEPS, _MISFIT = 0.01, 0.25  # the second is of the gap
_ONE_STEP = 0.03  # a stated time this near to a step's is that of one
_NO_GAP, _LONE_GAP = 0.02, 0.25  # the second, of one launch against one


def steps_in_time(baseline: Arm, candidate: Arm) -> float | None:
    """Return how many steps the two times hold; None if not equally many, so that they measure something else."""
    first, second = baseline.steps_in_time, candidate.steps_in_time
    slack = _SAME_STEPS + sum(
        thresholds.NVIDIA_PHASE_ERROR for x in (baseline, candidate) if x.traced and not x.untraced_step_ns
    )
    gap = math.log(candidate.time_ns / baseline.time_ns)
    if abs(math.log(second / first)) > max(slack, _MISFIT * abs(gap)):
        return None
    return 1.0 if abs(first - 1) <= _ONE_STEP else first


def _gap(first: Arm, second: Arm) -> Interval:
    return difference(second.log_time, first.log_time, math.hypot(first.bias, second.bias))


def _differ_apart_from_steps(wholes: Sequence[Arm], steps: Sequence[Arm]) -> bool:
    """Return whether the steps are alike and the processes are not: in their start-up, or in the number of steps."""
    if any(x.evidence.is_cut for x in wholes):
        return False
    gaps = (_gap(steps[0], x) for x in steps[1:])
    alike = all(abs(x.value) <= _NO_GAP or (x.reach < math.inf and not x.beyond(0)) for x in gaps)
    apart = (
        x.beyond(thresholds.HOST_DRIFT) if x.reach < math.inf else abs(x.value) > _LONE_GAP
        for x in (_gap(wholes[0], arm) for arm in wholes[1:])
    )
    return alike and any(apart)


def _by_step(whole: Arm, paced: Arm | None, traced: Arm | None, by_trace: bool) -> Arm | None:
    """Return the arm whose time is that of a step with no tracer's cost in it, if there is one."""
    if paced:
        step = copy.copy(paced)
        step.traced, step.untraced_step_ns = traced, paced.time_ns
    elif by_trace and traced and traced.profile:
        if traced.profile.most_by_tracer_ns > thresholds.TRACER_UNSEEN * traced.time_ns:
            return None
        step = copy.copy(traced)
    else:
        return None
    step.whole = whole
    return step


def joined(
    timed: Sequence[Arm], paced: Sequence[Arm | None], traced: Sequence[Arm | None], by_trace: bool
) -> list[Arm]:
    """Return one group's arms. `paced` are the timed launches by their counts.

    With `by_trace`, traces may give the time of a program whose counts do not.
    """
    for arm, pace, traces in zip(timed, paced, traced, strict=True):
        arm.traced, arm.untraced_step_ns = traces, pace.time_ns if pace and traces else None
    arms = list(timed)
    if all(x.evidence.holds_all_calls for x in timed):
        steps = [_by_step(*entry, by_trace) for entry in zip(timed, paced, traced, strict=True)]
        if all(steps) and not _differ_apart_from_steps(timed, known := list(filter(None, steps))):
            arms = known
    # A whole process holds its start-up too, of which a trace shows nothing.
    has_traces = all(x.traces.evidence.traced for x in arms)
    explained = len(arms) == 1 or not any(x.evidence.holds_start_up for x in arms)
    if has_traces and explained and all(steps_in_time(arms[0], x) for x in arms[1:]):
        for arm in arms:
            arm.profile = arm.traces.profile
    return arms
