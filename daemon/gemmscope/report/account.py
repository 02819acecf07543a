"""The answer for one comparison as text: headline, cause, account and next step; and the heaviest kernels of an arm."""

import math
from collections.abc import Iterator, Sequence

from gemmscope.analysis.explain.words import counted
from gemmscope.analysis.kernel_names import short_name
from gemmscope.model.summary import ArmSummary, Comparison, PartKind, Summary, Verdict
from gemmscope.model.timing import STEP, TRACE
from gemmscope.report import pasted, plain, wording
from gemmscope.report.text import WIDTH, fixed, number, paragraph, table

_MOST_KERNELS = 10
_MINOR_CAUSE = 0.1  # of the gap
_LARGE = 0.2  # of an account's largest line
_CAUSES = {
    PartKind.KERNEL_SELECTION: ("another kernel", "another kernel"),
    PartKind.ADDED_WORK: ("added work", "less work"),
    PartKind.OTHER_WORK: ("more time at equal clock", "less time at equal clock"),
    PartKind.IDLE: ("the GPU waits for the host", "less waiting for the host"),
    PartKind.CONTENTION: ("another process on the GPU", "no other process on the GPU"),
    PartKind.CLOCK: ("a lower clock", "a higher clock"),
}


class StepUnit:
    """Times in the unit and with the digits that suit one step."""

    def __init__(self, step_us: float, fine: bool = False) -> None:
        self.name, self.us = ("s", 1e6) if step_us >= 1e6 else ("ms", 1e3) if step_us >= 1e3 else ("µs", 1.0)
        self._digits = max(0, 2 - math.floor(math.log10(max(step_us / self.us, 0.1)))) + fine
        self.least_us = self.us / 10**self._digits

    def plain(self, us: float, more_digits: int = 0) -> str:
        return f"{us / self.us:.{self._digits + more_digits}f}"

    def signed(self, us: float, more_digits: int = 0) -> str:
        digits = self._digits + more_digits
        return f"{round(us / self.us, digits) + 0.0:+.{digits}f}"

    def shows(self, us: float) -> bool:
        return bool(float(self.plain(us)))


def sides(summary: Summary, comparison: Comparison) -> tuple[ArmSummary, ArmSummary]:
    arms = {arm.name: arm for arm in summary.arms if arm.problem == comparison.problem}
    return arms[comparison.baseline], arms[comparison.candidate]


def unit_of(comparison: Comparison, baseline_us: float) -> StepUnit:
    """Return the baseline's unit. One call is timed more closely than a traced step, so it gets one more digit."""
    return StepUnit(baseline_us, fine=comparison.kernels is None)


def _unit(summary: Summary, comparison: Comparison) -> StepUnit:
    return unit_of(comparison, sides(summary, comparison)[0].time_us)


def cause(comparison: Comparison, margin: float) -> str:
    """Return the verdict as a sentence that names each sure part on the gap's side, the largest first."""
    if comparison.kernels is None or comparison.verdict in (Verdict.INCONCLUSIVE, Verdict.NO_DIFFERENCE):
        return wording.cause(comparison, margin, short=True)
    gap = comparison.time_ratio.value - 1
    first, *rest = (x for x in comparison.parts if x.share * gap > 0)
    least = max(margin, _MINOR_CAUSE * abs(gap))
    sure = [x for x in rest if x.part in _CAUSES and abs(x.share) > least and wording.is_sure(x)]
    held_by, names = wording.clock_held_by(comparison), []
    for part in (first, *sure):
        names.append(_CAUSES[part.part][gap < 0])
        if part.part is PartKind.CLOCK and held_by:
            names[-1] += f" through {held_by}" if gap > 0 else f", as {held_by} held {comparison.baseline} back"
    return f"Cause{'s' if sure else ''}: {'; then '.join(names)}."


def size(summary: Summary, comparison: Comparison) -> str:
    """Return the gap in time, with an interval that is the same whichever side is the baseline."""
    baseline, candidate = sides(summary, comparison)
    unit, ratio = _unit(summary, comparison), comparison.time_ratio
    spread = "no interval"
    if ratio.low and ratio.high:
        # The slower side's scatter weighs most in the gap, so it is the faster side's time that is taken as fixed.
        low_us, high_us = (
            (end - 1) * baseline.time_us if ratio.value >= 1 else (1 - 1 / end) * candidate.time_us
            for end in (ratio.low, ratio.high)
        )
        spread = f"±{unit.plain(max((high_us - low_us) / 2, unit.least_us))}"
        if wording.wide_ends(ratio):
            spread = f"{unit.signed(low_us)} to {unit.signed(high_us)}"
    of_step = baseline.timing in (TRACE, STEP.name) and max(baseline.steps or 0, candidate.steps or 0) > 1
    each = " a step" if of_step else ""
    return f"{unit.signed(candidate.time_us - baseline.time_us)} {unit.name}{each}, {spread}"


def _gap(summary: Summary, comparison: Comparison) -> str:
    candidate, baseline = comparison.candidate, comparison.baseline
    wrong = "".join(f"{arm.name} gave a wrong result. " for arm in sides(summary, comparison) if arm.correct is False)
    if comparison.verdict is Verdict.NO_DIFFERENCE:
        within = f"within the {100 * summary.margin:g}% margin"
        return f"{wrong}{candidate} and {baseline} do not differ ({size(summary, comparison)}), {within}."
    return f"{wrong}{candidate} {wording.gap(comparison)} {baseline} ({size(summary, comparison)})."


def headline(summary: Summary, comparison: Comparison) -> str:
    same = comparison.verdict is Verdict.NO_DIFFERENCE
    return _gap(summary, comparison) + ("" if same else f" {cause(comparison, summary.margin)}")


def headline_lines(summary: Summary, comparison: Comparison) -> list[str]:
    """Return the headline. If it needs more than a line, the cause starts its own."""
    whole, gap = headline(summary, comparison), _gap(summary, comparison)
    pieces = [gap, whole.removeprefix(gap).lstrip()] if paragraph(whole)[1:] else [whole]
    return [line for piece in pieces for line in paragraph(piece, fold=lambda word: True)]


def in_plain_words(summary: Summary, comparison: Comparison) -> str:
    """Return the plain sentence about the cause, unless the headline says as much."""
    if Verdict.NO_DIFFERENCE in (comparison.verdict, comparison.likely):
        return ""
    return plain.sentence(comparison, *sides(summary, comparison), summary.margin)


def entries(summary: Summary, comparison: Comparison, most: int | None = None) -> list[tuple[str, str]]:
    return _entries(_unit(summary, comparison), comparison, most)


def _entries(unit: StepUnit, comparison: Comparison, most: int | None) -> list[tuple[str, str]]:
    """Return each line's size and text, less a trace's that round to nothing. Small ones beyond `most` share a line."""
    account = comparison.account or []
    by_size = sorted(account, key=lambda line: -abs(line.us))
    kept = [x for at, x in enumerate(by_size) if most is None or at < most or abs(x.us) > _LARGE * abs(by_size[0].us)]
    rest_us = sum(line.us for line in account if line not in kept)
    rows = [(x.us, x.text) for x in account if x in kept and (comparison.kernels is None or unit.shows(x.us))]
    rows += [(rest_us, "smaller changes, which --verbose lists")] * unit.shows(rest_us)
    return [(f"{unit.signed(us)} {unit.name}", text) for us, text in rows]


def lines(summary: Summary, comparison: Comparison, verbose: bool, most: int | None = None) -> Iterator[str]:
    return lines_in(_unit(summary, comparison), comparison, verbose, most)


def lines_in(unit: StepUnit, comparison: Comparison, verbose: bool, most: int | None = None) -> Iterator[str]:
    """Yield the account, with the evidence under its texts."""
    rows = _entries(unit, comparison, most)
    width = max((len(amount) for amount, _ in rows), default=0)
    indent = " " * (width + 4 if rows else 2)
    for amount, text in rows:
        yield from paragraph(text, f"  {amount:>{width}}  ", indent, fold=lambda word: True)
    yield from paragraph(wording.evidence(comparison, verbose), indent, fold=lambda word: True)


def body(summary: Summary, comparison: Comparison, verbose: bool, most: int | None = None) -> Iterator[str]:
    """Yield what stands under the headline, up to a blank line: the cause, the account and the next steps."""
    yield from (*paragraph(in_plain_words(summary, comparison), fold=lambda word: True), "")
    if middle := list(lines(summary, comparison, verbose, most)):
        yield from (*middle, "")
    if comparison.next_steps:
        words, command = pasted.split_command(f"Next: {' '.join(comparison.next_steps)}")
        yield from (*paragraph(words, hanging="  ", fold=lambda word: True), *command, "")


def steps_line(arms: Sequence[ArmSummary]) -> str:
    def of(arm: ArmSummary) -> str:
        unit = StepUnit(arm.time_us)
        steps = counted(arm.steps or 0, "step")
        counts = f"{steps} in {counted(arm.trials, 'trace')}"
        if arm.timing != TRACE:
            counts = f"{counted(arm.trials, 'launch')} timed and {steps} traced"
        return f"{arm.name}: {unit.plain(arm.time_us, 1)} {unit.name}, {counts}."

    return " ".join(map(of, arms))


def load_columns(arm: ArmSummary, most: int) -> dict[str, list[str]]:
    loads = (arm.kernels or [])[:most]
    unit = StepUnit(
        loads[0].us / loads[0].share if loads and loads[0].share else arm.time_us
    )  # a time may hold many steps
    return {
        "share": [f"{x.share:.1%}" for x in loads],
        unit.name: [unit.plain(x.us, 1) for x in loads],
        "calls": [f"{x.calls:.6g}" for x in loads],
        "TFLOP/s": [number(x.tflops, 3) for x in loads],
        "shape": [x.problem or "-" for x in loads],
    }


def heaviest(arm: ArmSummary) -> Iterator[str]:
    """Yield a table of an arm's heaviest kernels, with names that are cut to fit."""
    columns = load_columns(arm, _MOST_KERNELS)
    header, *lines = table(list(columns), list(zip(*columns.values(), strict=True)), (4,))
    width = max(map(len, (header, *lines)))
    room = max(20, WIDTH - width - 2)
    for line, name in zip(
        (header, *lines), ["kernel", *(short_name(x.kernel) for x in arm.kernels or ())], strict=False
    ):
        yield f"{line:{width}}  {name if len(name) <= room else name[: room - 3] + '...'}"
    if (rest := (arm.kernels or [])[_MOST_KERNELS:]) and (share := sum(x.share for x in rest)) >= 0.0005:
        yield f"{fixed(share, '.1%')} is in the next {counted(len(rest), 'kernel')}, which --json lists."
