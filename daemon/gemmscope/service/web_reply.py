"""An HTTP reply, and the queue in which requests wait to have theirs made."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from http import HTTPStatus
from typing import NamedTuple, Self

from gemmscope.model.errors import RunError

HTML = "text/html; charset=utf-8"
_MOST_WAITING = 8


class WebReply(NamedTuple):
    status: HTTPStatus
    kind: str
    size_bytes: int
    body: Iterable[bytes]
    refresh_s: int | None = None

    @classmethod
    def of(cls, status: HTTPStatus, kind: str, body: bytes) -> Self:
        return cls(status, kind, len(body), [body])

    @classmethod
    def text(cls, status: HTTPStatus, sentence: str) -> Self:
        return cls.of(status, "text/plain; charset=utf-8", f"{sentence}\n".encode(errors="replace"))


class Turns:
    """Lets one request work at a time, and refuses new ones once a few are waiting."""

    def __init__(self) -> None:
        self._places, self._turn = asyncio.Semaphore(_MOST_WAITING), asyncio.Lock()

    @contextlib.asynccontextmanager
    async def mine(self) -> AsyncIterator[None]:
        if self._places.locked():
            raise RunError("Too many pages are being asked for. Try again in a moment.")
        async with self._places, self._turn:
            yield
