"""The Linux implementation of `system`."""

import asyncio
import contextlib
import errno
import fcntl
import grp
import os
import re
import resource
import shutil
import signal
import socket
import struct
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from gemmscope.system.common import Protocol

assert sys.platform != "win32"

RUNS_THE_SERVICE = HAS_DEVICE_FILES = True
NEW_SESSION: dict[str, Any] = {"start_new_session": True}  # for Popen; the session's id is then the child's pid
ENVIRONMENT_FOLDERS = ("bin",)  # where a Python environment keeps its interpreter
PYTHON_NAMES = ("python3", "python")
USUAL_PYTHONS = (
    "opt/venv/bin/python3",
    "opt/conda/bin/python3",
    "opt/conda/envs/*/bin/python3",
)  # in vendors' containers
PROGRAM_DEFAULTS: dict[str, str] = {}  # default environment variables for a user's program
_HOSTS_NAMESPACE = "pid:[4026531836]"  # the kernel gives the host's PID namespace this fixed id


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")


def shell_command(script: str) -> tuple[str, ...]:
    # Without pipefail, a command that fails in front of `| tee` would be timed.
    return (bash, "-o", "pipefail", "-c", script) if (bash := shutil.which("bash")) else ("/bin/sh", "-c", script)


def can_share_input() -> bool:
    """Return whether a child in its own session can read our standard input."""
    return True


def is_broken_pipe(error: OSError) -> bool:
    """Return whether the error means that the reader of our output has gone."""
    return isinstance(error, BrokenPipeError)


async def start_session(protocol: Callable[[], Protocol], argv: Sequence[str], **options: Any) -> Protocol:
    """Start a process in a new session, with Popen's options. Its pid is the session's id."""
    start = asyncio.get_running_loop().subprocess_exec
    return (await start(protocol, argv[0], *argv[1:], **NEW_SESSION, **options))[1]


def group_name(path: Path) -> str:
    """Return the name of the file's group, or its number if it has none."""
    gid = path.stat().st_gid
    return next((group.gr_name for group in grp.getgrall() if group.gr_gid == gid), str(gid))


def is_us_or_root(uid: int) -> bool:
    return uid in (0, os.geteuid())


def started_by(pid: int, session: int | None) -> bool | None:
    """Return whether a process is in that session or descends from its leader; None if we cannot see it."""
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        return pid > 0 and (os.getsid(pid) == session or session in [x.pid for x in process.parents()])
    return None


def session_members(session: int) -> list[int]:
    """Return the ids of the processes that are still running in the session."""
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(pid)
    return members


def holds_open(pid: int, paths: Collection[str]) -> bool:
    """Return whether the process has any of `paths` open. Read /proc, because psutil omits device files."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if str(link.readlink()) in paths:
                    return True
    return False


def holders_of(paths: Collection[str]) -> list[int]:
    return [pid for pid in psutil.pids() if holds_open(pid, paths)]


def in_container() -> bool:
    """Return whether we are in a PID namespace other than the host's."""
    with contextlib.suppress(OSError):
        return process_namespace()[1] != _HOSTS_NAMESPACE
    return True


def process_owner(pid: int) -> tuple[str | None, str | None, str | None]:
    """Return a process's program, user and Slurm job, without reading its arguments or environment."""
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        program, groups = (Path(f"/proc/{pid}/{name}").read_text(errors="replace") for name in ("comm", "cgroup"))
        return program.rstrip("\n"), psutil.Process(pid).username(), slurm_job(groups)
    return None, None, None


def slurm_job(control_groups: str) -> str | None:
    return match[1] if (match := re.search(r"slurm\S*/job_(\d+)(?:/|$)", control_groups, re.MULTILINE)) else None


def _signal_session(session: int, number: int) -> None:
    # Signalling one process group is not enough, because `timeout` and shells create more groups.
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.getsid(pid) == session:
                os.kill(pid, number)


def interrupt_session(session: int) -> None:
    """Send SIGINT to every process in the session, as Ctrl-C would."""
    _signal_session(session, signal.SIGINT)


def end_session(session: int, force: bool = False) -> None:
    _signal_session(session, signal.SIGKILL if force else signal.SIGTERM)


def process_identity(pid: int) -> str | None:
    """Return a token that tells a running process from a later one with the same pid. Runs store this value."""
    with contextlib.suppress(psutil.Error, OSError):
        if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            # Use the start time in ticks, because psutil's create_time moves when the wall clock is set.
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    return None


def process_namespace() -> list[str]:
    """Return the host name and PID namespace in which our pids are valid. Runs store this value."""
    return [socket.gethostname(), str(Path("/proc/self/ns/pid").readlink())]


def stay_modest(memory_bytes: int, cpu_s: int) -> None:
    """Lower this process's priority, and limit its memory and CPU time."""
    os.nice(10)
    for kind, most in ((resource.RLIMIT_DATA, memory_bytes), (resource.RLIMIT_CPU, cpu_s)):
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(kind, (most, most))


def on_interrupt(handle: Callable[[], object]) -> None:
    """Call `handle` on Ctrl-C, on a request to end, and when the terminal closes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respect nohup
        on_hang_up(handle)


def on_hang_up(handle: Callable[[], object]) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, handle)


def try_file_lock(file: IO[Any]) -> bool:
    """Try to lock the file exclusively until it is closed, and return whether that succeeded."""
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextlib.contextmanager
def try_named_lock(name: str, on_knock: Callable[[], None]) -> Iterator[bool]:
    """Try to hold the machine-wide lock `name` for the block, and yield whether that succeeded.

    The lock is a name in the abstract socket namespace. Unlike a file it has no owner or permissions, does not depend
    on a shared /tmp, and is freed however its holder ends.
    """

    def answer() -> None:
        with contextlib.suppress(OSError):
            lock.accept()[0].close()
            on_knock()

    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(f"\0{name}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            yield False
            return
        lock.listen()
        lock.setblocking(False)
        loop = asyncio.get_running_loop()
        loop.add_reader(lock, answer)
        try:
            yield True
        finally:
            loop.remove_reader(lock)


def knock(name: str) -> tuple[int, int] | None:
    """Tell the holder of a named lock that we are waiting for it, and return the holder's pid and uid."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(f"\0{name}")
        return peer(connection)
    return None


def peer(connection: socket.socket) -> tuple[int, int]:
    """Return the process id and user id at the other end of a local socket."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def send_datagram(address: str, message: bytes) -> None:
    """Send the message to a Unix socket without blocking. A leading @ names an abstract socket."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(message, socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def local_socket(path: Path, make: bool = False) -> socket.socket:
    """Return a Unix socket connected to `path`, or bound to it if `make` is set."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)  # a socket's path is limited to 107 bytes
    endpoint = socket.socket(socket.AF_UNIX)
    try:
        (endpoint.bind if make else endpoint.connect)(f"/proc/self/fd/{folder}/{path.name}")
    except OSError:
        endpoint.close()
        raise
    finally:
        os.close(folder)
    return endpoint
