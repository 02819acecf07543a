"""The sentences that the terminal, Markdown and HTML have in common."""

import math
from collections.abc import Sequence

from gemmscope.analysis.explain import words
from gemmscope.analysis.explain.words import signed
from gemmscope.model.recording import group_by
from gemmscope.model.summary import ArmSummary, Cause, Comparison, Grid, Part, PartKind, Ratio, Summary, Verdict

VERDICTS = {
    Verdict.NO_DIFFERENCE: "no difference",
    Verdict.POWER_MANAGEMENT: "power management",
    Verdict.KERNEL_SELECTION: "kernel selection",
    Verdict.BOTH: "both kernel selection and power management",
    Verdict.CONTENTION: "another process on the GPU",
    Verdict.LAUNCH_OVERHEAD: "launch overhead",
    Verdict.OTHER_WORK: "other work, which the clock does not account for",
    Verdict.INCONCLUSIVE: "inconclusive",
}
_PARTS = {
    PartKind.KERNEL_SELECTION: "kernel selection",
    PartKind.ADDED_WORK: "added work",
    PartKind.OTHER_WORK: "other work",
    PartKind.IDLE: "launch overhead",
    PartKind.CONTENTION: "another process on the GPU",
    PartKind.UNEXPLAINED: "something unexplained",
}
_HELD_BY = {
    "power": "the power limit",
    "thermal": "heat",
    "current": "the current limit",
    "hardware": "the board's slowdown signal",
    "clock_setting": "a clock setting",
    "ramp": "a start from idle",
}
_NEVER_THE_VERDICT = (PartKind.CLOCK, PartKind.UNEXPLAINED)  # when they are small
_WIDE = 1.25  # an interval's upper end over its lower
_LEAST_NAMED = 0.05  # of the largest part
WINNER = {True: "The faster kernel changes with the data.", False: "The same kernel is faster on both data.", None: ""}
NO_TRIAL = "There is no finished trial."


def wide_ends(ratio: Ratio) -> tuple[float, float] | None:
    """Return the ends of an interval too wide for ±: it is then lopsided, and might seem to include zero."""
    if ratio.low is None or ratio.high is None or ratio.high <= _WIDE * ratio.low:
        return None
    return ratio.low, ratio.high


def _spread(ratio: Ratio) -> str:
    if ends := wide_ends(ratio):
        return " to ".join(map(signed, ends))
    return "no interval" if ratio.half_width is None else f"±{100 * ratio.half_width:.1f}"


def change(ratio: Ratio) -> str:
    return signed(ratio.value) + ("" if ratio.half_width is None else f" ({_spread(ratio)})")


def gap(comparison: Comparison) -> str:
    """Return what stands between the candidate's name and the baseline's."""
    ratio = comparison.time_ratio.value
    return f"is {ratio - 1:.1%} slower than" if ratio >= 1 else f"takes {1 - ratio:.1%} less time than"


def clock_held_by(comparison: Comparison) -> str | None:
    by_cause = {Cause.HEAT: "heat", Cause.POWER_CAP: "a lower power limit"}
    return by_cause.get(comparison.clock_cause or Cause.LOW_CLOCK) or _HELD_BY.get(comparison.limiter or "")


def is_sure(part: Part) -> bool:
    """Return whether its interval excludes zero."""
    return (part.us.low or 0) * (part.us.high or 0) > 0


def _part(part: Part, comparison: Comparison) -> str:
    size, held_by = signed(1 + part.share), clock_held_by(comparison)
    if part.part is not PartKind.CLOCK:
        return f"{_PARTS[part.part]} ({size})"
    clock = "memory clock" if comparison.limiter == "memory_clock" else "clock"
    if part.share > 0:
        return f"a lower {clock}{f' through {held_by}' if held_by else ''} ({size})"
    return f"a higher {clock} ({size}{f'; {held_by} held {comparison.baseline} back' if held_by else ''})"


def _why(comparison: Comparison) -> str:
    held_by = clock_held_by(comparison)
    if (comparison.likely or comparison.verdict) is Verdict.POWER_MANAGEMENT and held_by:
        capped = comparison.clock_cause is Cause.POWER_CAP
        clock = "the clock" if comparison.time_ratio.value >= 1 else f"the clock of {comparison.baseline}"
        return f", as {held_by} {f'held {clock} down' if capped else f'lowered {clock}'}"
    if comparison.clock_cause is Cause.KERNEL:
        return f", as the slower kernel draws more power and {held_by} lowered the clock"
    return ""


def cause(comparison: Comparison, margin: float, short: bool = False) -> str:
    """Return the verdict as a sentence. It is `short` where the plain sentence and the account follow it."""
    verdict = comparison.likely or comparison.verdict
    if comparison.likely:
        return f"Inconclusive, but likely {VERDICTS[verdict]}{_why(comparison)}."
    if verdict in (Verdict.INCONCLUSIVE, Verdict.NO_DIFFERENCE):
        return f"{VERDICTS[verdict].capitalize()}."
    least = max([margin, *(_LEAST_NAMED * abs(x.share) for x in comparison.parts)])
    # The part that gave the verdict counts, however small it is beside the clock's.
    counting = [
        x
        for x in comparison.parts
        if verdict is Verdict.BOTH or (is_sure(x) and (abs(x.share) > least or x.part not in _NEVER_THE_VERDICT))
    ]
    by_side = group_by(lambda x: x.share * (comparison.time_ratio.value - 1) > 0, counting)
    if len(counting) < 2 or True not in by_side or comparison.clock_cause is Cause.KERNEL:
        return f"Cause: {VERDICTS[verdict]}{'' if short else _why(comparison)}."
    causes, offsets = (", and ".join(_part(x, comparison) for x in by_side.get(side, ())) for side in (True, False))
    if offsets:
        causes += f", {'partly' if all(map(is_sure, by_side[False])) else 'perhaps partly'} offset by {offsets}"
    return f"Cause{'s' if by_side[True][1:] else ''}: {causes}."


def headline(comparison: Comparison, margin: float) -> str:
    ratio, candidate, baseline = comparison.time_ratio, comparison.candidate, comparison.baseline
    if comparison.verdict is Verdict.NO_DIFFERENCE:
        return f"{candidate} and {baseline} do not differ: {change(ratio)}, within the {100 * margin:g}% margin."
    return f"{candidate} {gap(comparison)} {baseline} ({_spread(ratio)}). {cause(comparison, margin)}"


def effects(grid: Grid) -> str:
    sizes = grid.effects
    return (
        f"From {grid.baseline} to {grid.other_both}: data {change(sizes.data)}, kernel {change(sizes.kernel)},"
        f" interaction {change(sizes.interaction)}. {WINNER[grid.best_kernel_changes]}"
    ).strip()


def devices(arms: Sequence[ArmSummary]) -> str:
    return " and ".join(dict.fromkeys(name for arm in arms if (name := arm.device_name or arm.device)))


def heading(arms: Sequence[ArmSummary]) -> str:
    regimes = " and ".join(dict.fromkeys(arm.regime for arm in arms if arm.regime != "unknown"))
    what = " on ".join(filter(None, (arms[0].problem, devices(arms))))
    return f"{what}, {regimes}" if what and regimes else what


def unfinished(summary: Summary) -> str | None:
    sentence = words.unfinished("This run", summary.status, summary.error)
    return f"{sentence} Its finished trials follow." if sentence and (summary.arms or summary.points) else sentence


def shown(sentences: Sequence[str], details: Sequence[str], verbose: bool) -> list[str]:
    return [x for x in sentences if verbose or x not in details]


def notes(summary: Summary, verbose: bool = True) -> list[str]:
    told = shown(summary.notes, summary.details, verbose)
    return told if summary.arms or summary.points else [NO_TRIAL, *told]


def evidence(comparison: Comparison, verbose: bool) -> str:
    return " ".join(shown(comparison.evidence, comparison.details, verbose))


def by_problem(summary: Summary) -> dict[str, list[ArmSummary]]:
    return group_by(lambda arm: arm.problem, summary.arms)


def ranked(comparisons: Sequence[Comparison], arms: Sequence[ArmSummary] = ()) -> list[Comparison]:
    """Sort gaps with a cause first, then those without; the largest first, but a wrong result never leads."""
    last = {Verdict.INCONCLUSIVE: 1, Verdict.NO_DIFFERENCE: 2}
    wrong = {(arm.problem, arm.name) for arm in arms if arm.correct is False}

    def place(x: Comparison) -> tuple[int, bool, float]:
        return last.get(x.verdict, 0), (x.problem, x.candidate) in wrong, -abs(math.log(x.time_ratio.value or 1e-9))

    return sorted(comparisons, key=place)
