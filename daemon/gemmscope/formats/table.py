"""CSV tables: columns found by name, and errors that name line and column."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from gemmscope.formats import numbers
from gemmscope.formats.text import read_text
from gemmscope.model.errors import InputError
from gemmscope.model.recording import join_limiters, split_limiters

_LIMIT_BYTES = 2**30
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 30
_MISSING = frozenset(("", "n/a", "[n/a]", "#n/a", "na", "nan", "null", "-", "--", "\\n", "[not supported]"))
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# A spreadsheet would run such a cell as a formula, and reading would strip its spaces. An apostrophe guards both.
_NEEDS_GUARD = re.compile(r"'*[=+\-@\s]|.*\s\Z", re.DOTALL)
# Spreadsheets show 6 digits in this notation. A float's 17 lose only trailing zeros.
_TIMESTAMP_DIGITS = 12


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lstrip("\ufeff#").strip().lower())


class Table:
    """`kinds` maps each wanted column to text, label, integer, timestamp, number, share, truth or limiters."""

    def __init__(self, path: Path, kinds: Mapping[str, str], required: Sequence[str], warn: Callable[[str], None]):
        self.path, self._kinds, self._required, self._warn = path, kinds, required, warn
        self._text = read_text(path, _LIMIT_BYTES)
        self._header_line, self._delimiter, self._header = self._find_header()
        for name in kinds:
            if self._header.count(name) > 1:
                raise self.error(self._header_line, f"the column {name} stands twice")

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}: line {line}: {cause}")

    def _find_header(self) -> tuple[int, str, list[str]]:
        closest = list(self._required)
        for number, line in enumerate(re.split(r"\r\n?|\n", self._text[: 2**17])[:_HEADER_WITHIN_LINES], 1):
            for delimiter in _DELIMITERS:
                names = [_name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
                if not (absent := [name for name in self._required if name not in names]):
                    return number, delimiter, names
                closest = min(closest, absent, key=len)
        raise InputError(f"{self.path}: found no header with the column{'s' * (len(closest) > 1)} {', '.join(closest)}")

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(self._text, newline="")
        for _ in range(self._header_line):
            lines.readline()
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        width = len(self._header)
        try:
            for cells in reader:
                line = self._header_line + reader.line_num
                if self._is_filler(cells):
                    continue
                if any(cell.strip() for cell in cells[width:]):
                    raise self.error(line, f"{len(cells)} cells, but the header has {width}")
                if len(cells) < width and lines.tell() == len(self._text) and not self._text.endswith(("\n", "\r")):
                    self._warn(f"{self.path}: line {line} is cut short, and was left out.")
                    continue
                yield line, cells + [""] * (width - len(cells))
        except csv.Error as error:
            raise self.error(self._header_line + reader.line_num, str(error)) from None

    def _is_filler(self, cells: list[str]) -> bool:
        """A blank row, a comment, or the header again."""
        if cells and cells[0].isdigit():
            return False
        filled = [cell for cell in cells if cell.strip()]
        return not filled or (len(filled) == 1 and filled[0][0] == "#") or list(map(_name, cells)) == self._header

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        wanted = [
            (name, self._header.index(name), getattr(self, f"_as_{kind}"), kind in ("text", "label"))
            for name, kind in self._kinds.items()
            if name in self._header
        ]
        for line, cells in self._cells():
            row: dict[str, Any] = {}
            for name, position, convert, is_text in wanted:
                cell = cells[position].strip()
                if is_text and cell[:1] == "'" and _is_guarded(inner := cells[position].lstrip()[1:]):
                    row[name] = inner
                    continue
                required = name in self._required
                # A required name may be anything, even "NA".
                missing = not cell or (cell.lower() in _MISSING and not (is_text and required))
                if missing and required:
                    raise self.error(line, f"column {name}: a value is needed")
                try:
                    row[name] = None if missing else convert(cell)
                except ValueError as error:
                    raise self.error(line, f"column {name}: {error}") from None
            yield line, row

    @cached_property
    def _decimal_mark(self) -> str | None:
        numeric = [at for at, name in enumerate(self._header) if self._kinds.get(name, "text") != "text"]
        for _, cells in self._cells():
            for at in numeric:
                if mark := numbers.decimal_mark(cells[at].strip()):
                    return mark
        return "." if self._delimiter == "," else None

    def _decimal(self, cell: str) -> Decimal:
        return numbers.parse_decimal(cell, lambda: self._decimal_mark)

    def _as_text(self, cell: str) -> str:
        return cell

    def _as_label(self, cell: str) -> str:
        """Text that joins two files, one of which may have been saved with 3 as 3.0 or 03."""
        if not re.fullmatch(r"\+?\d{1,20}([.,]\d*)?([eE][+-]?\d\d?)?", cell):
            return cell
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell

    def _as_integer(self, cell: str) -> int:
        value = int(cell) if cell.isascii() and cell.isdigit() else round(self._decimal(cell))
        if not 0 <= value < 2**63:
            raise ValueError(f"{cell!r} is {'negative' if value < 0 else 'too large'}")
        return value

    def _as_timestamp(self, cell: str) -> int:
        if "e" in cell.lower() and len(self._decimal(cell).as_tuple().digits) < _TIMESTAMP_DIGITS:
            raise ValueError(f"{cell!r} has been rounded, as spreadsheets do; import this column as text")
        return self._as_integer(cell)

    def _as_number(self, cell: str) -> float:
        if not math.isfinite(value := float(self._decimal(cell))):
            raise ValueError(f"{cell!r} is too large")
        return value

    def _as_share(self, cell: str) -> float:
        value = self._as_number(cell[:-1].strip()) / 100 if cell.endswith("%") else self._as_number(cell)
        if not 0 <= value <= 1:
            raise ValueError(f"{cell!r} is no share between 0 and 1")
        return value

    def _as_truth(self, cell: str) -> bool:
        if cell.lower() not in _TRUTH:
            raise ValueError(f"{cell!r} is neither true nor false")
        return _TRUTH[cell.lower()]

    def _as_limiters(self, cell: str) -> tuple[str, ...]:
        return split_limiters(cell)


def _is_guarded(text: str) -> bool:
    return bool(_NEEDS_GUARD.match(text)) or text.lstrip("'").lower() in _MISSING - {""}


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _is_guarded(value) else value
    if isinstance(value, tuple):
        return join_limiters(value)
    return str(value).lower() if isinstance(value, bool) else value


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_cell(value) for value in row] for row in rows)
