"""The evidence for a verdict, in sentences."""

import math
from collections import Counter
from collections.abc import Iterator

from gemmscope.analysis.attribute.causes import Attribution
from gemmscope.analysis.attribute.conflicts import Conflict
from gemmscope.analysis.attribute.differences import WORKLOAD, added_kernels
from gemmscope.analysis.attribute.gap_split import Split, clocked_share, drift
from gemmscope.analysis.attribute.grid import Legs
from gemmscope.analysis.attribute.limiter import Limiter, at_power_limit
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.rules import Reason, readings_may_be_swapped
from gemmscope.analysis.explain.logged import logged_evidence, unseen_kernel
from gemmscope.analysis.explain.words import (
    Detail,
    counted,
    first_few,
    in_place_of,
    kernel_in_place_of,
    percent,
    signed,
)
from gemmscope.analysis.identity import Identity, KernelSet
from gemmscope.analysis.kernel_names import short_name
from gemmscope.analysis.measure.arm import DRIVER, Arm
from gemmscope.analysis.measure.interval import Interval, mean
from gemmscope.analysis.thresholds import GPU_BUSY, NEIGHBOUR_STEP, NVIDIA_OVER_LIMIT
from gemmscope.model.summary import Cause, Verdict
from gemmscope.worker.protocol import BLOCKING

_CLOSE = 0.03  # work factors within this rule out a cache, whose effects are larger
_SAME_SIZE = 0.005  # a factor and its part that differ by less need no word on why
_LOOSE = 0.5  # of the gap: with a wider interval for the clock, the account's lines must not stand alone
_NAMED_KERNELS = 3
_STEADY = "The clock hardly moved within trials"
_CONFLICTS = {
    Conflict.CYCLES_AND_DRIVER: "The cycles and the driver's clock contradict each other, so neither is trusted.",
    Conflict.FIXED_COUNTER: "The cycle counter kept one rate while the load changed, so it does not show the clock.",
    Conflict.STUCK_DRIVER: "The driver's clock did not fall where the GPU was throttled, so it is not trusted.",
}


def has_account(result: Attribution) -> bool:
    """Return whether there is a gap, and the clock's share in it has an interval."""
    pair = result.pair
    return bool(pair.split and math.isfinite(pair.split.work.reach)) and pair.time.beyond(pair.margin)


def names_swap(result: Attribution) -> bool:
    """Return whether the account names the kernel that ran in place of another."""
    pair, by_kernel = result.pair, result.reason.verdict in (Verdict.KERNEL_SELECTION, Verdict.BOTH)
    swapped = pair.identity is Identity.CHANGED and not (_by_logs(pair) or added_kernels(pair.slow, pair.fast))
    return by_kernel and swapped and has_account(result)


def _by_logs(pair: Pair) -> bool:
    return bool(pair.slow.log or pair.slow.launched) and not any((*pair.slow.kernels, *pair.fast.kernels))


def _detail(text: str, in_account: bool) -> str:
    return Detail(text) if in_account else text


def _span(interval: Interval) -> str:
    if interval.reach > 700:
        return signed(math.exp(interval.value))
    value, low, high = (signed(math.exp(x)) for x in (interval.value, interval.low, interval.high))
    return f"{value} ({low} to {high})"


def _listed(calls: Counter[tuple[str, str]]) -> str:
    return first_few((short_name(name) for name, _ in calls), _NAMED_KERNELS)


def _unshared(own: KernelSet, other: KernelSet) -> KernelSet:
    """Return `own` without the kernels that both functions run."""
    if own.calls.total() < 2 or not other.calls:
        return own
    calls = own.calls - other.calls
    return KernelSet.of(_listed(calls) or "none", " ".join(launch for _, launch in calls))


def kernel_change(pair: Pair) -> str:
    """Return any indices and the two names; or else the parts of the solutions that differ."""
    both = pair.baseline.kernels, pair.candidate.kernels
    old, new = _unshared(*both), _unshared(*both[::-1])
    before, after = (" or ".join(sorted(x.names)) for x in (old, new))
    if before != after and any(len(a.calls - b.calls) > 1 for a, b in (both, both[::-1])):
        return in_place_of(after, before, settings=False)  # a list must not be shortened as if it were one name
    splits = pair.candidate.level("split_k"), pair.baseline.level("split_k")
    named = kernel_in_place_of(after, before, splits) if before and after else None
    if old.solutions and new.solutions and old.solutions != new.solutions:
        before, after = (" ".join(sorted(x.solutions)) for x in (old, new))
        change = in_place_of(after, before, settings=True)
        return (
            ": ".join(filter(None, (f"solution {change}", named))) if after.lstrip("-").isdigit() else named or change
        )
    return named or "the names differ only far from their start"


def _kernel(result: Attribution) -> Iterator[str]:
    pair, reason = result.pair, result.reason
    if _by_logs(pair):
        yield from logged_evidence(pair, reason)
    elif added := added_kernels(pair.slow, pair.fast):
        more = counted(added.total(), "more kernel")
        yield f"{pair.slow.name} runs the kernels of {pair.fast.name}, and {more} ({_listed(added)})."
    elif pair.identity is Identity.CHANGED:
        yield _detail(f"Another kernel ran ({kernel_change(pair)}).", names_swap(result))
    elif pair.identity is Identity.SAME:
        one_solution_known = bool(pair.baseline.levels("solution")) != bool(pair.candidate.levels("solution"))
        if not one_solution_known and pair.baseline.levels("solution") != pair.candidate.levels("solution"):
            yield "Same kernel by name; its solution is named differently, as it may be between builds of a library."
            return
        yield "Same kernel by name; one arm's configuration is unknown." if one_solution_known else "Same kernel."
    elif pair.identity is Identity.MIXED:
        yield "The kernel varied between the trials of one arm."
    elif pair.slow.kernels.names and pair.fast.kernels.names:
        yield f"The kernels share a name, but one arm has no solution, so {unseen_kernel(reason)} is not excluded."
    else:
        yield f"The kernels were not recorded, so {unseen_kernel(reason)} is not excluded."


def _draw(arm: Arm) -> str | None:
    power_w, limit_w = arm.sensed("power_w"), arm.sensed("power_limit_w")
    if (arm.load or 0.0) > NVIDIA_OVER_LIMIT:
        return f"{power_w:.0f} W (over the {limit_w:.0f} W limit)"
    if at_power_limit(arm):
        return f"the {limit_w:.0f} W limit"
    return f"{power_w:.0f} W" if power_w else None


def _power(pair: Pair, moved: str) -> str:
    before, after = _draw(pair.baseline), _draw(pair.candidate)
    if before and after:
        return f", and {moved} from {before} to {after}" if before != after else f", both at {after}"
    if before or after:
        return f"; {pair.baseline.name} was at {before}" if before else f"; {pair.candidate.name} was at {after}"
    return ""


def clock_change(pair: Pair, split: Split) -> str:
    """Return the clocks and the power, for a line of the account."""
    before, after = (f"{arm.clock_mhz(split.source):.0f}" for arm in (pair.baseline, pair.candidate))
    source = "by the driver" if split.source == DRIVER else "on the chip"
    draws = _draw(pair.baseline), _draw(pair.candidate)
    as_arrow = all(draws) and draws[0] != draws[1] and not all(map(at_power_limit, (pair.baseline, pair.candidate)))
    power = f"; {draws[0]} -> {draws[1]}" if as_arrow else _power(pair, "power")
    return f"{before} -> {after} MHz {source}{power}"


def _clock(pair: Pair, split: Split, in_account: bool) -> Iterator[str]:
    before, after = (arm.clock_mhz(split.source) for arm in (pair.baseline, pair.candidate))
    source = "driver's" if split.source == DRIVER else "on-chip"
    if round(before) == round(after):
        change = f"stayed at {after:.0f} MHz{_power(pair, 'power went')}"
    else:
        change = f"went from {before:.0f} to {after:.0f} MHz{_power(pair, 'power')}"
    yield _detail(f"The {source} clock {change}.", in_account)
    if split.memory_drop:
        before, after = (arm.sensed("mem_mhz") or 0.0 for arm in (pair.baseline, pair.candidate))
        yield f"The memory clock went from {before:.0f} to {after:.0f} MHz."


def of_limiter(limiter: Limiter | None, decided: bool = False) -> Iterator[str]:
    if not limiter or limiter.name == "memory_clock":
        return
    if limiter.rose:  # one that both arms report is no evidence
        yield _detail(f"Limiter: {limiter.name.replace('_', ' ')}, reported {limiter.share:.0%} of the time.", decided)
    elif limiter.share is None:
        yield {
            "power": "Limiter: power, inferred since power was at its limit; none was reported.",
            "ramp": "Limiter: ramp; the GPU was still speeding up from idle.",
            "unknown": "Limiter: unknown; none differs between the two, and power was not seen at its limit.",
        }[limiter.name]


def _work_may_hide(result: Attribution, split: Split) -> bool:
    """Return whether the clock is named, though the interval of the work reaches beyond the margin."""
    named = result.reason is Reason.CLOCK or result.likely is Verdict.POWER_MANAGEMENT
    return named and result.pair.margin < split.work.high < math.inf


def _shares(result: Attribution, split: Split) -> Iterator[str]:
    pair, reason = result.pair, result.reason
    other_data = reason is Reason.WITHIN_MARGIN and "data" in pair.differing and pair.identity is Identity.SAME
    if (reason is Reason.CLOCK and split.work.reach <= _CLOSE) or (other_data and split.work.reach <= pair.margin):
        caching = "" if "cache" in pair.differing else ", which rules out caching"
        if split.work.beyond(0) and abs(split.work.value) > pair.margin:  # the headline may call it unexplained
            yield f"Work at equal clock differs by at most {percent(split.work.reach)}."
        else:
            yield f"Work at equal clock is the same within {percent(split.work.reach)}{caching}."
        return
    if reason is Reason.WITHIN_MARGIN and not pair.limiter:
        return
    if math.isinf(split.work.reach) and split.shown_by == "none" and pair.limiter:
        most = math.expm1(pair.as_candidate(split.drop).value)
        yield f"That changes the time by {most:+.1%} if the work follows the clock, which is not known."
        return
    clock, work = (_span(pair.as_candidate(x)) for x in (split.clock, split.work))
    tight = split.clock.high - split.clock.low < _LOOSE * abs(pair.time.value)
    yield _detail(f"Effects on the time: clock {clock}, work at equal clock {work}.", tight and has_account(result))
    if abs(split.clock.value * split.work.value) > _SAME_SIZE:
        yield Detail("Those two factors multiply, whereas the parts of the gap add up.")
    if _work_may_hide(result, split):
        some = f"Up to {percent(split.work.high)} of other work could hide in this gap."
        yield some if split.work.high < pair.time.value else "Other work is not excluded by these intervals alone."
    if result.clock_cause is Cause.KERNEL:
        yield Detail(f"The gap comes from the clock: the kernel of {pair.slow.name} draws more power for its work.")
    busy = clocked_share(pair.slow, pair.fast, split.source)
    if abs(split.drop.value) > _CLOSE and busy is not None and busy < GPU_BUSY:
        yield f"The clock counts only while the GPU works, which in {pair.slow.name} was {busy:.0%} of the time."
    elif abs(split.drop.value) > _CLOSE and split.sensitivity.high < 0.5:
        yield f"The time follows the clock only weakly (sensitivity {split.sensitivity.value:.2f})."


def _clock_doubts(pair: Pair, split: Split, reason: Reason) -> Iterator[str]:
    # Where the intervals leave room for other work, the short answer must say what the verdict rests on.
    tight = reason is not Reason.CLOCK or split.work.high <= max(_CLOSE, _LOOSE * pair.time.value)
    if reason in (Reason.CLOCK, Reason.CLOCK_UNPROVEN, Reason.KERNEL_AND_CLOCK) and pair.limiter:
        told: dict[str, list[str]] = {
            "cycles": [_detail(f"{_STEADY}, but equal cycles show that the time follows it.", tight)],
            "shape": [_detail(f"{_STEADY}, but the shape is compute-bound, so the time should follow it.", tight)],
            "none": [f"{_STEADY}, so the kernel's sensitivity to it is unknown."],
        }
        yield from told.get(split.shown_by, [])
    if reason is Reason.CLOCK_UNPROVEN and readings_may_be_swapped(pair, split):
        yield "Only the data differ, yet the slower side reads the higher clock. The log's timestamps may be off."
    if split.source == DRIVER and not tight and not split.memory_drop:
        yield "The fall of the driver's clock matches the gap, and another sensor shows that the GPU was held back."
    if split.source == DRIVER and reason not in (Reason.WITHIN_MARGIN, Reason.ONE_TRIAL):
        yield Detail(f"The intervals allow for a driver's clock that is up to {math.expm1(split.source_bias):.0%} off.")


def _surroundings(pair: Pair, waited_for_host: bool) -> Iterator[str]:
    if (pair.extra_neighbours or 0.0) >= NEIGHBOUR_STEP:
        yield f"{pair.slow.name} shared the GPU with another process, more than {pair.fast.name} did."
    elif shared := [arm.name for arm in (pair.baseline, pair.candidate) if arm.sensed("other_processes")]:
        yield f"Another process had the GPU open during {' and '.join(shared)}; its load is unknown."
    elif pair.neighbour_unplaced:
        yield "Another process had the GPU open at some time, though not during a trial as far as the telemetry shows."
    if pair.slow.level("launch") == BLOCKING:
        yield f"{pair.slow.name} waits for the GPU within a call, so the GPU's idle time is unknown."
    elif waited_for_host and pair.waiting:
        slow, fast = (1 - (mean(arm.busy_share()) or 0.0) for arm in (pair.slow, pair.fast))
        yield f"The GPU waited for the host {slow:.0%} of the time in {pair.slow.name}, and {fast:.0%} in the other."
    elif waited_for_host:
        slow, fast = (mean(arm.share("enqueue_ns")) or 0.0 for arm in (pair.slow, pair.fast))
        yield f"The host was queueing work {slow:.0%} of the time in {pair.slow.name}, and {fast:.0%} in the other."


def _grid(pair: Pair, legs: Legs) -> Iterator[str]:
    for what, steps in (("kernel", legs.kernel), (" and ".join(pair.differing), legs.other)):
        sizes = [f"{_span(step.as_candidate(step.time))} from {step.baseline.name}" for step in steps]
        yield f"The {what} alone: {', and '.join(sizes)}."


def evidence(result: Attribution) -> Iterator[str]:
    pair, reason = result.pair, result.reason
    arms = pair.baseline, pair.candidate
    yield from (f"{arm.name} gave a wrong result." for arm in arms if arm.failed)
    yield from _surroundings(pair, result.waited_for_host)
    if reason is Reason.WORK and pair.neighbours_unseen:
        yield "The GPU's processes were not recorded, so another process is not excluded."
    yield from _kernel(result)
    if result.legs:
        yield from (_detail(text, has_account(result)) for text in _grid(pair, result.legs))
    differing = [name for name in pair.differing if name != "setup" or not pair.slow.launched]  # two commands always do
    if added_kernels(*arms):  # as was just said
        differing.remove(WORKLOAD)
    if (reason in (Reason.WORK, Reason.CONFOUNDED) and differing) or "cache" in differing or WORKLOAD in differing:
        yield f"They differ in: {', '.join(differing)}."
    if split := pair.split:
        yield from _clock(pair, split, has_account(result))
        yield from of_limiter(result.limiter, reason.verdict is not Verdict.INCONCLUSIVE)
        yield from _shares(result, split)
        yield from _clock_doubts(pair, split, reason)
    elif pair.conflict and reason is not Reason.WITHIN_MARGIN:
        yield _CONFLICTS[pair.conflict]
        yield from of_limiter(result.limiter)
    elif reason is not Reason.WITHIN_MARGIN:
        blind = [arm.name for arm in arms if not arm.clock_sources]
        yield f"No clock was seen for {' or '.join(blind) or 'both arms from one source'}."
    if pair.heat_inferred:
        before_c, after_c = (arm.sensed("temp_c") for arm in arms)
        yield f"The GPU went from {before_c:.0f} to {after_c:.0f} °C, and drew no more power where it was warmer."
    if (allowed := drift(pair.slow, pair.fast)) and reason is not Reason.ONE_TRIAL:
        share = f"{round(100 * allowed, 1):g}%"
        yield Detail(f"The arms were not interleaved, so drift may differ between them; {share} is allowed for it.")
