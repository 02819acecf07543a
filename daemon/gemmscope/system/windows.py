"""The Windows implementation of `system`.

A session is a job object with its own console. Windows ends the job when our process exits.
"""

import asyncio
import contextlib
import ctypes
import errno
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from ctypes import wintypes
from pathlib import Path
from typing import Any

import psutil

from gemmscope.system.common import Protocol

assert sys.platform == "win32"

RUNS_THE_SERVICE = HAS_DEVICE_FILES = False
# For Popen; hides the child from our Ctrl-C.
NEW_SESSION: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
ENVIRONMENT_FOLDERS = ("Scripts", "")  # where a venv and a conda environment keep their interpreter
PYTHON_NAMES = ("python.exe",)
USUAL_PYTHONS: tuple[str, ...] = ()
# Python would otherwise write to a pipe in the system's code page, and crash on the first character outside it.
PROGRAM_DEFAULTS = {"PYTHONIOENCODING": "utf-8"}

_SHELL = os.environ.get("COMSPEC", "cmd.exe"), "/c"
_SUSPENDED, _KILL_ON_CLOSE, _MAY_ASSIGN = 0x4, 0x2000, 0x0101  # the last is PROCESS_SET_QUOTA | PROCESS_TERMINATE
_PROCESS_IDS, _EXTENDED_LIMITS = 3, 9  # JOBOBJECTINFOCLASS values
_ALREADY_EXISTS, _ACCESS_DENIED = 183, 5
_MOST_MEMBERS = 4096
_HELPER_LIMIT_S = 10
# Ctrl-C can be sent only to a whole console, and only from within it.
_PRESS_CTRL_C = """import ctypes, sys
system = ctypes.windll.kernel32
system.FreeConsole()
if any(system.AttachConsole(int(pid)) for pid in sys.argv[1:]):
    system.SetConsoleCtrlHandler(None, True)
    system.GenerateConsoleCtrlEvent(0, 0)
"""

_system = ctypes.WinDLL("kernel32", use_last_error=True)
_jobs: dict[int, wintypes.HANDLE] = {}  # keyed by the pid of the job's first process


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("rest", ctypes.c_int64 * 15))


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", wintypes.DWORD), ("listed", wintypes.DWORD), ("ids", ctypes.c_size_t * _MOST_MEMBERS))


def _call(name: str, *arguments: Any) -> wintypes.HANDLE:
    """Call a kernel32 function that returns a handle or a BOOL. Raise OSError if it returns 0, which means failure."""
    function = getattr(_system, name)
    function.restype = wintypes.HANDLE if name.startswith(("Create", "Open")) else wintypes.BOOL
    if not (result := function(*arguments)):
        raise ctypes.WinError(ctypes.get_last_error())
    return wintypes.HANDLE(result)


def data_folder() -> Path:
    return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")


def shell_command(script: str) -> tuple[str, ...]:
    return (*_SHELL, script)


def can_share_input() -> bool:
    """Return whether a child session can read our standard input. It has its own console, so not if that is a TTY."""
    return not os.isatty(0)


def is_broken_pipe(error: OSError) -> bool:
    """Return whether the error means that the reader of our output has gone. The C library reports that as EINVAL."""
    bare = error.errno == errno.EINVAL and not (error.winerror or error.filename)
    return isinstance(error, BrokenPipeError) or (bare and stat.S_ISFIFO(os.fstat(1).st_mode))


def _enclose(pid: int) -> None:
    limits = _Limits(flags=_KILL_ON_CLOSE)
    _jobs[pid] = job = _call("CreateJobObjectW", None, None)
    _call("SetInformationJobObject", job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
    process = _call("OpenProcess", _MAY_ASSIGN, False, pid)
    try:
        _call("AssignProcessToJobObject", job, process)
    finally:
        _call("CloseHandle", process)


async def start_session(protocol: Callable[[], Protocol], argv: Sequence[str], **options: Any) -> Protocol:
    """Start a process in a new session, with Popen's options. Its pid is the session's id."""
    loop, script = asyncio.get_running_loop(), argv[2] if len(argv) == 3 and tuple(argv[:2]) == _SHELL else None
    # Windows' own search would prefer a `python` beside ours to the one on the PATH, and would find no batch file.
    program = shutil.which(argv[0], path=(options.get("env") or os.environ).get("PATH")) or argv[0]
    if program.lower().endswith((".bat", ".cmd")):  # cmd runs these, and interprets & and the like unless quoted
        words = (program, *argv[1:])
        script = " ".join(x if re.fullmatch(r"[\w./\\:-]+", x) else '"{}"'.format(x.replace('"', '""')) for x in words)
    options["creationflags"] = subprocess.CREATE_NO_WINDOW | _SUSPENDED  # until it is in the job, so no child escapes
    transport, made = await (
        loop.subprocess_exec(protocol, program, *argv[1:], **options)
        if script is None
        else loop.subprocess_shell(protocol, script, **options)
    )
    try:
        _enclose(transport.get_pid())
        psutil.Process(transport.get_pid()).resume()
    except BaseException:
        transport.close()
        raise
    return made


def session_members(session: int) -> list[int]:
    """Return the pids still running in the session. For a session that we did not start, only its first is visible."""
    pids, members = [session], []
    if job := _jobs.get(session):
        found = _ProcessIds()
        _system.QueryInformationJobObject(job, _PROCESS_IDS, ctypes.byref(found), ctypes.sizeof(found), None)
        pids = found.ids[: found.listed]
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).name().lower() != "conhost.exe":  # the console host, which exits last
                members.append(pid)
    return members


def started_by(pid: int, session: int | None) -> bool | None:
    """Return whether a process is in that session; None if we cannot see it."""
    return session in _jobs and pid in session_members(session) if psutil.pid_exists(pid) else None


def interrupt_session(session: int) -> None:
    """Send Ctrl-C to the session's console, through a helper process."""
    argv = [sys.executable, "-I", "-S", "-c", _PRESS_CTRL_C, *map(str, session_members(session))]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELPER_LIMIT_S, **NEW_SESSION)


def end_session(session: int, force: bool = False) -> None:
    """Kill the session at once, since Windows has no SIGTERM. `force` also closes the job, so it must come last."""
    if job := _jobs.get(session):
        _system.TerminateJobObject(job, 1)
        if force:
            _system.CloseHandle(_jobs.pop(session))


def holds_open(pid: int, paths: Collection[str]) -> bool:
    """Return False, since GPUs have no device files here."""
    return False


def process_identity(pid: int) -> str | None:
    """Return a token that tells a running process from a later one with the same pid. Runs store this value."""
    with contextlib.suppress(psutil.Error, OSError):
        return str(psutil.Process(pid).create_time()) if psutil.pid_exists(pid) else None
    return None


def process_namespace() -> list[str]:
    """Return the host name and platform on which our pids are valid. Runs store this value."""
    return [socket.gethostname(), sys.platform]


def on_interrupt(handle: Callable[[], object]) -> None:
    """Call `handle` on Ctrl-C and Ctrl-Break, for as long as this loop runs."""
    loop = asyncio.get_running_loop()

    def pass_on(*_: object) -> None:
        if loop.is_closed():
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(handle)

    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, pass_on)
    # `start /b` and some launchers switch Ctrl-C off. Our programs would inherit that, and miss `interrupt_session`.
    _system.SetConsoleCtrlHandler(None, False)


@contextlib.contextmanager
def try_named_lock(name: str, on_knock: Callable[[], None]) -> Iterator[bool]:
    """Try to hold the machine-wide lock `name` for the block, and yield whether that succeeded.

    The lock is held while an event of that name exists. Any user may create one, and it is freed however its creator
    ends.
    """
    try:
        event = _call("CreateEventW", None, True, False, f"Global\\{name}")
    except OSError as error:
        if error.winerror != _ACCESS_DENIED:  # access is denied if another user holds the lock
            raise
        yield False
        return
    try:
        yield ctypes.get_last_error() != _ALREADY_EXISTS
    finally:
        _system.CloseHandle(event)


def knock(name: str) -> tuple[int, int] | None:
    """Return None. Only the service's runs give up a lock on request, and the service needs Linux."""
    return None


def _needs_linux(*_: object, **__: object) -> Any:  # with NoReturn, mypy could not type what callers assign
    raise OSError("this needs Linux")


# Only the service and its clients use these, and they report that they need Linux before calling any.
holders_of = in_container = process_owner = is_us_or_root = stay_modest = on_hang_up = _needs_linux
try_file_lock = peer = send_datagram = group_name = _needs_linux
local_socket: Callable[..., socket.socket] = _needs_linux
