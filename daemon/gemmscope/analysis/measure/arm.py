"""One arm's measurements, with the trial as the unit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol
from urllib.parse import parse_qsl

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis import thresholds
from gemmscope.analysis.cards import Ratings, controller_s
from gemmscope.analysis.identity import KernelSet
from gemmscope.analysis.measure import sensitivity, window
from gemmscope.analysis.measure.interval import Floats, mean
from gemmscope.analysis.measure.kernel_log import KernelLog
from gemmscope.analysis.measure.profile import Profile
from gemmscope.analysis.measure.sensitivity import Points
from gemmscope.analysis.measure.sensors import Sensors
from gemmscope.analysis.measure.timing import Measurement
from gemmscope.analysis.measure.window import Timeline, Window
from gemmscope.model.factors import FACTORS
from gemmscope.model.recording import Batches, Choice, Trial

ON_CHIP, DRIVER, NO_CLOCK = "on_chip", "driver", "none"
UNKNOWN_REGIME = "unknown"
_LAGS_S = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)
_LAG_TRIALS = 100  # more would tell nothing new about the driver
_OUTGROWN = 1.9
# These change slowly, so a sample close to a short trial still speaks for it.
_SLOW = ("other_processes", "temp_c", "power_limit_w")


@dataclass(frozen=True)
class Timed:
    trial: Trial
    batches: Batches
    timeline: Timeline
    window: Window
    on_gpu: bool

    def per_ns(self, column: Floats) -> float:
        known = self.window.chosen & np.isfinite(column)
        if 2 * np.count_nonzero(known) <= np.count_nonzero(self.window.chosen):
            return math.nan
        return float(column[known].sum() / self.batches.duration_ns[known].sum())

    @cached_property
    def _steps(self) -> tuple[float, Floats, Floats]:
        """The length of a step, at least the driver's lag; the log time in each step; and when each ends."""
        timeline = self.timeline
        step_s = max(thresholds.NVIDIA_DRIVER_LAG_S, timeline.length_s / len(self.batches))
        times = timeline.means(min(thresholds.NVIDIA_RESOLVES_S, timeline.length_s), step_s)
        return step_s, times, timeline.length_s - step_s * np.arange(len(times))[::-1]

    def driver_points(self, sensors: Sensors, lag_s: float) -> Points:
        if not self.on_gpu:
            return np.empty(0), np.empty(0)
        timeline, (step_s, times, ends_s) = self.timeline, self._steps
        ends_s = ends_s + lag_s
        clocks = np.log(sensors.means("core_mhz", timeline.origin_ns, ends_s - step_s, ends_s))
        # With a wrong lag, the last readings would be those of whatever ran next.
        usable = np.isfinite(clocks) & (ends_s <= timeline.length_s)
        return clocks[usable], times[usable]


def _counted(trials: list[Timed]) -> list[Timed]:
    """Return the trials without the early ones that were too short, once two have the right length."""
    if not trials[0].trial.evidence.steady_loop or not trials[0].trial.kernel_asked:
        return trials  # it was not our pacing that chose their lengths
    whole = [timed for timed in trials if timed.window.periods]
    if len(whole) > 1 and np.mean([timed.window.swing for timed in whole]) >= window.STEADY_WITHIN:
        return whole
    # In seconds and in GEMMs, so that a trial is not left out for being fast or slow.
    sizes = np.array([(timed.timeline.length_s, timed.batches.gemms.sum()) for timed in trials])
    outgrown = (sizes[-2:] > _OUTGROWN * sizes[:, None]).all(axis=(1, 2)) & (
        sizes[:, 0] > thresholds.NVIDIA_CONTROLLER_S
    )
    return [timed for timed, too_short in zip(trials, outgrown, strict=True) if not too_short]


class Side(Protocol):
    """One side of a gap: an arm, or a GPU's summary of one."""

    @property
    def reuse(self) -> float | None: ...
    def sensed(self, name: str) -> float | None: ...


class Arm:
    def __init__(
        self, name: str, group: str, runs: Sequence[Measurement], sensors: Sensors, choices: Mapping[str, list[Choice]]
    ) -> None:
        self.name = name
        self.group = group  # the problem, with its device and part where those set it apart
        timelines = [Timeline(run.batches) for run in runs]
        seen_s, card_s = window.period_s(timelines), controller_s(runs[0].trial.device_name)
        known_s = window.known_period_s(timelines, seen_s, card_s) if runs[0].evidence.steady_loop else None
        self.period_s, known = known_s or seen_s, bool(known_s)
        self.timed = _counted(
            [
                Timed(
                    run.trial, run.batches, x, window.window(x, self.period_s, run.evidence.traced, known), run.on_gpu
                )
                for run, x in zip(runs, timelines, strict=True)
            ]
        )
        self.trials = [timed.trial for timed in self.timed]
        self._all_trials = [run.trial for run in runs]
        self.left_out = len(runs) - len(self.trials)
        self.evidence = runs[0].evidence
        self.run_drift: float | None = None  # to allow for, once it is set against an arm of another run
        self.card = Ratings()  # set by whoever knows the run's devices
        self.out_of_step = False  # likewise: its telemetry was left out
        self.log = KernelLog([choices.get(trial.trial, []) for trial in self.trials])
        self._busy_shares = np.array([run.busy_share for run in runs], np.float64)
        self._sensors = sensors
        self._levels: dict[str, set[Any]] = {}
        self._shares: dict[str, Floats] = {}
        self._means: dict[str, float | None] = {}
        windows = [timed.window for timed in self.timed]
        self.unseen_step = window.unseen_step(timelines)
        self.drift = float(np.mean([entry.drift for entry in windows]))
        self.swing = float(np.mean([entry.swing for entry in windows]))
        self.lead_in_s = float(np.median([entry.lead_in_s for entry in windows]))
        self.length_s = float(np.median([timed.timeline.length_s for timed in self.timed]))
        self.longest_s = max(timeline.length_s for timeline in timelines)
        self.bias = math.hypot(window.bias(windows, known), max(run.resolution for run in runs), self.overdrawn)
        self.log_time = -np.log([timed.per_ns(timed.batches.gemms) for timed in self.timed])
        self.profile = Profile([run.steps for run in runs if run.steps]) if self.evidence.traced else None
        self.time_ns = self.profile.time_ns if self.profile else math.exp(self.log_time.mean())
        # For a program with timed and traced launches; programs.py sets these, and lends it the traces' profile.
        self.traced: Arm | None = None
        self.whole: Arm | None = None  # its processes, where its time is that of a step
        self.untraced_step_ns: float | None = None
        self.allocations: float | None = None  # and graph replays, in a whole launch
        self.steps_run: float | None = None  # in a whole launch, by those

    @property
    def traces(self) -> "Arm":
        """The arm whose sensors go with its profile."""
        return self.traced or self

    @property
    def steps_in_time(self) -> float:
        """How many steps its time holds."""
        return self.time_ns / (self.untraced_step_ns or (self.traces.time_ns if self.traced else self.time_ns))

    @property
    def tracing_cost(self) -> float | None:
        """By what share the tracer lengthened its step, if that was seen."""
        return self.traces.time_ns / self.untraced_step_ns - 1 if self.traced and self.untraced_step_ns else None

    def levels(self, column: str) -> set[Any]:
        if column not in self._levels:
            self._levels[column] = {trial.level(column) for trial in self._all_trials} - {None}
        return set(self._levels[column])

    def level(self, column: str) -> Any:
        """Return the value of a column or factor, if all trials that know it agree."""
        levels = self.levels(column)
        return levels.pop() if len(levels) == 1 else None

    @cached_property
    def factors(self) -> list[str]:
        """The listed factors, and any others that its trials have."""
        others = (name for text in sorted(self.levels("other_factors")) for name, _ in parse_qsl(text))
        return list(dict.fromkeys([*FACTORS, *(name for name in others if name not in Trial.__slots__)]))

    @property
    def problem(self) -> str:
        """Its problem and part, without the device."""
        return ", ".join(filter(None, (self.trials[0].problem.label, self.trials[0].part)))

    @property
    def failed(self) -> bool:
        return False in self.levels("correct")

    @property
    def launched(self) -> bool:
        """Whether it is a program or a tool that we started."""
        return not self.evidence.steady_loop and bool(self.levels("setup"))

    @cached_property
    def kernels(self) -> KernelSet:
        return KernelSet(frozenset(self.levels("kernel")), frozenset(self.levels("solution")))

    @property
    def on_gpu(self) -> bool:
        """Whether a GPU was seen working in most of its trials."""
        return 2 * sum(timed.on_gpu for timed in self.timed) > len(self.timed)

    @property
    def reuse(self) -> float | None:
        return self.trials[0].problem.reuse or self.log.reuse

    @cached_property
    def regime(self) -> str:
        if not self.on_gpu or self.evidence.traced:  # a trace does not show what ran before it
            return UNKNOWN_REGIME
        return str(self.level("regime") or ("burst" if self.length_s < window.BURST_BELOW_S else "sustained"))

    @cached_property
    def load(self) -> float | None:
        """The power that it drew, as a share of the limit."""
        power_w, limit_w = self.sensed("power_w"), self.sensed("power_limit_w")
        return power_w / limit_w if power_w and limit_w else None

    @property
    def overdrawn(self) -> float:
        """The log of power over its limit, or 0. Such power cannot last: the controller has yet to react."""
        if (
            not self.evidence.steady_loop
            or not thresholds.NVIDIA_CONTROLLER_S <= self.longest_s <= window.SLOWEST_CONTROLLER_S
        ):
            return 0.0  # a reading that stays above the limit for longer is the sensor's error
        return math.log(self.load) if self.load and self.load > thresholds.NVIDIA_OVER_LIMIT else 0.0

    @property
    def unsettled(self) -> bool:
        """Whether the time was still changing in the same way in all trials, or is about to change."""
        windows = [timed.window for timed in self.timed]
        drifts = abs(self.drift) > 2 * window.STEADY_WITHIN and all(x.drift * self.drift > 0 for x in windows)
        return drifts or self.overdrawn > 0 or window.unresolved_swing(windows) > window.STEADY_WITHIN

    def share(self, column: str) -> Floats:
        """Return the share of each trial's time that `enqueue_ns` or `gpu_busy_ns` took."""
        if column not in self._shares:
            self._shares[column] = np.array([timed.per_ns(getattr(timed.batches, column)) for timed in self.timed])
        return self._shares[column]

    def busy_share(self) -> Floats:
        """Return the GPU's busy share in each trial: as the loop timed it, or else by the driver."""
        return self.share("gpu_busy_ns") if self.evidence.steady_loop else self._busy_shares

    def _sensed_until_s(self, timed: Timed) -> float:
        origin_ns, to_s = timed.timeline.origin_ns, timed.timeline.length_s
        from_window = not self.evidence.placed and to_s >= thresholds.NVIDIA_RESOLVES_S
        if from_window and len(self._sensors.between(origin_ns, origin_ns + round(to_s * 1e9))) > 2:
            return max(
                thresholds.NVIDIA_RESOLVES_S, to_s - thresholds.NVIDIA_DRIVER_LAG_S
            )  # a busy window's last reading may already be an idle one
        return to_s

    @cached_property
    def _spans(self) -> tuple[NDArray[np.int64], Floats, Floats, NDArray[np.bool_]]:
        """Each trial's origin, the seconds after it between which sensors count, and whether the GPU worked."""
        rows = ((x.timeline.origin_ns, x.window.from_s, self._sensed_until_s(x), x.on_gpu) for x in self.timed)
        origins_ns, from_s, to_s, on_gpu = map(np.array, zip(*rows, strict=True))
        return origins_ns, from_s, to_s, on_gpu

    def _sensed(self, name: str) -> Floats:
        origins_ns, from_s, to_s, on_gpu = self._spans
        if name == "power_w":
            spans = zip(
                origins_ns.tolist(),
                np.maximum(from_s, thresholds.NVIDIA_DRIVER_LAG_S).tolist(),
                to_s.tolist(),
                strict=True,
            )
            means = np.array([self._sensors.power_w(*span) for span in spans])
        else:
            lag_s = self._lag_s if name == "core_mhz" else 0.0
            # Half of the lag is a held reading; that half cannot yet show what ran next.
            edges_s = np.maximum(from_s + lag_s, 2 * thresholds.NVIDIA_DRIVER_LAG_S), to_s + lag_s / 2 - 1e-6
            means = self._sensors.means(name, origins_ns, *edges_s)
        if name in _SLOW:
            around = self._sensors.means(
                name, origins_ns, np.full_like(to_s, -thresholds.NVIDIA_RESOLVES_S), to_s + thresholds.NVIDIA_RESOLVES_S
            )
            return np.where(to_s < thresholds.NVIDIA_RESOLVES_S, around, means)
        return np.where(on_gpu & (to_s >= thresholds.NVIDIA_RESOLVES_S), means, np.nan)

    def sensed(self, name: str) -> float | None:
        """Return the mean of a telemetry column, or a limiter's share of the time, within the trials' windows."""
        if name not in self._means:
            each = self._sensed(name)
            # One trial cannot speak for many: its reading may be a stray one, or from what ran before.
            self._means[name] = None if np.isfinite(each).sum() == 1 and len(each) > 2 else mean(each)
        return self._means[name]

    def most_sensed(self, name: str) -> float | None:
        """Return the highest of the trials' means."""
        return None if self.sensed(name) is None else float(np.nanmax(self._sensed(name)))

    @property
    def neighbour_came_or_went(self) -> bool:
        """Whether the number of other processes on its device ever changed, also outside its trials."""
        return len(np.unique(self._sensors.readings("other_processes", 0)[1])) > 1

    def unsensed(self, name: str) -> bool:
        """Return whether its device has that reading, or may have had it, but not during its trials."""
        return self.sensed(name) is None and (self.out_of_step or len(self._sensors.readings(name, 0)[0]) > 0)

    @cached_property
    def _lag_s(self) -> float:
        @cache
        def tracking(lag_s: float) -> float:
            points = [timed.driver_points(self._sensors, lag_s) for timed in self.timed[:_LAG_TRIALS]]
            return sensitivity.correlation(points, thresholds.NVIDIA_DRIVER_NOISE) or 0.0

        best = max(_LAGS_S, key=tracking)
        return best if tracking(best) > 0.5 else thresholds.NVIDIA_DRIVER_LAG_S

    @cached_property
    def _counted_mhz(self) -> Floats:
        counted_mhz = np.array([timed.per_ns(timed.batches.cycles) * 1e3 for timed in self.timed])
        return np.where(counted_mhz > 0, counted_mhz, np.nan)

    @property
    def counts_cycles(self) -> bool:
        """Whether its batches have cycles. An on-chip clock is otherwise the probe's, which runs on in idle time."""
        return bool(2 * np.isfinite(self._counted_mhz).sum() > len(self.timed))

    def _probed_mhz(self) -> Floats:
        spans = zip(*(column.tolist() for column in self._spans), strict=True)
        return np.array([self._sensors.chip_mhz(*span) if on_gpu else np.nan for *span, on_gpu in spans])

    @cached_property
    def _log_clocks(self) -> dict[str, Floats]:
        on_chip = self._counted_mhz if self.counts_cycles else self._probed_mhz()
        clocks = {ON_CHIP: on_chip, DRIVER: self._sensed("core_mhz")}
        return {source: np.log(mhz) for source, mhz in clocks.items() if 2 * np.isfinite(mhz).sum() > len(mhz)}

    @property
    def clocks_conflict(self) -> bool:
        both = len(self._log_clocks) == 2
        return (
            both and abs(math.log(self.clock_mhz(DRIVER) / self.clock_mhz(ON_CHIP))) > thresholds.NVIDIA_CLOCK_CONFLICT
        )

    @property
    def clock_sources(self) -> list[str]:
        """The sources of its clock, the best first. Two that contradict each other are both left out."""
        return [] if self.clocks_conflict else list(self._log_clocks)

    def log_clock(self, source: str) -> Floats:
        return self._log_clocks[source]

    def clock_mhz(self, source: str) -> float:
        return math.exp(np.nanmean(self._log_clocks[source]))

    def points(self, source: str) -> list[Points]:
        """Return clock against time over whole trials, since a low-power arm's clock often moves only in warm-up."""
        if source == DRIVER:
            return [timed.driver_points(self._sensors, self._lag_s) for timed in self.timed]
        return self._chip_points

    @cached_property
    def _chip_points(self) -> list[Points]:
        points = []
        for timed in self.timed:
            usable = timed.batches.cycles > 0
            usable[0] = False  # it pays for the first launch and a cold cache
            clocks_mhz = timed.batches.cycles[usable] / timed.batches.duration_ns[usable] * 1e3
            points.append((np.log(clocks_mhz), timed.timeline.log_time[usable]))
        return points
