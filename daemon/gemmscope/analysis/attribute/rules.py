"""The decision rules, in their order. docs/rules.md states each reason for users."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.differences import WORKLOAD
from gemmscope.analysis.attribute.gap import Gap
from gemmscope.analysis.attribute.gap_split import Split, interleaved, may_wait_for_memory
from gemmscope.analysis.attribute.grid import Legs, legs
from gemmscope.analysis.attribute.limiter import held_back
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure import sensitivity
from gemmscope.analysis.measure.arm import DRIVER, ON_CHIP, Arm
from gemmscope.analysis.measure.interval import Interval, mean
from gemmscope.model.summary import Verdict
from gemmscope.worker.protocol import BLOCKING


class Reason(Enum):
    WITHIN_MARGIN = "within_margin", Verdict.NO_DIFFERENCE
    ONE_TRIAL = "one_trial", Verdict.INCONCLUSIVE
    ACROSS_MARGIN = "across_margin", Verdict.INCONCLUSIVE
    NEIGHBOUR = "neighbour", Verdict.CONTENTION
    NEIGHBOUR_UNCLEAR = "neighbour_unclear", Verdict.INCONCLUSIVE
    GPU_IDLE = "gpu_idle", Verdict.LAUNCH_OVERHEAD
    HOST_BUSY = "host_busy", Verdict.LAUNCH_OVERHEAD
    HOST_UNCLEAR = "host_unclear", Verdict.INCONCLUSIVE
    MIXED_KERNELS = "mixed_kernels", Verdict.INCONCLUSIVE
    KERNEL_MINOR = "kernel_minor", Verdict.INCONCLUSIVE
    KERNEL_ALONE = "kernel_alone", Verdict.KERNEL_SELECTION
    KERNEL_WORK = "kernel_work", Verdict.KERNEL_SELECTION
    KERNEL_AND_CLOCK = "kernel_and_clock", Verdict.BOTH
    CONFOUNDED = "confounded", Verdict.INCONCLUSIVE
    GRID_BOTH = "grid_both", Verdict.BOTH
    GRID_KERNEL = "grid_kernel", Verdict.KERNEL_SELECTION
    GRID_CLOCK = "grid_clock", Verdict.POWER_MANAGEMENT
    GRID_WORK = "grid_work", Verdict.OTHER_WORK
    GRID_UNCLEAR = "grid_unclear", Verdict.INCONCLUSIVE
    NO_CLOCK = "no_clock", Verdict.INCONCLUSIVE
    WORK = "work", Verdict.OTHER_WORK
    CLOCK = "clock", Verdict.POWER_MANAGEMENT
    CLOCK_UNPROVEN = "clock_unproven", Verdict.INCONCLUSIVE
    # Only traced_rules.py gives these.
    ONE_STEP = "one_step", Verdict.INCONCLUSIVE
    OTHER_CARD = "other_card", Verdict.INCONCLUSIVE
    ADDED_WORK = "added_work", Verdict.OTHER_WORK
    COLLECTIVES = "collectives", Verdict.INCONCLUSIVE
    IDLE_THOUGH_QUEUED = "idle_though_queued", Verdict.INCONCLUSIVE
    HOST_BOUND = "host_bound", Verdict.INCONCLUSIVE
    STEP_UNCLEAR = "step_unclear", Verdict.INCONCLUSIVE
    NOT_IN_TRACES = "not_in_traces", Verdict.INCONCLUSIVE

    def __init__(self, code: str, verdict: Verdict) -> None:
        self.code, self.verdict = code, verdict


def judge(pair: Pair, arms: Sequence[Arm] = ()) -> Reason:
    """Return the first rule that applies. `arms` are the other arms of the problem, which may form a grid."""
    if pair.time.reach <= pair.margin:
        return Reason.WITHIN_MARGIN
    if min(len(pair.slow.trials), len(pair.fast.trials)) < 2:
        return Reason.ONE_TRIAL
    if not pair.time.beyond(pair.margin):
        return Reason.ACROSS_MARGIN
    if reason := contention(pair) or launch(pair):
        return reason
    if pair.identity is Identity.MIXED:
        return Reason.MIXED_KERNELS
    if pair.identity is Identity.CHANGED:
        return _other_kernel(pair, arms)
    return _same_kernel(pair)


def contention(pair: Gap[Any]) -> Reason | None:
    # A neighbour costs time slices, which count as work. An idle one costs nothing.
    extra, split = pair.extra_neighbours, pair.split
    if extra is not None and extra < thresholds.NEIGHBOUR_STEP:
        return None
    if split and split.work.low <= pair.margin and clock_accounts(pair, split):
        return None
    borne_out = split.work.low > pair.margin if split else not pair.differing and pair.identity is not Identity.CHANGED
    return Reason.NEIGHBOUR if extra and borne_out else Reason.NEIGHBOUR_UNCLEAR


def launch(pair: Pair) -> Reason | None:
    slow_queueing, fast_queueing = (mean(arm.share("enqueue_ns")) for arm in (pair.slow, pair.fast))
    host_busy = (slow_queueing or 0.0) > thresholds.HOST_QUEUEING
    if pair.slow.level("launch") == BLOCKING and not (pair.split and pair.split.work.low <= pair.margin):
        return Reason.HOST_UNCLEAR  # the GPU's idle time looks like work
    if pair.waiting:
        if pair.waiting.low > max(pair.margin, thresholds.MINOR_SHARE * pair.time.value):
            # A stated time may or may not hold the waiting that the driver saw. Nor does the driver's reading alone,
            # which may be out of step, outweigh another kernel.
            rival = pair.identity is Identity.CHANGED and not (pair.slow.evidence.steady_loop or pair.change_is_minor)
            return Reason.GPU_IDLE if pair.slow.evidence.holds_waiting and not rival else Reason.HOST_UNCLEAR
        # A GPU that idles behind a busy host runs at the host's pace, whatever else changed.
        if host_busy and (mean(pair.slow.share("gpu_busy_ns")) or 1.0) < thresholds.GPU_BUSY:
            return Reason.GPU_IDLE if pair.waiting.value > 0 else Reason.HOST_UNCLEAR
        return None
    # A full queue also keeps the host busy, so this weaker sign needs the GPU's own explanations out of the way.
    if not host_busy or fast_queueing is None or fast_queueing > thresholds.HOST_FREE:
        return None
    if split := pair.split:
        slope = sensitivity.slope(pair.slow.points(split.source), split.source == ON_CHIP)
        if split.work.low <= pair.margin or (slope and slope.sensitivity.low > 0.5):
            return None
    clear = pair.identity is not Identity.CHANGED and (split or pair.differing == ["launch"])
    return Reason.HOST_BUSY if clear else Reason.HOST_UNCLEAR


def _shown_clock_effect(pair: Gap[Any], split: Split) -> float:
    """Return what there is evidence that the clocks did to the slower side's time. It may be negative."""
    core = split.shown * split.drop.value if split.drop.beyond(0) else 0.0
    reuse = pair.slow.reuse
    memory_bound = split.sensitivity.high < 0.5 or (reuse is not None and reuse < thresholds.MEMORY_BOUND_REUSE)
    return core + (split.memory_drop * (1 - split.sensitivity.value) if memory_bound else 0.0)


def clock_accounts(pair: Gap[Any], split: Split) -> bool:
    gap = pair.time.value
    # The highest sensitivity is the benefit of a doubt, which a shape that may wait for the memory does not get alone.
    if may_wait_for_memory(pair.slow) and split.work.value > max(pair.margin, thresholds.MINOR_SHARE * gap):
        return False
    left_over = gap - split.at_face_value.high
    return _shown_clock_effect(pair, split) >= gap / 2 and left_over <= max(
        pair.margin, thresholds.MINOR_SHARE / 2 * gap
    )


def _leaves_no_room(pair: Pair, split: Split) -> bool:
    """Return whether other work on top of the clock's part is improbable."""
    gap, waits = pair.time.value, may_wait_for_memory(pair.slow)
    if split.memory_drop and abs(split.drop.value) <= pair.margin:
        return abs(split.work.value) <= pair.margin  # the driver reads the memory's clock exactly
    if split.source == ON_CHIP:
        most = max(3 * pair.margin, thresholds.HIDDEN_WORK_SHARE * gap)
        return not waits or (split.work.high <= most and split.work.value <= max(pair.margin, gap / 8))
    # The driver's error differs between loads. So its clock must match the gap, and another sensor must confirm it.
    matches = split.work.value <= 0 if waits else split.sensitivity.high * split.drop.value <= gap + 2 * pair.margin
    # Allowing for the gap's own noise here would add as many wrong verdicts as right ones.
    return matches and gap <= split.at_face_value.high and held_back(pair.slow, pair.fast)


def readings_may_be_swapped(pair: Pair, split: Split) -> bool:
    """Return whether other data seems to add work, by a driver's clock that is higher in the slower arm.

    A sparse log that is out of step by a trial reads so, and cannot be aligned.
    """
    backwards = split.drop.value < -pair.margin and split.work.low > 0
    return split.source == DRIVER and pair.differing == ["data"] and backwards


def _same_kernel(pair: Pair) -> Reason:
    if not (split := pair.split):
        return Reason.NO_CLOCK
    if readings_may_be_swapped(pair, split):
        return Reason.CLOCK_UNPROVEN
    if split.work.low > pair.margin or (split.work.low > 0 and split.clock.high < pair.time.value / 2):
        # Telemetry that is out of step, unnoticed, would put the neighbour at the wrong time.
        return Reason.NEIGHBOUR_UNCLEAR if pair.neighbour_unplaced else Reason.WORK
    # More work to do would explain the gap as well as the clock does.
    accounts = clock_accounts(pair, split) and _leaves_no_room(pair, split) and WORKLOAD not in pair.differing
    return Reason.CLOCK if accounts else Reason.CLOCK_UNPROVEN


def _clock_unexplained(pair: Pair) -> bool:
    """Return whether most of the gap is clock, with no sign that the slower kernel's own draw lowered it."""
    if not pair.split or pair.split.clock.value <= pair.time.value / 2 or pair.held_by_own_draw:
        return False
    # Where the rest is known to be equal, or no sensor speaks against it, interleaving leaves only the kernel.
    unopposed = pair.slow.sensed("power_w") is None and pair.slow.sensed("limited") is None
    return not (interleaved(pair.slow, pair.fast) and (unopposed or pair.slow.levels("setup")))


def _other_kernel(pair: Pair, arms: Sequence[Arm]) -> Reason:
    if pair.change_is_minor:
        return Reason.KERNEL_MINOR
    if steps := legs(pair, arms):
        return _by_grid(pair, steps)
    if pair.data_known and not pair.clock_reasons and not pair.work_reasons:
        return Reason.CONFOUNDED if _clock_unexplained(pair) else Reason.KERNEL_ALONE
    split = pair.split
    if not (pair.slow.evidence.steady_loop or split or pair.work_reasons or set(pair.clock_reasons) - {"data"}):
        beyond_data = pair.time.low > thresholds.MOST_BY_DATA and interleaved(pair.slow, pair.fast)
        return Reason.KERNEL_WORK if beyond_data else Reason.CONFOUNDED
    if pair.work_reasons or not split or not split.work.beyond(pair.margin):
        return Reason.CONFOUNDED
    if pair.clock_reasons and abs(_shown_clock_effect(pair, split)) > pair.margin:
        return Reason.KERNEL_AND_CLOCK
    clock_is_minor = split.at_face_value.high <= max(pair.margin, thresholds.MINOR_SHARE * pair.time.value)
    return (
        Reason.KERNEL_WORK if split.work.low > 0 and (clock_is_minor or not pair.clock_reasons) else Reason.CONFOUNDED
    )


def _by_grid(pair: Pair, steps: Legs) -> Reason:
    def minor(intervals: Sequence[Interval]) -> bool:
        return all(
            interval.reach <= max(pair.margin, thresholds.MINOR_SHARE * pair.time.value) for interval in intervals
        )

    kernel_moves = any(judge(leg).verdict is Verdict.KERNEL_SELECTION for leg in steps.kernel)
    others = {judge(leg).verdict for leg in steps.other}
    if kernel_moves:
        if Verdict.POWER_MANAGEMENT in others:
            return Reason.GRID_BOTH
        settled = Verdict.INCONCLUSIVE not in others or minor([leg.time for leg in steps.other])
        return Reason.GRID_KERNEL if settled else Reason.GRID_UNCLEAR
    if not minor([leg.time for leg in steps.kernel]):
        return Reason.GRID_UNCLEAR
    if Verdict.OTHER_WORK in others:
        return Reason.GRID_WORK
    return Reason.GRID_CLOCK if Verdict.POWER_MANAGEMENT in others else Reason.GRID_UNCLEAR


def follows_the_driver(pair: Pair) -> bool:
    """Return whether the time follows the driver's clock as read. More work would have to match that by chance."""
    if not (split := pair.split) or pair.identity is not Identity.SAME or pair.work_reasons:
        return False
    left_over = pair.time.value - split.sensitivity.high * split.drop.value
    return split.source == DRIVER and split.shown >= 0.5 and split.drop.value > 0 and abs(left_over) <= pair.margin / 2


def clock_hides_work(pair: Pair, reason: Reason) -> bool:
    """Return whether the work changed, though the time does not show it."""
    unseen = reason in (Reason.WITHIN_MARGIN, Reason.ACROSS_MARGIN)
    return unseen and pair.split is not None and pair.split.work.beyond(pair.margin)
