"""Any command as a child process, in a session of its own, with its output kept in a file."""

import asyncio
import contextlib
import errno
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil

from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError

_CHUNK_BYTES, _LIMIT_BYTES = 2**16, 2**34
_LAST_CHUNKS = 64  # a process that left the group may go on writing
_TAIL_BYTES, _TAIL_LINES = 4096, 5
_PATIENCE_S = 3.0

Echo = Callable[[bytes], None]


class FailedError(RunError):
    """One launch of a command gave no time."""


@dataclass(frozen=True)
class Ended:
    start_ns: int
    end_ns: int
    status: int | None  # negative for a signal; None if its time ran out
    tail: str

    @property
    def failure(self) -> str | None:
        if self.status == 0:
            return None
        how = f"ended with status {self.status}"
        if self.status is None:
            how = f"was stopped after {(self.end_ns - self.start_ns) / 1e9:.3g} s, its time limit"
        elif self.status < 0:
            how = f"was killed ({signal.strsignal(-self.status)})"
        return how + self.tail


class _Output:
    """Both streams share one pipe, which keeps their order. A plain file would be emptied by `> /dev/stderr`."""

    def __init__(self, file: BinaryIO, shown: Callable[[bytes], bytes], echo: Echo | None) -> None:
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.reading, False)
        self._file, self._shown, self._echo, self._tail = file, shown, echo, b""
        self.fault: OSError | None = None

    def copy(self) -> bool:
        try:
            chunk = os.read(self.reading, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        try:
            if self._file.tell() >= _LIMIT_BYTES:  # the command itself goes on undisturbed
                raise OSError(errno.EFBIG, f"over {_LIMIT_BYTES / 2**30:g} GiB, the limit")
            self._file.write(chunk)
        except OSError as error:
            self.fault = error
        shown = self._shown(chunk)
        self._tail = (self._tail + shown)[-_TAIL_BYTES:]
        if self._echo and shown:
            self._echo(shown)
        return bool(chunk)

    @property
    def tail(self) -> str:
        lines = [line for line in self._tail.decode(errors="replace").splitlines() if line.strip()]
        return "".join(f"\n  {line}" for line in lines[-_TAIL_LINES:])


async def _end_session(process: asyncio.subprocess.Process) -> None:
    """Whatever the command left behind would run beside the next launch. `timeout` and shells make further groups."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == process.pid:
                    os.kill(pid, number)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _PATIENCE_S)


async def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    output_path: Path,
    limit_s: float | None,
    on_start: Callable[[int], None],
    shown: Callable[[bytes], bytes] = bytes,
    echo: Echo | None = None,
) -> Ended:
    """`shown` picks what people see of the output. With `echo`, the command also gets our standard input."""
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        output = _Output(stack.enter_context(output_path.open("wb", buffering=0)), shown, echo)
        for descriptor in (output.reading, output.writing):  # ours stays open, so the pipe never reads as ended
            stack.callback(os.close, descriptor)
        loop.add_reader(output.reading, output.copy)
        stack.callback(loop.remove_reader, output.reading)
        start_ns, status = now_ns(), None
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=None if echo else subprocess.DEVNULL,
                stdout=output.writing,
                stderr=output.writing,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot start {argv[0]}: {error.strerror}") from None
        try:
            on_start(process.pid)
            with contextlib.suppress(TimeoutError):
                status = await asyncio.wait_for(process.wait(), limit_s)
            end_ns = now_ns()
        finally:
            await _end_session(process)
        all(output.copy() for _ in range(_LAST_CHUNKS))
    if output.fault:
        hint = "send it to a file of your own" if output.fault.errno == errno.EFBIG else "TMPDIR says where"
        raise RunError(f"cannot keep the command's output in {output_path}: {output.fault.strerror}; {hint}")
    return Ended(start_ns, end_ns, status, output.tail)
