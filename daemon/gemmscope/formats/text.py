"""Reads text files in the common encodings, either whole or line by line in bounded memory."""

import codecs
import io
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from gemmscope.model.errors import InputError, bad_input

MIB = 2**20
_CHUNK_BYTES = 2**18
LINE_LIMIT = 2**20  # characters; the rest of a longer line is dropped
_TAIL_CHARACTERS = 16
_NO_BYTE = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")  # the other surrogates are escaped bytes
_AS_ZEROS = str.maketrans("123456789", "0" * 9)


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Fall back to cp1252 byte by byte. Sampling cannot tell UTF-8 from Latin-1: the first accent may come gigabytes later,
# and concatenated logs can hold both.
codecs.register_error("gemmscope-cp1252", _as_windows_text)


def legible(text: str) -> str:
    """Return an argument or file name as valid Unicode, reading its undecodable bytes as cp1252, as for files."""
    if text.isascii():
        return text
    return _NO_BYTE.sub("\ufffd", text).encode(errors="surrogateescape").decode(errors="gemmscope-cp1252")


def wide_encoding(start: bytes) -> str | None:
    """Return the form of UTF-16 or UTF-32 that a file starts in, or None for UTF-8 and Latin-1."""
    # Decide by the byte order mark or the first bytes. Statistical guessers, such as charset-normalizer, swap the bytes
    # of a log that starts with colour codes, and misread one with a run of zero bytes, which a rotated log starts with.
    encoding = json.detect_encoding(start if any(start[:4]) else b"")
    return None if encoding.startswith("utf-8") else encoding


def read_chunks(
    path: Path, limit_bytes: float, line_limit_bytes: float, start_byte: int = 0, end_byte: int = sys.maxsize
) -> Iterator[str]:
    """Yield a file's text piece by piece, with its line ends as they are."""
    with bad_input(path, OSError), path.open("rb") as file:
        start, size_bytes = file.peek(), path.stat().st_size  # a pipe reports no size
        wide = wide_encoding(start)
        decoder = codecs.getincrementaldecoder(wide or "utf_8")("replace" if wide else "gemmscope-cp1252")
        position = ended_at = start_byte
        if start_byte:
            decoder.decode(start[: len("".encode(wide or "utf_8"))])  # the byte order mark
            file.seek(start_byte)
        while raw := file.read(max(0, min(_CHUNK_BYTES, end_byte - position))):
            position += len(raw)
            if max(position, size_bytes) > limit_bytes:
                raise InputError(f"{path}: larger than {limit_bytes / MIB:g} MiB, the limit for this kind of file")
            if b"\n" in raw or b"\r" in raw:
                ended_at = position
            elif position - ended_at >= line_limit_bytes:
                raise InputError(f"{path}: no line ends within {line_limit_bytes / MIB:g} MiB of byte {ended_at}")
            yield decoder.decode(raw)
        yield decoder.decode(b"", final=True)


def read_text(path: Path, limit_bytes: int, line_limit_bytes: float = math.inf) -> str:
    try:
        return "".join(read_chunks(path, limit_bytes, line_limit_bytes)).lstrip("\ufeff").rstrip("\x1a\0")
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that this process may use") from None


def split_lines(text: str) -> list[str]:
    # str.splitlines also breaks at form feeds and the like, so its line numbers are not an editor's.
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def without_colour(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


class Unfinished(str):
    """A line without a line end, whose last word may therefore be cut short."""

    __slots__ = ()


def ends_like(line: str, earlier: Iterable[str]) -> bool:
    """Return whether a line looks complete: earlier lines end in the same form, and none continues past it."""
    tail = line[-_TAIL_CHARACTERS:].translate(_AS_ZEROS)
    alike = [(x, at) for x in earlier if (at := x.translate(_AS_ZEROS).find(tail)) >= 0]
    if not alike or any(at + len(tail) < len(x) for x, at in alike):
        return False
    # A number under three digits may have lost one, so trust it only if the earlier lines end in the same character.
    return line[-3:].isdigit() or (len(alike) > 1 and all(x[-1:] == line[-1:] for x, _ in alike))


def read_lines(path: Path, start_byte: int = 0, end_byte: int = sys.maxsize) -> Iterator[str]:
    """Yield lines without their line ends. A line that had none, or was cut at LINE_LIMIT, is `Unfinished`."""
    return itertools.chain.from_iterable(read_blocks(path, start_byte, end_byte))


def read_blocks(path: Path, start_byte: int = 0, end_byte: int = sys.maxsize) -> Iterator[list[str]]:
    """Yield the lines of `read_lines` in lists, for a reader that skips most of them."""
    # Limit the line length only for a pipe, which may be endless. A file is finite, and may hold a longer run of zeros.
    line_limit_bytes = math.inf if os.path.isfile(path) else 64 * MIB  # noqa: PTH113 (is_file raises on a long name)
    line_ends, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    for chunk in read_chunks(path, math.inf, line_limit_bytes, start_byte, end_byte):
        # NULs come from sparse files, or from UTF-16 that PowerShell appended to an 8-bit file. Concatenated files
        # repeat their byte order marks.
        text = chunk.replace("\0", "").replace("\ufeff", "").replace("\x1a", "")
        lines = line_ends.decode(text.replace("\r\r\n", "\n")).split("\n")  # Windows may translate twice
        lines[0] = rest + lines[0]
        if len(lines[0]) > LINE_LIMIT or isinstance(rest, Unfinished):
            lines[0] = Unfinished(lines[0][:LINE_LIMIT])
        rest = lines.pop()
        yield lines
    if line_ends.decode("", final=True):  # the file ended in a carriage return
        yield [rest]
    elif rest:
        yield [Unfinished(rest)]
