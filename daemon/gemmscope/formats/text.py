"""Text files, in the encodings that people save them in."""

import codecs
import os
import re
from pathlib import Path

from gemmscope.model.errors import InputError

_STEP_BYTES = 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _decode(raw: bytearray) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    # Every format here starts in ASCII, so a zero among the first two bytes means UTF-16.
    if b"\0" in raw[:2]:
        return raw.decode("utf-16-be" if raw[0] == 0 else "utf-16-le")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def split_lines(text: str) -> list[str]:
    """As an editor numbers them. str.splitlines also breaks at form feeds and the like."""
    return re.split(r"\r\n?|\n", text)


def without_colour(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


def _read_bytes(path: Path, limit_bytes: int, in_lines: bool) -> bytearray:
    raw = bytearray()
    with path.open("rb") as file:
        too_large = os.fstat(file.fileno()).st_size > limit_bytes  # a pipe tells no size
        while not too_large and (more := file.read(_STEP_BYTES)):
            if in_lines and len(more) == _STEP_BYTES and b"\n" not in more and b"\r" not in more:
                raise InputError(f"{path}: byte {len(raw)}: no line ends within 1 MiB, the limit for a row")
            raw += more
            too_large = len(raw) > limit_bytes
    if too_large:
        raise InputError(f"{path}: larger than {limit_bytes / 2**20:g} MiB, the limit for this kind of file")
    return raw


def read_text(path: Path, limit_bytes: int, in_lines: bool = False) -> str:
    """With `in_lines`, an endless line is refused long before the limit."""
    try:
        return _decode(_read_bytes(path, limit_bytes, in_lines)).lstrip("\ufeff").rstrip("\x1a\0")
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that this process may use") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start}: not valid {error.encoding} text") from None
