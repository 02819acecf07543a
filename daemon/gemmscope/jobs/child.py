"""A child process in its own session, so that it can be ended together with everything it started."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Sequence
from typing import Any, Self

from gemmscope import system

_LINE_LIMIT_BYTES = 2**28
_TAIL_BYTES, _TAIL_LINES = 4096, 5
_PATIENCE_S = 3.0
_WINDOWS_FAULTS = 0xC0000000  # an exit status of this or more is a crash
_DRAIN_S = 0.2  # limits the wait for output, since a process that left the session may go on writing


def describe_end(status: int | None) -> str:
    if status and status >= _WINDOWS_FAULTS:
        return f"crashed (0x{status:X})"
    return f"was killed ({signal.strsignal(-status)})" if status and status < 0 else f"ended with status {status}"


class Tail:
    """The last lines of some output, to follow an error message."""

    def __init__(self) -> None:
        self._kept = b""

    def add(self, output: bytes) -> None:
        self._kept = (self._kept + output)[-_TAIL_BYTES:]

    def __str__(self) -> str:
        lines = [line for line in self._kept.decode(errors="replace").splitlines() if line.strip()]
        return "".join(f"\n  {line}" for line in lines[-_TAIL_LINES:])


class Child(asyncio.subprocess.SubprocessStreamProtocol):
    # asyncio's Process cannot close its pipes, and open pipes cause a traceback once the loop is closed.
    _process: asyncio.SubprocessTransport

    def __init__(self, on_output: Callable[[bytes], None] | None) -> None:
        super().__init__(_LINE_LIMIT_BYTES, asyncio.get_running_loop())
        self.tail = Tail()  # of stderr, if that is a pipe
        self._takers = {1: on_output, 2: self.tail.add}
        self._exited, self._drained, self._ended = asyncio.Event(), asyncio.Event(), False

    @classmethod
    async def start(cls, argv: Sequence[str], on_output: Callable[[bytes], None] | None = None, **options: Any) -> Self:
        """Start `argv` with Popen's options. Streams default to pipes; `on_output`, if given, receives stdout."""
        return await system.start_session(lambda: cls(on_output), argv, **options)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._process, self.pid = transport, int(transport.get_pid())
        self._open = {fd for fd in self._takers if transport.get_pipe_transport(fd)}

    def pipe_data_received(self, fd: int, data: Any) -> None:
        if take := self._takers.get(fd):
            take(data)
        else:
            super().pipe_data_received(fd, data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        super().pipe_connection_lost(fd, exc)
        self._open.discard(fd)
        if not self._open:
            self._drained.set()

    def process_exited(self) -> None:
        super().process_exited()
        self._exited.set()

    async def wait(self, limit_s: float | None, drain_s: float = 0.0) -> int | None:
        """Wait for the exit, then up to `drain_s` for the output to end. Return the status, or None if running."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s) as limit:
                await self._exited.wait()
                limit.reschedule(asyncio.get_running_loop().time() + drain_s)
                await self._drained.wait()
        return self._process.get_returncode()

    async def end(self, input_patience_s: float = _PATIENCE_S) -> None:
        """Close the child's input, then ask its session to end, then kill what is left."""
        if self._ended:
            return  # the session's id may have been reused by now
        try:
            if self.stdin:  # closing it ends a healthy worker, and is the only way to reach one in a container
                self.stdin.close()
                await self.wait(input_patience_s, _PATIENCE_S)
            system.end_session(self.pid)
            await self.wait(_PATIENCE_S)
        finally:
            system.end_session(self.pid, force=True)
            self._ended = await self.wait(_PATIENCE_S, _DRAIN_S) is not None
            self._process.close()
            self._takers.clear()  # discard any output that is still on its way
