"""How other tools' files differ in their solutions and times, for the terminal."""

from collections.abc import Iterator, Sequence

from gemmscope.analysis.identity import Identity
from gemmscope.external.inspection import (
    TIME_MARGIN,
    Difference,
    FileComparison,
)
from gemmscope.external.records import Record
from gemmscope.report.cutting import ROW_LIMIT, more, short_names
from gemmscope.report.text import WIDTH, number, paragraph, table


def _sides(difference: Difference) -> list[list[str] | None]:
    """Return each file's solutions, or its kernels if only they tell the files apart."""
    by_solution = len({tuple(side) for side in difference.solutions if side}) > 1
    return difference.solutions if by_solution else difference.kernels


def clocks(record: Record) -> str:
    """Return the clocks that the tool printed beside a result, if any."""
    stated = ((name, record.details.get(key)) for name, key in (("core", "core_mhz"), ("memory", "mem_mhz")))
    return ", ".join(f"{name} {mhz:.0f} MHz" for name, mhz in stated if mhz)


def _timing(file: str, record: Record | None) -> str:
    if not (record and record.time_us):
        return file
    return ", ".join(filter(None, (file, f"{number(record.time_us)} µs", clocks(record))))


def _change(names: Sequence[str], difference: Difference) -> str:
    """Return the sentence on the times, or nothing without two."""
    if (ratio := difference.time_ratio) is None:
        return ""
    if not difference.time_changed:
        return f"The times are within {TIME_MARGIN:.0%}."
    (first, first_us), *later = [(name, us) for name, us in zip(names, difference.times_us, strict=True) if us]
    file = next(name for name, time_us in later if time_us / first_us == ratio)
    size = f"is {ratio - 1:.1%} slower" if ratio > 1 else f"takes {1 - ratio:.1%} less time"
    if difference.identity is Identity.UNKNOWN:
        return f"{file} {size} than {first}. The files do not show whether the same solution ran."
    if difference.identity is Identity.CHANGED:
        return f"{file} {size} than {first}, and the solution differs."
    if solutions := next(filter(None, difference.solutions), None):
        return f"{file} {size} than {first}, on the same solution: {' '.join(solutions)}"
    return f"{file} {size} than {first}, on a kernel of the same name."


def _block(names: Sequence[str], difference: Difference) -> Iterator[str]:
    yield from paragraph(difference.subject.label or "Kernels")
    yield from paragraph(_change(names, difference), "  ")
    titles = list(map(_timing, names, difference.timed))
    if difference.identity is not Identity.CHANGED:
        yield from (
            line for title, x in zip(titles, difference.timed, strict=True) if x for line in paragraph(title, "  ")
        )
        return
    sides = _sides(difference)
    common = set.intersection(*(set(side) for side in sides if side))
    own = [[name for name in side or () if name not in common] for side in sides]
    every = [name for side in own for name in side[:ROW_LIMIT]]
    short = dict(zip(every, short_names(every, 3 * WIDTH), strict=True))
    for title, side, names_of_side in zip(titles, sides, own, strict=True):
        if side:
            shared = f", besides the {len(common)} that all files have" if common else ""
            yield from paragraph(f"{title}{shared}:", "  ")
            yield from (line for name in names_of_side[:ROW_LIMIT] for line in paragraph(short[name], "    "))
            yield from more(len(names_of_side), ROW_LIMIT) if names_of_side else ["    no other"]


def _of_shared(count: int, total: int) -> str:
    if count < total:
        return f"{count:,} of {total:,} shared problems"
    return "the one shared problem" if total == 1 else f"all {total:,} shared problems"


def _headline(comparison: FileComparison, swapped: int, retimed: int) -> Iterator[str]:
    if retimed:
        yield f"The time changed by more than {TIME_MARGIN:.0%} on {_of_shared(retimed, comparison.timed)} with times."
    if swapped:
        yield f"The solution differs on {_of_shared(swapped, comparison.named)}."
    elif not comparison.named:
        yield "The files do not name the solutions of any shared problem."
    elif not retimed:
        yield f"The solution is the same on {_of_shared(comparison.named, comparison.named)}."
    if comparison.timed and not retimed:
        yield f"The times are within {TIME_MARGIN:.0%} on {_of_shared(comparison.timed, comparison.timed)} with times."


def lines(names: Sequence[str], comparison: FileComparison, are_traces: bool) -> Iterator[str]:
    entries = comparison.differences
    swapped, retimed = sum(x.identity is Identity.CHANGED for x in entries), sum(x.time_changed for x in entries)
    yield from (*paragraph(" ".join(_headline(comparison, swapped, retimed))), "")
    if not entries:
        return
    shown = entries[:ROW_LIMIT]
    rows = [(x.subject.label or "Kernels", *(" ".join(side or "-") for side in _sides(x))) for x in shown]
    lines = table(("problem", *names), rows, range(len(names) + 1))
    if max(map(len, lines)) <= WIDTH and not any(time_us for x in shown for time_us in x.times_us):
        yield from lines
    else:
        yield from (line for difference in shown for line in _block(names, difference))
    yield from (*more(len(entries), len(shown)), "")
    if are_traces:
        yield from paragraph("A change of the clock moves every kernel's time. To find the cause: gemmscope diff A B")
        yield ""
        return
    if retimed:
        yield from paragraph(
            "One time for each side shows neither the noise nor the cause: the clock, the data or another process can"
            ' each change it. To find the cause: gemmscope compare "COMMAND A" "COMMAND B"'
        )
        yield ""
    if swapped:
        yield from paragraph(
            "A difference need not cost time, and an index means one kernel only within one build of a library. To find"
            " the choices that matter: gemmscope launches -n 10 -- COMMAND"
        )
        yield ""
