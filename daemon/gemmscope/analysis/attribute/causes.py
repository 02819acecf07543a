"""What lowered a clock or added work. The rules decide which of the two a gap is; this names what is behind it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute import rules, traced_rules
from gemmscope.analysis.attribute.gap import Gap, fall
from gemmscope.analysis.attribute.gap_split import Split
from gemmscope.analysis.attribute.grid import Legs, legs
from gemmscope.analysis.attribute.likely import likely
from gemmscope.analysis.attribute.limiter import Limiter, limiter_of
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.attribute.traced_pair import TracedPair
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import Interval
from gemmscope.model.summary import Cause, Verdict

_BY_FACTOR = {"device_name": Cause.DEVICE, "data": Cause.DATA, "regime": Cause.REGIME, "cache": Cause.CACHE}


class Share(StrEnum):
    CLOCK = "clock"
    BEYOND_CAP = "beyond_cap"  # of the clock
    WORK = "work"
    UNSPLIT = "unsplit"  # the clock can be neither blamed nor cleared


@dataclass(frozen=True)
class GapPart:
    cause: Cause
    size: float  # a log ratio of times
    share: Share


def of_clock(gap: Gap[Any], kernel_costs: bool) -> list[Cause]:
    """Return all that may have lowered the clock, the most certain first.

    `kernel_costs` says that the kernel is known to be behind the gap: from interleaving, or from several GPUs.
    """
    signs = gap.signs
    causes = [cause for name, cause in _BY_FACTOR.items() if name in gap.differing]
    # A heavier load reaches the current limit just as it reaches the power limit.
    other_limiter = signs.limiters and not signs.hot and not (causes and signs.limiters == ["current"])
    seen = {
        Cause.HEAT: signs.hot,
        Cause.POWER_CAP: signs.capped,
        Cause.LIMITER: other_limiter and not (kernel_costs and signs.limiters == ["current"]),
        Cause.LOW_CLOCK: signs.near_lower_limit and not signs.capped,
    }
    causes += [cause for cause, shown in seen.items() if shown]
    if causes:
        return causes
    like_card = signs.less_power <= thresholds.CARD_SAME_POWER and (signs.hotter_c or 0.0) < thresholds.CARD_HOTTER_C
    if gap.identity is Identity.CHANGED:
        return [Cause.KERNEL if kernel_costs and like_card else Cause.LOW_CLOCK]
    if gap.heat_inferred:
        return [Cause.HEAT]
    known = all(x.sensed("power_w") for x in (gap.slow, gap.fast)) and signs.hotter_c is not None
    chip = (
        gap.between_cards and gap.identity is Identity.SAME and known and signs.less_power >= -thresholds.CARD_LEAKAGE
    )
    return [Cause.CHIP if chip and like_card else Cause.LOW_CLOCK]


def _of_work(gap: Gap[Any], size: float, library_costs: bool) -> Cause:
    other_kernel = gap.identity is Identity.CHANGED
    if shared := rules.contention(gap):
        # An idle process costs nothing, and another kernel need not cost anything either.
        return Cause.NEIGHBOUR if shared is rules.Reason.NEIGHBOUR and not other_kernel else Cause.UNEXPLAINED
    if gap.waiting and gap.waiting.value > size / 2:
        return Cause.HOST
    if other_kernel and gap.split:
        return Cause.KERNEL
    memory = fall("mem_mhz", gap.slow, gap.fast)
    if (
        memory > thresholds.MEMORY_CLOCK_STEP
        and (1 - (gap.fast.sensed("clock_sensitivity") or 0.0)) * memory > size / 2
    ):
        return Cause.MEMORY_CLOCK
    return Cause.LIBRARY if library_costs else Cause.UNEXPLAINED


def _clock_accounts(gap: Gap[Any], split: Split) -> bool:
    # An observed power limit or heat confirms a drop in the driver's clock, even one within its bias.
    seen = gap.signs.capped or gap.signs.hot
    return rules.clock_accounts(gap, replace(split, drop=Interval.exact(split.drop.value)) if seen else split)


def parts(gap: Gap[Any], usual_gap: float, kernel_costs: bool, library_costs: bool) -> list[GapPart]:
    """Return the gap's parts that matter, the largest first. A lower clock within `usual_gap` needs no cause."""
    split, named = gap.split, []
    more_work = split is not None and split.work.low > gap.margin
    if not split or more_work:
        size = split.work.value if split else gap.time.value
        named.append(GapPart(_of_work(gap, size, library_costs), size, Share.WORK))
    if split and (split.clock.low > gap.margin if more_work else _clock_accounts(gap, split)):
        cause, size = of_clock(gap, kernel_costs)[0], split.clock.value
        own = min(size, thresholds.MOST_CLOCK_PER_POWER * gap.signs.less_power) if cause is Cause.POWER_CAP else size
        by_clock = GapPart(cause, own, Share.CLOCK), GapPart(Cause.LOW_CLOCK, size - own, Share.BEYOND_CAP)
        named += [x for x in by_clock if x.cause not in (Cause.CHIP, Cause.LOW_CLOCK) or x.size > usual_gap]
    return sorted(named, key=lambda part: -part.size) or [GapPart(Cause.UNEXPLAINED, gap.time.value, Share.UNSPLIT)]


@dataclass(frozen=True)
class Attribution:
    pair: Pair
    reason: Reason
    likely: Verdict | None
    limiter: Limiter | None  # with `clock_cause`, None unless the clock cost time, or probably did
    clock_cause: Cause | None
    waited_for_host: bool
    legs: Legs | None


def _limiter(pair: Pair, reason: Reason, leaning: Verdict | None) -> Limiter | None:
    if leaning is Verdict.POWER_MANAGEMENT:
        return pair.limiter or limiter_of(pair.slow, pair.fast)
    if reason.verdict in (Verdict.POWER_MANAGEMENT, Verdict.BOTH):
        return pair.limiter or Limiter("unknown")
    return pair.limiter if pair.split and pair.split.clock.low > pair.margin else None


def _clock_cause(pair: Pair, reason: Reason, limiter: Limiter) -> Cause:
    """Return the one cause of the lower clock, or LOW_CLOCK if several are possible."""
    mostly_clock = pair.split is not None and pair.split.clock.low > pair.time.value / 2
    first, *rivals = of_clock(pair, reason is Reason.KERNEL_ALONE and pair.held_by_own_draw and mostly_clock)
    if first is Cause.DEVICE:
        return first
    if limiter.name == "memory_clock":
        return Cause.MEMORY_CLOCK
    shared_limiter = limiter.name in ("thermal", "hardware", "clock_setting") and not pair.signs.limiters
    return Cause.LOW_CLOCK if rivals or (shared_limiter and first is not Cause.HEAT) else first


def attribute(pair: Pair, arms: Sequence[Arm] = ()) -> Attribution:
    """Judge a pair. `arms` are the others of its problem, among which a grid may separate kernel and data."""
    reason = traced_rules.judge(pair) if isinstance(pair, TracedPair) else rules.judge(pair, arms)
    leaning = traced_rules.likely(pair, reason) if isinstance(pair, TracedPair) else likely(pair, reason)
    limiter = _limiter(pair, reason, leaning)
    waited = pair.time.beyond(pair.margin) and rules.launch(pair) is not None
    cause = _clock_cause(pair, reason, limiter) if limiter else None
    return Attribution(pair, reason, leaning, limiter, cause, waited, legs(pair, arms))
