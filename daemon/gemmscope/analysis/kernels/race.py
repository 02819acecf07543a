"""Which kernels are worth a sustained trial, and which are worth another."""

import math
from collections.abc import Sequence

import numpy as np

from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.identity import KernelSet, surely_same
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.window import STEADY_WITHIN, Timeline
from gemmscope.analysis.thresholds import LIMITER_SHARE, NEAR_LIMIT, NVIDIA_SCREEN_BAND
from gemmscope.model.run_meta import ScreenedKernel

DEFAULT = "default"
BURST, RACE = "burst", "race"  # the parts of a tuning run; its final has no name

_LOST_AT_ONCE = math.log(1.03)  # several times the scatter of one trial
_SHORT_TRIAL_S = 0.5
_USUAL_PERIOD_S = 1.0


def contenders(screened: Sequence[ScreenedKernel]) -> list[str]:
    """Return the right kernels that nothing beats by more than the band, the best first, without the default.

    The clock moves during a screen. That distorts the time of a compute-bound kernel, and the cycles of a memory-bound
    one. The true ratio of two kernels lies between their two ratios, so only the smaller one counts against a kernel.
    """
    default = KernelSet.of(screened[0].kernel, screened[0].solution)
    right = [x for x in screened[1:] if x.correct and not surely_same(KernelSet.of(x.kernel, x.solution), default)]
    keys = ("cycles", "time_us") if all(entry.cycles for entry in right) else ("time_us",)
    costs = np.array([[getattr(entry, key) for key in keys] for entry in right])
    behind = [((cost / costs).min(axis=1).max(), cost[0], x.id) for cost, x in zip(costs, right, strict=True)]
    return [key for ratio, _, key in sorted(behind) if ratio <= NVIDIA_SCREEN_BAND]


def trial_length_s(probe: Arm, timeline: Timeline) -> float:
    """Return a race trial's length: a lead-in and one period of the controller, or far less at a steady pace."""
    power_w, limit_w = probe.sensed("power_w"), probe.sensed("power_limit_w")
    limited = (probe.sensed("limited") or 0) >= LIMITER_SHARE or (power_w or 0) >= NEAR_LIMIT * (limit_w or math.inf)
    # The first step is a race trial's lead-in.
    paces = timeline.means(0, min(_SHORT_TRIAL_S / 3, timeline.length_s / 3))[1:]
    if not limited and np.ptp(paces) < 4 * STEADY_WITHIN:
        return _SHORT_TRIAL_S
    return 1.5 * (probe.period_s or _USUAL_PERIOD_S)


def survivors(arms: Sequence[Arm], margin: float) -> list[str]:
    """Return the correct arms that have not clearly lost, the fastest first. All ran the same rounds."""
    ranked = sorted((arm for arm in arms if not arm.failed), key=lambda arm: arm.time_ns)
    gaps = [(arm, Pair(ranked[0], arm, margin).time) for arm in ranked]
    return [arm.level("kernel_asked") for arm, gap in gaps if gap.low <= 0 and gap.value < _LOST_AT_ONCE]
