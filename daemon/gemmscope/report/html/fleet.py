"""The page of a fleet run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gemmscope.analysis.explain.words import signed
from gemmscope.analysis.fleet.records import Group, Outlier
from gemmscope.model.summary import Cause
from gemmscope.report import fleet
from gemmscope.report.html import fill, plot
from gemmscope.report.html.plot import Panel, Scale, Stroke

_CLOCK = (Cause.POWER_CAP, Cause.HEAT, Cause.LIMITER, Cause.CHIP, Cause.LOW_CLOCK, Cause.MEMORY_CLOCK)
_MOST_CARDS, _MOST_CHARTS, _MOST_NAMED = 12, 12, 8


def _card(arms: Sequence[Outlier]) -> dict[str, Any]:
    worst = arms[0]
    kind = worst.causes[0].cause
    style = "power_management" if kind in _CLOCK else "inconclusive" if kind is Cause.UNEXPLAINED else ""
    factors = {"Time": worst.time_ratio, "From the clock": worst.clock_factor, "From the work": worst.work_factor}
    return {
        "gpu": worst,
        "style": style,
        "causes": [(fleet.CAUSES[x.cause], signed(x.time_factor), x.evidence) for x in worst.causes],
        "where": fleet.where(arms),
        "factors": [(label, signed(x)) for label, x in factors.items() if x],
    }


def _chart(group: Group, colours: dict[str, str]) -> dict[str, Any]:
    """Plot time against the clock, where slow GPUs lie on or above one curve; without clocks, against the rank."""
    members, clocked = group.members, all(x.core_mhz for x in group.members)
    x = np.array([member.core_mhz for member in members] if clocked else range(1, len(members) + 1), np.float64)
    y = np.array([100 * (member.time_us / group.typical_us - 1) for member in members])
    x_scale, up = Scale.around([x]), Scale.around([y, np.array([-2.0, 2.0])])
    slow = {f"{entry.node} {entry.device}" for entry in group.outliers}
    names = [f"{member.node} {member.device}" for member in members]
    styles = np.array([f"mean {colours.get(name, 'limit')}" if name in slow else "mean rest" for name in names])
    marks = [
        Stroke(plot.dots(x[styles == style], y[styles == style], x_scale, up), style)
        for style in dict.fromkeys(["mean rest", *styles.tolist()])
    ]
    return {
        "panel": Panel(title=f"{group.arm}: time above the typical, %", ticks=up.ticks(6), marks=marks, keys=[]),
        "x_ticks": [(at, label) for at, label in x_scale.ticks(5) if clocked or float(label).is_integer()],
        "unit": "Clock, MHz" if clocked else "Rank",
        "named": [name for name in colours if name in slow],
        "others": bool(slow - colours.keys()),
    }


def render(result: fleet.FleetResult) -> str:
    slow, groups = result.slow, result.comparison.groups
    colours = {f"{x.node} {x.device}": f"c{place}" for place, (x, *_) in enumerate(slow[:_MOST_NAMED])}
    charted = sorted((x for x in groups if x.members[1:]), key=lambda x: -len(x.outliers))[:_MOST_CHARTS]
    sections = [
        (heading, own, fleet.spread(own), [_chart(x, colours) for x in own if any(x is y for y in charted)])
        for heading, own in fleet.by_problem(groups).items()
    ]
    values = {"result": result, "cards": [*map(_card, slow)], "colours": colours, "sections": sections}
    return fill("fleet.html", most=_MOST_CARDS, legend=fleet.LEGEND, **values)
