"""`diff` and `check` for the terminal, and `check` for a CI server."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from gemmscope.analysis.circumstances import KERNEL, Change
from gemmscope.analysis.diff import Diff, label
from gemmscope.analysis.gate import Check, Outcome, Result
from gemmscope.analysis.logged import counted, in_place_of
from gemmscope.formats import junit
from gemmscope.model.summary import Comparison, Verdict
from gemmscope.report import terminal, wording
from gemmscope.report.text import paragraph

_MOST_CHANGES = 20
_WORDS = {
    Outcome.REGRESSION: "Regression",
    Outcome.UNDECIDED: "Too little evidence",
    Outcome.WARNING: "Passed with a warning",
    Outcome.PASS: "Passed",
}
_OWN = ("kernel", "solution")  # other names of that kind are the shapes that a program logged
_TROUBLES = {Outcome.REGRESSION: "failure", Outcome.UNDECIDED: "error"}
_NAMES = {"power_limit_w": "power limit (W)", "device_name": "device", "kernel_asked": "kernel asked for"}


def change(found: Change) -> str:
    name = f"kernel for {found.name}" if found.kind == KERNEL and found.name not in _OWN else found.name
    where = f" in {label(found.problem or '', found.arm)}" if found.arm else ""
    return f"{_NAMES.get(name, name)}{where}: {in_place_of(found.after or 'none', found.before or 'none')}"


def change_list(title: str, changes: Sequence[Change], indent: str = "") -> Iterator[str]:
    yield from paragraph(title, indent)
    for found in changes[:_MOST_CHANGES]:
        yield from paragraph(change(found), f"{indent}- ", f"{indent}  ", fold=lambda word: "/" not in word)
    if len(changes) > _MOST_CHANGES:
        yield f"{indent}- and {len(changes) - _MOST_CHANGES} more, which --json lists"


def _changes(diff: Diff) -> Iterator[str]:
    if diff.changes:
        yield from change_list("What changed:", diff.changes)
    elif diff.comparisons:
        yield "Nothing changed in what both runs recorded of their circumstances."


def _notes(diff: Diff) -> Iterator[str]:
    for note in diff.notes:
        yield from paragraph(note, "Note: ", "  ")
    yield from paragraph(f"Run {diff.run_id} against {diff.against}")


def _overall(diff: Diff) -> str:
    if not diff.comparisons:
        return f"The two runs have nothing in common. {wording.unfinished(diff) or ''}"
    verdicts = [comparison.verdict for comparison in diff.comparisons]
    same, unclear = verdicts.count(Verdict.NO_DIFFERENCE), verdicts.count(Verdict.INCONCLUSIVE)
    counts = {"moved": len(verdicts) - same - unclear, "inconclusive": unclear, "the same": same}
    tally = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    top = wording.ranked(diff.comparisons)[0]
    lead = "" if same == len(verdicts) else f" {wording.headline(top, diff.margin)}"
    return f"Of {len(verdicts)} arms: {tally}.{lead}"


def diff_lines(diff: Diff) -> Iterator[str]:
    if len(diff.comparisons) != 1:
        yield from [*paragraph(_overall(diff)), ""]
    if diff.comparisons:
        body = terminal.render(replace(diff, notes=[], run_id="")).plain
        yield from body.splitlines()[:-1]  # its last line would name one run
    yield from _changes(diff)
    yield from _notes(diff)


def _sentence(result: Result, comparison: Comparison | None) -> str:
    gap = f", {wording.change(comparison.time_ratio)}" if comparison else ""
    return f"{label(result.problem or '', result.arm)}{gap}. {result.message}" if result.arm else result.message


def _explained(check: Check) -> list[tuple[Result, Comparison | None]]:
    return list(zip_longest(check.results, check.comparisons))


def _details(result: Result, comparison: Comparison | None) -> Iterator[str]:
    yield from paragraph(f"{_WORDS[result.outcome]}: {_sentence(result, comparison)}", hanging="  ")
    if comparison and result.outcome is not Outcome.PASS:
        yield from paragraph(" ".join(comparison.evidence), "  ")
    if comparison and comparison.next_steps and result.outcome in _TROUBLES:
        yield from paragraph(f"Next: {' '.join(comparison.next_steps)}", "  ")


def check_lines(check: Check) -> Iterator[str]:
    gravest_first = sorted(_explained(check), key=lambda x: (list(Outcome).index(x[0].outcome), x[0].arm is not None))
    if len(check.results) > 1:
        count = sum(result.outcome is check.outcome for result in check.results)
        yield from (f"{_WORDS[check.outcome]}: {count} of {counted(len(check.results), 'check')}.", "")
    for entry in gravest_first:
        yield from (*_details(*entry), "")
    yield from _changes(check)
    yield f"The margin is {100 * check.margin:g}%."
    yield from _notes(check)


def as_junit(check: Check) -> str:
    cases = [
        junit.Case(
            result.problem or "gemmscope",
            result.arm or result.message,
            _TROUBLES.get(result.outcome),
            _sentence(result, comparison),
            "\n".join([*_details(result, comparison), *_changes(check)]),
        )
        for result, comparison in _explained(check)
    ]
    return junit.write(f"{check.run_id} against {check.against}", cases)
