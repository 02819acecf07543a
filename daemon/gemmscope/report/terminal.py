"""A summary for the terminal: the answer first, the tables after it."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from gemmscope.model.summary import ArmSummary, Summary
from gemmscope.report import account, figures, pasted, sweep, wording
from gemmscope.report.text import WIDTH, paragraph, printable, table

_MOST_IN_FULL = 6  # comparisons; the smaller gaps get only their headlines


def _table(names: Sequence[str], columns: figures.Columns, first: str) -> Iterator[str]:
    """Yield a table. A name that leaves its numbers no room stands above them."""
    rows = list(zip(*columns.values(), strict=True))
    room = WIDTH - 2 - cell_len(table(list(columns), rows, ())[0])
    beside = [name if cell_len(printable(name)) <= room else "" for name in names]
    header, *lines = table([first, *columns], [(name, *row) for name, row in zip(beside, rows, strict=True)])
    yield header
    for name, fitted, line in zip(names, beside, lines, strict=True):
        yield from [line] if fitted else [*paragraph(name, fold=lambda word: True), line]
    yield ""


def _all_columns(arms: Sequence[ArmSummary]) -> list[figures.Columns]:
    groups = (
        f"trials {figures.TIME} TFLOP/s MHz W °C pJ/FLOP mJ",
        f"{figures.CYCLES} limited r(clock) sensitivity error",
    )
    columns = figures.columns(arms)
    return [known for headings in groups if (known := figures.pick(columns, headings))]


def _tables(arms: Sequence[ArmSummary], verbose: bool) -> Iterator[str]:
    for columns in _all_columns(arms) if verbose else [figures.short(arms)]:
        yield from _table([arm.name for arm in arms], columns, "arm" if verbose else "")


def _legend(summary: Summary) -> list[str]:
    tabled = [arms for arms in wording.by_problem(summary).values() if arms[0].kernels is None]
    used = {name for arms in tabled for columns in _all_columns(arms) for name in columns}
    return [*figures.legend("arm", *used), ""] if used else []


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def _sweep(summary: Summary) -> Text:
    out, groups = Text(), sweep.groups(summary)
    for group in groups[: sweep.MOST_GROUPS]:
        out.append(_joined(paragraph(group.headline)), "bold")
        steps = paragraph(f"Next: {group.next_steps}", hanging="  ") if group.next_steps else []
        out.append(_joined([*paragraph(group.evidence, "  "), *steps, ""]))
    if groups[sweep.MOST_GROUPS :]:
        out.append(f"These are {sweep.MOST_GROUPS} of {len(groups)} kinds; --json and the HTML report have all.\n\n")
    return out.append(_joined([*sweep.charts(summary), ""]) if summary.points else "")


def render(summary: Summary, verbose: bool = False, with_notes: bool = True) -> Text:
    out, problems = Text(), wording.by_problem(summary)
    named = {word for arm in summary.arms for word in printable(arm.name).split() if "/" in word}
    # A grid's corner differs in two ways, each of which has a comparison of its own.
    corners = {(x.problem, x.other_both) for x in summary.grids}
    ranked = wording.ranked(summary.comparisons, summary.arms)
    single = [x for x in ranked if (x.problem, x.candidate) not in corners]
    ranked = [*single, *(x for x in ranked if (x.problem, x.candidate) in corners)]
    in_full = ranked if verbose else single[:_MOST_IN_FULL]

    def fold(word: str) -> bool:
        """Return whether it may be broken. A path stays whole to be copied, unless it only names an arm."""
        return "/" not in word or any(name in word for name in named)

    def add(text: str, style: str = "", indent: str = "", hanging: str | None = None) -> None:
        out.append(_joined(paragraph(text, indent, hanging, fold)), style)

    def block(text: str | None, style: str = "") -> None:
        if text:
            add(text, style)
            out.append("\n")

    block(wording.unfinished(summary), "bold red")
    for place, (words, command) in enumerate(map(pasted.split_command, summary.findings)):
        add(words, "" if place else "bold")
        out.append(_joined([*command, ""]))
    out.append(_sweep(summary))
    for problem, arms in problems.items():
        traced = arms[0].kernels is not None
        heading, on_top = "" if traced else wording.heading(arms), len(problems) > 1
        block(heading * on_top, "dim")
        for comparison in (x for x in ranked if x.problem == problem):
            out.append(_joined(account.headline_lines(summary, comparison)), "bold")
            out.append(_joined(account.body(summary, comparison, verbose) if comparison in in_full else [""]))
        for grid in (x for x in summary.grids if x.problem == problem):
            block(wording.effects(grid))
        if traced:
            out.append(_joined([*account.heaviest(arms[0]), ""] if len(arms) == 1 else []))
            add(account.steps_line(arms), "dim")
        else:
            add(heading * (not on_top), "dim")
            out.append(_joined(_tables(arms, verbose)))
    out.append(_joined(_legend(summary) if verbose else ()), "dim")
    if with_notes:
        for note in wording.notes(summary, verbose):
            add(note, indent="Note: ", hanging="  ")
        add(f"Run {summary.run_id}", "dim")
    return out
