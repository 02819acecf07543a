"""Our worker as a child process, in a group of its own and under a time limit."""

import asyncio
import contextlib
import json
import os
import signal
from collections.abc import Callable
from typing import Any, Self

import psutil

from gemmscope.jobs import payload
from gemmscope.jobs.setup import Setup
from gemmscope.model.errors import InputError, RunError
from gemmscope.worker.protocol import MARKER

_LINE_LIMIT_BYTES = 2**28
_CHATTER_BYTES = 4096
_CHATTER_LINES = 5
# Closing its input is enough for a healthy worker, and the only way to reach one in a container.
_ENDINGS = ((None, 3.0), (signal.SIGTERM, 1.0), (signal.SIGKILL, 5.0))


class UnfitError(RunError):
    """The interpreter lacks what the worker needs."""


class Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._chatter = b""
        self._listening = asyncio.create_task(self._keep_chatter(process.stderr), name="worker stderr")
        self._input.write(payload.program())
        self._closed = False
        self.notes: list[str] = []

    @classmethod
    async def start(cls, setup: Setup, python: str) -> Self:
        # A launcher need not pass its environment on, so the variables are set behind it.
        variables = [f"{name}={value}" for name, value in setup.env] if setup.launcher else []
        command = [*setup.launcher, *(["env", *variables] if variables else []), python]
        try:
            process = await asyncio.create_subprocess_exec(
                *(*command, "-c", payload.BOOTSTRAP, "gemmscope-worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=os.environ | ({} if setup.launcher else dict(setup.env)),
                start_new_session=True,
                limit=_LINE_LIMIT_BYTES,
            )
        except OSError as error:
            what = "launcher" if setup.launcher else "python"
            raise InputError(f"{what}: cannot start {command[0]}: {error.strerror}") from None
        return cls(process)

    def pids(self) -> set[int]:
        try:
            children = psutil.Process(self._process.pid).children(recursive=True)
        except psutil.Error:
            children = []
        return {self._process.pid, *(child.pid for child in children)}

    def _hear(self, text: bytes) -> None:
        self._chatter = (self._chatter + text)[-_CHATTER_BYTES:]

    async def _keep_chatter(self, stream: asyncio.StreamReader) -> None:
        while text := await stream.read(2**16):
            self._hear(text)

    def _last_words(self) -> str:
        lines = [line for line in self._chatter.decode(errors="replace").splitlines() if line.strip()]
        return "".join(f"\n  {line}" for line in lines[-_CHATTER_LINES:])

    async def _line(self) -> bytes:
        try:
            return await self._output.readline()
        except ValueError:
            raise RunError("the worker or its launcher wrote a line of over 256 MiB, the limit") from None

    async def _reply(self) -> dict[str, Any]:
        while line := await self._line():
            before, marker, reply = line.partition(MARKER.encode())
            if marker and reply.endswith(b"\n"):
                return dict(json.loads(reply))
            self._hear(before)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(self._process.wait(), asyncio.shield(self._listening)), 2)
        status = self._process.returncode
        how = f"was killed ({signal.strsignal(-status)})" if status and status < 0 else f"ended with status {status}"
        raise RunError(f"the worker {how}{self._last_words()}")

    async def ask(
        self, op: str, limit_s: float, on_progress: Callable[[float], None] | None = None, **arguments: Any
    ) -> dict[str, Any]:
        self._input.write(json.dumps({"op": op, **arguments}).encode() + b"\n")
        try:
            async with asyncio.timeout(limit_s):
                while "progress" in (reply := await self._reply()):
                    if on_progress:
                        on_progress(reply["progress"])
        except TimeoutError:
            cause = f"the worker hung: no answer to '{op}' within {limit_s:.0f} s (see `timeout`)"
            raise RunError(cause + self._last_words()) from None
        except ValueError as error:
            raise RunError(f"the worker's reply was garbled, perhaps by its launcher: {error}") from None
        if "error" in reply:
            kinds = {"refused": InputError, "unfit": UnfitError}
            raise kinds.get(reply["error"], RunError)(reply["message"])
        self.notes += reply["notes"]
        return dict(reply["result"])

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    async def close(self) -> None:
        if self._closed:
            return  # its group's id may be somebody else's by now
        self._input.close()
        try:
            for number, patience_s in _ENDINGS:
                if number:
                    self._signal(number)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), patience_s)
                    break
        finally:
            self._signal(signal.SIGKILL)  # whatever it left behind in its group
            self._listening.cancel()
            self._closed = self._process.returncode is not None
