"""An answer on the HTTP port."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple, Self


class Reply(NamedTuple):
    status: HTTPStatus
    kind: str
    size_bytes: int
    body: Iterable[bytes]

    @classmethod
    def of(cls, status: HTTPStatus, kind: str, body: bytes) -> Self:
        return cls(status, kind, len(body), [body])

    @classmethod
    def text(cls, status: HTTPStatus, sentence: str) -> Self:
        return cls.of(status, "text/plain; charset=utf-8", f"{sentence}\n".encode(errors="replace"))
