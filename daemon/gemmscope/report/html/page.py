"""The page of one run."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmscope.analysis.explain.words import signed
from gemmscope.analysis.measure.alignment import aligned
from gemmscope.analysis.summarize import grouped
from gemmscope.model.recording import Recording
from gemmscope.model.summary import ArmSummary, Grid, Summary
from gemmscope.report import account, facts, figures, wording
from gemmscope.report.html import bars, charts, fill
from gemmscope.report.html.cards import cards
from gemmscope.report.html.series import traces
from gemmscope.report.text import number, time_unit

_COLOURS = 8
# Beyond these, cards and grids are folded away, and charts and logged kernels are left out.
_MOST_CARDS, _MOST_GRIDS, _MOST_CHARTED, _MOST_CHOICES = 6, 3, 12, 300


@dataclass(frozen=True)
class Cell:
    arm: str
    time: str
    change: str
    fastest: bool  # for its data, of those that passed their check
    failed: bool


@dataclass(frozen=True)
class Matrix:
    """All of a problem's grids, which share their first row and column."""

    kernels: list[str]
    rows: list[tuple[str, list[Cell | None]]]
    effects: list[tuple[str, bars.Bars, str]]


def _matrix(grids: Sequence[Grid], arms: Sequence[ArmSummary], margin: float) -> Matrix | None:
    if not grids:
        return None
    by_name, first = {arm.name: arm for arm in arms}, grids[0].baseline
    down = list(dict.fromkeys([first, *(grid.other_data for grid in grids)]))
    along = list(dict.fromkeys([first, *(grid.other_kernel for grid in grids)]))
    names = {(grid.other_data, grid.other_kernel): grid.other_both for grid in grids}
    names |= {(name, first): name for name in down} | {(first, name): name for name in along}
    unit, unit_us = time_unit(arm.time_us for arm in arms)
    decided = all(grid.best_kernel_changes is not None for grid in grids)

    def cell(arm: ArmSummary, fastest: bool) -> Cell:
        change = "baseline" if arm.name == first else signed(arm.time_us / by_name[first].time_us)
        return Cell(arm.name, f"{number(arm.time_us / unit_us)} {unit}", change, fastest, arm.correct is False)

    def row(data: str) -> list[Cell | None]:
        in_row = [by_name[names[data, kernel]] if (data, kernel) in names else None for kernel in along]
        sound = sorted((arm for arm in in_row if arm and arm.correct is not False), key=lambda arm: arm.time_us)
        best = sound[0] if decided and len(sound) > 1 and sound[1].time_us > sound[0].time_us * (1 + margin) else None
        return [cell(arm, arm is best) if arm else None for arm in in_row]

    def effects(grid: Grid) -> tuple[str, bars.Bars, str]:
        sizes = grid.effects
        rows = [("The data alone", sizes.data), ("The kernel alone", sizes.kernel), ("Interaction", sizes.interaction)]
        chart = bars.chart([(label, ratio, "total") for label, ratio in rows], margin)
        return f"From {grid.baseline} to {grid.other_both}", chart, wording.WINNER[grid.best_kernel_changes]

    return Matrix(
        [by_name[name].factors.get("kernel", name) for name in along],
        [(by_name[name].factors.get("data", name), row(name)) for name in down],
        [*map(effects, grids)],
    )


def _colours(summary: Summary) -> dict[str, str]:
    """Return each arm's colour. Of many arms, those with the largest gaps get one."""
    names = list(dict.fromkeys(arm.name for arm in summary.arms))
    if len(names) > _COLOURS:
        compared = (name for x in wording.ranked(summary.comparisons) for name in (x.baseline, x.candidate))
        names = list(dict.fromkeys([*compared, *names]))[:_COLOURS]
    return {name: f"c{place}" for place, name in enumerate(names)}


def render(recording: Recording, summary: Summary, repeat: facts.Repeat) -> str:
    colours, problems = _colours(summary), wording.by_problem(summary)
    recording = aligned(recording)[0]
    groups = grouped(recording, summary.margin)[0][:_MOST_CHARTED]
    figures_of = {(arm.problem, arm.name): arm for arm in summary.arms}
    drawn: dict[str, list[tuple[list[charts.TimelineChart], charts.ScatterChart | None]]] = {}
    for arms, own_traces in zip(groups, traces(recording, groups), strict=True):
        speed, own = charts.Speed.of(arms), [figures_of[arm.group, arm.name] for arm in arms]
        timelines = [charts.timeline(trace, speed, colours) for trace in own_traces]
        drawn.setdefault(arms[0].group, []).append((timelines, charts.scatter(arms, own, speed, colours)))
    sections = [
        {
            "heading": wording.heading(arms),
            "arms": arms,
            "traced": arms[0].kernels is not None,
            "heaviest": figures.pick(
                account.load_columns(arms[0], _MOST_CHOICES), f"share {figures.TIME} calls TFLOP/s"
            ),
            "charts": drawn.get(problem, []),
            "matrix": _matrix([grid for grid in summary.grids if grid.problem == problem], arms, summary.margin),
            "figures": figures.pick(columns, f"trials {figures.TIME} TFLOP/s MHz W °C limited"),
            "kernels": figures.pick(columns, f"{figures.TIME} {figures.CYCLES} error pJ/FLOP mJ"),
        }
        for problem, arms in problems.items()
        for columns in [figures.columns(arms)]
    ]
    return fill(
        "run.html",
        summary=summary,
        unfinished=wording.unfinished(summary),
        devices=wording.devices(summary.arms),
        notes=wording.notes(summary),
        cards=cards(summary, wording.ranked(summary.comparisons, summary.arms)),
        colours=colours,
        sections=sections,
        choices=facts.choices(summary.arms),
        environment=list(facts.environment(summary.environment)),
        repeat=repeat,
        most={"cards": _MOST_CARDS, "grids": _MOST_GRIDS, "charted": _MOST_CHARTED, "choices": _MOST_CHOICES},
    )
