"""Plain text that fits a terminal, a pipe and a pasted issue alike."""

import textwrap
import unicodedata
from collections.abc import Sequence

WIDTH = 80


def printable(text: str) -> str:
    """Control characters become visible, so that a name cannot steer the terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text)


def paragraph(text: str, indent: str = "", hanging: str | None = None) -> list[str]:
    later = indent if hanging is None else hanging
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=later,
        break_on_hyphens=False,
        break_long_words=False,
    )


def number(value: float | None, digits: int = 4) -> str:
    """To that many significant digits, but never in exponent form; a dash for unknown."""
    if value is None:
        return "-"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:.{max(0, digits - 1 - exponent)}f}"


def fixed(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _cell_len(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)) -> list[str]:
    """Numbers align right. A column that is unknown throughout is left out."""
    columns = [
        (at in text_columns, [printable(cell) for cell in cells])
        for at, cells in enumerate(zip(header, *rows, strict=True))
        if any(cell != "-" for cell in cells[1:])
    ]
    padded = []
    for is_text, cells in columns:
        width = max(map(_cell_len, cells))
        gaps = [" " * (width - _cell_len(cell)) for cell in cells]
        padded.append([cell + gap if is_text else gap + cell for cell, gap in zip(cells, gaps, strict=True)])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
