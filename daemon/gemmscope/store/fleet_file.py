"""One SQLite file for each fleet run: the job sent to each node, and the summaries as they were received."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmscope.model.errors import InputError, RunError
from gemmscope.store import database, home

VERSION = 1
_TABLES = """
CREATE TABLE run (meta TEXT NOT NULL);
CREATE TABLE jobs (node TEXT NOT NULL, device TEXT NOT NULL, job TEXT NOT NULL, UNIQUE (node, device));
CREATE TABLE summaries (node TEXT NOT NULL, run_id TEXT NOT NULL, summary TEXT NOT NULL, UNIQUE (node, run_id));
"""


@dataclass(eq=False)
class FleetJob:
    """The experiment on one device. A node that has not been online gets one job, with no device."""

    node: str
    device: str = ""
    state: str = "offline"
    reason: str | None = None
    run_id: str | None = None
    expires_s: float | None = None
    recalls: bool = True  # whether the node answers a repeated job with its outcome; the first release does not


def path_of(run_id: str) -> Path:
    return home.home() / "fleet" / f"{run_id}.sqlite"


def paths() -> list[Path]:
    return sorted((home.home() / "fleet").glob("*.sqlite"), reverse=True)


def locate(reference: str) -> Path:
    fits = paths()[:1] if reference == "last" else [x for x in paths() if reference and x.stem.startswith(reference)]
    if len(fits) == 1:
        return fits[0]
    raise InputError(f"{reference!r} fits {len(fits) or 'no'} fleet runs in {home.home()}; see `gemmscope fleet runs`")


def create(meta: dict[str, Any], jobs: Iterable[FleetJob]) -> Path:
    path = path_of(meta["run_id"])
    with database.failures(path), database.creating(path, VERSION, _TABLES) as made:
        made.execute("INSERT INTO run VALUES (?)", (json.dumps(meta),))
        made.executemany("INSERT INTO jobs VALUES (?, ?, ?)", map(_row, jobs))
    return path


def _row(job: FleetJob) -> tuple[str, str, str]:
    return job.node, job.device, json.dumps(vars(job))


class FleetFile:
    def __init__(self, path: Path) -> None:
        self._path, self._database = path, database.connect(path, VERSION)
        try:
            self.meta: dict[str, Any] = json.loads(next(self._rows("SELECT meta FROM run"))[0])
            self.jobs = [FleetJob(**json.loads(x)) for (x,) in self._rows("SELECT job FROM jobs ORDER BY node, device")]
        except (ValueError, TypeError, StopIteration):
            raise RunError(f"{path}: is damaged") from None

    def _rows(self, query: str) -> Iterator[Any]:
        with database.failures(self._path):
            yield from self._database.execute(query)

    def summaries(self) -> Iterator[tuple[str, str, str]]:
        return self._rows("SELECT node, run_id, summary FROM summaries ORDER BY node, run_id")

    def save(self, jobs: Collection[FleetJob], summaries: Iterable[tuple[str, str, str]]) -> None:
        with database.failures(self._path), self._database as writing:
            writing.executemany("DELETE FROM jobs WHERE node = ? AND device = ''", {(job.node,) for job in jobs})
            writing.executemany("REPLACE INTO jobs VALUES (?, ?, ?)", map(_row, jobs))
            writing.executemany("REPLACE INTO summaries VALUES (?, ?, ?)", summaries)

    def close(self) -> None:
        self._database.close()
