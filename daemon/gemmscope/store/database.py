"""Opens the service's SQLite files."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gemmscope.model.errors import RunError

_BUSY_TIMEOUT_S = 10


@contextlib.contextmanager
def failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise RunError(f"{path}: {error}") from None


def connect(path: Path, version: int, tables: str | None) -> sqlite3.Connection:
    """With `tables`, a missing file is made. There is no WAL, for the sake of NFS."""
    with failures(path):
        address = f"{path.absolute().as_uri()}?mode={'rwc' if tables else 'rw'}"
        database = sqlite3.connect(address, _BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
        found = database.execute("PRAGMA user_version").fetchone()[0]
        if found > version:
            database.close()
            raise RunError(f"{path}: format {found} is from a newer gemmscope; this reads {version}")
        if tables and not found:
            database.executescript(
                f"PRAGMA auto_vacuum = FULL; BEGIN; PRAGMA user_version = {version}; {tables} COMMIT;"
            )
        return database
