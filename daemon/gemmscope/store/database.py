"""Opens our SQLite files. They do not use WAL, which does not work on NFS."""

import contextlib
import itertools
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmscope.model.errors import RunError

_BUSY_TIMEOUT_S = 30
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class UnreadableError(RunError):
    """The file itself is at fault, so trying again cannot help."""


@contextlib.contextmanager
def failures(path: Path, hint: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
        raise (UnreadableError if damaged else RunError)(f"{path}: {error}{hint}") from None


def set_aside(path: Path) -> Path:
    """Rename the file and its journal to an unused name, and return the file's new path."""
    stem = f"{path.name}.unreadable-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (path.with_name(f"{stem}-{count}" if count else stem) for count in itertools.count())
    with failures(path):
        aside = path.rename(next(name for name in names if not name.exists()))
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}-journal").rename(f"{aside}-journal")
    return aside


@contextlib.contextmanager
def creating(path: Path, version: int, tables: str) -> Iterator[sqlite3.Connection]:
    """Yield a new database to fill. It is renamed into place afterwards, so readers never see it half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with contextlib.closing(connect(draft, version, tables)) as database, database:
        yield database
    draft.replace(path)


def address(path: Path, mode: str) -> str:
    """Return the file's URI. SQLite takes the host of a Windows share only as a part of the path."""
    return re.sub("^file://(?!/)", "file:////", path.absolute().as_uri()) + f"?mode={mode}"


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def connect(path: Path, version: int, tables: str | None = None, upgrades: Sequence[str] = ()) -> sqlite3.Connection:
    """Open the file. With `tables`, create it if it is missing, and apply the `upgrades` that it lacks.

    Each upgrade raises the schema's version by one, and the last brings it to `version`.
    """
    with failures(path):
        # Never read-only: after a crash, the first reader has to roll back the journal.
        uri = address(path, "rwc" if tables else "rw")
        database = sqlite3.connect(uri, _BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
        if (stored := version_of(database)) > version:
            database.close()
            raise RunError(f"{path}: store format {stored} is from a newer gemmscope; this reads {version}")
        if tables and stored < version:
            script = "".join(upgrades[stored - version :] if stored else [tables, *upgrades])
            database.executescript(
                f"PRAGMA auto_vacuum = FULL; BEGIN; PRAGMA user_version = {version}; {script} COMMIT;"
            )
        return database
