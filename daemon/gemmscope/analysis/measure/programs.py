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
_WHOLE_STEP = 0.9  # a stated time that holds less of a step times only some of its kernels
_LIKE_LOOP = 0.15  # in steps or in length; a start-up's work on the GPU counts in both
_REGROUPED, _AS_THE_STEP = math.log(1.8), 0.75  # a step made of two or more, whose allocations grew with it


def steps_in_time(baseline: Arm, candidate: Arm) -> float | None:
    """Return how many steps the two times hold; None if not equally many, so that they measure something else."""
    first, second = baseline.steps_in_time, candidate.steps_in_time
    slack = _SAME_STEPS + sum(
        thresholds.NVIDIA_PHASE_ERROR for x in (baseline, candidate) if x.traced and not x.untraced_step_ns
    )
    gap = math.log(candidate.time_ns / baseline.time_ns)
    if first < _WHOLE_STEP or abs(math.log(second / first)) > max(slack, _MISFIT * abs(gap)):
        return None
    return 1.0 if abs(first - 1) <= _ONE_STEP else first


def _gap(first: Arm, second: Arm) -> Interval:
    return difference(second.log_time, first.log_time, math.hypot(first.bias, second.bias))


def _way(gap: Interval, margin: float, lone_margin: float) -> int:
    """Return 1 if the second is slower, -1 if it is faster, and 0 if neither was shown."""
    shown = gap.beyond(margin) if gap.reach < math.inf else abs(gap.value) > lone_margin
    return int(math.copysign(shown, gap.value))


def _wholes(first: Arm, second: Arm) -> tuple[Arm, Arm] | None:
    """Return the processes behind two arms of steps, if both ended by themselves."""
    if first.whole and second.whole and not (first.whole.evidence.is_cut or second.whole.evidence.is_cut):
        return first.whole, second.whole
    return None


def step_way(first: Arm, second: Arm) -> int:
    gap = _gap(first, second)
    return _way(gap, 0.0, _NO_GAP) if abs(gap.value) > _NO_GAP else 0


def outside_steps(first: Arm, second: Arm) -> int:
    """Return 1 or -1 if the second process is slower or faster and its steps are not; otherwise 0."""
    way = _way(_gap(*wholes), thresholds.HOST_DRIFT, _LONE_GAP) if (wholes := _wholes(first, second)) else 0
    return way if way != step_way(first, second) else 0


def unlike_steps(first: Arm, second: Arm) -> bool:
    """Return whether the steps differ because they are not the same unit of work.

    Comparable steps run equally often, or for equally long. Gradient accumulation, or another phase, breaks that.
    """
    if not ((wholes := _wholes(first, second)) and step_way(first, second)):
        return False
    gap = _gap(first, second).value
    if first.steps_run and second.steps_run and first.allocations and second.allocations:
        if abs(more_steps := math.log(second.steps_run / first.steps_run)) <= _LIKE_LOOP:
            return False
        per_step = math.log(second.allocations / first.allocations) - more_steps
        if abs(gap) >= _REGROUPED and per_step / gap >= _AS_THE_STEP:
            return True
    loops = wholes if first.evidence.traced or second.evidence.traced else (first, second)
    longer = math.log(loops[1].length_s / loops[0].length_s)
    return not min(0, gap) - _LIKE_LOOP <= longer <= max(0, gap) + _LIKE_LOOP


def _steps_stand(steps: Sequence[Arm]) -> bool:
    """Return whether the step can serve as the time: the steps are comparable, and the gap is not all outside them."""
    first, *others = steps
    if any(unlike_steps(first, x) for x in others):
        return False
    return any(step_way(first, x) for x in others) or not any(outside_steps(first, x) for x in others)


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
        if all(steps) and _steps_stand(known := list(filter(None, steps))):
            arms = known
    # A whole process holds its start-up too, of which a trace shows nothing.
    has_traces = all(x.traces.evidence.traced for x in arms)
    explained = len(arms) == 1 or not any(x.evidence.holds_start_up for x in arms)
    if has_traces and explained and all(steps_in_time(arms[0], x) for x in arms[1:]):
        for arm in arms:
            arm.profile = arm.traces.profile
    return arms
