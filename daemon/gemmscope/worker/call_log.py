"""hipBLASLt's log of its calls, which alone shows the solution that PyTorch's own call ran."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from .backend import Call

_MASK, _FILE, _LEVEL = "HIPBLASLT_LOG_MASK", "HIPBLASLT_LOG_FILE", "HIPBLASLT_LOG_LEVEL"
_BENCH_LINES = "32"
_PREFIX = "gemmscope-hipblaslt-"
_TAIL_BYTES = 2**14


def _remove(log: Path) -> None:
    # Windows removes no file that is open, so there each worker removes those of earlier ones.
    for path in log.parent.glob(f"{_PREFIX}*.log") if sys.platform == "win32" else [log]:
        with contextlib.suppress(OSError):
            path.unlink()


class CallLog:
    """hipBLASLt's call log. It cannot be switched off, and costs the host some 30 µs a call, but not in a graph."""

    def __init__(self) -> None:
        self._file: FileIO | None = None

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Switch it on, if the library is first used within the block. A log that the user asked for stays theirs."""
        if os.environ.keys() & {_MASK, _FILE, _LEVEL}:
            yield
            return
        handle, name = tempfile.mkstemp(".log", _PREFIX)
        self._file = FileIO(handle, "r+")
        os.environ.update({_MASK: _BENCH_LINES, _FILE: name})
        try:
            yield
        finally:
            del os.environ[_MASK], os.environ[_FILE]  # they are no part of the run's environment
            _remove(Path(name))

    def empty(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.truncate(0)

    def solution(self, call: Call) -> str | None:
        """Make the call. Return its solution, if it was one call of hipBLASLt."""
        self.empty()
        call()
        if not self._file:
            return None
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - _TAIL_BYTES))  # the library writes on where it was
        found = re.findall(rb"--solution_index +(\d+)", self._file.read())
        return found[0].decode() if len(found) == 1 else None
