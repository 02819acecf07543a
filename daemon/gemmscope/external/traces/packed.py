"""A file's bytes piece by piece, unpacked if it is gzipped, within the limits on size."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from gemmscope.external.traces import limits
from gemmscope.formats.text import MIB
from gemmscope.model.errors import InputError, bad_input

GZIP = b"\x1f\x8b"
CHUNK_BYTES = MIB


def check_size(path: Path, size_bytes: int, how: str = "") -> None:
    if size_bytes > limits.FILE_BYTES:
        raise InputError(
            f"{path}: larger than {limits.FILE_BYTES / MIB:g} MiB{how}, the limit for a trace; record fewer steps"
        )


def chunks(path: Path) -> Iterator[bytes]:
    with bad_input(path, OSError), path.open("rb") as file:
        if not file.peek().startswith(GZIP):
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")
            return
        try:
            with gzip.open(file) as unpacked:
                while chunk := unpacked.read(CHUNK_BYTES):
                    check_size(path, unpacked.tell(), " once unpacked")
                    if unpacked.tell() > limits.VALUE_BYTES + limits.PACKING_RATIO * file.tell():
                        raise InputError(
                            f"{path}: unpacks to over {limits.PACKING_RATIO} times its size, which no trace does"
                        )
                    yield chunk
        except EOFError:
            raise InputError(f"{path}: cut short: the gzip stream has no end; copy or record it again") from None
        except (zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path}: the gzip stream is damaged: {error}") from None


def is_gzipped(path: Path) -> bool:
    with bad_input(path, OSError), path.open("rb") as file:
        return file.read(len(GZIP)) == GZIP


def is_empty(path: Path) -> bool:
    return not any(chunks(path))


def head(path: Path, size_bytes: int) -> bytes:
    """Return the file's start, unpacked. If a gzip stream is cut short, return as much as there is."""
    with bad_input(path, OSError), path.open("rb") as file:
        start = file.read(size_bytes)
    if not start.startswith(GZIP):
        return start
    try:
        return zlib.decompressobj(wbits=31).decompress(start, size_bytes)
    except zlib.error as error:
        raise InputError(f"{path}: the gzip stream is damaged: {error}") from None
