"""Each comparison, in words that need no knowledge of the tool, for the `card` macro."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmscope.model.summary import ArmSummary, Comparison, Summary, Verdict
from gemmscope.report import account, plain, wording
from gemmscope.report.html import bars
from gemmscope.report.html.waterfall import Waterfall, waterfall
from gemmscope.report.text import number, time_unit

_DATA = {
    "ones": "constant data (all ones)",
    "zeros": "constant data (all zeros)",
    "normal": "random data (normal)",
    "uniform": "random data (uniform)",
}
_LEVEL_CHARACTERS = 32  # longer ones, such as kernels’ names, stand in the evidence and the tables


@dataclass(frozen=True)
class ComparisonCard:
    comparison: Comparison
    gap: str
    cause: str
    plain: str
    sides: list[tuple[str, str, str]]  # each arm's name, its time, and what sets it apart
    failed: list[str]
    bars: bars.Bars
    waterfall: Waterfall | None  # of traced arms, in place of the bars


def _apart(arm: ArmSummary, other: ArmSummary) -> str:
    return ", ".join(
        _DATA[level] if factor == "data" and level in _DATA else f"{factor} {level}"
        for factor, level in arm.factors.items()
        if other.factors.get(factor) != level and len(level) <= _LEVEL_CHARACTERS
        if level != arm.name or level in _DATA
    )


def cards(summary: Summary, comparisons: Sequence[Comparison]) -> list[ComparisonCard]:
    """Return a card for each comparison, all on one scale."""
    arms = {(arm.problem, arm.name): arm for arm in summary.arms}
    scale = bars.scale_for((ratio for x in comparisons for _, ratio, _ in bars.gap_rows(x)), summary.margin)
    made = []
    for comparison in comparisons:
        pair = [arms[comparison.problem, name] for name in (comparison.baseline, comparison.candidate)]
        unit, unit_us = time_unit(arm.time_us for arm in pair)
        chart = waterfall(summary, comparison)
        made.append(
            ComparisonCard(
                comparison,
                "does not differ from" if comparison.verdict is Verdict.NO_DIFFERENCE else wording.gap(comparison),
                account.cause(comparison, summary.margin),
                plain.sentence(comparison, pair[0], pair[1], summary.margin, "“{}”"),
                [(a.name, f"{number(a.time_us / unit_us)} {unit}", _apart(a, b)) for a, b in (pair, pair[::-1])],
                [arm.name for arm in pair if arm.correct is False],
                bars.chart(bars.gap_rows(comparison), summary.margin, scale),
                chart,
            )
        )
    return made
