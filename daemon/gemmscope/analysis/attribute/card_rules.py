"""What is abnormal for a card, from plain figures. Runs and the resident service share it, so it needs no NumPy."""

import math
from collections.abc import Mapping

from gemmscope.analysis import thresholds
from gemmscope.analysis.cards import Ratings


def at_top(under_top: float | None) -> bool:
    return under_top is not None and under_top <= thresholds.NVIDIA_CLOCK_STEP


def share_under_top(clock_mhz: float | None, top_mhz: float | None) -> float | None:
    if not clock_mhz or not top_mhz or clock_mhz > top_mhz * (1 + thresholds.NVIDIA_DRIVER_NOISE):
        return None  # a top that the card exceeds is none
    return max(0.0, 1 - clock_mhz / top_mhz)


def abnormal_limiters(active: Mapping[str, float], under_top: float | None) -> dict[str, float]:
    """Return the limiters that a healthy card does not report. A heavy load reaches those of power and current."""
    shares = {name: share for name, share in active.items() if name not in ("power", "current")}
    if shares.get("hardware", 1.0) - shares.get("thermal", 0.0) < thresholds.LIMITER_SHARE:
        shares.pop("hardware", None)  # drivers report a thermal slowdown as a hardware one too
    # Clocks that were set to the top raise their flag as well.
    return {name: share for name, share in shares.items() if name == "thermal" or not at_top(under_top)}


def is_lowered(card: Ratings, limit_w: float | None) -> bool:
    default_w = card.default_power_limit_w
    return bool(limit_w and default_w and limit_w < thresholds.LOWERED_LIMIT * default_w)


def held_by_limit(load: float | None, under_top: float | None, on_chip: bool) -> bool:
    """Return whether the power limit held the clock down.

    It cannot have at the top clock. But only an on-chip clock proves that: the driver's can hide a lower one.
    """
    return (load or 0.0) >= thresholds.CAPPED and not (on_chip and at_top(under_top))


def has_power_to_spare(load: float, most_load: float) -> bool:
    return load < thresholds.FAR_UNDER_LIMIT and most_load < thresholds.CAPPED  # an idle stretch lowers the mean


def low_with_power_to_spare(share_of_top: float, load: float, most_load: float) -> bool:
    return share_of_top < thresholds.NVIDIA_LOW_CLOCK and has_power_to_spare(load, most_load)


def draws_too_much(share_of_top: float, load: float) -> bool:
    """Return whether no card draws that much at such a clock, so that the reading must be stuck."""
    return load > thresholds.POWER_AT_NO_CLOCK + share_of_top


def room_to_top(under_top: float | None, on_chip: bool) -> float:
    """Return the log of the most that the clock could rise."""
    return math.inf if under_top is None else (0 if on_chip else thresholds.NVIDIA_DRIVER_BIAS) - math.log1p(-under_top)


def room_to_limit(
    card: Ratings, power_w: float | None, limit_w: float | None, temp_c: float | None, thermal: bool
) -> float:
    """Return the log of the most that the clock could rise before the default limit holds it, as on a healthy card."""
    default_w = card.default_power_limit_w
    if not (default_w and power_w) or (thermal and temp_c is None):
        return math.inf
    limit_w = limit_w or default_w
    room = thresholds.MOST_CLOCK_PER_POWER * math.log(max(default_w, limit_w) / min(power_w, limit_w))
    if temp_c and thermal:  # a cooler chip also gets more clock from the same power
        room += thresholds.NVIDIA_MOST_CLOCK_PER_C * max(0.0, temp_c - thresholds.NVIDIA_COOL_C)
    return room
