"""Parses JSON of any size in little memory.

msgspec parses ten times as fast as the streaming parsers, but only whole documents. So the text is cut after a record
of a long list, and the open brackets are closed there and opened again in the next piece. Each piece is then a small
document of the same form as the whole, and msgspec checks every byte.
"""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from gemmscope.external.traces import limits, packed
from gemmscope.formats.text import MIB
from gemmscope.model.errors import InputError

T = TypeVar("T")

_KEY = re.compile(rb'"[^"\\]*"\s*:\s*\Z')
_KEY_BYTES = 256
_NEXT_OBJECT = re.compile(rb"\s*,\s*\{")
_CONTROL_AS_SPACE = bytes.maketrans(bytes(range(1, 32)), b" " * 31)  # NUL means lost data, so it stays an error
_CLOSING = bytes.maketrans(b"[{", b"]}")


class _Brackets(NamedTuple):
    """The brackets of a JSON text that are outside strings."""

    at: NDArray[np.intp]
    sign: NDArray[np.uint8]
    depth: NDArray[np.int64]  # the nesting depth just after each bracket


def _mended(text: bytes) -> bytes:
    """Return valid JSON. Kineto writes control characters in names, and inf for the speed of an instant copy."""
    return text.translate(_CONTROL_AS_SPACE).replace(b'": inf', b'": 0  ')


def _brackets(path: Path, text: bytes) -> _Brackets:
    if b"\\" in text:
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    codes = np.frombuffer(text, np.uint8)
    folded = codes | 0x20  # square brackets become curly ones
    at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (codes == ord('"')))
    is_quote = codes[at] == ord('"')
    at = at[~(is_quote | np.logical_xor.accumulate(is_quote))]
    depth = np.cumsum(np.where(folded[at] == ord("{"), 1, -1))
    if depth.max(initial=0) > limits.NESTING:
        raise InputError(f"{path}: nested more than {limits.NESTING} deep, which no trace is")
    return _Brackets(at, codes[at], depth)


def _cut(text: bytes, brackets: _Brackets, list_depth: int) -> tuple[int, bytes, bytes] | None:
    """Return the last cut between two objects of a list, and the texts that close and reopen the JSON there."""
    at, sign, depth = brackets
    ends = np.flatnonzero((sign == ord("}")) & (depth > 0) & (depth <= list_depth))
    if (last := next((x for x in ends[::-1] if _NEXT_OBJECT.match(text, at[x] + 1)), None)) is None:
        return None
    opens = np.isin(sign[:last], tuple(b"[{"))
    still_open = [at[np.flatnonzero(opens & (depth[:last] == level + 1))[-1]] for level in range(depth[last])]
    keys = [_KEY.search(text, max(0, x - _KEY_BYTES), x) for x in still_open]
    signs = [text[x : x + 1] for x in still_open]
    opening = b"".join((key[0] if key else b"") + x for key, x in zip(keys, signs, strict=True))
    # A null stands for the records before the cut, so that the comma after it is checked too.
    return int(at[last]) + 1, b"".join(reversed(signs)).translate(_CLOSING), opening + b"null"


def _decode(path: Path, decoder: "msgspec.json.Decoder[T]", text: bytes, first_byte: int) -> T:
    try:
        return decoder.decode(text)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        cause = re.sub(r"\[\d+\]", "[]", str(error))  # drop indices, which count only within the piece
        raise InputError(f"{path}: not as the profiler writes it: {cause}") from None
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            cause = f"cut short: the JSON stops after {first_byte + len(text):,} bytes; copy or record it again"
        else:
            cause = re.sub(r"(?<=byte )\d+", lambda byte: f"{first_byte + int(byte[0]):,}", str(error))
        raise InputError(f"{path}: {cause}") from None


def pieces(path: Path, decoder: "msgspec.json.Decoder[T]", list_depth: int) -> Iterator[T]:
    """Yield the document in parts. Lists no deeper than `list_depth` may be divided, and then start with a None."""
    text, first_byte, wanted_bytes = b"", 0, 0
    for chunk in packed.chunks(path):
        text += chunk if text else chunk.removeprefix(codecs.BOM_UTF8)
        if len(text) < wanted_bytes:
            continue
        text = _mended(text)
        if cut := _cut(text, _brackets(path, text), list_depth):
            end, closing, opening = cut
            yield _decode(path, decoder, text[:end] + closing, first_byte)
            text, first_byte = opening + text[end:], first_byte + end - len(opening)
        elif len(text) > limits.VALUE_BYTES:
            raise InputError(f"{path}: no event ends within {limits.VALUE_BYTES / MIB:g} MiB of byte {first_byte:,}")
        wanted_bytes = min(2 * len(text), limits.VALUE_BYTES + 1)  # avoids rescanning a long value for every chunk
    _brackets(path, text)  # checks the limit on nesting
    yield _decode(path, decoder, _mended(text), first_byte)
