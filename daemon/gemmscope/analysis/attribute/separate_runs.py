"""Two arms of separate runs. They were not interleaved, so heat or a power limit may explain a gap too."""

import copy
import math
from functools import cached_property

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.pair import POWER_LIMIT, Pair
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import mean
from gemmscope.model.recording import CPU


def drift_of(arm: Arm) -> float:
    """Return how far its time may move from run to run with nothing changed."""
    by_host = arm.level("device") == CPU or not arm.on_gpu or arm.evidence.holds_all_calls
    return (
        thresholds.HOST_DRIFT
        if by_host or (mean(arm.busy_share()) or 1.0) < thresholds.GPU_BUSY
        else thresholds.NVIDIA_DRIFT
    )


class SeparatePair(Pair):
    def __init__(self, arms: tuple[Arm, Arm], names: tuple[str, str], margin: float, drift: float | None) -> None:
        first, second = map(copy.copy, arms)
        first.name, second.name = names
        first.run_drift = second.run_drift = drift
        first.group = second.group = second.group if second.problem else first.group
        super().__init__(first, second, margin)

    @cached_property
    def heat_inferred(self) -> bool:
        """Whether the arm with the lower clock ran hotter, and not through its own draw."""
        if not self.split or (drop := abs(self.split.drop.value)) <= self.margin / 2:
            return False
        # Where no kernel was seen, a few degrees must not excuse any fall of the clock.
        needed_c = drop / thresholds.NVIDIA_MOST_CLOCK_PER_C if self.identity is Identity.UNKNOWN else 0.0
        hotter = (self.signs.hotter_c or 0.0) >= max(thresholds.NVIDIA_WARMER_C, needed_c)
        return hotter and self.signs.less_power >= -math.log(thresholds.MORE_POWER)

    @cached_property
    def clock_reasons(self) -> list[str]:
        reasons = [x for x in super().clock_reasons if x != POWER_LIMIT or self._a_limit_binds]
        return [*reasons, "temperature"] if self.heat_inferred else reasons

    @property
    def _a_limit_binds(self) -> bool:
        # A lower limit moves no clock until the GPU reaches it, and never raises one.
        lower = min(self.baseline, self.candidate, key=lambda arm: arm.sensed("power_limit_w") or 0.0)
        if self.split and self.identity is not Identity.CHANGED and lower is not self.by_clock[0]:
            return False
        return lower.load is None or lower.load >= thresholds.NEAR_LIMIT
