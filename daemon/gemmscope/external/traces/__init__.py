"""Detects the format of a profiler's trace or summary table from the file's start, and reads it."""

import contextlib
import importlib
import os
import re
from pathlib import Path

from gemmscope.external.tools import kernel_stats, rocprof, torch_table
from gemmscope.external.tools.plain_lines import plain_lines
from gemmscope.external.tools.tally import Tally
from gemmscope.external.traces import database, packed
from gemmscope.formats.text import split_lines, wide_encoding
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.trace import Trace

TORCH, ROCPROF_JSON, ROCPD, NSYS = "torch-profiler", "rocprofv3-json", "rocpd", "nsys-sqlite"
# Each format's module, the most detailed format first. They load NumPy, so they are imported only when needed.
_READERS = {
    TORCH: "torch_json",
    NSYS: "nsys",
    ROCPD: "rocpd",
    ROCPROF_JSON: "rocprof_json",
    **dict.fromkeys((rocprof.KERNEL_TRACE, rocprof.V1), "rocprof_csv"),
    **dict.fromkeys((kernel_stats.NSYS, kernel_stats.ROCPROF, torch_table.FORMAT), "summary_tables"),
}
FORMATS = tuple(_READERS)
_HEAD_BYTES = 2**20
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_KINETO = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties)"\s*:|"ph"\s*:\s*"')
_TO_CONVERT = {
    ".nsys-rep": "Nsight Systems' own format; convert it with `nsys export --type sqlite`",
    ".pftrace": "Perfetto's format; record with `rocprofv3 --output-format rocpd`",
}
_KNOWN = (
    "gemmscope reads torch.profiler's JSON; rocprofv3's rocpd, JSON and CSV; Nsight Systems' SQLite export; "
    "and their summary tables"
)


def _database_format(path: Path) -> str | None:
    with database.opened(path) as db:
        tables = database.tables(db)
    if "kernels" in tables and any(str(name).startswith("rocpd_") for name in tables):
        return ROCPD
    return NSYS if "StringIds" in tables else None


def _table_format(head: bytes) -> str | None:
    tally = Tally()
    lines = split_lines(head.decode(wide_encoding(head) or "utf-8-sig", "replace"))
    for reader in (rocprof.Rocprof, kernel_stats.KernelStats, torch_table.TorchTable):
        if format := next(filter(None, map(reader(tally).read, plain_lines(lines))), None):
            return format if format in _READERS else None
    return None


def container_format(path: Path) -> str | None:
    """Return the format of a JSON or SQLite trace, or None for any other file. A damaged one may raise InputError."""
    if not os.path.isfile(path):  # noqa: PTH113 (is_file raises on a long name)
        return None
    if path.suffix in _TO_CONVERT:
        raise InputError(f"{path}: this is {_TO_CONVERT[path.suffix]}")
    head = packed.head(path, _HEAD_BYTES)
    if _JSON_START.match(head):
        return ROCPROF_JSON if b'"rocprofiler-sdk-tool"' in head else TORCH if _KINETO.search(head) else None
    is_database = head.startswith(database.SQLITE) and not any(head[68:72])  # our own files have an application id
    if packed.is_gzipped(path) and (is_database or _table_format(head)):
        raise InputError(f"{path}: only JSON is read gzipped; unpack this file with gunzip")
    return _database_format(path) if is_database else None


def _format(path: Path) -> str | None:
    if format := container_format(path):
        return format
    with bad_input(path, OSError), path.open("rb") as file:
        return _table_format(file.read(_HEAD_BYTES))


def is_trace(path: Path) -> bool:
    """Return whether the file is meant as a trace or a profiler's summary table. `read_trace` may still refuse it."""
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    with contextlib.suppress(InputError):
        return _format(path) is not None or (path.suffix in (".json", ".gz") and packed.is_empty(path))
    return True


def traces_in(folder: Path) -> list[Path]:
    """Return a folder's traces, by name. A profiler writes a run in several formats, so keep the most detailed."""
    with bad_input(folder, OSError):
        paths = sorted(filter(is_trace, folder.iterdir()))
    ranks = {path: _rank(path) for path in paths}
    best = min(filter(None, ranks.values()), default=None)
    # Keep damaged files, so that they are reported rather than silently skipped.
    return [x for x in paths if ranks[x] == best or not (ranks[x] or x.suffix in _TO_CONVERT)]


def _rank(path: Path) -> int | None:
    with contextlib.suppress(InputError):
        if found := _format(path):
            return 1 + FORMATS.index(found)
    return None


def read_trace(path: Path) -> Trace:
    """Read a trace. Raise InputError with the cause if it is cut short, empty, too large or has no GPU work."""
    with bad_input(path, OSError):
        packed.check_size(path, path.stat().st_size)
    if not path.is_file():
        raise InputError(f"{path}: a trace must be a plain file")
    if not (format := _format(path)):
        raise InputError(f"{path}: the file is empty" if packed.is_empty(path) else f"{path}: not a trace. {_KNOWN}")
    try:
        trace: Trace = importlib.import_module(f"{__name__}.{_READERS[format]}").read(path, format)
    except OverflowError:
        raise InputError(f"{path}: an event has a time or an id beyond 64 bits") from None
    except MemoryError:
        raise InputError(f"{path}: too large for the memory that this process may use") from None
    return trace
