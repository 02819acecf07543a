"""One measurement at a time on each package, across processes and users.

The lock is a name in Linux's abstract socket namespace. Unlike a file it has no owner or permissions, does not depend
on a shared /tmp, and is freed however its holder ends.
"""

import asyncio
import contextlib
import errno
import os
import socket
import struct
from collections.abc import AsyncIterator, Callable

_RETRY_S = 0.2
HELD_VARIABLE = "GEMMSCOPE_HELD"


def inherited() -> list[str]:
    """The packages that a gemmscope above us holds on our behalf, as in `gemmscope watch -- gemmscope run`."""
    return os.environ.get(HELD_VARIABLE, "").split()


def peer(connection: socket.socket) -> tuple[int, int]:
    """The process id and user id at the other end of a Unix socket."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _holder(name: str) -> str:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        probe.connect(name)
        pid, uid = peer(probe)
        return f"process {pid} of user {uid}"
    return "another run"


@contextlib.asynccontextmanager
async def hold(
    package: str, on_wait: Callable[[str], None], on_wanted: Callable[[], None] = lambda: None
) -> AsyncIterator[None]:
    if package in inherited():
        yield
        return
    name = f"\0gemmscope/{package}"
    with socket.socket(socket.AF_UNIX) as lock:
        told = False
        while True:
            try:
                lock.bind(name)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            if not told:
                on_wait(_holder(name))
                told = True
            await asyncio.sleep(_RETRY_S)
        lock.listen()  # those who wait knock once, which shows each side the other
        lock.setblocking(False)

        def answer() -> None:
            with contextlib.suppress(OSError):
                lock.accept()[0].close()
                on_wanted()

        loop = asyncio.get_running_loop()
        loop.add_reader(lock, answer)
        try:
            yield
        finally:
            loop.remove_reader(lock)
