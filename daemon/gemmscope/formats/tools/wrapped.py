"""Joins the log lines that Windows PowerShell wraps at the window's width when it redirects standard error."""

import re
from collections.abc import Iterable, Iterator

from gemmscope.formats.lines import Unfinished

_START = re.compile(r"(?:hipblaslt|rocblas)-bench -|\{ (?:rocblas_)?function:|MIOpen\(|\[HIPBLASLT\]|\[cublasLt\]")
_COMMAND_PIECE = re.compile(r"[\w.+\- ]+")
_PROFILE_PIECE = re.compile(r"[\w.+\-:,\" ]*(\} *)?")
_ERROR_RECORD = re.compile(r"At \S+:\d+ char:\d+|\s*\+ ")
# The flags whose values are read. Any other may run into its value, and no harm is done.
_FLAG = re.compile(
    r"-[a-zA-Z]|--(ld[abc]|stride_a|trans(pose)?[AB]|batch_count|(a|b|c|scale|compute)_type|algo|solution_index)"
)
_WIDTHS = range(60, 1000)
_PIECE_LIMIT = 60


def _continues(pieces: list[str], line: str) -> bool:
    first, last = pieces[0], pieces[-1]
    width = max(map(len, pieces))
    if not line.strip() or width not in _WIDTHS or len(pieces) > _PIECE_LIMIT:
        return False
    # A line is broken only where the next word would not have fitted.
    if len(last) + 1 + len(line.lstrip().partition(" ")[0]) < width or _START.search(line):
        return False
    if "function:" in first:
        return "}" not in last and _PROFILE_PIECE.fullmatch(line) is not None
    if "-bench -" in first:
        is_open = last.endswith(" ") or _FLAG.fullmatch(last.rpartition(" ")[2])
        return bool(_COMMAND_PIECE.fullmatch(line) and ("--" in line or len(pieces) > 1 or is_open))
    # Other lines have no grammar to go by, but PowerShell leaves the space at which it broke them.
    return last.endswith(" ") and not _ERROR_RECORD.match(line)


def _joined(pieces: list[str]) -> str:
    if len(pieces) == 1:
        return pieces[0]
    text = pieces[0]
    for piece in pieces[1:]:
        # An editor may have dropped the space at a break, and a break may fall within a word.
        word = text.rpartition(" ")[2]
        is_gap = "-bench -" in text and (word != "-" if piece[0] == "-" else _FLAG.fullmatch(word) and piece[0] != "_")
        text += f" {piece}" if is_gap else piece
    return Unfinished(text) if isinstance(pieces[-1], Unfinished) else text


def unwrapped(lines: Iterable[str]) -> Iterator[str]:
    pieces: list[str] = []
    for line in lines:
        if pieces:
            if _continues(pieces, line):
                pieces.append(line)
                continue
            yield _joined(pieces)
            pieces = []
        if "-bench -" in line or "function:" in line or (line[-1:] == " " and _START.search(line)):
            pieces = [line]
        else:
            yield line
    if pieces:
        yield _joined(pieces)
