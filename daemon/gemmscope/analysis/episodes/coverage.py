"""How much of a span of time the service sampled and judged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gemmscope.analysis import thresholds
from gemmscope.model.episode import Episode

_STEP_NS = 5 * 10**9  # between two samples; a longer one is a gap
_MINOR_S, _MINOR_SHARE = 3.0, 0.01  # the newest samples are not stored yet, and a restart loses a few


class Coverage(NamedTuple):
    asked_s: float
    judged_s: dict[str, float]  # by GPU
    unjudged_s: float  # sampled before the service cut episodes

    @property
    def short(self) -> dict[str, float]:
        """The GPUs of which a fair part is missing."""
        minor_s = min(max(_MINOR_S, _MINOR_SHARE * self.asked_s), self.asked_s / 2)
        return {device: seconds for device, seconds in self.judged_s.items() if seconds < self.asked_s - minor_s}


def _seconds(spans: Iterable[tuple[int, int]], from_ns: int, to_ns: int) -> float:
    total_ns, reached_ns = 0, None
    for start_ns, end_ns in sorted(spans):
        joins = reached_ns is not None and start_ns - reached_ns <= _STEP_NS
        total_ns += max(0, min(end_ns, to_ns) - max(reached_ns if reached_ns and joins else start_ns, from_ns))
        reached_ns = max(end_ns, reached_ns or 0)
    return round(total_ns / 1e9, 1)


def coverage(
    sampled: Iterable[tuple[str, int, int]],
    episodes: Iterable[Episode],
    judged_from_ns: int | None,
    from_ns: int,
    to_ns: int,
) -> Coverage:
    """`sampled` holds GPUs, starts and ends. Episodes count too, since they outlast their samples."""
    judged: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    unjudged: list[tuple[int, int]] = []
    for device, start_ns, end_ns in sampled:
        is_judged = judged_from_ns is not None and end_ns >= judged_from_ns
        (judged[device] if is_judged else unjudged).append((start_ns, end_ns))
    for episode in episodes:
        judged[episode.device].append((episode.start_ns, episode.end_ns))
    from_ns = from_ns or min((start_ns for own in (unjudged, *judged.values()) for start_ns, _ in own), default=0)
    judged_s = {device: _seconds(own, from_ns, to_ns) for device, own in sorted(judged.items())}
    return Coverage((to_ns - from_ns) / 1e9, judged_s, _seconds(unjudged, from_ns, to_ns))


def suggests_work(readings: Mapping[str, Any]) -> bool:
    """Return whether one GPU's summary of its samples suggests that it was working."""
    power, limit = readings["power_w"], readings["power_limit_w"]
    return bool(power and limit and power["mean"] >= thresholds.OVER_IDLE_LOAD * limit["mean"])
