"""Detects the format of a file that another tool wrote, and reads it."""

import codecs
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gemmscope.external import monitors, traces
from gemmscope.external.miopen import miopen_db
from gemmscope.external.records import FileContents
from gemmscope.external.tools import hipblaslt_override, rocblas_override, tunableop
from gemmscope.external.tools.bench_table import BenchTable
from gemmscope.external.tools.ckprofiler import CkProfiler
from gemmscope.external.tools.cublas_log import CublasLog
from gemmscope.external.tools.cublaslt_log import CublasltLog
from gemmscope.external.tools.cutlass_profiler import CutlassProfiler
from gemmscope.external.tools.hipblaslt_log import HipblasltLog
from gemmscope.external.tools.kernel_stats import KernelStats
from gemmscope.external.tools.miopen_driver import MiopenDriverOutput
from gemmscope.external.tools.miopen_log import MiopenLog
from gemmscope.external.tools.plain_lines import plain_lines
from gemmscope.external.tools.rocblas_log import RocblasLog
from gemmscope.external.tools.rocprof import Rocprof
from gemmscope.external.tools.tally import Tally
from gemmscope.external.tools.torch_table import TorchTable
from gemmscope.external.tools.wrapped import unwrapped
from gemmscope.formats.text import read_lines, wide_encoding
from gemmscope.model.errors import InputError, Warn

# Each line goes to the first reader that recognises it. The log readers come first, because logs are long.
_READERS = (
    *(CublasltLog, HipblasltLog, MiopenLog, RocblasLog, CublasLog, BenchTable, CkProfiler, MiopenDriverOutput),
    *(tunableop.TunableOp, Rocprof, CutlassProfiler, rocblas_override.RocblasOverride, KernelStats, TorchTable),
)
LOADED_BY_LIBRARIES = (hipblaslt_override.FORMAT, rocblas_override.FORMAT, tunableop.FORMAT)
_BINARY_DATABASES = (".db", ".udb", ".db.bz2", ".fdb.txt.bz2")
_HEAD_LINES = 200
_HEAD_CHARACTERS = 2**22


def scan(lines: Iterable[str]) -> FileContents:
    """Read mixed output. Several formats are joined by `+`; with nothing known, the format is `unknown`."""
    tally = Tally()
    readers = [kind(tally) for kind in _READERS]
    reads = [reader.read for reader in readers]
    for line in unwrapped(plain_lines(lines)):
        for read_line in reads:
            if (name := read_line(line)) is not None:
                tally.formats[name] = None
                break
    for reader in readers:
        reader.finish()
    return tally.contents()


def _check_saving(path: Path, contents: FileContents) -> None:
    """Add a note if a library would ignore this tuning file because of its encoding or line ends."""
    with path.open("rb") as file:
        start = file.read(4096)
    if wide_encoding(start):
        contents.ignore_all("it is saved as UTF-16 or wider, as by PowerShell's >, and must be ASCII")
    elif contents.format == tunableop.FORMAT and start.startswith(codecs.BOM_UTF8):
        contents.ignore_all("a byte order mark hides its first validator")
    elif contents.format != rocblas_override.FORMAT and b"\r" in start.partition(b"\n")[0]:
        cause = "its lines end in a carriage return, which spoils the version"
        contents.notes.insert(0, f"The whole file is ignored on Linux: {cause}.")
        contents.ignored = contents.ignored or "some"


def _head(lines: Iterator[str]) -> list[str]:
    head, characters = [], 0
    for line in itertools.islice(lines, _HEAD_LINES):
        head.append(line)
        if (characters := characters + len(line)) > _HEAD_CHARACTERS:
            break
    return head


def read(path: Path, warn: Warn, zone: str | None = None) -> FileContents:
    """Read a file of any known format. `zone` is for the times in monitors' logs."""
    if os.path.isdir(path):  # noqa: PTH112 (it never raises). Windows reports opening a folder as "permission denied"
        raise InputError(f"{path}: is a folder; name the files in it")
    if traces.container_format(path):  # a profiler's CSV and tables are read as lines, as they may be in mixed output
        from gemmscope.external.traces import records  # imported late, since it loads NumPy

        return records.contents(traces.read_trace(path))
    rest = read_lines(path)
    head = _head(rest)
    lines = itertools.chain(head, rest)
    is_database = head and (path.name.endswith(_BINARY_DATABASES) or miopen_db.kind_of(head))
    if hipblaslt_override.recognises(head):
        contents = hipblaslt_override.read(plain_lines(lines))
    elif (is_database or monitors.recognises(head)) and not scan(head).records:
        if not path.is_file():
            raise InputError(f"{path}: this format cannot be read from a pipe; save it to a file")
        if is_database:
            return miopen_db.read(path, warn)
        # A job's log often opens with a monitor's snapshot, long before its first call.
        if not (contents := scan(lines)).records:
            return monitors.read(path, warn, zone)
    else:
        contents = scan(lines)
    if contents.format in LOADED_BY_LIBRARIES and path.is_file():
        _check_saving(path, contents)
    return contents
