"""The service's persistent state: jobs, unsent messages, handled requests, marks and episodes."""

import asyncio
import contextlib
import json
import logging
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gemmscope.model.episode import Episode, NamedSpan
from gemmscope.model.errors import RunError
from gemmscope.store import database, ledger_json

log = logging.getLogger(__name__)

FILE = "service.sqlite"
VERSION = 2
_TABLES = """
CREATE TABLE jobs (run_id TEXT UNIQUE NOT NULL, job TEXT NOT NULL, outcome TEXT);
CREATE TABLE outbox (run_id TEXT UNIQUE NOT NULL, summary TEXT NOT NULL);
CREATE TABLE handled (key TEXT PRIMARY KEY, run_id TEXT NOT NULL, until_s REAL NOT NULL);
CREATE TABLE marks (label TEXT PRIMARY KEY, start_ns INTEGER NOT NULL);
CREATE TABLE results (name TEXT, device TEXT, configured INTEGER, result TEXT, UNIQUE (name, device, configured));
"""
_TO_2 = """
ALTER TABLE outbox RENAME COLUMN run_id TO key;
ALTER TABLE outbox RENAME COLUMN summary TO payload;
ALTER TABLE outbox ADD COLUMN topic TEXT;
UPDATE outbox SET topic = 'runs/' || key || '/summary';
CREATE TABLE closed_marks (label TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL);
CREATE TABLE episodes (
    device TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, open INTEGER NOT NULL,
    abnormal INTEGER NOT NULL, episode TEXT NOT NULL, UNIQUE (device, start_ns)
);
CREATE INDEX episodes_by_end ON episodes (end_ns);
CREATE TABLE usual_clocks (card TEXT PRIMARY KEY, rows TEXT NOT NULL);
"""
_KEPT_OUTCOMES, _KEPT_RESULTS = 200, 200
KEPT_EPISODES, KEPT_MARKS, _KEPT_UNSENT_EPISODES = 100_000, 100_000, 10_000
_EPISODES = "episodes/"
SLURM_PREFIX = "slurm-"  # starts the label of each mark that our Slurm prolog sets
_KEPT_DOUBTED_MARKS, _DOUBTED_NS = 200, 30 * 86400 * 10**9
_SAME_MARK = "closed_marks.label = marks.label AND closed_marks.start_ns = marks.start_ns"
_LEVELS = re.compile(r"[\w./:-]+")
DAMAGED = "damaged"  # the name and origin of a job that cannot be read
_LATEST_NS = 2**63 - 1

Statement = tuple[str, Sequence[object]]


@dataclass(frozen=True)
class Job:
    run_id: str
    name: str
    origin: str  # submit, mqtt or schedule
    experiment: dict[str, Any]
    configured: bool = False  # whether the experiment is defined in the service's config
    uid: int | None = None
    start_by_s: float | None = None
    limit_s: float | None = None


class Unsent(NamedTuple):
    key: str
    topic: str  # below the node's root
    payload: str


def _posting(key: str, topic: str, payload: str) -> Statement:
    return "REPLACE INTO outbox (key, topic, payload) VALUES (?, ?, ?)", (key, topic, payload)


def _keeping(table: str, most: int) -> Statement:
    return f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", (most,)


class Ledger:
    # A job stays queued here until it has an outcome, so one that was running comes back after a crash.
    def __init__(self, home: Path, create: bool = True) -> None:
        self._path, self._create = home / FILE, create
        self._set_aside: tuple[Path, str] | None = None
        try:
            self._open()
        except database.UnreadableError as error:
            self._start_anew(error)
        self._has_episodes = (
            database.version_of(self._database) >= 2
        )  # false for a version 1 file, which a reader does not upgrade
        self.damaged_episodes = 0
        self._thread = ThreadPoolExecutor(1, "ledger")
        # The value of `_additions` when the outbox was last found empty. It saves a query for every batch.
        self._sent_up_to: int | None = None
        self._additions = 0

    def _open(self) -> None:
        with contextlib.suppress(UnicodeDecodeError):  # raised when SQLite's error message quotes the damaged bytes
            self._database = database.connect(self._path, VERSION, _TABLES if self._create else None, [_TO_2])
            self._database.text_factory = lambda stored: stored.decode(errors="replace")
            if not self._create or self._is_whole():
                return
        raise database.UnreadableError(f"{self._path}: is damaged or cut short")

    def _is_whole(self) -> bool:
        ((page_bytes, check),) = self._transact([("SELECT * FROM pragma_page_size, pragma_quick_check(1)", ())])
        return check == "ok" and not self._path.stat().st_size % page_bytes

    def _start_anew(self, error: RunError) -> None:
        if not self._create:
            raise error
        aside = database.set_aside(self._path)
        self._set_aside = aside, f"{error}. It was set aside as {aside.name}, with its jobs, marks and episodes"
        log.error("%s.", self._set_aside[1])
        self._open()

    @property
    def loss(self) -> str | None:
        """A message about the unreadable file that was set aside, for as long as that file exists."""
        return self._set_aside[1] if self._set_aside and self._set_aside[0].exists() else None

    def _transact(self, statements: Sequence[Statement]) -> list[Any]:
        with database.failures(self._path), self._database:
            return [self._database.execute(*statement).fetchall() for statement in statements][-1]

    async def _run(self, *statements: Statement) -> list[Any]:
        """Run one transaction off the event loop, and return the rows of its last statement."""

        def run() -> list[Any]:
            try:
                return self._transact(statements)
            except RunError as error:
                emptied = self._path.exists() and not self._path.stat().st_size
                if not (emptied or isinstance(error, database.UnreadableError)):
                    raise
                self._start_anew(error)
                return self._transact(statements)

        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._thread, run))

    @staticmethod
    def _adding(job: Job) -> Statement:
        return "INSERT INTO jobs VALUES (?, ?, NULL)", (job.run_id, json.dumps(asdict(job)))

    async def add(self, job: Job, key: str | None, until_s: float) -> None:
        """Queue a job, and remember its request's `key` until `until_s`."""
        statements = [("DELETE FROM handled WHERE until_s < ?", (time.time(),)), self._adding(job)]
        if key:
            statements.append(("REPLACE INTO handled VALUES (?, ?, ?)", (key, job.run_id, until_s)))
        await self._run(*statements)

    async def handled(self, key: str) -> str | None:
        rows = await self._run(("SELECT run_id FROM handled WHERE key = ?", (key,)))
        return rows[0][0] if rows else None

    async def unfinished(self) -> list[Job]:
        query = "SELECT run_id, CAST(job AS BLOB) FROM jobs WHERE outcome IS NULL ORDER BY rowid"
        read = ((run_id, ledger_json.read(job, ledger_json.QueuedJob)) for run_id, job in await self._run((query, ())))
        return [Job(**x) if x and x["run_id"] == run_id else Job(run_id, DAMAGED, DAMAGED, {}) for run_id, x in read]

    async def finish(
        self, job: Job, outcome: dict[str, Any], send: bool, result: dict[str, Any] | None, again: Job | None
    ) -> None:
        # Drop the stored experiment, since its variables may hold secrets.
        statements: list[Statement] = [
            ("INSERT INTO jobs VALUES (?1, '{}', ?2) ON CONFLICT DO UPDATE SET job = '{}', outcome = ?2",
             (job.run_id, json.dumps(outcome))),
            ("DELETE FROM jobs WHERE outcome NOT NULL AND rowid <= (SELECT max(rowid) FROM jobs) - ?"
             " AND run_id != ?", (_KEPT_OUTCOMES, job.run_id)),
        ]  # fmt: skip
        if send and outcome["summary"]:
            statements.append(_posting(job.run_id, f"runs/{job.run_id}/summary", json.dumps(outcome["summary"])))
        if result:
            row = (job.name, result["device"], job.configured, json.dumps(result))
            oldest = "SELECT rowid FROM results WHERE configured = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
            statements.append(("REPLACE INTO results VALUES (?, ?, ?, ?)", row))
            statements.append((f"DELETE FROM results WHERE rowid IN ({oldest})", (job.configured, _KEPT_RESULTS)))
        self._additions += 1  # safe to count first: any later query queues behind these statements
        await self._run(*statements, *([self._adding(again)] if again else []))

    async def outcome(self, run_id: str) -> dict[str, Any] | None:
        query = "SELECT CAST(outcome AS BLOB) FROM jobs WHERE run_id = ? AND outcome NOT NULL"
        if not (rows := await self._run((query, (run_id,)))):
            return None
        if not (outcome := ledger_json.read(rows[0][0], ledger_json.StoredOutcome)):
            log.warning("%s: the outcome of run %s is damaged.", self._path, run_id)
        return outcome

    async def results(self) -> list[dict[str, Any]]:
        found = []
        for name, known, stored in await self._run(("SELECT name, configured, CAST(result AS BLOB) FROM results", ())):
            if result := ledger_json.read(stored or b"", ledger_json.StoredResult):
                found.append({"name": name, "configured": bool(known), **result})
            else:
                log.warning("%s: the last result of %s is damaged, and is left out of the metrics.", self._path, name)
        return found

    async def next_unsent(self, skip: int = 0) -> Unsent | None:
        if self._sent_up_to == (additions := self._additions):
            return None
        query = "SELECT rowid, key, topic, CAST(payload AS BLOB) FROM outbox ORDER BY rowid LIMIT 1 OFFSET ?"
        while rows := await self._run((query, (skip,))):
            row, key, topic, payload = rows[0]
            if _LEVELS.fullmatch(f"{key}/{topic}") and ledger_json.read(payload):
                return Unsent(key, topic, payload.decode())
            summary = (await self.outcome(key) or {}).get("summary")
            log.warning(
                "%s: a message for %s is damaged, and is %s.", self._path, topic, "remade" if summary else "lost"
            )
            again = [_posting(key, f"runs/{key}/summary", json.dumps(summary))] if summary else []
            await self._run(("DELETE FROM outbox WHERE rowid = ?", (row,)), *again)
        self._sent_up_to = None if skip else additions
        return None

    async def sent(self, key: str) -> None:
        await self._run(("DELETE FROM outbox WHERE key = ?", (key,)))

    async def unsent(self, topics: str = "runs/") -> int:
        return int((await self._run(("SELECT count(*) FROM outbox WHERE topic LIKE ?", (f"{topics}%",))))[0][0])

    async def save_episodes(
        self, episodes: Sequence[Episode], messages: Sequence[tuple[Episode, bytes]], usual: Mapping[str, object]
    ) -> None:
        """Store the episodes and queue their messages in one transaction. `usual` has each card's usual clocks."""
        upsert = (
            "INSERT INTO episodes VALUES (?1, ?2, ?3, ?4, ?5, ?6)"
            " ON CONFLICT DO UPDATE SET end_ns = ?3, open = ?4, abnormal = ?5, episode = ?6"
        )
        statements: list[Statement] = [
            (upsert, (x.device, x.start_ns, x.end_ns, x.state == "open", x.abnormal, msgspec.json.encode(x).decode()))
            for x in episodes
        ]
        statements += [("REPLACE INTO usual_clocks VALUES (?, ?)", (x, json.dumps(rows))) for x, rows in usual.items()]
        for episode, payload in messages:
            topic = _EPISODES + episode.device
            key = f"{topic}/{episode.start_ns}/{episode.state}/{len(episode.faults)}"
            statements.append(_posting(key, topic, payload.decode()))
        if messages:
            oldest = "SELECT rowid FROM outbox WHERE topic LIKE ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
            statements.append(
                (f"DELETE FROM outbox WHERE rowid IN ({oldest})", (f"{_EPISODES}%", _KEPT_UNSENT_EPISODES))
            )
            self._additions += 1
        await self._run(*statements, _keeping("episodes", KEPT_EPISODES))

    async def _episodes(self, which: str, *values: object) -> list[Episode]:
        query = f"SELECT CAST(episode AS BLOB) FROM episodes {which}"
        rows = await self._run((query, values)) if self._has_episodes else ()
        found = [episode for (stored,) in rows if (episode := ledger_json.episode(stored))]
        self.damaged_episodes += len(rows) - len(found)
        return found

    async def episodes(
        self, from_ns: int = 0, to_ns: int = _LATEST_NS, most: int = -1, only_abnormal: bool = False
    ) -> list[Episode]:
        """Return the latest `most` episodes that overlap the interval, in order of their start."""
        which = "WHERE end_ns >= ? AND start_ns < ? AND abnormal >= ? ORDER BY end_ns DESC LIMIT ?"
        found = await self._episodes(which, from_ns, to_ns, only_abnormal, most)
        return sorted(found, key=lambda x: (x.start_ns, x.device))

    async def episodes_of_job(self, slurm_job: str) -> list[Episode]:
        found = await self._episodes(
            "WHERE instr(episode, ?) ORDER BY start_ns", f'"slurm_job":{json.dumps(slurm_job)}'
        )
        return [x for x in found if any(process.slurm_job == slurm_job for process in x.processes)]

    async def devices(self) -> set[str]:
        rows = await self._run(("SELECT DISTINCT device FROM episodes", ())) if self._has_episodes else ()
        return {str(device) for (device,) in rows}

    async def open_episodes(self) -> list[Episode]:
        return await self._episodes("WHERE open")

    async def usual_clocks(self) -> dict[str, str]:
        return dict(await self._run(("SELECT card, rows FROM usual_clocks", ())))

    async def marks(self) -> dict[str, int]:
        return dict(await self._run(("SELECT label, start_ns FROM marks", ())))

    async def open_mark(self, label: str, start_ns: int) -> None:
        await self._run(("INSERT INTO marks VALUES (?, ?)", (label, start_ns)))

    async def close_mark(self, label: str, end_ns: int) -> None:
        await self._run(
            (f"DELETE FROM closed_marks WHERE label = ? AND EXISTS (SELECT 1 FROM marks WHERE {_SAME_MARK})", (label,)),
            ("INSERT INTO closed_marks SELECT label, start_ns, ? FROM marks WHERE label = ?", (end_ns, label)),
            ("DELETE FROM marks WHERE label = ?", (label,)),
            _keeping("closed_marks", KEPT_MARKS),
        )

    async def doubt_slurm_marks(self, now_ns: int) -> None:
        """Give each open Slurm mark a provisional end. Call this when the service starts.

        The job's epilog may have run while the service was down, and will not run again. The mark also stays open, in
        case its job is still running.
        """
        if not any(label.startswith(SLURM_PREFIX) for label in await self.marks()):
            return
        new = "SELECT label, start_ns FROM marks WHERE label GLOB ?2 EXCEPT SELECT label, start_ns FROM closed_marks"
        doubted = f"SELECT marks.label FROM marks JOIN closed_marks ON {_SAME_MARK}"
        drop = "DELETE FROM marks WHERE label IN"
        await self._run(
            (f"INSERT INTO closed_marks SELECT label, start_ns, ?1 FROM ({new})", (now_ns, f"{SLURM_PREFIX}*")),
            (f"{drop} ({doubted} WHERE end_ns < ?)", (now_ns - _DOUBTED_NS,)),
            (f"{drop} ({doubted} ORDER BY marks.start_ns DESC LIMIT -1 OFFSET ?)", (_KEPT_DOUBTED_MARKS,)),
        )

    async def all_marks(self) -> list[NamedSpan]:
        """Return all marks, open and closed, in order of their start."""
        closed = "UNION ALL SELECT label, start_ns, end_ns FROM closed_marks" if self._has_episodes else ""
        rows = await self._run((f"SELECT label, start_ns, NULL FROM marks {closed} ORDER BY 2, 3", ()))
        found: dict[tuple[str, int], NamedSpan] = {}
        for label, start_ns, end_ns in rows:
            ends = (None, end_ns) if (label, start_ns) in found else (end_ns, None)
            found[label, start_ns] = NamedSpan(label, start_ns, *ends)
        return list(found.values())

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()
