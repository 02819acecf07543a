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


def _clean(text: str) -> str:
    return _SPACING.sub("", text).replace("−", "-").lstrip("'")


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this number proves its file to use, if it proves one."""
    marks = [mark for mark, form in _WITH_MARK.items() if form.fullmatch(_clean(text))]
    return marks[0] if len(marks) == 1 else None


def parse_decimal(text: str, file_mark: Callable[[], str | None]) -> Decimal:
    """`file_mark` is asked only about a number such as 1,980, which could be either."""
    cleaned = _clean(text)
    if _EITHER.fullmatch(cleaned):
        if not (mark := file_mark()):
            raise ValueError(f"{text!r} could be thousands or a fraction; save the file without thousands separators")
    else:
        mark = decimal_mark(cleaned) or "."
    if not _WITH_MARK[mark].fullmatch(cleaned) or not re.match(r"[+-]?[.,]?\d", cleaned):
        raise ValueError(f"{text!r} is not a number")
    return Decimal(cleaned.replace("," if mark == "." else ".", "").replace(",", "."))
