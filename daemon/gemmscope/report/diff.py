"""`diff` for the terminal."""

from collections.abc import Iterator, Sequence

from gemmscope.analysis.explain.words import arm_on_problem, counted, in_place_of, kernel_in_place_of
from gemmscope.analysis.runs.conditions import KERNEL, Change
from gemmscope.analysis.runs.diff import Diff
from gemmscope.model.summary import Verdict
from gemmscope.report import account, terminal, wording
from gemmscope.report.text import paragraph

_MOST_CHANGES, _MOST_BRIEF = 20, 3
_ONE_SCREEN, _FOR_NOTES = 24, 2  # lines
_OWN = ("kernel", "solution")  # other names of that kind are the shapes that a program logged
_NAMES = {"power_limit_w": "power limit (W)", "device_name": "device", "kernel_asked": "kernel asked for"}


def change(entry: Change) -> str:
    name = f"kernel for {entry.name}" if entry.kind == KERNEL and entry.name not in _OWN else entry.name
    where = f" in {arm_on_problem(entry.problem or '', entry.arm)}" if entry.arm else ""
    before, after = entry.before or "none", entry.after or "none"
    settings = all("=" in word for word in (*before.split(), *after.split()))
    named = kernel_in_place_of(after, before) if (entry.kind, entry.name) == (KERNEL, "kernel") else None
    return f"{_NAMES.get(name, name)}{where}: {named or in_place_of(after, before, settings)}"


def change_list(title: str, changes: Sequence[Change], indent: str = "") -> Iterator[str]:
    yield from paragraph(title, indent)
    for entry in changes[:_MOST_CHANGES]:
        yield from paragraph(change(entry), f"{indent}- ", f"{indent}  ", fold=lambda word: "/" not in word)
    if len(changes) > _MOST_CHANGES:
        yield f"{indent}- and {len(changes) - _MOST_CHANGES} more, which --json lists"


def changes_lines(diff: Diff) -> Iterator[str]:
    if diff.changes:
        yield from change_list("What changed:", diff.changes)
    elif diff.comparisons:
        yield "Nothing changed in what both runs recorded of their conditions."


def notes_lines(diff: Diff, verbose: bool) -> Iterator[str]:
    for note in wording.shown(diff.notes, diff.details, verbose):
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


def is_one_account(diff: Diff) -> bool:
    return len(diff.comparisons) == 1 and diff.comparisons[0].kernels is not None


def account_lines(diff: Diff, lead: Sequence[str] = ()) -> list[str]:
    """Return two traced arms on one screen. Changes and notes get the lines that the account leaves."""
    comparison = diff.comparisons[0]
    head, foot = [*lead, *account.headline_lines(diff, comparison)], paragraph(account.steps_line(diff.arms))
    notes = wording.notes(diff, verbose=False)
    for most in range(max(1, len(comparison.account or ())), 0, -1):
        lines = [*head, *account.body(diff, comparison, False, most), *foot]
        if len(lines) < _ONE_SCREEN - _FOR_NOTES * bool(notes):
            break
    changed = [f"Changed: {'; '.join(map(change, diff.changes[:_MOST_BRIEF]))}."] if diff.changes else []
    rest = [paragraph(x, hanging="  ") for x in (*(f"Note: {note}" for note in notes), *changed)]
    while rest and len(lines) + len(rest[0]) + bool(rest[1:]) <= _ONE_SCREEN:
        lines += rest.pop(0)
    return [*lines, f"--verbose has {counted(len(rest), 'more note')}."] if rest else lines


def diff_lines(diff: Diff, verbose: bool = False) -> Iterator[str]:
    if is_one_account(diff) and not verbose:
        yield from account_lines(diff)
        return
    if len(diff.comparisons) != 1:
        yield from [*paragraph(_overall(diff)), ""]
    if diff.comparisons:
        yield from terminal.render(diff, verbose, with_notes=False).plain.splitlines()
    yield from changes_lines(diff)
    yield from notes_lines(diff, verbose)
