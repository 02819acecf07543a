"""`history` for the terminal."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from statistics import median

from gemmscope.analysis.explain.words import arm_on_problem, counted
from gemmscope.analysis.runs.conditions import LIBRARY
from gemmscope.analysis.runs.history import COUNTED, ODD, SHARED, WORK_ALONE, WRONG, History, HistoryRun, Series, Step
from gemmscope.report import account, figures, plain, wording
from gemmscope.report.diff import change, change_list
from gemmscope.report.text import fixed, number, paragraph, table, time_unit

_FEW = 5  # runs; fewer say too little about their own scatter
_LATEST = 5
_CAUSES = {
    "kernel": "another kernel",
    "kernel_and_clock": "another kernel, and the clock",
    "work": "other work, which the clock does not account for",
    "launch": "launch overhead",
    "contention": "another process on the GPU",
    "heat": "the clock, through heat",
    "cap": "the clock, through the power limit",
    "data": "the clock, through other data",
    "device": "the clock of another device",
    "regime": "the clock, through another regime",
    "clock": "the clock",
    "unknown": "not known",
}
LEFT_OUT = {ODD: "Outlier, not repeated", SHARED: "Shared the GPU", WRONG: "Failed the result check"}


def _day(entry: HistoryRun | Step) -> str:
    return f"{datetime.fromtimestamp(entry.started_ns / 1e9):%Y-%m-%d}"


def title_of(series: Series) -> str:
    return arm_on_problem(series.problem, series.arm) + (f" at {series.device}" if series.device else "")


def headline(step: Step) -> str:
    when, work = f"on {_day(step)} (run {step.run_id})", step.comparison.work_factor
    doubt = "" if step.confirmed else " It is only one run so far, and may be an outlier."
    what = f"The time moved by {(time := wording.change(step.time_ratio))}"
    if work and step.comparison.reason in WORK_ALONE:
        what = f"The work at equal clock moved by {wording.change(work)}, and the time by {time},"
    return f"{what} {when}. Cause: {_CAUSES[step.cause]}.{doubt}"


def answer(history: History) -> str:
    runs = {run.run_id for series in history.series for run in series.runs}
    lead = f"{history.name}, {counted(len(runs), 'finished run')}:"
    wrong = [title_of(series) for series in history.series if series.runs[-1].state == WRONG]
    warning = f" The last run failed its result check: {'; '.join(wrong[:_LATEST])}." if wrong else ""
    if steps := [(step, series) for series in history.series for step in series.steps]:
        step, series = max(steps, key=lambda x: (x[0].started_ns, abs(x[0].time_ratio.value - 1)))
        return f"{lead} the latest change is in {title_of(series)}. {headline(step)}{warning}"
    if all(sum(run.state == COUNTED for run in series.runs) < _FEW for series in history.series):
        return f"{lead} too few comparable runs to tell a change from noise. `gemmscope diff` compares two.{warning}"
    scatter = max(series.scatter or 0.0 for series in history.series)
    return f"{lead} no change stands out from a scatter of up to {scatter:.1%} from run to run.{warning}"


def _levels(series: Series) -> list[str]:
    """Return a table with a row of medians for each period between steps."""
    starts, stretches = {step.run_id for step in series.steps}, list[list[HistoryRun]]()
    for run in (run for run in series.runs if run.state == COUNTED):
        if run.run_id in starts or not stretches:
            stretches.append([])
        stretches[-1].append(run)
    unit, unit_us = time_unit(run.time_us for run in series.runs)

    def row(runs: Sequence[HistoryRun]) -> list[str]:
        def level(name: str, per: float = 1.0) -> float | None:
            return median(known) / per if (known := [x for run in runs if (x := getattr(run, name))]) else None

        amounts = number(level("time_us", unit_us)), number(level("cycles", 1e3))
        sensed = (fixed(level(name), ".0f") for name in ("core_mhz", "power_w", "temp_c"))
        return [_day(runs[0]), _day(runs[-1]), str(len(runs)), *amounts, *sensed]

    return table(("from", "to", "runs", unit, "kcycles", "MHz", "W", "°C"), [row(x) for x in stretches], (0, 1))


def _step(step: Step, series: Series, margin: float, verbose: bool) -> Iterator[str]:
    comparison, runs = step.comparison, {run.run_id: run for run in series.runs}
    before, after = runs[comparison.baseline], runs[comparison.candidate]
    old, new = (plain.PlainSide(run.run_id, series.device, run.power_w) for run in (before, after))
    # The plain sentence is about a gap in time, which a step in the work alone does not have.
    cause = "" if comparison.reason in WORK_ALONE else plain.sentence(comparison, old, new, margin)
    yield from paragraph(headline(step))
    yield from paragraph(f"Typical runs are {old.name} before and {new.name} after. {cause}", "  ")
    yield from account.lines_in(account.unit_of(comparison, before.time_us), comparison, verbose)
    if step.changes:
        yield from change_list("Changed with that run:", step.changes, "  ")
    if step.cause in ("heat", "cap") and any(x.kind == LIBRARY for x in step.changes):
        yield from paragraph(
            "The clock accounts for the gap and no other kernel was seen, so nothing points to the libraries.", "  "
        )


def _latest(title: str, entries: Sequence[str]) -> list[str]:
    more = f" {len(entries) - _LATEST} earlier, and" if len(entries) > _LATEST else ""
    return ["", *paragraph(f"{title}:{more} {'; '.join(entries[-_LATEST:])}.", hanging="  ")] if entries else []


def _series(series: Series, margin: float, verbose: bool) -> Iterator[str]:
    yield from ("", *paragraph(title_of(series)), *_levels(series))
    for step in series.steps:
        yield from ("", *_step(step, series, margin, verbose))
    starts = {step.run_id for step in series.steps}
    for state, title in LEFT_OUT.items():
        yield from _latest(title, [run.run_id for run in series.runs if run.state == state])
    quiet = [run for run in series.runs if run.state == COUNTED and run.run_id not in starts]
    yield from _latest(
        "Changed, with no step in the results", [f"{_day(run)}, {change(x)}" for run in quiet for x in run.changes]
    )


def lines(history: History, verbose: bool = False) -> Iterator[str]:
    yield from paragraph(answer(history))
    for series in history.series:
        yield from _series(series, history.margin, verbose)
    if any(run.cycles for series in history.series for run in series.runs if run.state == COUNTED):
        yield from ("", *figures.legend("kcycles"))
    yield from _latest("Left out, as they did not finish", history.unfinished)
