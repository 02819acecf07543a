"""Plain text that fits a terminal, a pipe and a pasted issue alike."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

WIDTH = 80


def printable(text: str) -> str:
    """Control characters become visible, so that a name cannot steer the terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text)


def cell_len(text: str) -> int:
    """The columns that it takes in a terminal."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def paragraph(
    text: str, indent: str = "", hanging: str | None = None, fold: Callable[[str], bool] = lambda word: False
) -> list[str]:
    """A word that is longer than a line stays whole, to be copied, unless `fold` is true of it."""
    later = indent if hanging is None else hanging
    lines, line, empty = [], indent, True
    for space, word in re.findall(r"( *)([^ ]+)", printable(text)):
        folded = cell_len(later + word) > WIDTH and fold(word)
        for piece in word if folded else [word]:
            if not empty and cell_len(line + space + piece) > WIDTH:
                lines.append(line)
                line, space = later, ""
            line, space, empty = line + space + piece, "", False
    return lines if empty else [*lines, line]


def number(value: float | None, digits: int = 4) -> str:
    """To that many significant digits, but never in exponent form; a dash for unknown."""
    if value is None:
        return "-"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:.{max(0, digits - 1 - exponent)}f}"


def fixed(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def time_unit(times_us: Iterable[float]) -> tuple[str, float]:
    """The unit that suits the shortest of them, and its length in µs."""
    shortest_us = min(times_us)
    return ("s", 1e6) if shortest_us >= 1e6 else ("ms", 1e3) if shortest_us >= 1e5 else ("µs", 1.0)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)) -> list[str]:
    """Numbers align right. A column that is unknown throughout is left out."""
    columns = [
        (at in text_columns, [printable(cell) for cell in cells])
        for at, cells in enumerate(zip(header, *rows, strict=True))
        if any(cell != "-" for cell in cells[1:])
    ]
    padded = []
    for is_text, cells in columns:
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        padded.append([cell + gap if is_text else gap + cell for cell, gap in zip(cells, gaps, strict=True)])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
