"""Two arms side by side: what differed between them, and how their gap splits."""

import math
from functools import cached_property

import numpy as np

from gemmscope.analysis.attribute import gap_split
from gemmscope.analysis.attribute.conflicts import Conflict, conflict
from gemmscope.analysis.attribute.differences import WORKLOAD, Contrast, contrast, differing, identity_of
from gemmscope.analysis.attribute.gap import Gap, fall
from gemmscope.analysis.attribute.limiter import Limiter, limiter_of
from gemmscope.analysis.identity import Identity, LoggedKernel
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import Interval, difference, mean
from gemmscope.analysis.thresholds import LIMITER_SHARE, NEIGHBOUR_STEP, NVIDIA_WORK_OVER_IDLE
from gemmscope.model.factors import factor

POWER_LIMIT = "power limit"


class Pair(Gap[Arm]):
    """A baseline and a candidate. A faster candidate is judged like a slower one."""

    def __init__(self, baseline: Arm, candidate: Arm, margin: float, kernels: Identity | None = None) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.margin = math.log1p(margin)
        self.fast, self.slow = sorted((baseline, candidate), key=lambda arm: arm.time_ns)
        self.time = gap_split.time_ratio(self.slow, self.fast)
        self.identity = kernels or identity_of(baseline, candidate)  # a caller may know more than the arms show
        self.differing = differing(baseline, candidate)
        self.data_known = bool(baseline.levels("data") and candidate.levels("data"))

    def as_candidate(self, interval: Interval) -> Interval:
        return interval if self.slow is self.candidate else -interval

    @property
    def work_reasons(self) -> list[str]:
        """What, besides the kernel, may have changed the work."""
        return [name for name in self.differing if name == WORKLOAD or factor(name).moves_work]

    @cached_property
    def logged(self) -> Contrast:
        return contrast(self.baseline, self.candidate)

    def changed_kernels(self, arm: Arm) -> set[LoggedKernel]:
        """Return what that arm logged on the shapes whose kernel changed."""
        return {x for site in self.logged.changed for pick in arm.log.picks.get(site, []) for x in pick}

    @property
    def tf32_arm(self) -> Arm | None:
        """The arm that ran those shapes in TF32, if only one did."""
        using = [arm for arm in (self.slow, self.fast) if any(x.tf32 for x in self.changed_kernels(arm))]
        return using[0] if len(using) == 1 else None

    @property
    def change_is_minor(self) -> bool:
        """Whether another kernel was logged, but on shapes that are too light to make half of the gap."""
        if not self.logged.changed or self.slow.levels("kernel_asked"):
            return False
        return not self.slow.log.can_cost(self.logged.changed, -math.expm1(-self.time.value) / 2, self.slow.length_s)

    @cached_property
    def conflict(self) -> Conflict | None:
        return conflict(self.slow, self.fast)

    @cached_property
    def extra_neighbours(self) -> float | None:
        # Where the sensors count neighbours but missed an arm, there may have been one.
        missed = any(arm.evidence.steady_loop and arm.unsensed("other_processes") for arm in (self.slow, self.fast))
        # One that was seen in the faster arm while the slower looks idle may have been put at the wrong time.
        misplaced = self._slow_drew_far_less and (self.fast.sensed("other_processes") or 0.0) >= NEIGHBOUR_STEP
        return None if missed or (misplaced and self._neighbours_vary) else super().extra_neighbours

    @property
    def _neighbours_vary(self) -> bool:
        return any((arm.sensed("other_processes") or 0.0) < 1 - NEIGHBOUR_STEP for arm in (self.slow, self.fast))

    @property
    def neighbour_unplaced(self) -> bool:
        """Whether a neighbour came or went, and did not keep to one arm's trials."""
        shares = [arm.sensed("other_processes") or 0.0 for arm in (self.slow, self.fast)]
        placed = max(shares) >= 1 - NEIGHBOUR_STEP and not self._slow_drew_far_less
        return self.slow.evidence.steady_loop and self.slow.neighbour_came_or_went and not placed

    @property
    def _slow_drew_far_less(self) -> bool:
        return fall("power_w", self.slow, self.fast) > math.log(NVIDIA_WORK_OVER_IDLE)

    @cached_property
    def split(self) -> gap_split.Split | None:
        if self.conflict:
            return None
        return gap_split.split_gap(self.slow, self.fast, self.identity is not Identity.CHANGED, self.margin)

    @cached_property
    def limiter(self) -> Limiter | None:
        """What held the lower clock down, if a clock differed."""
        if not (split := self.split):
            return None
        core = split.sensitivity.value * split.drop.value
        if abs(split.clock.value - core) > max(abs(core), self.margin):
            return Limiter("memory_clock")
        if abs(split.drop.value) <= self.margin:
            return None
        return limiter_of(*self.by_clock)

    @property
    def neighbours_unseen(self) -> bool:
        """Whether the GPU's sensors list no processes. Another process's time slices would then look like work."""
        return self.slow.sensed("core_mhz") is not None and self.slow.sensed("other_processes") is None

    @property
    def held_by_own_draw(self) -> bool:
        """Whether the power or the current that an arm drew held its clock down."""
        return self.limiter is not None and self.limiter.name in ("power", "current")

    @cached_property
    def clock_reasons(self) -> list[str]:
        """What, besides the kernel, may have moved the clock."""
        reasons = [name for name in self.differing if name != WORKLOAD and factor(name).moves_clock]
        slow_w, fast_w = self.slow.sensed("power_limit_w"), self.fast.sensed("power_limit_w")
        if slow_w and fast_w and abs(math.log(slow_w / fast_w)) > self.margin:
            reasons.append(POWER_LIMIT)
        if self.split and self.split.memory_drop:
            reasons.append("memory clock")
        for name in ("thermal", "hardware", "clock_setting"):
            rise = (self.slow.sensed(name) or 0.0) - (self.fast.sensed(name) or 0.0)
            # One that rose where the clock was higher did not lower it.
            if abs(rise) >= LIMITER_SHARE and not (self.split and rise * self.split.drop.value < 0):
                reasons.append(f"{name.replace('_', ' ')} limiter")
        return reasons

    @cached_property
    def waiting(self) -> Interval | None:
        shares = [arm.busy_share() for arm in (self.fast, self.slow)]
        if any(not mean(share) for share in shares):
            return None
        fast, slow = (np.log(np.clip(share, 1e-6, 1)) for share in shares)
        return difference(fast, slow)
