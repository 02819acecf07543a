"""CSV tables: columns found by name, and errors that name line and column."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemmscope.formats import numbers
from gemmscope.formats.text import MIB, read_text
from gemmscope.model.errors import InputError, Warn

if TYPE_CHECKING:
    from gemmscope.formats.bulk import Block

_LIMIT_BYTES = 2**30
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES, _MOST_COLUMNS = 30, 4096
_MISSING = frozenset(("", "n/a", "[n/a]", "#n/a", "na", "nan", "null", "-", "--", "\\n", "[not supported]"))
_ROWS_FOR_A_PATTERN = 20
_ROWS_IN_A_BLOCK, _BULK_FROM_BYTES, _WORTH_NUMPY_BYTES = 2000, 2**13, 2**19
_PLAIN_NUMBER = re.compile(r"[0-9]{1,10}(\.[0-9]{1,18})?")
_TEXTS, _INTEGERS = ("text", "label"), ("integer", "count", "timestamp")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# A leading apostrophe keeps a spreadsheet from running such a cell as a formula, and our reader from stripping it.
_NEEDS_GUARD = re.compile(r"'*[=+\-@\s]|.*\s\Z", re.DOTALL)
# For spotting rounded timestamps. Spreadsheets keep 6 digits in scientific notation, whereas a float keeps 17 and drops
# only trailing zeros.
_TIMESTAMP_DIGITS, _ROUNDED_NS = 12, 10**13


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lstrip("\ufeff#").strip().lower())


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def join_limiters(limiters: tuple[str, ...]) -> str:
    return "|".join(limiters) or "none"


def split_limiters(text: str) -> tuple[str, ...]:
    return tuple(name for part in text.lower().split("|") if (name := part.strip()) not in ("", "none"))


def possible_headers(lines: Iterable[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield (line number, delimiter, cells) for each of the first lines, split by each possible delimiter."""
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[: 2**16].rstrip("\r\n")], delimiter=delimiter, skipinitialspace=True))
            yield number, delimiter, cells[: _MOST_COLUMNS + 1]


class Table:
    """A CSV file. `kinds` maps each wanted column to its kind, which is the end of an `_as_` method's name.

    A number may carry the unit that ends its column's name. `rename` turns a title into a name.
    """

    def __init__(
        self,
        path: Path,
        kinds: Mapping[str, str],
        required: Sequence[str],
        warn: Warn,
        rename: Callable[[str], str] = column_name,
        text: str | None = None,
    ) -> None:
        self.path, self._kinds, self._required, self._warn, self._rename = path, kinds, required, warn, rename
        # Keep bytes, since io.StringIO would copy the text at four bytes a character.
        self._data = (read_text(path, _LIMIT_BYTES, MIB) if text is None else text).encode()
        self._header_line, self.delimiter, self.titles = self._find_header()
        self.header = [rename(title) for title in self.titles]
        if len(self.header) > _MOST_COLUMNS:
            raise self.error(self._header_line, f"more than {_MOST_COLUMNS} columns, the limit")
        for name in kinds:
            if self.header.count(name) > 1:
                raise self.error(self._header_line, f"the column {name} appears twice")

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}: line {line}: {cause}")

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._data), "utf-8", newline="")

    def _find_header(self) -> tuple[int, str, list[str]]:
        closest = list(self._required)
        for number, delimiter, titles in possible_headers(self._lines()):
            names = list(map(self._rename, titles))
            if not (absent := [name for name in self._required if name not in names]):
                return number, delimiter, titles
            closest = min(closest, absent, key=len)
        noun = "columns" if len(closest) > 1 else "column"
        raise InputError(f"{self.path}: found no header with the {noun} {', '.join(closest)}")

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            islice(self._lines(), self._header_line, None), delimiter=self.delimiter, skipinitialspace=True
        )
        unended_line = None if self._data.endswith((b"\r", b"\n")) else sum(1 for _ in self._lines())
        width = len(self.header)
        rows, shortest = 0, math.inf  # `shortest` is the least length of a row's last cell so far
        try:
            for cells in reader:
                line = self._header_line + reader.line_num
                if self._is_filler(cells):
                    continue
                if any(cell.strip() for cell in cells[width:]):
                    raise self.error(line, f"{len(cells)} cells, but the header has {width}")
                last = cells[-1].strip()
                if line == unended_line:
                    # A truncated number still parses, so suspect one that is shorter than all those before it.
                    clipped = rows >= _ROWS_FOR_A_PATTERN and (last or "0")[0].isdigit() and len(last) < shortest
                    if len(cells) < width or clipped:
                        self._warn(f"{self.path}: line {line} is cut short, and was left out.")
                        continue
                rows, shortest = rows + 1, min(shortest, len(last))
                yield line, cells + [""] * (width - len(cells))
        except csv.Error as error:
            raise self.error(self._header_line + reader.line_num, str(error)) from None

    def _is_filler(self, cells: list[str]) -> bool:
        """Return whether the row is blank, a comment, a Markdown code fence, or a repeat of the header."""
        if cells and cells[0][:1].isdigit():
            return False
        filled = [cell for cell in cells if cell.strip()]
        if not filled or (len(filled) == 1 and filled[0].startswith(("#", "```"))):
            return True
        return all(self._rename(cell) == name for cell, name in zip(cells, self.header, strict=False))

    def rows(self, skip: int = 0) -> Iterator[tuple[int, dict[str, Any]]]:
        wanted = self._wanted()
        for line, cells in islice(self.cells(), skip, None):
            row: dict[str, Any] = {}
            for name, position, value_of in wanted:
                try:
                    row[name] = value_of(cells[position])
                except ValueError as error:
                    raise self.error(line, f"column {name}: {error}") from None
            yield line, row

    def blocks(self, spare_numpy: bool = False) -> Iterator[dict[str, Sequence[Any]]]:
        """Yield the data of `rows` in blocks, by column. This is many times faster, up to the first irregular row.

        With `spare_numpy`, the fast path is used only if the table is large enough to be worth loading NumPy.
        """
        done, wanted = 0, self._wanted()
        is_large = len(self._data) >= (_WORTH_NUMPY_BYTES if spare_numpy else _BULK_FROM_BYTES)
        # The fast path needs a required integer column, which fails on blank rows, comments and repeated headers.
        if is_large and any(self._kinds[x] in _INTEGERS for x in self._required):
            from gemmscope.formats import bulk  # the service reads a small table without NumPy

            body_start = sum(len(line.encode()) for line in islice(self._lines(), self._header_line))
            with contextlib.suppress(ValueError):
                for block in bulk.blocks(self._data, body_start, self.delimiter, len(self.header)):
                    yield {name: _column(block, at, self._kinds[name], value_of) for name, at, value_of in wanted}
                    done += block.rows
                return
        rest = self.rows(done)
        while rows := [row for _, row in islice(rest, _ROWS_IN_A_BLOCK)]:
            yield {name: [row[name] for row in rows] for name in rows[0]}

    def _wanted(self) -> list[tuple[str, int, Callable[[str], Any]]]:
        return [(name, self.header.index(name), self._reader(name)) for name in self._kinds if name in self.header]

    def _reader(self, name: str) -> Callable[[str], Any]:
        kind, required = self._kinds[name], name in self._required
        convert, is_text = getattr(self, f"_as_{kind}"), kind in _TEXTS
        if kind == "number" and (unit := name.rpartition("_")[2]) in numbers.UNITS:
            convert = partial(convert, unit=unit)

        def value_of(written: str) -> Any:
            cell = written.strip()
            if is_text and cell[:1] == "'" and _is_guarded(inner := written.lstrip()[1:]):
                return inner
            # A required name may be anything, even "NA".
            if cell and (cell.lower() not in _MISSING or (is_text and required)):
                return convert(cell)
            if required:
                raise ValueError("a value is needed")
            return None

        return value_of

    @cached_property
    def decimal_mark(self) -> str | None:
        numeric = [at for at, name in enumerate(self.header) if self._kinds.get(name, "text") != "text"]
        for _, cells in self.cells():
            for at in numeric:
                if mark := numbers.decimal_mark(cells[at].strip()):
                    return mark
        return "." if self.delimiter == "," else None

    def _decimal(self, cell: str) -> Decimal:
        return numbers.parse_decimal(cell, lambda: self.decimal_mark)

    _as_text = _as_quantity = str  # the caller converts a quantity; here it only helps to find the decimal mark

    def _as_label(self, cell: str) -> str:
        # Labels join two files, one of which may have been saved with 3 as 3.0 or 03, so normalise numbers.
        if not re.fullmatch(r"\+?\d{1,20}([.,]\d*)?([eE][+-]?\d\d?)?", cell):
            return cell
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell

    def _as_integer(self, cell: str) -> int:
        value = int(cell) if cell.isascii() and cell.isdigit() else round(self._decimal(cell))
        if not 0 <= value < 2**63:
            raise ValueError(f"{cell!r} is {'negative' if value < 0 else 'too large'}")
        return value

    def _as_count(self, cell: str) -> int:
        if not (value := self._as_integer(cell)):
            raise ValueError("must be above 0")
        return value

    def _as_timestamp(self, cell: str) -> int:
        value = self._as_integer(cell)
        shortened = "e" in cell.lower() and len(self._decimal(cell).as_tuple().digits) < _TIMESTAMP_DIGITS
        if shortened or (value > 10**18 and value % _ROUNDED_NS == 0):  # the latter: rounded, then written in full
            raise ValueError(f"{cell!r} has been rounded, as spreadsheets do; import this column as text")
        return value

    def _as_number(self, cell: str, unit: str | None = None) -> float:
        if _PLAIN_NUMBER.fullmatch(cell) and (cell[-4:-3] != "." or self.decimal_mark == "."):
            return float(cell)
        exact = numbers.parse_quantity(cell, unit, lambda: self.decimal_mark) if unit else self._decimal(cell)
        if not math.isfinite(value := float(exact)):
            raise ValueError(f"{cell!r} is too large")
        return value

    def _as_share(self, cell: str) -> float:
        value = self._as_number(cell[:-1].strip()) / 100 if cell.endswith("%") else self._as_number(cell)
        if not 0 <= value <= 1:
            raise ValueError(f"{cell!r} is not a share between 0 and 1")
        return value

    def _as_truth(self, cell: str) -> bool:
        if cell.lower() not in _TRUTH:
            raise ValueError(f"{cell!r} is neither true nor false")
        return _TRUTH[cell.lower()]

    _as_limiters = staticmethod(split_limiters)


def _column(block: "Block", position: int, kind: str, value_of: Callable[[str], Any]) -> Sequence[Any]:
    values = block.integers(position) if kind in _INTEGERS else None
    # Leave zeros, and times that may have been rounded, to the converter, which checks them.
    if values is not None and (kind == "integer" or (values % _ROUNDED_NS).all()):
        return values.data
    return block.converted(position, value_of)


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
