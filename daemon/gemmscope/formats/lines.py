"""The lines of a text file of any size and encoding, in bounded memory."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path

from gemmscope.model.errors import InputError

LINE_LIMIT = 2**20  # characters; the rest of a longer line is dropped
_CHUNK_BYTES, _ENDLESS_BYTES = 2**18, 2**26
_TAIL_CHARACTERS = 16
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Unfinished(str):
    """A line without its end, so that its last word may be cut short."""

    __slots__ = ()


def ends_like(line: str, earlier: Iterable[str]) -> bool:
    """Whether a line is whole by its neighbours: some end as it does, digit for digit, and none goes on from there."""
    tail = line[-_TAIL_CHARACTERS:].translate(_AS_ZEROS)
    alike = [(x, at) for x in earlier if (at := x.translate(_AS_ZEROS).find(tail)) >= 0]
    if not alike or any(at + len(tail) < len(x) for x, at in alike):
        return False
    # A short number soon outgrows its neighbours, unless it never changes.
    return line[-3:].isdigit() or (len(alike) > 1 and all(x[-1:] == line[-1:] for x, _ in alike))


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("gemmscope-cp1252", _as_windows_text)


def encoding_of(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Every format here starts in ASCII, so one zero among the first two bytes means UTF-16.
    if start[:2].count(0) == 1:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8"


def _chunks(path: Path, start_byte: int, end_byte: int | None) -> Iterator[str]:
    with path.open("rb") as file:
        encoding = encoding_of(file.peek(4))
        errors = "gemmscope-cp1252" if encoding == "utf-8" else "replace"
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        if position := start_byte - start_byte % len("a".encode(encoding)):
            file.seek(position)
        is_file, unended_bytes = path.is_file(), 0
        while raw := file.read(_CHUNK_BYTES if end_byte is None else max(0, min(_CHUNK_BYTES, end_byte - position))):
            position += len(raw)
            unended_bytes = 0 if is_file or b"\n" in raw or b"\r" in raw else unended_bytes + len(raw)
            if unended_bytes >= _ENDLESS_BYTES:  # a file has an end, and may have a larger hole
                raise InputError(f"{path}: no line ends within 64 MiB, the limit for a pipe")
            # Zeros are holes, or UTF-16 that PowerShell appended to a narrow file. Joined files repeat their marks.
            yield decoder.decode(raw).replace("\0", "").replace("\ufeff", "").replace("\x1a", "")


def read_lines(path: Path, start_byte: int = 0, end_byte: int | None = None) -> Iterator[str]:
    """Without their ends. A last line that had none, and a line cut at LINE_LIMIT, come as `Unfinished`."""
    rest, after_return = "", False
    try:
        for chunk in filter(None, _chunks(path, start_byte, end_byte)):
            text = chunk.removeprefix("\n") if after_return else chunk
            after_return = text.endswith("\r")
            if "\r" in text:
                text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            lines = text.split("\n")
            lines[0] = rest + lines[0]
            if len(lines[0]) > LINE_LIMIT or isinstance(rest, Unfinished):
                lines[0] = Unfinished(lines[0][:LINE_LIMIT])
            rest = lines.pop()
            yield from lines
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if rest:
        yield Unfinished(rest)
