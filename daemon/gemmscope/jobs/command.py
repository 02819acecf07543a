"""Any command as a child process, with its output kept in a file."""

import asyncio
import errno
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, STDOUT

from gemmscope import system
from gemmscope.jobs.child import Child, Tail, describe_end
from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError

_LIMIT_BYTES = 2**34
_HELPERS_END_S = 0.05  # for helpers such as Python's resource tracker, which exit just after their program
_INTERRUPTED_S = 3.0  # for an interrupted program to write its results and exit

Echo = Callable[[bytes], None]


class FailedError(RunError):
    """One launch of a command gave no time."""


@dataclass(frozen=True)
class Ended:
    start_ns: int
    end_ns: int
    status: int | None  # negative for a signal; None if its time ran out
    tail: str
    stopped: bool = False  # whether we stopped it though it had not failed; `status` is then meaningless
    left_running: bool = False

    @property
    def failure(self) -> str | None:
        if self.stopped:
            return None
        if self.status is None:
            return f"was stopped after {(self.end_ns - self.start_ns) / 1e9:.3g} s, its time limit{self.tail}"
        return describe_end(self.status) + self.tail if self.status else None


async def _wait(child: Child, limit_s: float | None, for_s: float | None, keep: bool) -> tuple[int | None, bool]:
    """Wait for the child. Return its status, and whether to stop it because of `for_s` or a cancellation."""
    try:
        status = await child.wait(min(filter(None, (limit_s, for_s)), default=None))
    except asyncio.CancelledError:
        if not keep:
            raise
        return None, True
    return status, status is None and for_s is not None and (limit_s is None or for_s <= limit_s)


async def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    output_path: Path,
    limit_s: float | None,
    on_start: Callable[[int], None],
    shown: Callable[[bytes], bytes] = bytes,
    echo: Echo | None = None,
    for_s: float | None = None,
    keep_if_cancelled: bool = False,
) -> Ended:
    """Run the command to its end, or stop it after `for_s`.

    `shown` filters the output that the user sees. With `echo`, the command also inherits our standard input. With
    `keep_if_cancelled`, a cancellation stops the command and returns normally, so the caller must re-raise it.
    """
    fault: OSError | None = None

    def keep(chunk: bytes) -> None:
        nonlocal fault
        try:
            if file.tell() >= _LIMIT_BYTES:  # the command itself goes on undisturbed
                raise OSError(errno.EFBIG, f"over {_LIMIT_BYTES / 2**30:g} GiB, the limit")
            file.write(chunk)
        except OSError as error:
            fault = error
        tail.add(text := shown(chunk))
        if echo and text:
            echo(text)

    with output_path.open("wb", buffering=0) as file:
        tail, start_ns = Tail(), now_ns()
        try:
            # One pipe for both streams keeps their order. A plain file would be emptied by `> /dev/stderr`.
            stdin = None if echo and system.can_share_input() else DEVNULL
            child = await Child.start(argv, keep, stdin=stdin, stderr=STDOUT, env=env)
        except OSError as error:
            cause = str(error.strerror).replace("%1", "it")  # Windows' placeholder for the file's name
            raise InputError(f"cannot start {argv[0]}: {cause}") from None
        try:
            on_start(child.pid)
            (status, stopped), end_ns = await _wait(child, limit_s, for_s, keep_if_cancelled), now_ns()
            if stopped:  # interrupt as Ctrl-C does, so that Python flushes its output and its regions
                system.interrupt_session(child.pid)
            patience_s = _INTERRUPTED_S if stopped else _HELPERS_END_S
            all_ended = await asyncio.to_thread(system.wait_for_session, child.pid, patience_s)
        finally:
            await child.end()  # any process left behind would run during the next launch
    if fault:
        hint = "send it to a file of your own" if fault.errno == errno.EFBIG else "TMPDIR says where"
        raise RunError(f"cannot keep the command's output in {output_path}: {fault.strerror}; {hint}")
    return Ended(start_ns, end_ns, status, str(tail), stopped, left_running=status == 0 and not all_ended)
