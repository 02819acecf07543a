"""A table among other output, as its tool printed it or as a spreadsheet saved it again."""

import contextlib
import csv
import re
from typing import NamedTuple, Self

from gemmscope.formats import numbers
from gemmscope.formats.text import Unfinished

_NUMERIC = re.compile(r"[+-]?\d[\d.,' \u202f]{0,40}([eE][+-]?\d\d?)?")


def split(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip(' "') for cell in cells]


def without_prefix(cell: str) -> str:
    """Return the last word of a line's first cell, before which a launcher may have put a rank or a time."""
    return re.split(r'[\s:"]', cell)[-1]


class TableHeader(NamedTuple):
    names: list[str]  # in lower case
    delimiter: str

    @classmethod
    def of(cls, line: str) -> Self:
        delimiter = max(",;\t|", key=line.count)
        # A line's prefix may hold delimiters too, but it can only come before the first name.
        names = [cell.lower() for cell in split(line, delimiter)]
        start = max((at for at, name in enumerate(names[:2]) if without_prefix(name) != name), default=0)
        return cls([*map(without_prefix, names[start : start + 1]), *names[start + 1 :]], delimiter)

    def row(self, line: str) -> dict[str, str]:
        """Return the cells by name, or {} for a line with too few. A last cell that may be cut short is left empty."""
        if self.delimiter not in line or len(cells := split(line, self.delimiter)) < len(self.names):
            return {}
        if isinstance(line, Unfinished):
            cells[-1] = ""
        return dict(zip(self.names, cells[-len(self.names) :], strict=True))


def plain(row: dict[str, str], delimiter: str) -> dict[str, str]:
    """Return the row with its numbers as the tools write them: 256 for 256.0, and 1402.5 for 1.402,5."""

    def mark() -> str | None:
        marks = (numbers.decimal_mark(cell) for cell in row.values() if _NUMERIC.fullmatch(cell))
        return next(filter(None, marks), "." if delimiter == "," else None)

    def spelled(cell: str) -> str:
        if not (cell.isascii() and cell.isdigit()) and _NUMERIC.fullmatch(cell):
            with contextlib.suppress(ValueError):
                return f"{numbers.parse_decimal(cell, mark).normalize():f}"
        return cell

    return {name: spelled(cell) for name, cell in row.items()}
