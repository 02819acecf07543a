"""The decision rules for two traced arms: the largest part gives the verdict, if it is sure."""

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.kernel_clock import ClockProof, log_ratio
from gemmscope.analysis.attribute.limiter import held_back
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.attribute.step_account import Beside, Effect
from gemmscope.analysis.attribute.traced_pair import TracedPair
from gemmscope.analysis.measure.steps import FoundBy
from gemmscope.model.summary import PartKind, Verdict

_VERDICTS = {
    PartKind.CLOCK: Verdict.POWER_MANAGEMENT,
    PartKind.KERNEL_SELECTION: Verdict.KERNEL_SELECTION,
    PartKind.ADDED_WORK: Verdict.OTHER_WORK,
    PartKind.OTHER_WORK: Verdict.OTHER_WORK,
    PartKind.IDLE: Verdict.LAUNCH_OVERHEAD,
}
_BESIDE: dict[object, Reason] = {Beside.COLLECTIVES: Reason.COLLECTIVES, Beside.UNTRACED: Reason.NOT_IN_TRACES}
_SAME_RATIO = 0.02
_NO_LEANING = (
    *(Reason.NEIGHBOUR_UNCLEAR, Reason.HOST_UNCLEAR),
    *(Reason.IDLE_THOUGH_QUEUED, Reason.HOST_BOUND, Reason.STEP_UNCLEAR),
)
SEEN_IN_KERNELS = (PartKind.KERNEL_SELECTION, PartKind.ADDED_WORK)  # no neighbour does that


def _beyond_margin(pair: TracedPair) -> bool:
    """Return whether the gap exceeds the margin, in time or in work at equal clock.

    The phase of the clock's oscillation blurs the time, but not the work.
    """
    work = pair.as_slower(pair.steps.work_ns).widened(pair.slow.run_drift or 0.0)
    if pair.slow.traced or pair.fast.traced:  # only the timed launches show that the program differs too
        return pair.time.beyond(pair.margin) or (pair.time.low > 0 and min(pair.time.value, work.low) > pair.margin)
    return pair.time.beyond(pair.margin) or (pair.time.value > pair.margin and work.low > pair.margin)


def _is_cause(pair: TracedPair, part: PartKind) -> bool:
    """Return whether that part is sure, and no minor one."""
    least_ns = max(pair.margin * pair.steps.step_ns, thresholds.MINOR_SHARE * abs(pair.steps.gap_ns))
    return any(kind is part and ns.low > 0 and ns.value > least_ns for kind, ns in pair.leading)


def _tracer_may_idle(pair: TracedPair) -> bool:
    """Return whether the slower arm alone had its operators recorded, which delays every launch a little."""
    slow, fast = (arm.profile for arm in (pair.slow, pair.fast))
    if not (slow and fast and slow.has_operators) or fast.has_operators:
        return False
    return slow.longest_wait[1] < abs(pair.steps.parts[PartKind.IDLE].value) / 2


def _idle_though_queued(pair: TracedPair) -> bool:
    """Return whether most of the added idle time came before queued kernels, so that the host did not cause it."""
    before, after = pair.steps.profiles
    return (after.idle_though_queued_ns - before.idle_though_queued_ns) / pair.steps.parts[PartKind.IDLE].value > 0.5


def _host_bound(pair: TracedPair) -> bool:
    """Return whether the slower GPU idles in so many short gaps that its kernels' time may have cost nothing."""
    slow = pair.steps.profiles[side := int(pair.slow is pair.candidate)]
    spread_ns = pair.steps.idle_ns(side) - slow.idle_though_queued_ns - slow.longest_wait[1]
    return spread_ns > max(thresholds.HOST_BOUND_IDLE * pair.slow_step_ns, abs(pair.steps.gap_ns) / 2)


def _step_unclear(pair: TracedPair) -> bool:
    """Return whether an unmarked step may be several of the program's: all calls of weight grew by one ratio."""
    profiles = pair.steps.profiles
    before, after = (profile.traces[0].calls for profile in profiles)
    ratios = [
        (x.time_ns, after.get(x.launch.name, 0) / before[x.launch.name])
        for x in profiles[0].heaviest
        if x.launch.name in before
    ]
    if not (ratios and any(profile.may_turn for profile in profiles)) or (ratio := ratios[0][1]) in (0, 1):
        return False
    others_ns = sum(ns for ns, own in ratios if abs(own / ratio - 1) > _SAME_RATIO)
    return others_ns < thresholds.NAMED_SHARE * sum(ns for ns, _ in ratios)


def _unproven(pair: TracedPair) -> Reason:
    return Reason.CLOCK_UNPROVEN if pair.steps.gauge.reading else Reason.NO_CLOCK


def _work(pair: TracedPair, sure: bool) -> Reason:
    # The kernels that moved may be those that follow the clock, while those that held still wait for the memory.
    source = pair.largest(PartKind.OTHER_WORK).source
    row = source.row if isinstance(source, Effect) and source.row.launch.kind == "kernel" else None
    in_reach = row and row.unchanged and (row.multiplies or abs(log_ratio(row)) < thresholds.MOST_BY_DATA)
    return Reason.WORK if sure and (pair.steps.clock.firm or not in_reach) else _unproven(pair)


def _by_part(pair: TracedPair, part: PartKind, sure: bool) -> Reason:
    clock_is_sure = pair.steps.clock.proof is ClockProof.CONFIRMED
    both = clock_is_sure and _is_cause(pair, PartKind.CLOCK) and _is_cause(pair, PartKind.KERNEL_SELECTION)
    match part:
        case PartKind.CLOCK | PartKind.KERNEL_SELECTION | PartKind.OTHER_WORK if _host_bound(pair):
            return Reason.HOST_BOUND
        case PartKind.ADDED_WORK if _step_unclear(pair):
            return Reason.STEP_UNCLEAR
        case PartKind.IDLE if _idle_though_queued(pair):
            return Reason.IDLE_THOUGH_QUEUED
        case PartKind.CLOCK | PartKind.KERNEL_SELECTION if both:
            return Reason.KERNEL_AND_CLOCK
        case PartKind.CLOCK if clock_is_sure and sure:
            return Reason.CLOCK
        case PartKind.KERNEL_SELECTION:
            return Reason.KERNEL_WORK if sure else Reason.CONFOUNDED
        case PartKind.ADDED_WORK:
            return Reason.ADDED_WORK if sure else Reason.ACROSS_MARGIN
        case PartKind.IDLE:
            return Reason.GPU_IDLE if sure and not _tracer_may_idle(pair) else Reason.HOST_UNCLEAR
        case PartKind.OTHER_WORK:
            return _work(pair, sure)
    return _BESIDE.get(pair.largest(part).source) or _unproven(pair)


def judge(pair: TracedPair) -> Reason:
    if pair.time.reach <= pair.margin:
        return Reason.WITHIN_MARGIN
    if "device_name" in pair.differing:
        return Reason.OTHER_CARD
    if min(map(len, pair.steps.profiles)) < 2:
        return Reason.ONE_STEP
    if not _beyond_margin(pair):
        return Reason.ACROSS_MARGIN
    part, ns = pair.leading[0]
    reason = _by_part(pair, part, sure=ns.low > 0)
    extra = pair.extra_neighbours
    if part in SEEN_IN_KERNELS or reason.verdict is Verdict.POWER_MANAGEMENT or reason is Reason.KERNEL_AND_CLOCK:
        return reason
    if extra is None or extra >= thresholds.NEIGHBOUR_STEP:
        return Reason.NEIGHBOUR if extra and part is not PartKind.CLOCK else Reason.NEIGHBOUR_UNCLEAR
    return reason


def likely(pair: TracedPair, reason: Reason) -> Verdict | None:
    """Return the verdict of the largest part of an inconclusive gap, unless something speaks against it."""
    if reason.verdict is not Verdict.INCONCLUSIVE or reason is Reason.OTHER_CARD:
        return None
    if len({x.found_by is FoundBy.NOTHING for profile in pair.steps.profiles for x in profile.traces}) > 1:
        return None  # a whole trace against a step
    if any(x.traced for x in (pair.slow, pair.fast)) and pair.time.low <= 0 and pair.time.value > pair.margin:
        return None  # the traces of two launches may differ though the programs do not
    if pair.time.value <= pair.margin:
        quiet = all(abs(ns.value) <= pair.margin * pair.steps.step_ns for ns in pair.steps.parts.values())
        return Verdict.NO_DIFFERENCE if quiet else None
    part, ns = pair.leading[0]
    if reason in _NO_LEANING:
        return None
    moved = {x.row.launch.name for x in pair.costliest if x.part is PartKind.OTHER_WORK and x.row.unchanged}
    if part is PartKind.OTHER_WORK and len(moved) > 1 and not (pair.steps.clock.firm or pair.steps.clock.dissent):
        return None  # several kernels that slow down together look like a clock
    more_work = pair.as_slower(pair.steps.work_ns).low > 0
    if reason is Reason.ACROSS_MARGIN and (part is PartKind.CLOCK or ns.low <= 0 or not more_work):
        return None
    reading = pair.steps.gauge.reading
    unseen = reading and pair.as_candidate(reading).value <= pair.margin and not held_back(pair.slow, pair.fast)
    if part is PartKind.CLOCK and unseen:
        return None  # the kernels alone do not outweigh sensors that saw nothing
    if reason is Reason.ONE_STEP:  # one step's clock and idle time are chance, and a longer trace has more calls
        stepped = pair.steps.profiles[0].traces[0].found_by is not FoundBy.NOTHING
        sure = part is PartKind.KERNEL_SELECTION or (part is PartKind.ADDED_WORK and stepped)
        return _VERDICTS[part] if sure and ns.value > pair.margin * pair.steps.step_ns else None
    return _VERDICTS.get(part)
