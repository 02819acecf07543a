"""Text files, in the encodings that people save them in."""

import codecs
import re
from pathlib import Path

from gemmscope.model.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _decode(raw: bytes) -> str:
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


def read_text(path: Path, limit_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            raw = b""
            # In growing steps, because a read reserves as much memory as it may return.
            while len(raw) <= limit_bytes and (more := file.read(max(2**20, len(raw)))):
                raw += more
        if len(raw) > limit_bytes:
            raise InputError(f"{path}: larger than {limit_bytes / 2**20:g} MiB, the limit for this kind of file")
        return _decode(raw).lstrip("\ufeff").rstrip("\x1a\0")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start}: not valid {error.encoding} text") from None
