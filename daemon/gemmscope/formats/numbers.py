"""Numbers as spreadsheets write them, in either decimal convention."""

import re
from collections.abc import Callable
from decimal import Decimal

_SPACING = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(\D|$))")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][+-]?\d{1,3})?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d{1,3})?"),
}

_UNIT = re.compile(r"(.*[\d.,])\s*([^\d\s.,]+)")
# The factor for each spelling of a unit, keyed by the last word of a column's name. The degree sign is left out,
# because it is often garbled.
UNITS: dict[str, dict[str, int | str]] = {
    "w": {"w": 1, "mw": "0.001", "kw": 1000},
    "mhz": {"mhz": 1, "ghz": 1000},
    "j": {"j": 1, "mj": "0.001", "kj": 1000},
    "c": {"c": 1},
    "s": {"min": 60, "s": 1, "sec": 1, "ms": "1e-3", "ns": "1e-9", **dict.fromkeys(("us", "µs", "\u03bcs"), "1e-6")},
    "percent": {"%": 1},
}


def split_unit(text: str) -> tuple[str, str]:
    match = _UNIT.fullmatch(text)
    return (match[1], match[2]) if match else (text, "")


def _clean(text: str) -> str:
    return _SPACING.sub("", text).replace("−", "-").lstrip("'")


def decimal_mark(text: str) -> str | None:
    """Return the number's decimal mark, or None if it could be read with either mark or with neither."""
    marks = [mark for mark, form in _WITH_MARK.items() if form.fullmatch(_clean(split_unit(text)[0]))]
    return marks[0] if len(marks) == 1 else None


def parse_decimal(text: str, file_mark: Callable[[], str | None]) -> Decimal:
    """Return the exact number. `file_mark` gives the decimal mark for an ambiguous one, such as 1,980."""
    cleaned = _clean(text)
    if _EITHER.fullmatch(cleaned):
        if not (mark := file_mark()):
            raise ValueError(f"{text!r} could be thousands or a fraction, so leave out thousands separators")
    else:
        mark = decimal_mark(cleaned) or "."
    if not _WITH_MARK[mark].fullmatch(cleaned) or not re.match(r"[+-]?[.,]?\d", cleaned):
        raise ValueError(f"{text!r} is not a number")
    return Decimal(cleaned.replace("," if mark == "." else ".", "").replace(",", "."))


def parse_quantity(text: str, unit: str, file_mark: Callable[[], str | None]) -> Decimal:
    """Return the number in `unit`, a key of UNITS. The text may include a unit, as in 638 W."""
    number, written = split_unit(text)
    spelling = (written[-1:] if unit == "c" else written).lower()
    if written and spelling not in UNITS[unit]:
        raise ValueError(f"{text!r} is not a number, or has the wrong unit")
    return parse_decimal(number, file_mark) * Decimal(UNITS[unit].get(spelling, 1))
