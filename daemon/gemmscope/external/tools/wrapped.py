"""Joins log lines that were wrapped: by hand, or by Windows PowerShell when it redirects standard error."""

import re
from collections.abc import Iterable, Iterator

_START = re.compile(r"(?:hipblaslt|rocblas)-bench -|\{ (?:rocblas_)?function:|MIOpen\(|\[HIPBLASLT\]")
_COMMAND_PIECE = re.compile(r"[\w.+\- ]+")
_TWO_VALUES = re.compile(r"(?<!\S)[^-\s]\S* +[^-\s]")
_PROFILE_PIECE = re.compile(r"[\w.+\-:,\"' ]*(\} *)?")
# The flags whose values are read. It does no harm if any other flag is joined to its value.
_FLAG = re.compile(
    r"-[a-zA-Z]|--(ld[abc]|stride_a|trans(pose)?[AB]|batch_count|(a|b|c|scale|compute)_type|algo|solution_index)"
)
# For lines with no fixed grammar: a marker that identifies each, and one that shows that its useful part is complete.
_ENDS = {
    "Command [": " -t 1",
    "Invalid config": "degrade.",
    "Chosen": " , ",
    "solver_id": ", workspace",
}
_TRACE = re.compile(r"\[Trace\]\[(?:rocblaslt_matmul|\w+Matmul)\]")
_TRACE_END = " beta="  # everything that we read comes before this
_TRACE_PIECE = re.compile(r"\s*(?:[^\s=:]+\s)?[^\s=:]*=[^:]*")
_WHOLE_SETTING = re.compile(r"=[^\s=\[]+$")
_WIDTHS = range(60, 1000)
_PIECE_LIMIT = 60


def _lacks_end(text: str) -> bool:
    return any(mark in text and end not in text for mark, end in _ENDS.items())


def _command_seam(text: str, piece: str, is_full: bool) -> str | None:
    # An editor may have dropped the space at a break, and a full line may be broken within a word.
    word = text.rpartition(" ")[2]
    if not word or piece[0] == " ":
        seam = ""
    elif word != "-" if piece[0] == "-" else _FLAG.fullmatch(word) and piece[0] != "_":
        seam = " "
    elif word[0] == "-" or (is_full and not (word.isdigit() and piece[0].isalpha())):
        seam = ""
    else:
        return None
    return None if _TWO_VALUES.search(text[text.rstrip().rfind(" ") + 1 :] + seam + piece) else seam


def _trace_seam(text: str, piece: str) -> str | None:
    # A Trace line is all name=value pairs, which show whether a word was split, so it can be rejoined at any width.
    if _TRACE_END in text or not (_TRACE_PIECE.fullmatch(piece) or not piece.strip()):
        return None
    return " " if _WHOLE_SETTING.search(text[-200:]) and re.match(r"[A-Za-z]\w*=", piece) else ""


def _seam(text: str, lengths: list[int], line: str) -> str | None:
    """Return the separator with which `line` continues `text`, or None if it does not."""
    if len(lengths) > _PIECE_LIMIT or _START.search(line):
        return None
    if "[Trace][" in text:
        return _trace_seam(text, line)
    if not line.strip() or (width := max(lengths)) not in _WIDTHS:
        return None
    # A line is broken only where the next word would not have fitted.
    if lengths[-1] + 1 + len(line.lstrip().partition(" ")[0]) < width:
        return None
    if "function:" in text:
        return "" if "}" not in text and _PROFILE_PIECE.fullmatch(line) else None
    if "-bench -" not in text:
        return "" if " " in (text[-1], line[0]) and _lacks_end(text) else None
    # The window's width is unknown, so the first piece always looks full. Require a clear sign that it is unfinished.
    is_open = len(lengths) > 1 or "--" in line or text.rstrip().rpartition(" ")[2][0] == "-"
    return _command_seam(text, line, lengths[-1] == width) if is_open and _COMMAND_PIECE.fullmatch(line) else None


def unwrapped(lines: Iterable[str]) -> Iterator[str]:
    text, lengths = "", [0]
    for line in lines:
        if text:
            if text.endswith(" \\") and len(lengths) <= _PIECE_LIMIT:  # a shell's line continuation
                text = type(line)(f"{text[:-1].rstrip()} {line.lstrip()}")
                lengths.append(len(line))
                continue
            if "-bench -" not in line and (seam := _seam(text, lengths, line)) is not None:
                text = type(line)(text + seam + line)  # it is Unfinished if its last piece is
                lengths.append(len(line))
                continue
            yield text
            text = ""
        if (
            "-bench " in line
            or "function:" in line
            or ("[Trace][" in line and line.rfind(_TRACE_END) < 0 and _TRACE.search(line))
            or ("MIOpen(" in line and _lacks_end(line))
        ):
            text, lengths = line, [len(line)]
        else:
            yield line
    if text:
        yield text
