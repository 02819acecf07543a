"""Background tasks that the service cannot do without."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
Attend = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def _check(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        # Crash, since a restart loses no job, whereas carrying on would look healthy without being so.
        log.critical("The task '%s' failed, so the service ends.", task.get_name(), exc_info=error)
        os._exit(1)


def spawn(work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
    task = asyncio.create_task(work, name=name)
    task.add_done_callback(_check)
    return task


def one_of_few(attend: Attend) -> Attend:
    """Limit the open connections, so that idle ones cannot use up the descriptors that jobs and the store need."""
    places = asyncio.Semaphore(MAX_CONNECTIONS)

    async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            if not places.locked():
                async with places:
                    await attend(reader, writer)

    return admit
