"""Checks a recording's telemetry against the edges of its trials, and moves it where a logger's clock was off.

In step, the GPU works in every trial, and each arm's trials show one level of power, clock and load. The shift at which
that holds best is the logger's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.measure.sensors import Sensors, by_device
from gemmscope.analysis.thresholds import NVIDIA_DRIVER_LAG_S, NVIDIA_RESOLVES_S, NVIDIA_WORK_OVER_IDLE
from gemmscope.model.recording import Recording, Trial, group_by

_OFFSETS_S, _DRIFTS_S = np.linspace(-8, 8, 321), np.linspace(-3, 3, 25)
_FAR_OFFSETS_S = np.linspace(8.2, 120, 560)  # either way; they only show that the telemetry is out of step
_MOST_DRIFT = 0.2  # of the time; a loop that sleeps between readings errs by less
_IN_STEP_S = 0.26  # a smaller shift is the driver's own lag, or cannot change a verdict
_SURE_WITHIN_S = 0.5
_FEWEST_TRIALS, _MOST_TRIALS = 3, 32
# Each signal, and the scatter that is noise in it: as a share of its mean, and at least in its own unit.
_SIGNALS = {"power_w": 0.03, "core_mhz": 0.02, "busy_share": 0.1, "other_processes": 0.1}
_TELLS_APART = 0.4  # of a signal's variance, the least that the arms' levels must explain at some shift
_AS_GOOD, _CLEARLY_WORSE, _MOST_UNSEEN = 0.05, 0.15, 0.2  # in misfit


@dataclass(frozen=True)
class Shift:
    """How far one device's telemetry lay behind its trials. `offset_s` is None if several shifts fit alike."""

    device: str | None
    offset_s: float | None  # at the first trial
    drift_s: float = 0.0  # more, by the last


class _Misfit(NamedTuple):
    total: Floats
    unseen: Floats  # the part that comes from an idle GPU, or from trials beyond the log's ends
    scatter: Floats  # within the arms: the log of the variance, as a mean over the signals
    harm: Floats  # `unseen`; but where the arms look alike, a log that begins late or ends early does none
    idle: Floats  # the share of the busiest arm's readings that show an idle GPU


def _arm(trial: Trial) -> object:
    return trial.problem, trial.part, trial.arm


def _idle_readings(power: tuple[Floats, Floats], load: tuple[Floats, Floats]) -> list[tuple[Floats, Floats]]:
    """Return each signal's times, with 1 where it shows an idle GPU. Power cannot, in a log that is mostly idle."""
    (power_s, power_w), (load_s, busy_share) = power, load
    low_w, high_w = np.quantile(power_w, (0, 0.9)) if len(power_w) else (0, 0)
    by_power = power_w < min(NVIDIA_WORK_OVER_IDLE * low_w, high_w / NVIDIA_WORK_OVER_IDLE)
    by_load = (busy_share == 0) & busy_share.any()  # a driver that cannot tell says 0 throughout
    return [(power_s, by_power.astype(np.float64)), (load_s, by_load.astype(np.float64))]


class _Fit:
    """One device's trials, to be laid over its telemetry at many shifts. Arrays have a row for each shift."""

    def __init__(self, trials: Sequence[Trial], sensors: Sensors) -> None:
        if len(trials) > _MOST_TRIALS:
            trials = [*trials[: _MOST_TRIALS // 2], *trials[-_MOST_TRIALS // 2 :]]
        origin_ns, arms = trials[0].start_ns, [_arm(x) for x in trials]
        self._members = np.array([[arm == other for other in dict.fromkeys(arms)] for arm in arms], float)
        self._take_turns = sum(a != b for a, b in pairwise(arms)) >= len(set(arms)) > 1
        self._edges_s = np.array([(x.start_ns - origin_ns, x.end_ns - origin_ns) for x in trials]) / 1e9
        readings = {name: sensors.readings(name, origin_ns) for name in _SIGNALS}
        if not len(readings["power_w"][0]):
            readings["power_w"] = sensors.readings("power_avg_w", origin_ns)
        self.signals = [(*x, _SIGNALS[name]) for name, x in readings.items() if len(x[0]) >= len(trials)]
        self._idle_readings = _idle_readings(readings["power_w"], readings["busy_share"])

    def _sums(self, times_s: Floats, edges_s: Floats, *columns: Floats) -> list[Floats]:
        """Return the number of readings in each arm's trials, and then each column's sum over them."""
        first, last = np.moveaxis(times_s.searchsorted(edges_s), -1, 0)
        running = [np.arange(len(times_s) + 1.0), *(np.concatenate(([0.0], np.cumsum(x))) for x in columns)]
        return [(x[last] - x[first]) @ self._members for x in running]

    def _variances(self, times_s: Floats, values: Floats, noise: float, edges_s: Floats) -> tuple[Floats, Floats]:
        """Return a signal's variance between the arms, and that within them plus the noise's, which is the unit."""
        scaled = (values - values.mean()) / (noise * max(1.0, float(values.mean())))
        counts, totals, squares = self._sums(times_s, edges_s, scaled, scaled**2)
        count, levels = np.maximum(counts.sum(axis=1), 1), (totals**2 / np.maximum(counts, 1)).sum(axis=1)
        return (levels - totals.sum(axis=1) ** 2 / count) / count, (squares.sum(axis=1) - levels) / count + 1

    def _idle(self, edges_s: Floats) -> Floats:
        """Return the share of each arm's readings that show an idle GPU."""
        sums = (self._sums(times_s, edges_s, idle) for times_s, idle in self._idle_readings)
        return np.asarray(np.max([idle_counts / np.maximum(counts, 1) for counts, idle_counts in sums], axis=0))

    def _logged(self, edges_s: Floats) -> Floats:
        """Return the share of each arm's time that is neither beyond the log's ends nor in a hole."""
        times_s = max((x[0] for x in self.signals), key=len)
        step_s = float(np.median(np.diff(times_s)))
        times_s = np.concatenate(([times_s[0] - step_s], times_s, [times_s[-1] + step_s]))
        logged_s = np.cumsum(np.diff(times_s, prepend=times_s[0]).clip(max=max(2 * step_s, _SURE_WITHIN_S)))
        within_s, whole_s = (
            np.ptp(x, axis=-1) @ self._members for x in (np.interp(edges_s, times_s, logged_s), edges_s)
        )
        return np.asarray(within_s / whole_s)

    def misfit(self, offsets_s: Floats, drifts_s: Floats) -> _Misfit:
        shifts_s = offsets_s[:, None, None] + drifts_s[:, None, None] * self._edges_s / self._edges_s.max()
        edges_s = self._edges_s + shifts_s + NVIDIA_DRIVER_LAG_S
        idle, logged = self._idle(edges_s), self._logged(edges_s)
        variances = [self._variances(*signal, edges_s) for signal in self.signals]
        scatter = np.mean([np.log(within) for _, within in variances], axis=0)
        # Arms that take turns cannot be laid on idle time one by one, and a light one may itself look idle.
        unlogged, unseen = 1 - logged.min(axis=1), 1 - ((1 - idle) * logged).min(axis=1)
        penalty = unlogged if self._take_turns else unseen
        explained = (between / (between + within) for between, within in variances)
        if telling := [x for x in explained if (x - penalty + penalty.min()).max() >= _TELLS_APART]:
            return _Misfit(penalty + 1 - np.mean(telling, axis=0), penalty, scatter, penalty, idle.min(axis=1))
        return _Misfit(unseen, unseen, scatter, idle.max(axis=1), idle.min(axis=1))


def _grid(offsets_s: Floats, drifts_s: Floats, length_s: float) -> tuple[Floats, Floats]:
    """Return each offset with each drift, and then the far offsets at which a run of that length still meets itself."""
    far_s = _FAR_OFFSETS_S[: _FAR_OFFSETS_S.searchsorted(length_s)]
    return (
        np.concatenate((np.tile(offsets_s, len(drifts_s)), far_s, -far_s)),
        np.concatenate((np.repeat(drifts_s, len(offsets_s)), np.zeros(2 * len(far_s)))),
    )


def _shift(trials: Sequence[Trial], sensors: Sensors) -> Shift | None:
    """Return None if the telemetry is in step, or shows too little to tell."""
    fit = _Fit(trials, sensors)
    if not fit.signals:
        return None
    length_s = (trials[-1].end_ns - trials[0].start_ns) / 1e9
    possible_s = _DRIFTS_S[abs(_DRIFTS_S) <= _MOST_DRIFT * length_s]
    # A coarse look comes first, since nearly all telemetry is in step.
    offsets_s, drifts_s = _grid(_OFFSETS_S[::4], possible_s[possible_s % 1 == 0], length_s)
    misfit = fit.misfit(offsets_s, drifts_s)
    as_logged = _Misfit(*(x[(abs(offsets_s) <= _IN_STEP_S) & (drifts_s == 0)].min() for x in misfit))
    # Arms may well look alike. So more contrast alone is no sign: it can come from the next job in the log.
    signs = (misfit.scatter < as_logged.scatter - _CLEARLY_WORSE) | (misfit.harm < as_logged.harm - _AS_GOOD)
    signs &= misfit.idle <= as_logged.idle + _MOST_UNSEEN  # nothing is steadier than an idle GPU
    if not (signs & (misfit.total < as_logged.total - _CLEARLY_WORSE)).any():
        return None
    offsets_s, drifts_s = _grid(_OFFSETS_S, possible_s, length_s)
    total, unseen, scatter, *_ = fit.misfit(offsets_s, drifts_s)
    if total[drifts_s == 0].min() <= total.min() + _AS_GOOD:  # a drift only where no offset does as well
        total = np.where(drifts_s == 0, total, np.inf)
    rivals, best = total <= total.min() + _AS_GOOD, int(total.argmin())
    ends_s = np.array([offsets_s, offsets_s + drifts_s])
    alone = np.abs(ends_s[:, rivals] - ends_s[:, best, None]).max() <= _SURE_WITHIN_S
    fits = unseen[best] <= _MOST_UNSEEN and scatter[best] < as_logged.scatter + _AS_GOOD
    if alone and fits and abs(offsets_s[best]) < _OFFSETS_S[-1]:
        return Shift(trials[0].device, float(offsets_s[best]), float(drifts_s[best]))
    return Shift(trials[0].device, None)


def aligned(recording: Recording) -> tuple[Recording, list[Shift]]:
    """Return the recording with each device's telemetry shifted into step, or left out if no shift fits."""
    # Somebody's process has its start-up, and so no one level.
    steady = (x for x in recording.trials if x.evidence.placed or not (x.setup or x.evidence.holds_all_calls))
    steady = (x for x in steady if not x.evidence.traced)  # a trace's edges are not those of the load
    long = [x for x in steady if x.end_ns - x.start_ns >= NVIDIA_RESOLVES_S * 1e9]
    # An arm of one trial would fit anywhere.
    repeated = (x for trials in group_by(_arm, long).values() if trials[1:] for x in trials)
    long = sorted(repeated, key=lambda x: x.start_ns)
    readings, shifts = by_device(recording.samples, recording.trials), []
    for device, trials in group_by(lambda x: x.device, long).items():
        if len({x.start_ns for x in trials}) < _FEWEST_TRIALS or not (shift := _shift(trials, readings[device])):
            continue
        own = readings[device].samples
        taken = {id(sample) for sample in own}
        samples = [sample for sample in recording.samples if id(sample) not in taken]
        if shift.offset_s is None:
            recording = replace(recording, out_of_step=recording.out_of_step | {device})
        else:
            first_ns = trials[0].start_ns
            rate = 1 + shift.drift_s * 1e9 / (trials[-1].end_ns - first_ns)
            samples += [
                replace(x, t_ns=first_ns + round((x.t_ns - first_ns - shift.offset_s * 1e9) / rate)) for x in own
            ]
        recording = replace(recording, samples=samples)
        shifts.append(shift)
    return recording, shifts
