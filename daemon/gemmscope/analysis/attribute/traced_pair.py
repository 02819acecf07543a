"""Two arms with traces. Their gap splits kernel by kernel."""

import math
from functools import cached_property

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.differences import WORKLOAD
from gemmscope.analysis.attribute.gap_split import Split
from gemmscope.analysis.attribute.kernel_clock import ClockProof
from gemmscope.analysis.attribute.separate_runs import SeparatePair
from gemmscope.analysis.attribute.step_account import Effect, StepAccount, Term
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import Interval
from gemmscope.analysis.measure.programs import steps_in_time
from gemmscope.model.summary import PartKind


class TracedPair(SeparatePair):
    def __init__(self, arms: tuple[Arm, Arm], names: tuple[str, str], margin: float, drift: float | None) -> None:
        """`drift` is None for programs whose timed launches were interleaved."""
        super().__init__(arms, names, margin, drift)
        self.steps = steps = StepAccount(self.baseline, self.candidate, other_card="device_name" in self.differing)
        if any(arm.evidence.traced for arm in arms):
            half_width = math.hypot(
                math.hypot(steps.noise_ns, steps.phase_ns, steps.timed_ns) / self.slow_step_ns, drift or 0
            )
            self.time = Interval.exact(math.log(self.slow.time_ns / self.fast.time_ns)).widened(half_width)
        named = [x for x in steps.effects if abs(x.own_ns.value) >= thresholds.NAMED_SHARE * steps.step_ns]
        # A minor swap beside other changes must not stand for them all.
        swapped_ns, other_ns = (sum(abs(x.own_ns.value) for x in named if x.row.swapped is y) for y in (True, False))
        self.identity = Identity.CHANGED if swapped_ns > other_ns else Identity.SAME
        self.differing = [x for x in self.differing if x != "device"]  # a profiler's number says nothing of the card
        if any(x.row.resized or x.part is PartKind.ADDED_WORK for x in named):
            self.differing = [*self.differing, WORKLOAD]

    @property
    def slow_step_ns(self) -> float:
        return self.slow.time_ns / self.steps.in_time

    def as_slower(self, ns: Interval) -> Interval:
        """Return a change of the baseline's step as a log factor of the slower arm over the faster."""
        ends = (math.log(max(1e-6, 1 + x / self.steps.step_ns)) for x in (ns.value, ns.low, ns.high))
        return self.as_candidate(Interval(*ends))

    @cached_property
    def leading(self) -> list[tuple[PartKind, Interval]]:
        """The parts that made the slower arm slower, in nanoseconds, the largest first."""
        parts = ((part, self.as_candidate(ns)) for part, ns in self.steps.parts.items())
        return [(part, ns) for part, ns in parts if ns.value > 0]

    def largest(self, part: PartKind) -> Term:
        """Return the piece of a leading part that did most to the slower arm."""
        return max((x for x in self.steps.terms if x.part is part), key=lambda x: self.as_candidate(x.ns).value)

    @property
    def costliest(self) -> list[Effect]:
        """The kernels that cost the slower arm time, the costliest first."""
        costs = {at: self.as_candidate(x.own_ns).value for at, x in enumerate(self.steps.effects)}
        return [self.steps.effects[at] for at in sorted(costs, key=lambda at: -costs[at]) if costs[at] > 0]

    @cached_property
    def split(self) -> Split | None:
        steps, clock = self.steps, self.steps.clock
        if not clock.seen:
            return None
        work, drop = self.as_slower(steps.work_ns), self.as_candidate(clock.stretch)
        if clock.proof is not ClockProof.CONFIRMED:  # so what it seems to have done may be work too
            work = work.spanning(Interval.exact(self.time.value))
        by_clock = (Interval.exact(self.time.value) + -work).widened(steps.phase_ns / self.slow_step_ns)
        share = min(1.0, max(0.0, by_clock.value / drop.value)) if drop.value else 0.0
        shown = share if clock.proof is ClockProof.CONFIRMED else 0.0
        memory_drop = self.as_candidate(Interval.exact(steps.memory_stretch)).value
        return Split(
            steps.gauge.source, by_clock, work, drop, memory_drop, Interval.exact(share), shown, "measured", by_clock, 0
        )


def separate_pair(arms: tuple[Arm, Arm], names: tuple[str, str], margin: float, drift: float) -> SeparatePair:
    """Return the pair of two arms that were not interleaved, with the account of their kernels if both were traced."""
    if all(arm.profile for arm in arms) and steps_in_time(*arms):
        return TracedPair(arms, names, margin, drift)
    pair = SeparatePair(arms, names, margin, drift)
    for arm in (x for x in (pair.baseline, pair.candidate) if x.traced):
        arm.profile = None  # of its own copy
    return pair
