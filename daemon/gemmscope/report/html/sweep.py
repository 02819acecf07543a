"""The page of a sweep: throughput over size, coloured by kernel."""

import numpy as np

from gemmscope.model.recording import group_by
from gemmscope.model.summary import Summary
from gemmscope.report import facts, sweep, wording
from gemmscope.report.html import fill, plot
from gemmscope.report.html.plot import Panel, Scale, Stroke
from gemmscope.report.html.series import Curve
from gemmscope.report.text import number

_COLOURS = 8


def _chart(
    own: sweep.SweepSeries, colours: dict[str | None, str], cliffs: set[str]
) -> tuple[Panel, list[tuple[float, str]]]:
    sizes, tflops = np.array(own.sizes, np.float64), np.array([point.tflops for point in own.points])
    across, up = Scale.around([sizes], 0.0), Scale(0.0, 1.08 * tflops.max())
    by_style = group_by(lambda place: colours.get(own.points[place].kernel, "rest"), range(len(sizes)))
    ringed = [place for place, point in enumerate(own.points) if point.problem in cliffs]
    marks = [
        Stroke(plot.line(Curve(sizes, tflops, np.zeros(len(sizes), np.int64)), across, up), "edge"),
        Stroke(plot.dots(sizes[ringed], tflops[ringed], across, up), "halo"),
        *(Stroke(plot.dots(sizes[x], tflops[x], across, up), f"point {style}") for style, x in by_style.items()),
    ]
    return Panel("Throughput, TFLOP/s", [], up.ticks(6), marks), across.ticks(6)


def render(summary: Summary, repeat: facts.Repeat) -> str:
    kernels, cliffs, points = sweep.kernels(summary), {x.problem: x for x in summary.cliffs or ()}, summary.points or []
    colours = {kernel: f"c{place}" for place, kernel in enumerate(kernels[:_COLOURS])}
    columns = {
        "µs": [number(point.time_us) for point in points],
        "TFLOP/s": [number(point.tflops) for point in points],
        "cliff": [f"{sweep.factor(x.slowdown)} slower" if (x := cliffs.get(point.problem)) else "" for point in points],
    }
    return fill(
        "sweep.html",
        summary=summary,
        unfinished=wording.unfinished(summary),
        groups=sweep.groups(summary),
        most_groups=sweep.MOST_GROUPS,
        charts=[(own, *_chart(own, colours, set(cliffs))) for own in sweep.series(summary)],
        colours=colours,
        more_kernels=len(kernels) > _COLOURS,
        columns=columns,
        causes={name: sweep.CAUSES[cliff.cause] for name, cliff in cliffs.items()},
        notes=wording.notes(summary),
        environment=list(facts.environment(summary.environment)),
        repeat=repeat,
    )
