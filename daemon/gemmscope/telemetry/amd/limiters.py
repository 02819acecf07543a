"""What holds the clock down: from a bit mask (table 1.3) or from residency counters (1.6 and later)."""

from typing import NamedTuple

from gemmscope.telemetry.amd.metrics import Residency

Limiters = tuple[str, ...] | None

_BITS = {"power": 0xFF, "thermal": 0xFFFF << 32, "current": 0xFF << 16, "hardware": 0b11 << 56}
_HOTSPOT_BIT = 1 << 36
_USUAL_HOTSPOT_LIMIT_C = 100.0  # the lowest limit among the cards that we have captures of
_AT_LIMIT_C, _NEAR_LIMIT_C = 5.0, 15.0

_WINDOW_STEPS = 100  # a step is 1 ms; AMD says that a window under 100 ms is not meaningful
_STANDS_S = 0.5
_ACTIVE_SHARE = 0.05
_SKEW = 1.05  # the counters of one table are not latched together


def from_bits(bits: int, hotspot_c: float | None, hotspot_limit_c: float | None) -> Limiters:
    # RDNA3 and RDNA4 set the hotspot bit on a cool card, so the temperature must confirm it.
    doubtful = bool(bits & ~sum(_BITS.values()))
    if bits & _HOTSPOT_BIT:
        headroom_c = None if hotspot_c is None else (hotspot_limit_c or _USUAL_HOTSPOT_LIMIT_C) - hotspot_c
        if headroom_c is None or headroom_c > _AT_LIMIT_C:
            bits &= ~_HOTSPOT_BIT
            doubtful |= headroom_c is None or headroom_c <= _NEAR_LIMIT_C
    return tuple(name for name, mask in _BITS.items() if bits & mask) or (None if doubtful else ())


class Shares(NamedTuple):
    power: float | None = None
    thermal: float | None = None

    @property
    def limiters(self) -> Limiters:
        active = tuple(name for name, share in self._asdict().items() if (share or 0) >= _ACTIVE_SHARE)
        return active or (None if None in self else ())


class ShareWindow:
    """Gives the limiters' shares over the last complete window, until the next completes or the counters stop."""

    def __init__(self) -> None:
        self._start: Residency | None = None
        self._shares = Shares()
        self._closed_s = 0.0

    def shares(self, now: Residency, now_s: float) -> Shares:
        start = self._start = self._start or now
        if (steps := _advance(start.steps, now.steps)) >= _WINDOW_STEPS:
            self._start, self._closed_s = now, now_s
            # An advance of over half the range means that the counter went backwards, after a firmware reset.
            self._shares = _between(start, now, steps) if steps < 2**31 else Shares()
        return self._shares if now_s - self._closed_s <= _STANDS_S else Shares()


def _advance(before: int, after: int) -> int:
    return (after - before) % 2**32  # the firmware's counter can have 32 bits even where the table's has 64


def _between(start: Residency, end: Residency, steps: int) -> Shares:
    def share(before: int | None, after: int | None) -> float | None:
        if before is None or after is None or (limited := _advance(before, after)) > steps * _SKEW:
            return None
        return min(1.0, limited / steps)

    # The thermal limits overlap in time, so their shares do not add up.
    thermal = [part for pair in zip(start.thermal, end.thermal, strict=True) if (part := share(*pair)) is not None]
    return Shares(share(start.power, end.power), max(thermal, default=None))
