"""A sweep in words, and its charts for the terminal."""

import math
import string
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gemmscope.analysis.explain.words import first_few
from gemmscope.analysis.kernel_names import short_name
from gemmscope.model.recording import group_by
from gemmscope.model.summary import Cliff, CliffCause, Summary, SweepPoint
from gemmscope.report.text import WIDTH, number, paragraph, table

CAUSES = {
    CliffCause.KERNEL_SELECTION: "another kernel",
    CliffCause.ALIGNMENT: "alignment",
    CliffCause.LAST_WAVE: "a partly filled last wave",
    CliffCause.CACHE: "the cache",
    CliffCause.CLOCK: "a lower clock",
    CliffCause.UNEXPLAINED: "not found",
}
MOST_GROUPS = 6
_ALSO_NAMED = 6
_MOST_ROWS, _BAR, _HEIGHT, _MARGIN = 32, 30, 12, 8
_OTHERS = "."


class CliffGroup(NamedTuple):
    """The deepest of the cliffs that share series, cause and kernel."""

    headline: str
    evidence: str
    next_steps: str


class SweepSeries(NamedTuple):
    title: str
    axis: str
    sizes: list[float]  # along that axis
    points: list[SweepPoint]


def shape(point: SweepPoint | Cliff) -> str:
    return f"{point.m}³" if point.m == point.n == point.k else f"{point.m}×{point.n}×{point.k}"


def factor(slowdown: float) -> str:
    return f"{slowdown:.1f} times" if slowdown >= 2 else f"{slowdown - 1:.0%}"


def groups(summary: Summary) -> list[CliffGroup]:
    by_name, found = {point.problem: point for point in summary.points or ()}, []
    for deepest, *rest in group_by(
        lambda x: (by_name[x.problem].series, x.cause, x.kernel), summary.cliffs or ()
    ).values():
        own, other = by_name[deepest.problem], by_name[deepest.reference]
        each_flop = " for each FLOP" * (own.m * own.n * own.k > other.m * other.n * other.k)
        beside = f"{factor(deepest.slowdown)} slower than {shape(other)}{each_flop}"
        also = [f"Likewise: {first_few(map(shape, rest), _ALSO_NAMED)}."] if rest else []
        headline = f"{deepest.problem} is {beside}. Cause: {CAUSES[deepest.cause]}."
        found.append(CliffGroup(headline, " ".join([*deepest.evidence, *also]), " ".join(deepest.next_steps)))
    return found


def series(summary: Summary) -> Iterator[SweepSeries]:
    for title, points in group_by(lambda point: point.series, summary.points or ()).items():
        columns = {name: tuple(getattr(point, name) for point in points) for name in "mnk"}
        varied = {name: sizes for name, sizes in columns.items() if len(set(sizes)) > 1} or {"m": columns["m"]}
        if len(set(varied.values())) == 1:
            yield SweepSeries(title, " = ".join(varied), list(next(iter(varied.values()))), points)
        else:
            yield SweepSeries(title, "cube root of m×n×k", [(x.m * x.n * x.k) ** (1 / 3) for x in points], points)


def kernels(summary: Summary) -> list[str | None]:
    """Return the kernels, the most used first."""
    return [kernel for kernel, _ in Counter(point.kernel for point in summary.points or ()).most_common()]


def _bars(own: SweepSeries, letters: dict[str | None, str], cliffs: dict[str, Cliff]) -> list[str]:
    top = max(point.tflops for point in own.points)
    rows = [
        [
            *(shape(point), number(point.tflops, 3), letters[point.kernel] * math.ceil(_BAR * point.tflops / top)),
            f"cliff: {CAUSES[cliffs[point.problem].cause]}" if point.problem in cliffs else "",
        ]
        for point in own.points
    ]
    return table(["shape", "TFLOP/s", "", ""], rows, (0, 2, 3))


def _scatter(own: SweepSeries, letters: dict[str | None, str], cliffs: dict[str, Cliff]) -> list[str]:
    width, top, first, last = WIDTH - _MARGIN - 1, max(x.tflops for x in own.points), min(own.sizes), max(own.sizes)
    cells = [[" "] * width for _ in range(_HEIGHT + 1)]
    for size, point in zip(own.sizes, own.points, strict=True):
        column = round((width - 1) * (size - first) / (last - first or 1))
        cells[_HEIGHT - max(1, round(_HEIGHT * point.tflops / top))][column] = letters[point.kernel]
        if point.problem in cliffs:
            cells[_HEIGHT][column] = "^"
    labels = [number(top * (1 - row / _HEIGHT), 3) if row % 3 == 0 else "" for row in range(_HEIGHT)] + ["cliffs"]
    rows = [f"{label:>{_MARGIN - 1}} |{''.join(row)}".rstrip() for label, row in zip(labels, cells, strict=True)]
    left, right = f"{first:.0f}", f"{last:.0f}"
    return ["TFLOP/s", *rows, f"{'':{_MARGIN + 1}}{left}{own.axis:^{width - len(left + right)}}{right}"]


def charts(summary: Summary) -> Iterator[str]:
    """Yield a chart for each series, drawn with a letter for each kernel, and their key."""
    used, cliffs = kernels(summary), {cliff.problem: cliff for cliff in summary.cliffs or ()}
    letters = {x: string.ascii_lowercase[place : place + 1] or _OTHERS for place, x in enumerate(used)}
    for own in series(summary):
        yield from (own.title, *(_bars if len(own.points) <= _MOST_ROWS else _scatter)(own, letters, cliffs), "")
    for kernel in filter(None, used[: len(string.ascii_lowercase)]):
        name = kernel if len(kernel) <= WIDTH - 3 else short_name(kernel)
        yield from paragraph(name, f"{letters[kernel]}  ", "   ", lambda word: True)
    yield from [f"{_OTHERS}  other kernels"] * (len(used) > len(string.ascii_lowercase))
