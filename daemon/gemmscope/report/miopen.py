"""The results of `miopen diff` and `miopen audit`. Keys are long, so each has a line of its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from gemmscope.analysis.explain.words import counted
from gemmscope.external.miopen.find_db import Audit, CleanCopy, FindDbDiff, InGap, RefusedRow, WinnerChange
from gemmscope.external.miopen.stale_rows import REFUSED, SIZE_GAP
from gemmscope.formats import shell
from gemmscope.report.text import paragraph, printable

_SHOWN = 20
_BASES = {None: "", "old_file": "", "scaled": " (scaled)", "across_files": " (across files)"}
_MEANINGS = {
    "scaled": "Scaled: the ratio of the two files' times, divided by that of the key's other solvers.",
    "across_files": "Across files: the ratio of the two files' times, valid only if they are from similar machines.",
}
_CAUTIONS = {
    SIZE_GAP: "Only builds of MIOpen that limit CK by bytes refuse it in the size gap. With any other, the copy may be"
    " slower: time your program both ways.",
    REFUSED: "That ends the warning, but tunes nothing: the solver runs on default settings, while the find-db may"
    " hold its tuned time. Run once with MIOPEN_FIND_MODE=NORMAL to time the solvers again, and add"
    " MIOPEN_FIND_ENFORCE=SEARCH to tune them.",
}


def _cost(slowdowns: Sequence[float | None]) -> str:
    known = [slowdown for slowdown in slowdowns if slowdown]
    if len(known) > 1:
        return f" The time ratio is {median(known):.2f} (median), and at most {max(known):.2f}."
    return f" The time ratio is {known[0]:.2f}." if known else ""


def _section(headline: str, entries: Sequence[Sequence[str]], shown: int = _SHOWN) -> Iterator[str]:
    yield from paragraph(headline)
    for key, *details in entries[:shown]:
        yield f"  {printable(key)}"
        yield from (line for detail in details for line in paragraph(detail, "    "))
    if len(entries) > shown:
        yield f"  and {len(entries) - shown:,} more, which --json lists"


def _swap(before: str, after: str, slowdown: float | None) -> str:
    return f"{before} -> {after}: {f'{slowdown:.2f}×' if slowdown else 'cost unknown'}"


def _changes(headline: str, changes: Sequence[WinnerChange]) -> Iterator[str]:
    entries = [(x.key, _swap(x.before, x.after, x.slowdown) + _BASES[x.basis]) for x in changes]
    return _section(headline + _cost([x.slowdown for x in changes]), entries)


def diff(result: FindDbDiff) -> Iterator[str]:
    lost, overtaken = result.lost_winners, result.overtaken_winners
    if result.shared_keys:
        yield from _changes(
            f"Of {counted(result.shared_keys, 'key')} in both files, {len(lost):,} lost the winner.", lost
        )
    else:
        yield "The files have no key in common."
    if overtaken:
        yield ""
        yield from _changes(f"Winners still listed, but overtaken: {len(overtaken):,}.", overtaken)
    for side, keys in (("old", result.removed_keys), ("new", result.added_keys)):
        if keys:
            yield ""
            yield from _section(f"Only in the {side} file: {counted(len(keys), 'key')}.", [(key,) for key in keys], 5)
    bases = {change.basis for change in (*lost, *overtaken)}
    for basis, meaning in _MEANINGS.items():
        if basis in bases:
            yield from ("", *paragraph(meaning))


def _at_risk(entry: InGap) -> str:
    if entry.fallback:
        return _swap(entry.winner, entry.fallback, entry.slowdown)
    if entry.ck_winner:
        return f"{entry.winner} wins, and only CK solvers are listed"
    return f"{entry.winner} wins; {'a slower' if entry.ck_listed else 'no'} CK solver is listed"


def _refusal(row: RefusedRow) -> tuple[str, ...]:
    if not row.perf_key:
        return row.solver, "The log does not say for which problem; record it with MIOPEN_LOG_LEVEL=5."
    where = f"is in {' and '.join(row.perf_dbs)}" if row.perf_dbs else "is in no perf-db that was read; see --perf-db"
    return row.perf_key, f"The row of {row.solver} {where}."


def _written(copies: Sequence[CleanCopy]) -> Iterator[str]:
    if not copies:
        yield from paragraph("No row of these files is known to be stale, so nothing was written.")
        return
    for copy in copies:
        headline = f"Wrote {copy.path}" + (
            f", without {counted(len(copy.left_out), 'row')}:" if copy.left_out else ", unchanged."
        )
        yield from _section(headline, [(row.key, row.solver) for row in copy.left_out])
    variables = {copy.variable: str(Path(copies[0].path).parent) for copy in copies}
    yield from ("", "To make MIOpen use them, set")
    yield from (f"  {line}" for line in shell.settings(variables, export=False))
    originals = " and ".join(dict.fromkeys(str(Path(copy.source).parent.absolute()) for copy in copies))
    yield from paragraph(
        f"MIOpen finds a database by its file name, so keep the names. It will no longer look in {originals}, so copy"
        " its other files from there."
    )
    reasons = {row.reason for copy in copies for row in copy.left_out}
    for reason in sorted(reasons):
        yield from ("", *paragraph(_CAUTIONS[reason]))


def audit(result: Audit) -> Iterator[str]:
    gap, missing = result.size_gap, result.missing_perf_rows
    headline = (
        f"In the size gap (under 2^31 elements, but 2^31 bytes or more): {len(gap):,} of {counted(result.keys, 'key')}."
    )
    if winners := [entry.slowdown for entry in gap if entry.ck_winner]:
        risk = "the fastest solver is from Composable Kernel (CK), which MIOpen may refuse at that size"
        headline += f" For {len(winners):,} of those, {risk}.{_cost(winners)}"
    elif gap:
        headline += " For none of those is the fastest solver from Composable Kernel (CK), so none is at risk."
    yield from _section(headline, [(entry.key, _at_risk(entry)) for entry in gap])
    yield ""
    perf_dbs = " or ".join(result.perf_dbs)
    if missing is None:
        yield from paragraph("There is no perf-db next to it, so rows were not checked. Name one with --perf-db.")
    elif missing:
        headline = f"For {counted(len(missing), 'key')}, the winner has no row in {perf_dbs}, and so runs untuned."
        yield from _section(headline, [(row.key, row.solver) for row in missing])
    else:
        yield from paragraph(f"Every tunable winner has its row in {perf_dbs}.")
    for note in result.notes:
        yield from ("", *paragraph(note))
    if (refused := result.refused_rows) is not None:
        headline = f"According to the log, MIOpen refused {counted(len(refused), 'row')}."
        yield from ("", *_section(headline, [_refusal(row) for row in refused]))
    if result.written is not None:
        yield from ("", *_written(result.written))
