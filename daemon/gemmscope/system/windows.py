"""Windows' side. A session is a job object, which the system ends once we are gone, and has a console of its own."""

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
NEW_SESSION: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}  # for Popen; Ctrl-C then spares it
ENVIRONMENT_FOLDERS = ("Scripts", "")  # where a venv, and a conda environment, has its Python
PYTHON_NAMES = ("python.exe",)
USUAL_PYTHONS: tuple[str, ...] = ()
# In a pipe, Python would write the system's code page, and end at the first character that this lacks.
PROGRAM_DEFAULTS = {"PYTHONIOENCODING": "utf-8"}

_SHELL = os.environ.get("COMSPEC", "cmd.exe"), "/c"
_SUSPENDED, _KILL_ON_CLOSE, _MAY_ASSIGN = 0x4, 0x2000, 0x0101  # the last is the rights to set quotas and to terminate
_PROCESS_IDS, _EXTENDED_LIMITS = 3, 9  # kinds of a job's information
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
_jobs: dict[int, wintypes.HANDLE] = {}  # by the id of their first process


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("rest", ctypes.c_int64 * 15))


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", wintypes.DWORD), ("listed", wintypes.DWORD), ("ids", ctypes.c_size_t * _MOST_MEMBERS))


def _call(name: str, *arguments: Any) -> wintypes.HANDLE:
    """Call a function that returns a handle or a truth value, and 0 for a failure."""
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
    """Return whether a session can read our input. It cannot reach our keyboard from its own console."""
    return not os.isatty(0)


def is_broken_pipe(error: OSError) -> bool:
    """Return whether it says that the reader of our output has gone. The C library calls that an invalid argument."""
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
    """Start a process with Popen's options. Its id is that of its session."""
    loop, script = asyncio.get_running_loop(), argv[2] if len(argv) == 3 and tuple(argv[:2]) == _SHELL else None
    # Left to itself, the system would prefer a `python` beside ours to the one on the PATH, and find no batch file.
    program = shutil.which(argv[0], path=(options.get("env") or os.environ).get("PATH")) or argv[0]
    if program.lower().endswith((".bat", ".cmd")):  # cmd runs these, and takes & and its kin for its own
        words = (program, *argv[1:])
        script = " ".join(x if re.fullmatch(r"[\w./\\:-]+", x) else '"{}"'.format(x.replace('"', '""')) for x in words)
    options["creationflags"] = subprocess.CREATE_NO_WINDOW | _SUSPENDED  # until all that it starts is in the job too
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
    """Return the ids of the processes that still run in it. Of another process's session, only the first shows."""
    pids, members = [session], []
    if job := _jobs.get(session):
        found = _ProcessIds()
        _system.QueryInformationJobObject(job, _PROCESS_IDS, ctypes.byref(found), ctypes.sizeof(found), None)
        pids = found.ids[: found.listed]
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).name().lower() != "conhost.exe":  # the console itself, which goes last
                members.append(pid)
    return members


def started_by(pid: int, session: int | None) -> bool | None:
    """Return whether a process is in that session; None if we cannot see it."""
    return session in _jobs and pid in session_members(session) if psutil.pid_exists(pid) else None


def interrupt_session(session: int) -> None:
    """Do to it what Ctrl-C does."""
    argv = [sys.executable, "-I", "-S", "-c", _PRESS_CTRL_C, *map(str, session_members(session))]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELPER_LIMIT_S, **NEW_SESSION)


def end_session(session: int, force: bool = False) -> None:
    """End it at once, since Windows has no gentler request. Nothing more is asked of one that was ended by force."""
    if job := _jobs.get(session):
        _system.TerminateJobObject(job, 1)
        if force:
            _system.CloseHandle(_jobs.pop(session))


def holds_open(pid: int, paths: Collection[str]) -> bool:
    """Return False, since GPUs have no device files here."""
    return False


def process_identity(pid: int) -> str | None:
    """Return what tells a running process from a later one with its id. Stored runs hold this."""
    with contextlib.suppress(psutil.Error, OSError):
        return str(psutil.Process(pid).create_time()) if psutil.pid_exists(pid) else None
    return None


def process_namespace() -> list[str]:
    """Return the machine within which our process ids hold. Stored runs hold this."""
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
    """Yield whether the machine-wide lock of that name is ours for the block.

    It is the existence of an event of that name, which any user may make, and which goes however its maker ends.
    """
    try:
        event = _call("CreateEventW", None, True, False, f"Global\\{name}")
    except OSError as error:
        if error.winerror != _ACCESS_DENIED:  # as to another user's
            raise
        yield False
        return
    try:
        yield ctypes.get_last_error() != _ALREADY_EXISTS
    finally:
        _system.CloseHandle(event)


def knock(name: str) -> tuple[int, int] | None:
    """Return None: only the service's runs give way when they are asked."""
    return None


def _needs_linux(*_: object, **__: object) -> Any:  # with NoReturn, mypy could not type what callers assign
    raise OSError("this needs Linux")


# For the service and its clients, which say so before they get here.
holders_of = in_container = process_owner = is_us_or_root = stay_modest = on_hang_up = _needs_linux
try_file_lock = peer = send_datagram = group_name = _needs_linux
local_socket: Callable[..., socket.socket] = _needs_linux
