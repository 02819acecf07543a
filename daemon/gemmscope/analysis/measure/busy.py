"""When a GPU was busy, from its telemetry alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.thresholds import NVIDIA_WORK_OVER_IDLE
from gemmscope.model.recording import Sample

Span = tuple[float, float]

SHORTEST_S = 0.3
_IN_USE = 0.1  # of the time; a program that waits for its host keeps the GPU no busier than this
_OF_LIMIT = 0.5
_SURELY_WORK = 2.5  # times the idle power, however much more another job draws
_EDGE_S = 1.0  # the driver's busy share is a mean over up to this long


def _series(samples: Sequence[Sample], origin_ns: int, *names: str) -> tuple[Floats, Floats]:
    """Return seconds and values of the first of these columns that is known."""
    for name in names:
        if known := [((x.t_ns - origin_ns) / 1e9, value) for x in samples if (value := getattr(x, name)) is not None]:
            times_s, values = np.array(sorted(known)).T
            return times_s, values
    return np.empty(0), np.empty(0)


def edges(times_s: Floats) -> Floats:
    """Return the times between which each reading holds."""
    return np.concatenate((times_s[:1], (times_s[1:] + times_s[:-1]) / 2, times_s[-1:]))


def _stretch(times_s: Floats, busy: NDArray[np.bool_]) -> Span | None:
    """Return the span in which busy time exceeds idle time most, which bridges pauses but not to stray work."""
    if len(times_s) < 2 or not busy.any():
        return None
    edges_s = edges(times_s)
    gain = np.concatenate(([0.0], np.cumsum(np.where(busy, 1, -1) * np.diff(edges_s))))
    end = int(np.argmax(gain - np.minimum.accumulate(gain)))
    return float(edges_s[np.argmin(gain[: end + 1])]), float(edges_s[end])


def _loaded_from_w(power_w: Floats, limit_w: Floats, ever_w: Span | None) -> float:
    if len(power_w) < 3:
        return np.inf
    here_w = power_w.min(), np.median(np.lib.stride_tricks.sliding_window_view(power_w, 3), axis=1).max()
    steps_w = [
        min(low + (high - low) / 3, _SURELY_WORK * low)
        for low, high in filter(None, (here_w, ever_w))
        if high >= NVIDIA_WORK_OVER_IDLE * low > 0
    ]
    loaded_w = [_OF_LIMIT * limit_w.max()] if len(limit_w) and limit_w.max() > 0 else []
    return float(min(steps_w[:1] + loaded_w, default=np.inf))


def working(samples: Sequence[Sample], origin_ns: int, ever_w: Span | None) -> tuple[Floats, NDArray[np.bool_]]:
    """Return seconds, and whether the GPU worked at each: by the driver's utilization, or else by its power."""
    times_s, shares = _series(samples, origin_ns, "busy_share")
    if len(shares):
        return times_s, shares >= _IN_USE
    times_s, power_w = _series(samples, origin_ns, "power_w", "power_avg_w")
    return times_s, power_w >= _loaded_from_w(power_w, _series(samples, origin_ns, "power_limit_w")[1], ever_w)


def _sharpened(rough: Span, times_s: Floats, power_w: Floats) -> Span:
    """Move each edge to where power is half way up, if it does step there."""
    inside_w = power_w[(times_s >= rough[0]) & (times_s <= rough[1])]
    if not len(inside_w) or (level_w := np.median(inside_w)) < NVIDIA_WORK_OVER_IDLE * power_w.min():
        return rough
    near = (times_s >= rough[0] - _EDGE_S) & (times_s <= rough[1] + _EDGE_S)
    sharp = _stretch(times_s[near], power_w[near] >= (level_w + power_w.min()) / 2) or rough
    start_s, end_s = (new if abs(new - old) <= _EDGE_S else old for old, new in zip(rough, sharp, strict=True))
    return start_s, end_s


def busy_window(
    samples: Sequence[Sample], from_ns: int, to_ns: int, ever_w: Span | None = None
) -> tuple[int, int] | None:
    """Return the main stretch of work between two times, in one device's samples. None if none was seen.

    `ever_w` is the range of its power at other times, by which a span with no idle moment can be judged.
    """
    within = [sample for sample in samples if from_ns <= sample.t_ns <= to_ns]
    if not (stretch := _stretch(*working(within, from_ns, ever_w))):
        return None
    start_s, end_s = _sharpened(stretch, *_series(within, from_ns, "power_w", "power_avg_w"))
    return (from_ns + round(start_s * 1e9), from_ns + round(end_s * 1e9)) if end_s - start_s >= SHORTEST_S else None


def busy_elsewhere_s(samples: Sequence[Sample], window: tuple[int, int]) -> float:
    """Return how long the driver called the GPU busy, apart from that window and its blurred edges."""
    times_s, shares = _series(samples, window[0], "busy_share")
    elsewhere = (times_s < -_EDGE_S / 2) | (times_s > (window[1] - window[0]) / 1e9 + _EDGE_S / 2)
    return float((np.diff(times_s, append=times_s[-1:]) * shares)[elsewhere & (shares >= _IN_USE)].sum())
