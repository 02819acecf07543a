"""A summary for the terminal: the answer first, the tables after it."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gemmscope.model.summary import ArmSummary, Comparison, Grid, Ratio, Summary, Verdict
from gemmscope.report.text import fixed, number, paragraph, table

_CAUSES = {
    Verdict.POWER_MANAGEMENT: "Cause: power management.",
    Verdict.KERNEL_SELECTION: "Cause: kernel selection.",
    Verdict.BOTH: "Cause: both kernel selection and power management.",
    Verdict.CONTENTION: "Cause: another process on the GPU.",
    Verdict.LAUNCH_OVERHEAD: "Cause: launch overhead.",
    Verdict.OTHER_WORK: "Cause: other work, which the clock does not account for.",
    Verdict.INCONCLUSIVE: "Inconclusive.",
}


def _change(ratio: Ratio) -> str:
    spread = "" if ratio.half_width is None else f" (±{100 * ratio.half_width:.1f})"
    return f"{round(ratio.value - 1, 3) + 0.0:+.1%}{spread}"


def headline(comparison: Comparison, margin: float) -> str:
    ratio, candidate, baseline = comparison.time_ratio, comparison.candidate, comparison.baseline
    if comparison.verdict is Verdict.NO_DIFFERENCE:
        return f"{candidate} and {baseline} do not differ: {_change(ratio)}, within the {100 * margin:g}% margin."
    spread = "no interval" if ratio.half_width is None else f"±{100 * ratio.half_width:.1f}"
    size = f"is {ratio.value - 1:.1%} slower" if ratio.value >= 1 else f"takes {1 - ratio.value:.1%} less time"
    return f"{candidate} {size} than {baseline} ({spread}). {_CAUSES[comparison.verdict]}"


def _grid(grid: Grid) -> str:
    effects = grid.effects
    winner = {
        True: " The faster kernel changes with the data.",
        False: " The same kernel is faster on both data.",
        None: "",
    }[grid.best_kernel_changes]
    return (
        f"From {grid.baseline} to {grid.other_both}: data {_change(effects.data)}, kernel {_change(effects.kernel)},"
        f" interaction {_change(effects.interaction)}.{winner}"
    )


def _tables(arms: Sequence[ArmSummary]) -> Iterator[str]:
    rows = [
        (
            *(arm.name, str(arm.trials), number(arm.time_us), number(arm.tflops)),
            *(fixed(arm.core_mhz, ".0f"), fixed(arm.power_w, ".0f"), fixed(arm.temp_c, ".0f")),
            number(arm.energy_pj_per_flop, 3),
        )
        for arm in arms
    ]
    yield from table(("arm", "trials", "µs", "TFLOP/s", "MHz", "W", "°C", "pJ/FLOP"), rows)
    more = [
        (
            *(arm.name, number(arm.cycles and arm.cycles / 1e3), fixed(arm.limited_share, ".0%")),
            *(fixed(arm.throughput_clock_correlation, ".2f"), fixed(arm.clock_sensitivity, ".2f")),
            "FAILED" if arm.correct is False else fixed(arm.error, ".0e"),
        )
        for arm in arms
    ]
    if any(cell != "-" for row in more for cell in row[1:]):
        yield from ["", *table(("arm", "kcycles", "limited", "r(clock)", "sensitivity", "error"), more)]


def _heading(arms: Sequence[ArmSummary]) -> str:
    devices = " and ".join(dict.fromkeys(name for arm in arms if (name := arm.device_name or arm.device)))
    regimes = " and ".join(dict.fromkeys(arm.regime for arm in arms))
    return ", ".join(filter(None, (" on ".join(filter(None, (arms[0].problem, devices))), regimes)))


def render(summary: Summary) -> Text:
    out = Text()

    def add(lines: Sequence[str], style: str = "") -> None:
        out.append("".join(f"{line}\n" for line in lines), style)

    if summary.status not in (None, "done"):
        cause = f": {summary.error.splitlines()[0]}" if summary.error else ""
        state = {"running": "is still running", "interrupted": "was interrupted"}.get(summary.status, summary.status)
        add([*paragraph(f"This run {state}{cause}. Its finished trials follow."), ""], "bold red")
    for problem in dict.fromkeys(arm.problem for arm in summary.arms):
        arms = [arm for arm in summary.arms if arm.problem == problem]
        add([*paragraph(_heading(arms)), ""], "dim")
        for comparison in (entry for entry in summary.comparisons if entry.problem == problem):
            add(paragraph(headline(comparison, summary.margin)), "bold")
            add(paragraph(" ".join(comparison.evidence), "  "))
            add([*paragraph(f"Next: {' '.join(comparison.next_steps)}", "  "), ""] if comparison.next_steps else [""])
        for grid in (entry for entry in summary.grids if entry.problem == problem):
            add([*paragraph(_grid(grid)), ""])
        add([*_tables(arms), ""])
    for note in summary.notes if summary.arms else ["There is no finished trial.", *summary.notes]:
        add(paragraph(note, "Note: ", "  "))
    add(paragraph(f"Run {summary.run_id}"), "dim")
    return out
