"""The page of an experiment's history, for the dashboard."""

from typing import Any

from gemmscope.analysis.runs.history import COUNTED, History, Series
from gemmscope.report import history as words
from gemmscope.report.diff import change
from gemmscope.report.html import fill, plot
from gemmscope.report.html.dashboard import when
from gemmscope.report.html.plot import Panel, Scale, Stroke
from gemmscope.report.text import fixed, number, time_unit

_MOST_ROWS, _TICKS = 100, 4


def _panel(title: str, hue: str, values: list[float | None], series: Series, across: Scale) -> Panel | None:
    if not (known := [(place, value) for place, value in enumerate(values) if value is not None]):
        return None
    up = Scale.spanning(min(x for _, x in known), max(x for _, x in known), 0.06)
    points = [(across.unit(place), up.unit(value), series.runs[place].state == COUNTED) for place, value in known]
    marks = [
        Stroke(plot.path((x, y, 0) for x, y, counts in points if counts), f"line {hue}"),
        Stroke("".join(f"M{x} {y}h0" for x, y, counts in points if counts), f"point {hue}"),
        Stroke("".join(f"M{x} {y}h0" for x, y, counts in points if not counts), "point rest"),
    ]
    return Panel(title, [], up.ticks(5), [mark for mark in marks if mark.path])


def _section(series: Series) -> dict[str, Any]:
    runs, starts = series.runs, {step.run_id for step in series.steps}
    unit, unit_us = time_unit(run.time_us for run in runs)
    across, latest = Scale(-0.5, len(runs) - 0.5), runs[::-1][:_MOST_ROWS]
    panels = [
        _panel(f"Time, {unit}", "c2", [run.time_us / unit_us for run in runs], series, across),
        _panel("Clock, MHz", "c4", [run.core_mhz for run in runs], series, across),
    ]
    steps = "".join(f"M{across.unit(at - 0.5)} 0V{plot.SIDE}" for at, run in enumerate(runs) if run.run_id in starts)
    ticked = sorted({int((place + 0.5) * len(runs) / _TICKS) for place in range(_TICKS)})
    return {
        "title": words.title_of(series),
        "steps": [(words.headline(step), [*map(change, step.changes)]) for step in series.steps],
        "panels": [panel for panel in panels if panel],
        "backdrop": [Stroke(steps, "line limit")] if steps else [],
        "ticks": [(across.percent(place), when(runs[place].started_ns)[4:10]) for place in ticked],
        "runs": [(run.run_id, when(run.started_ns), words.LEFT_OUT.get(run.state)) for run in latest],
        "columns": {
            unit: [number(run.time_us / unit_us) for run in latest],
            "MHz": [fixed(run.core_mhz, ".0f") for run in latest],
            "W": [fixed(run.power_w, ".0f") for run in latest],
            "°C": [fixed(run.temp_c, ".0f") for run in latest],
        },
    }


def render(history: History, with_changes: bool) -> str:
    """Return the page. `with_changes` adds what changed between runs, which can hold paths and so users' names."""
    sections = [*map(_section, history.series)]
    return fill(
        "history.html", history=history, answer=words.answer(history), sections=sections, with_changes=with_changes
    )
