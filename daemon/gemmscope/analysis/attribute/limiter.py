"""Why one arm's clock was lower than another's."""

from dataclasses import dataclass

from gemmscope.analysis.measure.arm import Arm, Side
from gemmscope.analysis.measure.sensors import LIMITERS
from gemmscope.analysis.thresholds import CAPPED, LIMITER_SHARE, NEAR_LIMIT, NVIDIA_AT_LIMIT, NVIDIA_OVER_LIMIT

_RAMP = 0.02


@dataclass(frozen=True)
class Limiter:
    name: str
    share: float | None = None  # of the time; None where it is inferred and not reported
    rose: bool = False  # over the other arm's share


def at_power_limit(arm: Arm) -> bool:
    return (arm.load or 0.0) >= NVIDIA_AT_LIMIT


def active(side: Side) -> dict[str, float]:
    """Return the limiters that it reported, and their shares of the time."""
    return {name: share for name in LIMITERS if (share := side.sensed(name) or 0.0) >= LIMITER_SHARE}


def risen(low: Side, high: Side) -> dict[str, float]:
    """Return the limiters that `low` reported more than `high`, and by how much."""
    rises = {name: share - (high.sensed(name) or 0.0) for name, share in active(low).items()}
    return {name: rise for name, rise in rises.items() if rise >= LIMITER_SHARE}


def held_back(slow: Arm, fast: Arm) -> bool:
    """Return whether power, a limit or a limiter shows, apart from any clock, that the slower arm was throttled."""
    slow_w, fast_w, limit_w = slow.sensed("power_w"), fast.sensed("power_w"), slow.sensed("power_limit_w")
    if risen(slow, fast):
        return True
    if not (slow_w and fast_w):
        return False
    if not limit_w:
        return fast_w < NEAR_LIMIT * slow_w
    reached = at_power_limit(slow) and fast_w < NEAR_LIMIT * limit_w
    return reached or (slow_w >= CAPPED * limit_w and fast_w > NVIDIA_OVER_LIMIT * limit_w)


def limiter_of(low: Arm, high: Arm) -> Limiter:
    shares, rises = active(low), risen(low, high)
    if (low.load or 1.0) < NEAR_LIMIT and high.sensed("power") is None:
        rises.pop("power", None)  # the other arm, which has no readings, may have had it too
    # A flag that both arms show can be set all day, so one that only the lower arm shows comes first.
    if rises:
        # Drivers report a thermal slowdown as a hardware one too; among equals, the order is most specific first.
        name = next(name for name in rises if rises[name] >= max(rises.values()) - LIMITER_SHARE)
        return Limiter(name, shares[name], rose=True)
    if at_power_limit(low):
        return Limiter("power", shares.get("power"))
    if (low.load or 1.0) < NEAR_LIMIT:
        shares.pop("power", None)  # an H100 sets it at two thirds of its limit, in both arms
    if shares:
        name = next(iter(shares))
        return Limiter(name, shares[name])
    return Limiter("ramp" if low.drift < -_RAMP else "unknown")
