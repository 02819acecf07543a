"""The likely cause of an inconclusive gap: the verdict of what is probably its largest part."""

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.limiter import at_power_limit, held_back
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.identity import Identity
from gemmscope.model.summary import Verdict

_LONE_GAP = 0.05  # without an interval, or without a known reason, a smaller gap is too easily chance


def _stands_out(pair: Pair) -> bool:
    return pair.time.value > max(_LONE_GAP, 2 * pair.margin)


def _by_clock(pair: Pair) -> bool:
    """Return whether the clock could be most of the gap, and something besides its reading says that it fell."""
    split, half = pair.split, pair.time.value / 2
    if not split:
        follows = (pair.slow.reuse or 0.0) >= thresholds.COMPUTE_BOUND_REUSE
        return follows and held_back(pair.slow, pair.fast) and pair.time.value < thresholds.MOST_BY_DATA
    if split.drop.value <= 0 or split.sensitivity.high * split.drop.high < half:
        return False
    if not split.shown and (pair.slow.reuse or thresholds.BALANCED_REUSE) < thresholds.MEMORY_BOUND_REUSE:
        return split.clock.value >= half
    if pair.clock_reasons or held_back(pair.slow, pair.fast):
        # The driver's bias can hide most of a fall, but some sensor must show one: other data alone is no sign.
        shown = held_back(pair.slow, pair.fast) or at_power_limit(pair.slow) or split.drop.value >= half / 2
        return (split.source_bias > 0 and shown) or split.clock.value >= half
    matches = split.sensitivity.high * split.drop.value >= half and _stands_out(pair)
    return matches and (at_power_limit(pair.slow) or pair.slow.load is None) and not pair.data_known


def _by_work(pair: Pair) -> bool:
    """Return whether most of the gap is work, at face value, with no known reason for a lower clock."""
    if not pair.split or pair.clock_reasons or held_back(pair.slow, pair.fast) or not pair.data_known:
        return False
    return pair.split.sensitivity.high * pair.split.drop.value < pair.time.value / 2


def likely(pair: Pair, reason: Reason) -> Verdict | None:
    """Return None for a decided pair, and where the evidence does not lean."""
    if reason.verdict is not Verdict.INCONCLUSIVE or reason in (Reason.MIXED_KERNELS, Reason.KERNEL_MINOR):
        return None
    if reason is Reason.ACROSS_MARGIN and pair.time.value <= pair.margin:
        return Verdict.NO_DIFFERENCE if pair.time.reach <= 2 * pair.margin else None
    if not _stands_out(pair) if reason is Reason.ONE_TRIAL else pair.time.low <= 0:
        return None
    if pair.identity is Identity.MIXED or pair.extra_neighbours is None or reason is Reason.HOST_UNCLEAR:
        return None
    if pair.extra_neighbours >= thresholds.NEIGHBOUR_STEP:
        return None if pair.identity is Identity.CHANGED or pair.differing else Verdict.CONTENTION
    if reason is Reason.NEIGHBOUR_UNCLEAR:
        return None
    if pair.work_reasons or (pair.waiting and pair.waiting.value > thresholds.MINOR_SHARE * pair.time.value):
        return None
    if pair.identity is Identity.CHANGED:
        return Verdict.KERNEL_SELECTION if _by_work(pair) else None
    if _by_clock(pair):
        return Verdict.POWER_MANAGEMENT
    return Verdict.OTHER_WORK if _by_work(pair) and pair.identity is Identity.SAME else None
