"""The three ways in which the tools lay out their rows: CSV, columns between spaces, and a stream of JSON."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from gemmscope.external.monitors.log import LogFormat, LogText, ReadRow, Rows
from gemmscope.external.timestamps import is_timestamp
from gemmscope.formats.table import Table, possible_headers

Accepts = Callable[[list[str]], bool]  # whether these names are the format's header
Split = Callable[[str], list[str]]  # returns a line's cells, or none if the line is not a row
_LONGEST_REMEMBERED = 256
_UNIT = re.compile(r"W|MHz|%|[KMG]?B|Mb/s|ns|[^\x00-\x7f]*\??C", re.IGNORECASE)


def _name_of(title: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"\[[^\[\]]*\]", "", title.lower())).strip("_")


_remembered_name_of = lru_cache(4096)(_name_of)  # every format looks for its header among the same words


def name_of(title: str) -> str:
    """Normalise a column's title: power.draw [W] becomes power_draw, and GFX% becomes gfx."""
    return _remembered_name_of(title) if len(title) <= _LONGEST_REMEMBERED else _name_of(title)


def _csv_header(head: Sequence[str], accepts: Accepts) -> list[str] | None:
    for _, splits in itertools.groupby(possible_headers(head), lambda split: split[0]):
        titles = max((titles for _, _, titles in splits), key=len)
        if accepts(names := list(map(name_of, titles))):
            return names
    return None


def _csv_rows(source: LogText, accepts: Accepts) -> Rows:
    names = _csv_header(source.lines, accepts) or ()
    table = Table(source.path, {}, names, source.warn, name_of, "\n".join(source.lines))
    source.usual_mark = "." if table.delimiter == "," else None
    for line, cells in table.cells():
        # Skip lines that are not readings. A shell loop's date fills only one cell, and other output starts with words
        # and leaves most cells empty.
        filled = sum(map(bool, cells))
        is_other = 2 * filled <= len(cells) and re.match(r"\W*[A-Za-z]\S* ", cells[0]) and not is_timestamp(cells[0])
        if (any(cells[1:]) and not is_other) or (len(cells) == 1 and re.match(r"[\d\[]", cells[0])):
            yield line, dict(zip(table.header, map(str.strip, cells), strict=False))


def csv_format(name: str, accepts: Accepts, reading: ReadRow) -> LogFormat:
    return LogFormat(name, lambda head: bool(_csv_header(head, accepts)), lambda log: _csv_rows(log, accepts), reading)


def _names_in(line: str, titles: Split) -> list[str]:
    return [name for word in titles(line) if (name := name_of(word))]


def _cells_with_units(line: str) -> list[str]:
    cells: list[str] = []
    for word in re.sub(r"/\s+(?=\d)", "/", line).split() if re.match(r"\s*\d", line) else ():
        if cells and _UNIT.fullmatch(word):
            cells[-1] += f" {word}"
        else:
            cells.append(word)
    return cells


def _column_rows(source: LogText, accepts: Accepts, split: Split, titles: Split) -> Rows:
    header: list[str] = []
    shortest, has_unit = math.inf, False  # both describe the last column's cells so far
    for line, text in enumerate(source.lines, 1):
        if not (cells := split(text)):
            names = _names_in(text, titles)
            if accepts(names) or "pid" in names:  # a table of processes may stand between those of sensors
                header = names if accepts(names) else []
        elif len(cells) == len(header):
            if line == len(source.lines) and text[-1].isdigit() and (has_unit or len(cells[-1]) < shortest < math.inf):
                source.skip_last_line(line, "its last value is cut short")
            else:
                shortest, has_unit = min(shortest, len(cells[-1])), cells[-1].endswith("%")
                yield line, dict(zip(header, cells, strict=True))
        elif header and (len(cells) > 2 or line == len(source.lines)) and not is_timestamp(text.strip()):
            source.skip_last_line(line, f"{len(cells)} values, but the header has {len(header)}")


def column_format(
    name: str, accepts: Accepts, reading: ReadRow, split: Split = _cells_with_units, titles: Split = str.split
) -> LogFormat:
    def recognises(head: Sequence[str]) -> bool:
        return any(accepts(_names_in(line, titles)) for line in head)

    return LogFormat(name, recognises, lambda log: _column_rows(log, accepts, split, titles), reading)


def has_json_key(pattern: str) -> Callable[[Sequence[str]], bool]:
    return lambda head: any(re.search(rf'"({pattern})"\s*:', line) for line in head)


def json_objects(source: LogText) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each outermost JSON object, skipping any text between. Of a truncated document, yield the complete ones."""
    decoder, text = json.JSONDecoder(parse_int=str, parse_float=str), "\n".join(source.lines)
    line, counted, end, cut = 1, 0, 0, False
    while (start := text.find("{", end)) >= 0:
        line, counted = line + text.count("\n", counted, start), start
        try:
            content, end = decoder.raw_decode(text, start)
            yield line, content
        except json.JSONDecodeError as error:
            if "}" in text[error.pos :]:
                raise source.error(error.lineno, f"not JSON: {error.msg}") from None
            end, cut = start + 1, True
        except RecursionError:
            raise source.error(line, "nested too deeply") from None
    if cut:
        source.warn(f"{source.path}: the last reading is cut short, and was left out.")
