"""Opens our SQLite files. They have no WAL, for the sake of NFS."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmscope.model.errors import RunError

_BUSY_TIMEOUT_S = 30


@contextlib.contextmanager
def failures(path: Path, hint: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise RunError(f"{path}: {error}{hint}") from None


@contextlib.contextmanager
def creating(path: Path, version: int, tables: str) -> Iterator[sqlite3.Connection]:
    """Yield a new file to fill. Readers meet it whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with contextlib.closing(connect(draft, version, tables)) as database, database:
        yield database
    draft.replace(path)


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def connect(path: Path, version: int, tables: str | None = None, upgrades: Sequence[str] = ()) -> sqlite3.Connection:
    """Open the file. With `tables`, make it if it is missing, and apply those `upgrades` that it lacks.

    Each upgrade adds one version to the tables', and the last gives `version`.
    """
    with failures(path):
        # Never read-only: after a crash, the first reader has to roll back the journal.
        address = f"{path.absolute().as_uri()}?mode={'rwc' if tables else 'rw'}"
        database = sqlite3.connect(address, _BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
        if (stored := version_of(database)) > version:
            database.close()
            raise RunError(f"{path}: store format {stored} is from a newer gemmscope; this reads {version}")
        if tables and stored < version:
            script = "".join(upgrades[stored - version :] if stored else [tables, *upgrades])
            database.executescript(
                f"PRAGMA auto_vacuum = FULL; BEGIN; PRAGMA user_version = {version}; {script} COMMIT;"
            )
        return database
