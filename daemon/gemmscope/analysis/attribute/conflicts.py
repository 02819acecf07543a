"""Finds contradictions between two arms' sources of evidence, which make their clocks untrustworthy."""

import math
from enum import Enum, auto

import numpy as np

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.limiter import at_power_limit, held_back, risen
from gemmscope.analysis.measure.arm import DRIVER, ON_CHIP, Arm
from gemmscope.analysis.measure.window import STEADY_WITHIN

_FIXED_RATE = 0.002  # a chip's own clock holds this still only at its top step


class Conflict(Enum):
    CYCLES_AND_DRIVER = auto()  # the two clocks are further apart than a driver errs
    FIXED_COUNTER = auto()  # the cycles run at one rate, though other sources show the clock moving
    STUCK_DRIVER = auto()  # the driver's clock did not fall, though a limiter set in


def _spread(arms: tuple[Arm, Arm], source: str) -> float:
    """Return the range of the log clock over both arms, ignoring outliers."""
    clocks = np.concatenate([x for arm in arms for x in (arm.log_clock(source), *(c for c, _ in arm.points(source)))])
    return float(np.ptp(np.nanquantile(clocks, (0.02, 0.98))))


def _swings(arm: Arm) -> bool:
    """Return whether its time swings as under a power controller."""
    return arm.period_s is not None and arm.swing > 2 * STEADY_WITHIN and (arm.load or 1.0) >= thresholds.NEAR_LIMIT


def conflict(slow: Arm, fast: Arm) -> Conflict | None:
    arms = slow, fast
    if any(arm.clocks_conflict for arm in arms):
        return Conflict.CYCLES_AND_DRIVER
    sources = [source for source in slow.clock_sources if source in fast.clock_sources]
    if not sources or _spread(arms, sources[0]) > _FIXED_RATE:
        fell = DRIVER not in sources[:1] or slow.clock_mhz(DRIVER) < (1 - STEADY_WITHIN) * fast.clock_mhz(DRIVER)
        return None if fell or "thermal" not in risen(slow, fast) else Conflict.STUCK_DRIVER
    # The clock that would be used is constant. The cycles are confirmed only if the driver's clock is constant too.
    confirmed = sources == [ON_CHIP, DRIVER] and _spread(arms, DRIVER) <= thresholds.NVIDIA_DRIVER_NOISE
    throttled = held_back(slow, fast) and slow.time_ns < math.exp(thresholds.MOST_BY_DATA) * fast.time_ns
    # Heat, or a limit that was reached, moves any clock. If neither source shows that, both are stuck.
    forced = "thermal" in risen(slow, fast) or (throttled and at_power_limit(slow))
    if not forced and (confirmed or not (throttled or any(map(_swings, arms)))):
        return None
    return Conflict.FIXED_COUNTER if sources[0] == ON_CHIP else Conflict.STUCK_DRIVER
