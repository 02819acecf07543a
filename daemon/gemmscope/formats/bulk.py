"""A table's plain rows, a block at a time and by column. Whatever needs a closer look raises ValueError."""

import csv
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

_BLOCK_CHARACTERS = 2**17  # also the longest cell that the csv module takes


def blocks(text: str, start: int, delimiter: str, width: int) -> Iterator[list[list[str]]]:
    """Each line must be one whole row, with its line end."""
    while start < len(text):
        end = text.rindex("\n", start, start + _BLOCK_CHARACTERS) + 1
        block, start = text[start:end].replace("\r\n", "\n"), end
        if "\r" in block:
            raise ValueError("mixed line ends")
        lines = block[:-1].split("\n")
        if '"' in block:
            cells = _quoted(lines, delimiter, width)
        elif set(map(str.count, lines, repeat(delimiter))) == {width - 1}:
            cells = delimiter.join(lines).split(delimiter)
        else:
            raise ValueError("rows of another width")
        yield [cells[at::width] for at in range(width)]


def _quoted(lines: list[str], delimiter: str, width: int) -> list[str]:
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if len(rows) != len(lines) or set(map(len, rows)) != {width}:
        raise ValueError("rows of another width, or of several lines")
    return list(chain.from_iterable(rows))


def integers(cells: list[str]) -> list[int] | None:
    """None unless all are bare digits that fit in 63 bits."""
    digits = "".join(cells)
    if not (digits.isascii() and digits.encode().isdigit() and all(cells)):
        return None
    values = list(map(int, cells))
    return values if max(values) < 2**63 else None


def converted(cells: list[str], convert: Callable[[str], Any]) -> list[Any]:
    """Readings repeat, so each distinct cell is converted once, and its rows share the value."""
    values = {cell: convert(cell) for cell in set(cells)}
    return list(map(values.__getitem__, cells))
