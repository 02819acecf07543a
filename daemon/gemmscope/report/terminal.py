"""A summary for the terminal: the answer first, the tables after it."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from gemmscope.model.summary import ArmSummary, Summary
from gemmscope.report import account, figures, pasted, sweep, wording
from gemmscope.report.text import WIDTH, paragraph, printable, table


def _table(names: Sequence[str], columns: figures.Columns) -> Iterator[str]:
    """Yield a table. A name that leaves its numbers no room stands above them."""
    rows = list(zip(*columns.values(), strict=True))
    room = WIDTH - 2 - cell_len(table(list(columns), rows, ())[0])
    beside = [name if cell_len(printable(name)) <= room else "" for name in names]
    header, *lines = table(["arm", *columns], [(name, *row) for name, row in zip(beside, rows, strict=True)])
    yield header
    for name, fitted, line in zip(names, beside, lines, strict=True):
        yield from [line] if fitted else [*paragraph(name, fold=lambda word: True), line]


def _tables(arms: Sequence[ArmSummary]) -> Iterator[str]:
    columns = figures.columns(arms)
    first = f"trials {figures.TIME} TFLOP/s MHz W °C pJ/FLOP mJ"
    for headings in (first, f"{figures.CYCLES} limited r(clock) sensitivity error"):
        if known := figures.pick(columns, headings):
            yield from [*_table([arm.name for arm in arms], known), ""]


def _joined(lines: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def _traced(summary: Summary, arms: Sequence[ArmSummary]) -> Text:
    out = Text()
    for comparison in (entry for entry in summary.comparisons if entry.problem == arms[0].problem):
        out.append(_joined(paragraph(account.headline(summary, comparison))), "bold")
        out.append(_joined([*account.body(summary, comparison), *[""] * bool(comparison.next_steps)]))
    if len(arms) == 1:
        out.append(_joined([*account.heaviest(arms[0]), ""]))
    out.append(_joined(paragraph(account.steps_line(arms))), "dim")
    return out


def _sweep(summary: Summary) -> Text:
    out, groups = Text(), sweep.groups(summary)
    for group in groups[: sweep.MOST_GROUPS]:
        out.append(_joined(paragraph(group.headline)), "bold")
        steps = paragraph(f"Next: {group.next_steps}", "  ") if group.next_steps else []
        out.append(_joined([*paragraph(group.evidence, "  "), *steps, ""]))
    if groups[sweep.MOST_GROUPS :]:
        out.append(f"These are {sweep.MOST_GROUPS} of {len(groups)} kinds; --json and the HTML report have all.\n\n")
    return out.append(_joined([*sweep.charts(summary), ""]) if summary.points else "")


def render(summary: Summary, with_notes: bool = True) -> Text:
    out = Text()
    named = {word for arm in summary.arms for word in printable(arm.name).split() if "/" in word}

    def fold(word: str) -> bool:
        """Return whether it may be broken. A path stays whole to be copied, unless it only names an arm."""
        return "/" not in word or any(name in word for name in named)

    def add(text: str, style: str = "", indent: str = "", hanging: str | None = None) -> None:
        out.append("".join(f"{line}\n" for line in paragraph(text, indent, hanging, fold)), style)

    def block(text: str | None, style: str = "") -> None:
        if text:
            add(text, style)
            out.append("\n")

    block(wording.unfinished(summary), "bold red")
    for place, (words, command) in enumerate(map(pasted.split_command, summary.findings)):
        add(words, "" if place else "bold")
        out.append(_joined([*command, ""]))
    out.append(_sweep(summary))
    for problem, arms in wording.by_problem(summary).items():
        if arms[0].kernels is not None:
            out.append(_traced(summary, arms))
            continue
        block(wording.heading(arms), "dim")
        for comparison in (entry for entry in summary.comparisons if entry.problem == problem):
            add(wording.headline(comparison, summary.margin), "bold")
            add(" ".join(comparison.evidence), indent="  ")
            add(f"Next: {' '.join(comparison.next_steps)}" if comparison.next_steps else "", indent="  ")
            out.append("\n")
        for grid in (entry for entry in summary.grids if entry.problem == problem):
            block(wording.effects(grid))
        out.append("".join(f"{line}\n" for line in _tables(arms)))
    if with_notes:
        for note in wording.notes(summary):
            add(note, indent="Note: ", hanging="  ")
        add(f"Run {summary.run_id}", "dim")
    return out
