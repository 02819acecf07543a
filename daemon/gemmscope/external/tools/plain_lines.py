"""Prepares lines for the readers: strips colours, limits the length, and keeps `Unfinished` only if it may be cut."""

from collections import deque
from collections.abc import Iterable, Iterator

from gemmscope.formats.text import Unfinished, ends_like, without_colour

_SCANNED_CHARACTERS = 2**14  # the most that are read of one line
_NEIGHBOURS = 200


def plain_lines(lines: Iterable[str]) -> Iterator[str]:
    recent: deque[str] = deque(maxlen=_NEIGHBOURS)
    for line in lines:
        is_cut, is_long = isinstance(line, Unfinished), len(line) > _SCANNED_CHARACTERS
        line = line[:_SCANNED_CHARACTERS]
        if "\x1b" in line or "\xa0" in line:  # from a terminal, or from a web page
            line = without_colour(line).replace("\xa0", " ")
        if is_long or (is_cut and not ends_like(line, recent)):
            yield Unfinished(line)
        else:
            recent.append(line)
            yield line
