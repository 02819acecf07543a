"""Which part of a trial counts: whole periods of the power controller, after the lead-in (warm-up)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.thresholds import NVIDIA_CLOCK_STEP, NVIDIA_CONTROLLER_S
from gemmscope.model.recording import Batches

BURST_BELOW_S = 0.1
SLOWEST_CONTROLLER_S = 8.0  # that is looked for
STEADY_WITHIN = 0.005
_STEP_S = 0.02
_MAX_STEPS = 4096
_PARTS = 4
_ONE_PERIOD_FROM = 4 / 3  # periods in a trial; the first quarter always stays out
_SMOOTHING_S = 0.1
_MIN_AUTOCORRELATION = 0.3
# A period is known to about a tenth, and that much of a swing stays in the mean.
_UNCANCELLED = 0.1
# A card's known period cancels its swing from the first one on: H100s and H200s read 0.2% high, of swings up to 7%.
_KNOWN_PERIOD_FROM, _KNOWN_UNCANCELLED = 1.15, 0.05
_SAME_PERIOD = 0.15


class Timeline:
    """A trial's time for each GEMM, against the seconds since its first batch."""

    def __init__(self, batches: Batches) -> None:
        self.origin_ns = int(batches.start_ns[0])
        self.start_s = (batches.start_ns - self.origin_ns) / 1e9
        self.middle_s = self.start_s + batches.duration_ns / 2e9
        self.length_s = float(self.start_s[-1] + batches.duration_ns[-1] / 1e9)
        self.log_time = np.log(batches.duration_ns / batches.gemms)
        self._edges_s = np.concatenate((self.start_s, [self.length_s]))
        self._running = np.concatenate(([0.0], np.cumsum(self.log_time * np.diff(self._edges_s))))

    def means(self, from_s: float, step_s: float) -> Floats:
        """Return the mean of each whole step between `from_s` and the end."""
        edges = self.length_s - step_s * np.arange(int((self.length_s - from_s) / step_s + 1e-9), -1, -1)
        running = np.interp(edges, self._edges_s, self._running)
        return np.asarray(running[1:] - running[:-1]) / step_s


@dataclass(frozen=True)
class Window:
    lead_in_s: float
    from_s: float
    chosen: NDArray[np.bool_]
    periods: int
    swing: float  # standard deviation of the smoothed log time
    profile: Floats  # log time of each equal part, about their mean
    drift: float  # log time of the second half against the first


def period_s(timelines: Sequence[Timeline]) -> float | None:
    """Return the first peak of the pooled autocorrelation, if the arm swings at all."""
    length_s = max(timeline.length_s for timeline in timelines)
    step_s = max(_STEP_S, length_s / _MAX_STEPS)
    lags = int(0.6 * length_s / step_s)
    if lags < 10:
        return None
    products, scales, spreads = np.zeros(lags), np.zeros(lags), []
    for timeline in timelines:
        # The first tenth holds the step from the previous load, which is no swing.
        series = timeline.means(timeline.length_s / 10, step_s)[-_MAX_STEPS:]
        if len(series) > 1.25 * lags:  # a shorter one would rest its last lags on a few steps
            series -= series.mean()
            products += np.correlate(series, series, "full")[len(series) - 1 :][:lags]
            # Each lag against its own two stretches, or a swing that dies down would seem quicker than it is.
            scales += np.sqrt(np.cumsum(series**2) * np.cumsum(series[::-1] ** 2))[::-1][:lags]
            spreads.append(series.std())
    if not spreads or np.mean(spreads) < STEADY_WITHIN / 2 or not scales.all():
        return None
    shape = products / scales
    # The first stretch above zero after the first one below it.
    begin = int(np.argmax(shape < 0))
    begin += int(np.argmax(shape[begin:] > _MIN_AUTOCORRELATION))
    if not begin or shape[begin] <= _MIN_AUTOCORRELATION:
        return None
    end = begin + (int(np.argmax(shape[begin:] < 0)) or lags)
    peak = begin + int(np.argmax(shape[begin:end]))
    return peak * step_s if peak < lags - 1 else None


def known_period_s(timelines: Sequence[Timeline], seen_s: float | None, card_s: float | None) -> float | None:
    """Return the card's period, if the arm swings in a trial that holds one but is too short to show it."""
    if not card_s or (seen_s and abs(seen_s / card_s - 1) > _SAME_PERIOD):
        return None
    if not any(_KNOWN_PERIOD_FROM <= x.length_s / card_s < _ONE_PERIOD_FROM for x in timelines):
        return None
    # A clock that takes its last step up late is no swing: a whole period would hold the time before that step.
    moves = [np.ptp(x.means(x.length_s / 3, _SMOOTHING_S)) for x in timelines if x.length_s > card_s]
    return card_s if np.mean(moves) > NVIDIA_CLOCK_STEP else None


def _lead_in_s(timeline: Timeline) -> float:
    """Return a third of the trial or the controller's time; or up to half, until the later level holds."""
    step_s = timeline.length_s / 20
    first, second = timeline.means(0, step_s).reshape(2, -1)
    slack = max(STEADY_WITHIN, float(np.ptp(second)))
    unsettled = np.flatnonzero((first > second.max() + slack) | (first < second.min() - slack))
    settled_s = (int(unsettled[-1]) + 1) * step_s if len(unsettled) else 0.0
    return max(min(timeline.length_s / 3, NVIDIA_CONTROLLER_S), settled_s)


def window(timeline: Timeline, period: float | None, whole: bool = False, known: bool = False) -> Window:
    if whole or timeline.length_s < BURST_BELOW_S or len(timeline.start_s) == 1:
        return Window(0.0, 0.0, np.ones(len(timeline.start_s), bool), 0, 0.0, np.zeros(_PARTS), 0.0)
    lead_in_s = _lead_in_s(timeline)
    least = _KNOWN_PERIOD_FROM if known else _ONE_PERIOD_FROM
    if period and least * period <= timeline.length_s < lead_in_s + 0.95 * period:
        lead_in_s = timeline.length_s - period  # its halves differ by the swing, not because it settled late
    available_s = timeline.length_s - lead_in_s
    periods = int(available_s / period + 0.05) if period else 0
    from_s = timeline.length_s - periods * period if period and periods else lead_in_s
    chosen = timeline.middle_s >= from_s
    chosen[-1] = True
    span_s = timeline.length_s - from_s
    smoothed = timeline.means(from_s, min(span_s / 4, max(_SMOOTHING_S, span_s / _MAX_STEPS)))
    # Halves of one period differ by the swing itself, so there only whole periods are compared.
    parts = timeline.means(from_s, span_s / (periods or 2))
    profile = timeline.means(from_s, span_s / _PARTS)
    return Window(
        lead_in_s, from_s, chosen, periods, float(smoothed.std()), profile - profile.mean(), float(parts[-1] - parts[0])
    )


def unseen_step(timelines: Sequence[Timeline]) -> float:
    """Return the allowance for a clock that comes to rest on one of its steps, and not always the same one.

    After n trials on one step, the chance of another is about 1 in n + 1, though they show no scatter at all.
    """
    long = [timeline for timeline in timelines if timeline.length_s > 3 * _SMOOTHING_S]
    moves = [np.ptp(x.means(0, max(_SMOOTHING_S, x.length_s / _MAX_STEPS))) for x in long]
    return min(NVIDIA_CLOCK_STEP, float(max(moves, default=0.0))) / (len(timelines) + 1)


def unresolved_swing(windows: Sequence[Window]) -> float:
    """Return the size of an oscillation slower than the trials, from the pattern that they share beyond chance."""
    profiles = np.array([entry.profile for entry in windows if not entry.periods])
    if len(profiles) < 2:
        return 0.0
    by_chance = profiles.var(axis=0, ddof=1).mean() / len(profiles)
    return float(np.sqrt(max(0.0, profiles.mean(axis=0).var() - 2 * by_chance)))


def bias(windows: Sequence[Window], known: bool = False) -> float:
    """Return how far the mean of trials this short may lie from that of endless ones."""
    uncancelled = _KNOWN_UNCANCELLED if known else _UNCANCELLED
    swing = np.mean([uncancelled * entry.swing / max(1, entry.periods) for entry in windows])
    drift = abs(np.mean([entry.drift for entry in windows])) / 2
    return float(np.hypot(swing, max(drift, unresolved_swing(windows))))
