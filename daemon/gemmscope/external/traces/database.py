"""A profiler's SQLite file, opened read-only."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gemmscope.external.traces import limits
from gemmscope.model.errors import InputError
from gemmscope.store.database import address

SQLITE = b"SQLite format 3\0"
_STEPS_A_TICK = 10_000


def _check_length(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    stated_bytes, size_bytes = (2**16 if page_bytes == 1 else page_bytes) * pages, path.stat().st_size
    if size_bytes < stated_bytes:
        raise InputError(f"{path}: cut short: {size_bytes:,} of {stated_bytes:,} bytes; copy or export it again")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    _check_length(path)
    # Limit the work of queries, since a view in the file can run for ever.
    ticks, most_ticks = itertools.count(), limits.QUERY_STEPS_A_BYTE * path.stat().st_size // _STEPS_A_TICK
    try:
        with contextlib.closing(sqlite3.connect(address(path, "ro"), uri=True)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.VALUE_BYTES)
            database.set_progress_handler(lambda: next(ticks) > most_ticks, _STEPS_A_TICK)
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        cause = "its views take more work than a trace of its size needs" if next(ticks) > most_ticks + 1 else error
        raise InputError(f"{path}: the database cannot be read: {cause}") from None


def tables(database: sqlite3.Connection) -> set[str]:
    """Return the names of the tables and views."""
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}


def columns(database: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])}


def integers(*names: str) -> str:
    """Return SQL that reads the columns as integers, with 0 for NULL, since an SQLite column may hold any type."""
    return ", ".join(f"coalesce(CAST({name} AS INTEGER), 0)" for name in names)


def text(value: str) -> str:
    """Return SQL that reads the value as text, with '' for NULL."""
    return f"coalesce(CAST({value} AS TEXT), '')"
