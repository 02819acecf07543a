"""One run in one SQLite file.

With a single writer for each file and no WAL, a home folder on NFS is safe, and damage stays within one run.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

from gemmscope import system
from gemmscope.formats import run_meta
from gemmscope.formats.table import join_limiters, split_limiters
from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import Batches, Choice, Count, HostSample, Recording, Sample, Trial, from_columns
from gemmscope.model.run_meta import RunMeta
from gemmscope.store import database, schema

if TYPE_CHECKING:
    from gemmscope.model.kernel_times import KernelTimes

_HINT = ". GEMMSCOPE_HOME sets where runs are kept."
_ROWS_IN_A_BLOCK, _BATCHES_IN_A_BLOCK = 500, 20_000
_SPARE_BYTES = 2048
_TYPES: dict[str, set[type]] = {"INTEGER": {int, float}, "REAL": {float}, "TEXT": {str}}


def _storable(value: Any) -> Any:
    if type(value) is str:
        return legible(value)
    return join_limiters(value) if type(value) is tuple else value


class RunWriter:
    """A run's only writer, for one thread at a time."""

    def __init__(self, path: Path, meta: RunMeta) -> None:
        self._path = path
        pid = os.getpid()
        writer = {"place": system.process_namespace(), "pid": pid, "identity": system.process_identity(pid)}
        padded = json.dumps(writer) + " " * _SPARE_BYTES  # room for `fail`
        with database.failures(path, _HINT), database.creating(path, schema.VERSION, schema.TABLES) as made:
            made.execute("INSERT INTO run VALUES (?, ?)", (json.dumps(meta.to_json()), padded))
        self._database = database.connect(path, schema.VERSION)

    def append(self, part: Recording) -> None:
        """Add the records of `part` and replace the metadata, all or nothing."""
        with database.failures(self._path, _HINT), self._database:
            for table, (names, rows) in part.tables().items():
                statement = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
                self._database.executemany(statement, ([*map(_storable, row)] for row in rows))
            self._database.execute("UPDATE run SET meta = ?", (json.dumps(part.meta.to_json()),))

    def fail(self, error: str) -> None:
        """Try to mark the run as failed with `error`. This needs no new disk space, so it works on a full disk."""
        with contextlib.suppress(sqlite3.Error):
            self._database.execute("PRAGMA journal_mode = MEMORY")
            before, writer = self._database.execute("SELECT meta, writer FROM run").fetchone()
            meta = json.dumps(json.loads(before) | {"status": "failed", "error": error})
            # A row that keeps its size is overwritten in place.
            writer = writer.rstrip().ljust(len(before) + len(writer) - len(meta))
            with self._database:
                self._database.execute("UPDATE run SET meta = ?, writer = ?", (meta, writer))

    def close(self) -> None:
        self._database.close()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with database.failures(path), contextlib.closing(database.connect(path, schema.VERSION)) as db:
            db.execute("BEGIN")
            if db.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
                raise InputError(f"{path}: not a gemmscope run")
            yield db
    except RunError as error:
        raise InputError(str(error)) from None
    except (ValueError, TypeError, LookupError, OverflowError):  # SQLite keeps no checksums
        raise InputError(f"{path}: is damaged") from None


def is_run(path: Path) -> bool:
    """Return whether the file's header has our application id, wherever the file is."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:]) == schema.APPLICATION_ID
    return False


def _meta(db: sqlite3.Connection, path: Path) -> RunMeta:
    content, writer = (run_meta.parse(x, path) for x in db.execute("SELECT meta, writer FROM run").fetchone())
    meta = run_meta.typed(content, path)
    if not (meta.run_id and meta.status and isinstance(content["started_ns"], int)):
        raise ValueError
    # Whether the writer is alive cannot be checked if it is on another machine or in another container.
    here = writer["place"] == system.process_namespace()
    if here and system.process_identity(writer["pid"]) != writer["identity"] and meta.status == "running":
        meta.status, meta.error = "interrupted", "its process was killed"
    return meta


class Listed(NamedTuple):
    path: Path
    meta: RunMeta
    trials: int


def read_meta(path: Path) -> Listed:
    with _reading(path) as db:
        return Listed(path, _meta(db, path), db.execute("SELECT count(*) FROM trials").fetchone()[0])


def _blocks(db: sqlite3.Connection, table: str) -> Iterator[dict[str, Sequence[Any]]]:
    cursor = db.execute(f"SELECT * FROM {table} ORDER BY rowid")
    while rows := cursor.fetchmany(_ROWS_IN_A_BLOCK):
        yield dict(zip((column[0] for column in cursor.description), zip(*rows, strict=True), strict=True))


def _batch_blocks(db: sqlite3.Connection) -> Iterator[dict[str, Sequence[Any]]]:
    # Reading by column is three times as fast as by row. JSON holds integers exactly, but not reals.
    names = Batches.COLUMNS
    query = (
        f"SELECT max(place), {', '.join(f'json_group_array({name})' for name in names)}"
        f" FROM (SELECT rowid AS place, * FROM batches WHERE rowid > ? ORDER BY rowid LIMIT {_BATCHES_IN_A_BLOCK})"
    )
    row = (0,)
    while (row := db.execute(query, row[:1]).fetchone())[0] is not None:
        yield dict(zip(names, map(json.loads, row[1:]), strict=True))


def _batches(db: sqlite3.Connection) -> dict[str, Batches]:
    batches = Batches.by_trial(_batch_blocks(db))  # raises on a value that is not a number
    if not all(x.duration_ns.min() > 0 and x.gemms.min() > 0 for x in batches.values()):
        raise ValueError
    return batches


def _checked_blocks(db: sqlite3.Connection, table: str) -> Iterator[dict[str, Sequence[Any]]]:
    declared = db.execute(f"PRAGMA table_info({table})").fetchall()
    types = {name: _TYPES[held] | (set() if needed else {NoneType}) for _, name, held, needed, *_ in declared}
    for block in _blocks(db, table):
        if not all(types[name].issuperset(map(type, values)) for name, values in block.items()):
            raise TypeError
        yield block


def _records(db: sqlite3.Connection, table: str, kind: Any, **converters: Any) -> list[Any]:
    return [record for block in _checked_blocks(db, table) for record in from_columns(kind, block, **converters)]


def _kernel_times(db: sqlite3.Connection) -> "dict[str, KernelTimes]":
    from gemmscope.model import kernel_times  # late: the resident service imports this module, and must not load NumPy

    return kernel_times.from_tables(*(_checked_blocks(db, table) for table in kernel_times.COLUMNS))


def read(path: Path) -> Recording:
    with _reading(path) as db:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        return Recording(
            _records(db, "trials", Trial, correct=bool),
            _batches(db),
            _records(db, "telemetry", Sample, device=str, limiters=split_limiters),
            _records(db, "host", HostSample),
            _meta(db, path),
            _records(db, "choices", Choice, fallback=bool) if version >= 2 else [],
            _kernel_times(db) if version >= 4 else {},
            _records(db, "counts", Count) if version >= 6 else [],
        )
