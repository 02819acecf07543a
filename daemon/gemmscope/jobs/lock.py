"""A lock that allows one measurement at a time on each GPU package, across processes and users."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable

from gemmscope import system

_RETRY_S = 0.2
HELD_VARIABLE = "GEMMSCOPE_HELD"


def inherited() -> list[str]:
    """Return the packages that a parent gemmscope has locked for us, as in `gemmscope watch -- gemmscope run`."""
    return os.environ.get(HELD_VARIABLE, "").split()


@contextlib.asynccontextmanager
async def hold(
    package: str, on_wait: Callable[[str], None], on_wanted: Callable[[], None] = lambda: None
) -> AsyncIterator[None]:
    name, knocked = f"gemmscope/{package}", False
    while package not in inherited():
        with system.try_named_lock(name, on_wanted) as held:
            if held:
                yield
                return
        if not knocked:  # knock once: the holder learns that we are waiting, and we learn who it is
            holder, knocked = system.knock(name), True
            on_wait("process {} of user {}".format(*holder) if holder else "another run")
        await asyncio.sleep(_RETRY_S)
    yield
