"""A summary to paste into an issue."""

import re
from collections.abc import Iterator, Sequence

from gemmscope.analysis.kernel_names import short_name
from gemmscope.model.summary import ArmSummary, Summary
from gemmscope.report import account, facts, figures, pasted, sweep, wording
from gemmscope.report.text import number, printable

MARK = "<!-- gemmscope report -->"
_MOST_COMPARISONS, _MOST_PROBLEMS, _MOST_ROWS, _MOST_CHARACTERS = 6, 3, 10, 1200
_MOST_POINTS = 32
_COMMAND = r"`[^`]*gemmscope[^`]*`"  # as our own sentences quote it
_WORD = re.compile(rf"(\(?)({_COMMAND}|\S+?)([.,;:)]*)(?!\S)")
# A backslash does not stop a forge from making a mention, a link or an emoji of a word. Only a code span does.
_HARMLESS = re.compile(r"(?!.*(www\.|gh-\d))(?:[^\W_]|[-+±×%°.,;/'’()])+", re.IGNORECASE)
_STARTS_A_BLOCK = re.compile(r"[-+]+$|\d+[.)]$")


def code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def sentence(text: str) -> str:
    """Return the text with every word that could be taken for markup in a code span."""

    def word(match: re.Match[str]) -> str:
        if not match.start() and _STARTS_A_BLOCK.match(match[0]):
            return code(match[0])
        if _HARMLESS.fullmatch(match[2]) or re.fullmatch(_COMMAND, match[2]):
            return match[0]
        return f"{match[1]}{code(match[2])}{match[3]}"

    text = printable(text).strip()
    return _WORD.sub(word, text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]} ...")


def _fenced(lines: Sequence[str]) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", "\n".join(lines))), default=0))
    return "\n".join([f"{fence}sh", *map(printable, lines), fence]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _more(count: int, what: str) -> Iterator[str]:
    if count > 0:
        yield f"Left out for length: {count} of the {what}."


def _table(arms: Sequence[ArmSummary], first: Sequence[str], verbose: bool) -> Iterator[str]:
    kept = sorted(arms, key=lambda arm: arm.name not in first)[:_MOST_ROWS]
    shown = [arm for arm in arms if arm in kept]
    columns = (
        figures.pick(figures.columns(shown), f"trials {figures.SHORT} °C error") if verbose else figures.short(shown)
    )
    rows = [_row([code(arm.name), *cells]) for arm, *cells in zip(shown, *columns.values(), strict=True)]
    yield "\n".join([_row(["", *columns]), "|---" + "|--:" * len(columns) + "|", *rows])
    yield from _more(len(arms) - len(shown), "arms")


def _heaviest(arm: ArmSummary) -> str:
    columns = account.load_columns(arm, _MOST_ROWS)
    cells = zip(arm.kernels or (), *columns.values(), strict=False)
    rows = [[code(short_name(load.kernel)), *map(sentence, rest)] for load, *rest in cells]
    return "\n".join(map(_row, [["kernel", *columns], ["---"] * (len(columns) + 1), *rows]))


def _sweep(summary: Summary) -> Iterator[str]:
    groups = sweep.groups(summary)
    for group in groups[: sweep.MOST_GROUPS]:
        yield f"**{sentence(group.headline)}**"
        yield from (sentence(group.evidence), sentence(f"Next: {group.next_steps}" * bool(group.next_steps)))
    yield from _more(len(groups) - sweep.MOST_GROUPS, "kinds of cliff, which are smaller")
    if points := summary.points:
        rows = [
            [sentence(x.problem), number(x.tflops), code(short_name(x.kernel or "-"))] for x in points[:_MOST_POINTS]
        ]
        yield "\n".join(map(_row, [["shape", "TFLOP/s", "kernel"], ["---", "--:", "---"], *rows]))
        yield from _more(len(points) - _MOST_POINTS, "shapes")


def _blocks(summary: Summary, repeat: facts.Repeat, verbose: bool) -> Iterator[str]:
    problems, ranked = wording.by_problem(summary), wording.ranked(summary.comparisons, summary.arms)
    shown = ranked[:_MOST_COMPARISONS]
    if unfinished := wording.unfinished(summary):
        yield f"**{sentence(unfinished)}**"
    for words, pasted_lines in map(pasted.respelt, summary.findings):
        yield from (sentence(words), _fenced(pasted_lines))
    yield from _sweep(summary)
    for comparison in shown:
        where = f"{comparison.problem}: " if len(problems) > 1 and comparison.problem else ""
        yield f"**{sentence(where + account.headline(summary, comparison))}**"
        yield sentence(account.in_plain_words(summary, comparison))
        if entries := account.entries(summary, comparison):
            rows = [[amount, sentence(text)] for amount, text in entries]
            yield "\n".join(map(_row, [["change", "from"], ["--:", "---"], *rows]))
        steps, pasted_lines = pasted.respelt(f"Next: {' '.join(comparison.next_steps)}" * bool(comparison.next_steps))
        yield from (sentence(wording.evidence(comparison, verbose)), sentence(steps), _fenced(pasted_lines))
    yield from _more(len(ranked) - len(shown), "comparisons, with smaller gaps or no cause")
    named = [(x.problem, name) for x in shown for name in (x.baseline, x.candidate)]
    yield from (sentence(wording.effects(x)) for x in summary.grids if (x.problem, x.other_both) in named)
    for problem in list(dict.fromkeys([*(x.problem for x in shown), *problems]))[:_MOST_PROBLEMS]:
        yield sentence(wording.heading(problems[problem]))
        if problems[problem][0].kernels is None:
            yield from _table(problems[problem], [name for where, name in named if where == problem], verbose)
        else:
            yield sentence(account.steps_line(problems[problem]))
        if len(problems[problem]) == 1 and problems[problem][0].kernels:
            yield _heaviest(problems[problem][0])
    yield from _more(len(problems) - _MOST_PROBLEMS, "problems’ tables")
    if varied := [choice for choice in facts.choices(summary.arms) if choice.varies or choice.fallback]:
        rows = [
            [
                sentence(f"{x.library} {x.problem}"),
                code(x.solution or x.kernel or "unnamed") + (" (fallback)" if x.fallback else ""),
                sentence(", ".join(f"{name} ({count})" for name, count in x.trials.items())),
            ]
            for x in varied[:_MOST_ROWS]
        ]
        yield "\n".join(map(_row, [["problem", "logged kernel", "trials"], ["---"] * 3, *rows]))
        yield from _more(len(varied) - _MOST_ROWS, "logged kernels that varied")
    yield from (f"Note: {sentence(note)}" for note in wording.notes(summary, verbose))
    if environment := list(facts.environment(summary.environment)):
        lines = (f"- {sentence(label)}: {code(text[:_MOST_CHARACTERS] or '-')}" for label, text in environment[:20])
        yield from ("<details><summary>Environment</summary>", "\n".join(lines))
        yield from (*_more(len(environment) - 20, "entries"), "</details>")
    yield sentence(repeat.lead)
    yield _fenced(repeat.command.split("\n"))
    yield f"gemmscope run {code(summary.run_id)}. Intervals are 95%."


def render(summary: Summary, repeat: facts.Repeat, verbose: bool = False) -> str:
    return "\n\n".join(filter(None, [*_blocks(summary, repeat, verbose), MARK])) + "\n"
