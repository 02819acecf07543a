"""`gemmscope.region`, which runs inside the user's program."""

import atexit
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "GEMMSCOPE_REGIONS"
_LOG_VARIABLES = ("HIPBLASLT_LOG_FILE", "CUBLASLT_LOG_FILE")
_MOST_PENDING = 1024  # each holds 16 kB of GPU memory


class _Journal:
    """One process's regions, as lines of JSON. GPU times are fetched late, so that a region never waits for them."""

    def __init__(self, folder: str, pid: int) -> None:
        self._path = Path(folder, f"regions-{pid}.jsonl")
        self._logs = [Path(x.replace("%i", str(pid), 1)) for name in _LOG_VARIABLES if (x := os.environ.get(name))]
        self._pending: list[tuple[dict[str, Any], Any]] = []
        self._lock = threading.Lock()
        self.open = 0
        atexit.register(self.flush)
        if helpers := sys.modules.get("multiprocessing.util"):  # a forked child skips atexit
            helpers.Finalize(None, self.flush, exitpriority=0)

    def log_sizes_bytes(self) -> dict[str, int]:
        """Return each log's size. What is logged between two such readings belongs to the region."""
        sizes = {}
        for path in self._logs:
            with contextlib.suppress(OSError):
                sizes[path.name] = path.stat().st_size
        return sizes

    def add(self, entry: dict[str, Any], span: Any) -> None:
        with self._lock:
            self._pending.append((entry, span))
        if not span or (len(self._pending) >= _MOST_PENDING and not self.open):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
            lines = [json.dumps(entry | (span.result() if span else {})) + "\n" for entry, span in pending]
            with contextlib.suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.writelines(lines)


_journal = cache(_Journal)


def _gpu() -> Any:
    """Return PyTorch's GPU module, if the program has already put it to use."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


@contextlib.contextmanager
def region(name: str = "region", *, repeats: int = 1) -> Iterator[None]:
    """Time this block for `gemmscope watch`, `compare` or `launches`. Without them it does nothing.

    The time is that of PyTorch's current stream, with the chip's cycles where they can be counted, and otherwise the
    host's. It is divided by `repeats`. Regions of one name are compared with each other; one that raises is not timed.
    """
    if not (isinstance(name, str) and name.strip()) or type(repeats) is not int or not 0 < repeats < 2**53:
        raise ValueError("gemmscope.region needs a name, and a whole number of repeats above 0")
    folder, cuda = os.environ.get(FOLDER_VARIABLE), _gpu()
    if not folder or (cuda and cuda.is_current_stream_capturing()):
        yield
        return
    journal, span = _journal(folder, os.getpid()), None
    before_bytes = journal.log_sizes_bytes()
    if cuda:
        from .region_span import Span

        span = Span()
    journal.open += 1
    start_ns = time.perf_counter_ns()
    try:
        yield
    finally:
        journal.open -= 1
    if span:
        span.close()
    elif cuda := _gpu():  # it was first used inside the region
        cuda.synchronize()
    duration_ns = max(1, time.perf_counter_ns() - start_ns)
    logs = {log: [before_bytes.get(log, 0), size] for log, size in journal.log_sizes_bytes().items()}
    journal.add(
        {"name": name, "repeats": repeats, "start_ns": start_ns, "duration_ns": duration_ns, "logs": logs}, span
    )
