"""The cause of a gap in one sentence, for a reader who does not know the tool."""

from typing import NamedTuple

from gemmscope.analysis.thresholds import MORE_POWER
from gemmscope.model.recording import CPU
from gemmscope.model.summary import ArmSummary, Cause, Comparison, PartKind, Verdict

SENTENCES = {
    Verdict.NO_DIFFERENCE: "Any gap between the two is smaller than the {margin} margin.",
    Verdict.POWER_MANAGEMENT: "During {slow}, {lowered}.",
    Verdict.KERNEL_SELECTION: "{slow} ran other GPU code, and that code is slower here.",
    Verdict.BOTH: "The two ran different GPU code. Besides that, during {throttled}, {lowered}.",
    Verdict.CONTENTION: "During {slow}, another program was using the same GPU.",
    Verdict.LAUNCH_OVERHEAD: "During {slow}, the GPU waited for the host to hand it work.",
    Verdict.OTHER_WORK: "Some or all of this gap would remain if both ran at the same clock.",
    Verdict.INCONCLUSIVE: "There is too little evidence to name a cause.",
}
_LEANING = "The evidence is too weak to be sure of the cause."
_KERNEL_DRAWS_MORE = "{slow} ran other GPU code, which draws more power for the same work, so {lowered}."
_DATA_DRAWS_MORE = "On the data of {slow} the chip draws more power, so {lowered}."
_ADDED_WORK = "{slow} gives the GPU work that {fast} does not."
_WHY_LOWER = {
    "power": "to stay within its power limit",
    "thermal": "because it was too hot",
    "current": "to stay within its current limit",
    "hardware": "because the board asked for it",
    "clock_setting": "because of a clock setting",
}
_BY_CAUSE = {Cause.HEAT: "because it was hotter", Cause.POWER_CAP: "to stay within a lower power limit"}


class PlainSide(NamedTuple):
    """What the sentence needs of one side, for callers that have no ArmSummary."""

    name: str
    device: str | None
    power_w: float | None
    kernel: str | None = None


def _template(comparison: Comparison, slow: ArmSummary | PlainSide, fast: ArmSummary | PlainSide) -> str:
    verdict, gap = comparison.verdict, comparison.time_ratio.value - 1
    leading = next((x.part for x in comparison.parts if x.share * gap > 0), None)
    if verdict is Verdict.OTHER_WORK and leading is PartKind.ADDED_WORK:
        return _ADDED_WORK
    if comparison.likely not in (None, Verdict.NO_DIFFERENCE):
        return _LEANING
    if verdict in (Verdict.INCONCLUSIVE, Verdict.NO_DIFFERENCE):
        return SENTENCES[verdict]
    if comparison.clock_cause is Cause.KERNEL and comparison.kernels is None:
        return _KERNEL_DRAWS_MORE
    draws_more = slow.power_w and fast.power_w and slow.power_w > MORE_POWER * fast.power_w
    by_data = (comparison.reason, comparison.clock_cause, comparison.limiter) == ("clock", Cause.DATA, "power")
    return _DATA_DRAWS_MORE if by_data and draws_more and slow.kernel and fast.kernel else SENTENCES[verdict]


def _lowered(comparison: Comparison) -> str:
    limiter = comparison.limiter or ""
    if limiter == "ramp":
        return "the GPU was still speeding up from idle"
    if limiter == "memory_clock":
        return "the GPU’s memory ran at a lower clock"
    if comparison.clock_cause is Cause.DEVICE:
        return "the GPU ran at a lower clock; it is another kind of card"
    by_cause = None if limiter == "thermal" else _BY_CAUSE.get(comparison.clock_cause or Cause.LOW_CLOCK)
    why = by_cause or _WHY_LOWER.get(limiter)
    return f"the GPU lowered its clock {why}" if why else "the GPU ran at a lower clock"


def sentence(
    comparison: Comparison,
    baseline: ArmSummary | PlainSide,
    candidate: ArmSummary | PlainSide,
    margin: float,
    name: str = "{}",
) -> str:
    """Return the sentence, with each arm's name in the form `name`."""
    slow, fast = (candidate, baseline) if comparison.time_ratio.value >= 1 else (baseline, candidate)
    clock, throttled = comparison.clock_factor, "one of them"
    if clock and clock.low and clock.high and (clock.low > 1 or clock.high < 1):
        throttled = name.format(candidate.name if clock.low > 1 else baseline.name)
    text = _template(comparison, slow, fast)
    return (text.replace("GPU code", "code") if slow.device == CPU else text).format(
        slow=name.format(slow.name),
        fast=name.format(fast.name),
        throttled=throttled,
        lowered=_lowered(comparison),
        margin=f"{100 * margin:g}%",
    )
