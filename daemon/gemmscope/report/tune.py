"""What `tune` found, for the terminal: the pick first, then the ranking and the pins."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gemmscope.analysis.explain.tune import burst, headline
from gemmscope.analysis.kernels.race import DEFAULT
from gemmscope.analysis.kernels.tune import SCREEN, Candidate, Tuning
from gemmscope.formats import shell
from gemmscope.model.summary import Summary
from gemmscope.report import account, figures
from gemmscope.report.text import fixed, number, paragraph, printable, table

_MOST_WRONG = 8  # that are listed
_DETAILED = ("kcycles", "pJ/FLOP")


def _row(x: Candidate) -> tuple[str, ...]:
    costs = number(x.time_us), number(x.cycles and x.cycles / 1e3), number(x.energy_pj_per_flop, 3)
    return x.id, x.stage, *costs, fixed(x.error, ".0e") + ("" if x.correct else " FAILED"), number(x.burst_us)


def _problem(tuning: Tuning, summary: Summary, verbose: bool) -> Iterator[str]:
    arms = [arm for arm in summary.arms if arm.problem == tuning.problem]
    yield from [*paragraph(" on ".join([tuning.problem, *filter(None, (x.device_name for x in arms[:1]))])), ""]
    yield from paragraph(headline(tuning, summary.margin))
    names = [arm.name for arm in arms if arm.factors.get("kernel") == tuning.challenger]
    for comparison in summary.comparisons:
        if comparison.problem == tuning.problem and comparison.candidate in names:
            yield from paragraph(account.in_plain_words(summary, comparison))
            yield from ("", *account.lines(summary, comparison, verbose))
    solution = None if tuning.pick in (None, DEFAULT) else tuning.entrant(tuning.pick).solution
    if solution and not str(tuning.pick).endswith(solution):  # else its id has said it, with its library
        yield from paragraph(f"Solution: {solution}", "  ")
    yield from [*paragraph(burst(tuning), "  "), ""]
    wrong = [x for x in tuning.kernels if x.stage == SCREEN and not x.correct]
    shown = [x for x in tuning.kernels if x.stage != SCREEN] + wrong[:_MOST_WRONG]
    header = ("kernel", "stage", "µs", "kcycles", "pJ/FLOP", "error", "burst µs")
    columns = [at for at, name in enumerate(header) if verbose or name not in _DETAILED]
    header_row, *rows = ([row[at] for at in columns] for row in (header, *map(_row, shown)))
    yield from table(header_row, rows, (0, 1))
    if verbose and any(x.cycles for x in shown):
        yield from figures.legend("kcycles")
    failed = sum(not x.correct for x in tuning.kernels)
    yield from (f"Screened: the default and {len(tuning.kernels) - 1} candidates. Failed their check: {failed}.", "")


def lines(
    tunings: Sequence[Tuning],
    finals: Summary,
    pins: Sequence[Mapping[str, Any]],
    notes: Sequence[str],
    verbose: bool = False,
) -> Iterator[str]:
    for tuning in tunings:
        yield from _problem(tuning, finals, verbose)
    for pin in pins:
        yield printable(f"{pin['file']}: {pin['status']}")
        yield from paragraph(pin["detail"], "  ")
        yield from (printable(f"  {line}") for line in shell.settings(pin["variables"]))
        yield ""
    for note in [*finals.notes, *notes]:
        yield from paragraph(note, "Note: ", "  ")
    yield f"Run {finals.run_id}"
