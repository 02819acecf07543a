"""The time of a step in a launch that had no tracer.

A PyTorch program's count of allocations and graph replays rises equally in every step. A traced launch shows by how
much, and so the count's rate in any other launch gives its step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.measure.steps import Steps
from gemmscope.model.recording import Count

STEADY_FROM = 1 / 3  # of a program's work; before that it warms up, and the power controller settles
_FEWEST_COUNTS = 6
_ENDS = 0.01  # of the count's rise, at either end, where the loop may have yet to begin or be over
_COVERS = 0.5  # of the steady stretch; a host that ran further ahead of the GPU says nothing of its pace
_MOST_SCATTER = 0.04  # of the stretch's length
_PER_STEP_ERROR, _SAME_PER_STEP = 0.02, 0.01


class Pace(NamedTuple):
    from_ns: int
    to_ns: int
    step_ns: float
    resolution: float  # as a share of it


def _series(counts: Sequence[Count], from_ns: int, to_ns: int) -> tuple[Floats, Floats]:
    """Return the nanoseconds after `from_ns`, and the counts."""
    rows = sorted((x.t_ns - from_ns, x.count) for x in counts if from_ns <= x.t_ns <= to_ns)
    times_ns, values = np.array(rows, np.float64).reshape(-1, 2).T
    return times_ns, values


def _line(x: Floats, y: Floats) -> tuple[float, float] | None:
    """Return the slope and the scatter about it, if there are enough points and both rise."""
    if len(x) < _FEWEST_COUNTS or (np.diff(y) < 0).any() or not (np.ptp(x) and np.ptp(y)):
        return None
    x, y = x - x.mean(), y - y.mean()
    slope = float(x @ y / (x @ x))
    return slope, float(np.sqrt(((y - slope * x) ** 2).sum() / (len(x) - 2)))


def _per_step(steps: Steps, counts: Sequence[Count]) -> tuple[float, float] | None:
    """Return the count's rise in one step, and its standard error."""
    times, own = steps.times, steps.events
    # Against the launches and not the time, since the host runs ahead of the GPU, and the count with it.
    launched_ns = np.sort((times.start_ns - times.queued_ns)[own][times.queued_ns[own] > 0])
    if not len(launched_ns):
        return None
    times_ns, values = _series(counts, int(launched_ns[0]), int(launched_ns[-1]))
    done = (launched_ns - launched_ns[0]).searchsorted(times_ns) * len(steps) / len(launched_ns)
    if not (line := _line(done, values)):
        return None
    rise, error = line[0], line[1] / float(np.sqrt(len(done)) * done.std())
    if error > _PER_STEP_ERROR * rise:
        return None
    whole = round(rise)
    return (whole, 0.0) if whole and error < 0.2 and abs(rise - whole) <= 4 * error + 1e-3 * rise else (rise, error)


def count_per_step(traces: Sequence[tuple[Steps, Sequence[Count]]]) -> tuple[float, float] | None:
    """Return the rise in a step and its error as a share; None if the traces do not show one, or disagree."""
    if not (found := list(filter(None, (_per_step(*trace) for trace in traces)))):
        return None
    rise, error = min(found, key=lambda x: x[1])
    agree = all(abs(x - rise) <= _SAME_PER_STEP * rise + 3 * (error + own) for x, own in found)
    return (rise, 2 * error / rise) if agree else None


def _rising(times_ns: Floats, values: Floats) -> slice:
    if not len(values):
        return slice(0)
    low, high = values[0] + np.array([_ENDS, 1 - _ENDS]) * (values[-1] - values[0])
    return slice(int(np.argmax(values > low)), int(np.argmax(values >= high)))


def pace(counts: Sequence[Count], window: tuple[int, int] | None, per_step: tuple[float, float]) -> Pace | None:
    """Return the step within the later part of the GPU's busy window; None unless the count rose evenly there."""
    if not counts:
        return None
    if not window:  # a program that waits for its host may hardly show in the sensors
        first_ns = min(x.t_ns for x in counts)
        times_ns, values = _series(counts, first_ns, max(x.t_ns for x in counts))
        if not len(rising_ns := times_ns[_rising(times_ns, values)]):
            return None
        window = first_ns + int(rising_ns[0]), first_ns + int(rising_ns[-1])
    from_ns = window[0] + round(STEADY_FROM * (window[1] - window[0]))
    times_ns, values = _series(counts, from_ns, window[1])
    rising = _rising(times_ns, values)
    times_ns, values = times_ns[rising], values[rising]
    if not (line := _line(times_ns, values)) or (length_ns := np.ptp(times_ns)) < _COVERS * (window[1] - from_ns):
        return None
    if (scatter := line[1] / line[0] / length_ns) > _MOST_SCATTER:
        return None
    # A host that runs ahead by turns scatters as a sawtooth does, and over n teeth the slope errs by 1 / n².
    resolution = float(np.hypot(12 * scatter**2, per_step[1]))
    return Pace(from_ns + int(times_ns[0]), from_ns + int(times_ns[-1]), per_step[0] / line[0], resolution)
