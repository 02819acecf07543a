"""MIOpen's find-dbs, which time each solver on a problem, and its perf-dbs, which hold the solvers' tuned settings."""

import bz2
import contextlib
import itertools
import math
import re
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from gemmscope.external.records import FileContents, Record
from gemmscope.formats.text import LINE_LIMIT, Unfinished, read_lines
from gemmscope.model.errors import InputError, Warn, bad_input
from gemmscope.store.database import address

FIND_DB, PERF_DB = "miopen-find-db", "miopen-perf-db"
Times = dict[str, float]  # ms by solver; infinite for one that is listed without a measured time
Configs = dict[tuple[str, str], str]  # by key and solver
IsStale = Callable[[str, str, str], bool]  # takes a key, a solver and its values
_Timing = tuple[float, int, str]  # ms, workspace bytes, algorithm
_Value = TypeVar("_Value")

_HEAD_LINES = 200
_LIMIT_BYTES, _MOST_LINES = 2**30, 2_000_000
_KEY = re.compile(r"(?<![\w-])(\d+(?:[-x]-?\d+){12,}[-x][A-Z][\w-]*)=", re.ASCII)  # shipped files have negative sizes
_TIMED = re.compile(r"miopenConvolution\w{1,32}Algo|=[^:;=]+:[-+.\de]+,\d+,[A-Za-z]")
_ALGORITHMS = [
    f"miopenConvolution{direction}Algo{kind}"
    for direction in ("Fwd", "BwdData", "BwdWeights")
    for kind in ("GEMM", "Direct", "FFT", "Winograd", "ImplicitGEMM")
]
_CUT_SHORT = {name[:length] for name in _ALGORITHMS for length in range(len(name))}
_ENDS_ITEM = (*_ALGORITHMS, "<unused>", "not used")
_DTYPE = re.compile(r"[-x](FP16|BF16|FP32|FP64|FP8)[-x]")
_ROWS = """
    SELECT perf_db.rowid, solver, params,
        spatial_dim, in_channels, in_h, in_w, in_d, fil_h, fil_w, fil_d, out_channels, batchsize,
        pad_h, pad_w, pad_d, conv_stride_h, conv_stride_w, conv_stride_d, dilation_h, dilation_w, dilation_d,
        bias, group_count, layout, data_type, direction
    FROM perf_db JOIN config ON perf_db.config = config.id
"""


def kind_of(head: Iterable[str]) -> str | None:
    # MIOpen's log also quotes such lines.
    lines = [line for line in head if _KEY.search(line) and "MIOpen(" not in line]
    if not lines:
        return None
    return FIND_DB if any(map(_TIMED.search, lines)) else PERF_DB


def _settings(text: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for item in filter(None, text.split(";")):
        solver, values = item.split(":", 1)
        settings.setdefault(sys.intern(solver.strip()), values)  # as in MIOpen, the first duplicate wins
    return settings


def _timings(text: str) -> dict[str, _Timing]:
    timings: dict[str, _Timing] = {}
    for item in filter(None, text.split(";")):
        solver, values = item.split(":", 1)
        if solver.startswith("miopenConvolution"):  # the old form, which has the algorithm first
            algorithm = solver
            solver, time, workspace, _ = values.split(",", 3)
        else:
            time, workspace, algorithm = values.split(",")[:3]
        # After decimal commas, or two lines that ran together, the algorithm field holds something else.
        if algorithm in _CUT_SHORT or not algorithm.isidentifier() or not solver.strip():
            raise ValueError(algorithm)
        time_ms = float(time)
        timing = (time_ms if 1e-30 < time_ms < 1e30 else math.inf, int(workspace), sys.intern(algorithm))
        timings.setdefault(sys.intern(solver.strip()), timing)
    return timings


def _entries(
    path: Path, lines: Iterable[str], parse: Callable[[str], dict[str, _Value]], warn: Warn
) -> Iterator[tuple[str, dict[str, _Value]]]:
    """Yield each key with its solvers. Skip a damaged line whole, or its key would seem to have lost solvers."""
    seen: set[str] = set()
    skipped: dict[str, list[int]] = {}
    characters = 0
    for number, line in enumerate(lines, 1):
        if number > _MOST_LINES or (characters := characters + len(line)) > _LIMIT_BYTES:
            raise InputError(f"{path}: more than {_MOST_LINES:,} lines or 1 GiB, the limit for a database")
        if not (match := _KEY.search(line)):
            if line.strip():
                skipped.setdefault("not an entry", []).append(number)
            continue
        try:
            values = parse(line[match.end() :].strip(' \t"'))
        except ValueError:
            values = {}
        if not values or match[1] in seen:
            cause = "repeats a key, and MIOpen takes the first" if values else "damaged or cut short"
            skipped.setdefault(cause, []).append(number)
            continue
        if isinstance(line, Unfinished) and not line.endswith(_ENDS_ITEM):
            warn(f"{path}: line {number} has no line end; if the file was cut short there, this key lacks solvers")
        seen.add(match[1])
        yield match[1], values
    for cause, numbers in skipped.items():
        more = f", with {len(numbers) - 1} more like it" if numbers[1:] else ""
        warn(f"{path}: line {numbers[0]}: {cause}; skipped{more}")


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    # MIOpen's repository keeps its databases compressed, and SQLite needs a real file.
    if path.suffix != ".bz2":
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        failure = bad_input(f"{path}: cannot be unpacked", OSError, EOFError)
        with failure, bz2.open(path) as packed, plain.open("wb") as file:
            while block := packed.read(2**20):
                file.write(block)
                if file.tell() > _LIMIT_BYTES:
                    raise InputError(f"{path}: larger than 1 GiB when unpacked")
        yield plain


def _is_sqlite(path: Path) -> bool:
    with contextlib.suppress(OSError):  # reading it as text will say what is wrong
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(16) == b"SQLite format 3\0"
    return False


@contextlib.contextmanager
def _connected(path: Path, plain: Path) -> Iterator[sqlite3.Connection]:
    failure = bad_input(f"{path}: not an MIOpen perf-db", sqlite3.Error)
    with failure, contextlib.closing(sqlite3.connect(address(plain, "ro"), uri=True)) as database:
        yield database


def _sqlite_rows(path: Path, database: sqlite3.Connection) -> Iterator[tuple[int, str, str, str]]:
    """Yield the id, key, solver and settings of each row."""
    for count, (number, solver, config, *fields) in enumerate(database.execute(_ROWS), 1):
        if count > _MOST_LINES:
            raise InputError(f"{path}: more than {_MOST_LINES:,} rows, the limit for a database")
        yield number, "x".join(map(str, fields)), str(solver), str(config)


def _sqlite_lines(path: Path, plain: Path) -> list[str]:
    """Convert an SQLite perf-db to the text lines that MIOpen's build would make of it."""
    items: dict[str, list[str]] = {}
    with _connected(path, plain) as database:
        for _, key, solver, config in _sqlite_rows(path, database):
            items.setdefault(key, []).append(f"{solver}:{config}")
    return [f"{key}={';'.join(values)}" for key, values in items.items()]


@contextlib.contextmanager
def _opened(path: Path, wanted: str | None = None) -> Iterator[tuple[str, Iterator[str]]]:
    with _unpacked(path) as plain:
        in_sqlite = _is_sqlite(plain)
        lines = iter(_sqlite_lines(path, plain) if in_sqlite else read_lines(plain))
        head = list(itertools.islice(lines, _HEAD_LINES))
        kind = PERF_DB if in_sqlite else kind_of(head)
        if not kind and not any(map(str.strip, head)):
            kind = wanted  # a user's database may still be empty
        if not kind:
            raise InputError(f"{path}: not an MIOpen database, whose lines read KEY=SOLVER:VALUES;SOLVER:VALUES")
        if wanted == FIND_DB != kind:
            raise InputError(f"{path}: a perf-db, which holds no times; give a find-db (*.fdb.txt or *.ufdb.txt)")
        if wanted == PERF_DB != kind:
            raise InputError(f"{path}: a find-db; give a perf-db (*.db.txt, *.udb.txt or *.db)")
        yield kind, itertools.chain(head, lines)


def read_find_db(path: Path, warn: Warn) -> dict[str, Times]:
    with _opened(path, FIND_DB) as (_, lines):
        entries = _entries(path, lines, _timings, warn)
        times = {key: {solver: timing[0] for solver, timing in timings.items()} for key, timings in entries}
    if not times:
        warn(f"{path}: holds no entries")
    return times


def read_perf_db(path: Path, warn: Warn) -> Configs:
    with _opened(path, PERF_DB) as (_, lines):
        entries = _entries(path, lines, _settings, warn)
        return {(key, solver): sys.intern(config) for key, settings in entries for solver, config in settings.items()}


def _line_without(line: str, kind: str, is_stale: IsStale) -> str:
    """Return the line without its stale items, or "" if all are stale. A damaged line is returned unchanged."""
    if not (match := _KEY.search(line)):
        return line
    body = line[match.end() :].rstrip(' \t"\r\n\x1a')
    parse = _timings if kind == FIND_DB else _settings
    try:
        items = [(item, next(iter(parse(item)), None)) for item in body.split(";")]
    except ValueError:
        return line
    if "=" in body:  # two lines have run together
        return line
    kept = [item for item, solver in items if not (solver and is_stale(match[1], solver, item.partition(":")[2]))]
    if len(kept) == len(items):
        return line
    return line[: match.end()] + ";".join(kept) + line[match.end() + len(body) :] if any(kept) else ""


def _copy_text(path: Path, plain: Path, target: Path, kind: str, is_stale: IsStale) -> None:
    # Latin-1 preserves every byte.
    with plain.open(encoding="latin-1", newline="") as old, target.open("x", encoding="latin-1", newline="") as new:
        while line := old.readline(LINE_LIMIT):
            if "\0" in line:
                raise InputError(
                    f"{path}: has zero bytes, as UTF-16 does, and MIOpen reads only ASCII; save it as ASCII"
                )
            if len(line) == LINE_LIMIT:
                raise InputError(f"{path}: has a line of over {LINE_LIMIT:,} characters, which is not MIOpen's")
            new.write(_line_without(line, kind, is_stale))


def _copy_sqlite(path: Path, plain: Path, target: Path, is_stale: IsStale) -> None:
    with _connected(path, plain) as old, contextlib.closing(sqlite3.connect(target)) as new, new:
        old.backup(new)
        stale = [(number,) for number, key, solver, config in _sqlite_rows(path, old) if is_stale(key, solver, config)]
        new.executemany("DELETE FROM perf_db WHERE rowid = ?", stale)


def copy_without(path: Path, kind: str, target: Path, is_stale: IsStale) -> None:
    """Write an unpacked copy of a database that was already read, without its stale rows."""
    with _unpacked(path) as plain, bad_input(f"{path}: cannot be copied", OSError):
        if _is_sqlite(plain):
            _copy_sqlite(path, plain, target, is_stale)
        else:
            _copy_text(path, plain, target, kind, is_stale)


def _record(key: str, solver: str, time_ms: float = math.inf, **details: object) -> Record:
    dtype = match[1].lower() if (match := _DTYPE.search(key)) else None
    time_us = round(time_ms * 1e3, 6) if time_ms < math.inf else None
    return Record("miopen", dtype=dtype, key=key, solution=solver, time_us=time_us, details=details)


def read(path: Path, warn: Warn) -> FileContents:
    """Return a record for each solver of each key. In a find-db, a key's winner comes first."""
    records = []
    with _opened(path) as (kind, lines):
        if kind == PERF_DB:
            for key, settings in _entries(path, lines, _settings, warn):
                records += [_record(key, solver, config=config) for solver, config in settings.items()]
        else:
            for key, timings in _entries(path, lines, _timings, warn):
                for solver, (time_ms, workspace, algorithm) in sorted(timings.items(), key=lambda item: item[1][0]):
                    records.append(_record(key, solver, time_ms, workspace_bytes=workspace, algorithm=algorithm))
    return FileContents(kind, records)
