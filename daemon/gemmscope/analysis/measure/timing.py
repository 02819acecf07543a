"""Gives trials that our worker did not time the form of those that it did.

A process or a stated time says how long something took, but not when the GPU worked. Such a trial becomes one batch
over the GPU's busy window, with as many GEMMs as fit in it, so that telemetry is read where it means something.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gemmscope.analysis.measure.busy import SHORTEST_S, busy_elsewhere_s, busy_window
from gemmscope.analysis.measure.interval import difference
from gemmscope.analysis.measure.pace import pace
from gemmscope.analysis.measure.sensors import Sensors
from gemmscope.analysis.measure.steps import Steps
from gemmscope.analysis.measure.stretches import only_job, stretches
from gemmscope.model.recording import Batches, Count, Trial
from gemmscope.model.timing import BUSY_WINDOW, OWN_LOOP, STEP, Timing

_TIMED_FROM_S = 1.0  # a shorter window is too coarse to be the time
_EDGES_S = 0.07  # how far telemetry that refreshes at 10 Hz may put a window's length off, in every trial alike
_SAME_REST_S = 0.2
_ONE_STRETCH = 0.5  # with more work than this beside it, the window cannot speak for what was timed
_WARM_UP_FROM = 3  # batches; of fewer, none can be spared


@dataclass(frozen=True)
class Measurement:
    trial: Trial
    batches: Batches
    evidence: Timing = OWN_LOOP
    on_gpu: bool = True  # whether the GPU was seen working, so that its sensors speak for the trial
    busy_share: float | None = None  # of what was timed, by the driver
    resolution: float = 0.0  # of the time, as a share of it
    steps: Steps | None = None


@dataclass(frozen=True)
class _Seen:
    trial: Trial
    batches: Batches
    window: tuple[int, int] | None
    in_use: float | None
    step_s: float
    elsewhere_s: float
    sensed: tuple[int, int] | None  # the part of the trial that holds its one job alone; None if there are several
    paused_s: float  # between the stretches of the window

    @property
    def window_s(self) -> float:
        return (self.window[1] - self.window[0]) / 1e9 if self.window else 0.0

    def as_batch(self, time_ns: float) -> Batches:
        start_ns, end_ns = self.sensed or self.window or (self.trial.start_ns, self.trial.end_ns)
        length_ns = max(1, end_ns - start_ns)
        return Batches([(start_ns, length_ns, length_ns / time_ns, None, None, None)])


def _look(trial: Trial, batches: Batches, sensors: Sensors) -> _Seen:
    slack_ns = round(SHORTEST_S * 1e9) if trial.evidence.placed else 0
    span = trial.start_ns - slack_ns, trial.end_ns + slack_ns
    samples = sensors.between(*span)
    window = busy_window(samples, *span, sensors.power_range_w)
    sensed, paused_s = window, 0.0
    if window and not trial.evidence.placed and len(seen := stretches(samples, *span, sensors.power_range_w)) > 1:
        job = only_job(seen, trial.evidence.holds_all_calls)
        sensed = busy_window(samples, *job.room_ns, sensors.power_range_w) if job else None
        pauses_ns = (min(b.start_ns, window[1]) - max(a.end_ns, window[0]) for a, b in pairwise(seen))
        paused_s = sum(max(0, x) for x in pauses_ns) / 1e9
    inside = [x for x in samples if window and window[0] <= x.t_ns <= window[1]]
    shares = [x.busy_share for x in inside if x.busy_share is not None]
    step_s = float(np.median(np.diff([x.t_ns for x in inside]))) / 1e9 if len(inside) > 1 else 0.0
    elsewhere_s = busy_elsewhere_s(samples, window) if window else 0.0
    in_use = float(np.median(shares)) if shares else None
    return _Seen(trial, batches, window, in_use, step_s, elsewhere_s, sensed, paused_s)


def _windows_suffice(arms: Sequence[Sequence[_Seen]]) -> bool:
    """Return whether start-up, which takes seconds and varies, is the same in every arm, and so may be left out."""
    if len(arms) < 2 or any(
        not x.trial.evidence.holds_start_up or x.trial.evidence.is_cut or x.window_s < _TIMED_FROM_S
        for arm in arms
        for x in arm
    ):
        return False
    if any(x.elsewhere_s > _SAME_REST_S for arm in arms for x in arm):
        return False
    first, *others = (np.array([x.batches.duration_ns.sum() / 1e9 - x.window_s for x in arm]) for arm in arms)
    gaps = [difference(rest_s, first) for rest_s in others]
    return not any(gap.beyond(0) and abs(gap.value) > _SAME_REST_S for gap in gaps)


def _measurement(seen: _Seen, by_window: bool) -> Measurement:
    trial, batches, on_gpu = seen.trial, seen.batches, seen.window is not None
    if by_window:
        resolution = max(_EDGES_S, seen.step_s) / seen.window_s
        share = seen.in_use and seen.in_use * (1 - seen.paused_s / seen.window_s)
        batch = seen.as_batch(seen.window_s * 1e9)
        return Measurement(trial, batch, BUSY_WINDOW, seen.sensed is not None, share, resolution)
    if trial.evidence.placed:
        # The first pass pays for loading kernels.
        kept = Batches(list(batches)[1:]) if len(batches) >= _WARM_UP_FROM else batches
        return Measurement(trial, kept, trial.evidence, on_gpu or bool(np.isfinite(batches.cycles).any()), seen.in_use)
    later = slice(len(batches) // _WARM_UP_FROM, None)
    time_ns = float(batches.duration_ns[later].sum() / batches.gemms[later].sum())
    share = seen.in_use
    if trial.evidence.holds_start_up and on_gpu:
        worked_s = (share or 1.0) * (seen.window_s - seen.paused_s) + seen.elsewhere_s
        share = min(1.0, worked_s * 1e9 / batches.duration_ns.sum())
    on_gpu &= seen.sensed is not None and seen.elsewhere_s <= _ONE_STRETCH * seen.window_s
    return Measurement(
        trial, seen.as_batch(time_ns), trial.evidence, on_gpu, share, min(1.0, abs(trial.resolution or 0.0)) / 2
    )


def _traced(trial: Trial, steps: Steps) -> Measurement:
    share = min(1.0, float(steps.busy_ns.sum() / steps.duration_ns.sum()))
    return Measurement(trial, steps.batches(), trial.evidence, busy_share=share, steps=steps)


def by_pace(
    trial: Trial, counts: Sequence[Count], per_step: tuple[float, float], sensors: Sensors
) -> Measurement | None:
    """Return an untraced launch as the steps of its steady stretch, if its counts show them."""
    window = busy_window(
        sensors.between(trial.start_ns, trial.end_ns), trial.start_ns, trial.end_ns, sensors.power_range_w
    )
    if not (found := pace(counts, window, per_step)):
        return None
    length_ns = found.to_ns - found.from_ns
    shares = [x.busy_share for x in sensors.between(found.from_ns, found.to_ns) if x.busy_share is not None]
    batches = Batches([(found.from_ns, length_ns, length_ns / found.step_ns, None, None, None)])
    return Measurement(trial, batches, STEP, True, float(np.median(shares)) if shares else None, found.resolution)


def measurements(
    arms: Sequence[Sequence[Trial]],
    batches: Mapping[str, Batches],
    sensors: Mapping[str | None, Sensors],
    steps: Mapping[str, Steps],
) -> list[list[Measurement]]:
    """Return the measurements of each arm of one group."""
    if arms[0][0].evidence.traced:
        return [[_traced(x, steps[x.trial]) for x in arm] for arm in arms]
    seen = [[_look(x, batches[x.trial], sensors[x.device]) for x in arm if not x.evidence.steady_loop] for arm in arms]
    by_window = all(seen) and _windows_suffice(seen)
    made = {x.trial.trial: _measurement(x, by_window) for arm in seen for x in arm}
    return [[made.get(x.trial) or Measurement(x, batches[x.trial]) for x in arm] for arm in arms]
