"""Stores the telemetry between runs as compressed chunks of one device's samples. The oldest are deleted first."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from gemmscope.analysis.explain.words import counted, first_few
from gemmscope.analysis.measure.workload import Range
from gemmscope.model.errors import Warn
from gemmscope.model.recording import Sample, columns
from gemmscope.store import database, minutes

FILE = "telemetry.sqlite"
VERSION = 2
_TABLES = """
CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT, from_ns INTEGER, to_ns INTEGER, data BLOB);
CREATE INDEX by_end ON chunks (to_ns);
"""
_PAGE_CHUNKS, _PAGE_SPANS = 64, 4096
_CACHE_KIB = 256
_NAMED = 3
_LAST_ID = 2**63 - 1
_FIELDS = columns(Sample)[2:]


class Chunk(NamedTuple):
    device: str | None
    from_ns: int
    to_ns: int
    data: bytes
    sums: Sequence[minutes.Row]


def pack(samples: Sequence[Sample]) -> Chunk:
    # Store by column, and times as deltas, because those repeat and so compress well.
    times_ns = [sample.t_ns for sample in samples]
    table = {name: [getattr(sample, name) for sample in samples] for name in _FIELDS}
    table["steps_ns"] = [later - earlier for earlier, later in pairwise([0, *times_ns])]
    data = zlib.compress(json.dumps(table, separators=(",", ":")).encode())
    return Chunk(samples[0].device, min(times_ns), max(times_ns), data, [*minutes.rows(samples)])


def _unpack(device: bytes | None, data: bytes) -> list[Sample]:
    table, name = json.loads(zlib.decompress(data)), None if device is None else device.decode()
    times_ns = accumulate(table.pop("steps_ns"))
    table["limiters"] = [None if names is None else tuple(names) for names in table["limiters"]]
    rows = zip(times_ns, *table.values(), strict=True)
    return [Sample(t_ns, name, **dict(zip(table, row, strict=True))) for t_ns, *row in rows]


class _Stored(NamedTuple):
    id: int
    device: bytes | None  # bytes, since one name that is not valid UTF-8 would fail a whole query
    from_ns: int
    data: bytes

    @property
    def name(self) -> str:
        when = datetime.fromtimestamp(self.from_ns // 10**9)
        return f"chunk {self.id} ({(self.device or b'').decode(errors='replace')}, from {when})"


class Background:
    def __init__(self, home: Path, create: bool) -> None:
        self.path = home / FILE
        self.damaged: dict[int, str] = {}  # the names of the chunks found to be damaged, by id
        self._checked_from = _LAST_ID
        if self.path.is_dir() or (self.path.exists() and not os.access(self.path, os.R_OK)):
            raise database.UnreadableError(f"{self.path}: is not a file that this user may read")
        try:
            self._database = database.connect(self.path, VERSION, _TABLES if create else None, [minutes.TABLE])
            with database.failures(self.path):  # few pages are read twice, and the service must stay small
                self._database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        except UnicodeDecodeError:  # raised when SQLite's error message quotes the damaged bytes
            raise database.UnreadableError(f"{self.path}: its tables are damaged") from None

    def _check_file(self) -> None:
        with database.failures(self.path):
            tables = {name for (name,) in self._database.execute("SELECT name FROM sqlite_master")}
            page_bytes = self._database.execute("PRAGMA page_size").fetchone()[0]
            # SQLite does not notice a file that is truncated within its last page.
            if self.path.stat().st_size % page_bytes or not tables >= {"chunks", "minutes"}:
                raise database.UnreadableError(f"{self.path}: is cut short, or lacks our tables")

    def append(self, chunks: Sequence[Chunk]) -> None:
        with database.failures(self.path), self._database:
            self._database.executemany("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?)", (x[:4] for x in chunks))
            self._database.executemany(minutes.ADD, (row for chunk in chunks for row in chunk.sums))

    def prune(self, before_ns: int, max_bytes: int) -> None:
        # Delete in small batches, since each needs disk space for its journal.
        with database.failures(self.path):
            while self._delete("WHERE to_ns < ? ORDER BY to_ns", before_ns):
                pass
            while self.path.stat().st_size > max_bytes and self._delete("ORDER BY id"):
                pass

    def _delete(self, which: str, *values: int) -> int:
        with self._database:
            statement = f"DELETE FROM chunks WHERE id IN (SELECT id FROM chunks {which} LIMIT {_PAGE_CHUNKS})"
            if count := self._database.execute(statement, values).rowcount:
                oldest = f"SELECT min(from_ns) FROM (SELECT from_ns FROM chunks ORDER BY to_ns LIMIT {_PAGE_CHUNKS})"
                first = f"coalesce(({oldest}) / {minutes.MINUTE_NS}, {_LAST_ID})"
                self._database.execute(f"DELETE FROM minutes WHERE minute < {first}")
                kept = "SELECT 1 FROM chunks WHERE id = ?"
                self.damaged = {x: y for x, y in self.damaged.items() if self._database.execute(kept, (x,)).fetchall()}
            return count

    def _chunks(self, which: str, *values: int) -> list[_Stored]:
        query = f"SELECT id, CAST(device AS BLOB), CAST(from_ns AS INTEGER), CAST(data AS BLOB) FROM chunks {which}"
        with database.failures(self.path):
            return [_Stored(id, x, y or 0, data) for id, x, y, data in self._database.execute(query, values)]

    def _touching(self, from_ns: int, to_ns: int) -> Iterator[_Stored]:
        # A page at a time, so that a slow reader never holds up the writer.
        which, last = "WHERE id > ? AND to_ns >= ? AND from_ns < ? ORDER BY id LIMIT ?", 0
        while page := self._chunks(which, last, from_ns, to_ns, _PAGE_CHUNKS):
            last = page[-1].id
            yield from page

    @contextlib.contextmanager
    def _skipping_damage(self, chunk: _Stored) -> Iterator[None]:
        try:
            yield
        except (zlib.error, ValueError, TypeError, LookupError, AttributeError):
            self.damaged[chunk.id] = chunk.name

    def between(self, from_ns: int, to_ns: int) -> Iterator[Sample]:
        """Yield each device's samples in order, without those of damaged chunks."""
        for chunk in self._touching(from_ns, to_ns):
            samples = []
            with self._skipping_damage(chunk):
                samples = _unpack(chunk.device, chunk.data)
            yield from (x for x in samples if from_ns <= x.t_ns < to_ns)

    def spans(self, from_ns: int, to_ns: int) -> Iterator[tuple[str, int, int]]:
        """Yield the GPU, the start and the end of each chunk that overlaps the interval."""
        query = (
            "SELECT id, CAST(device AS BLOB), CAST(from_ns AS INTEGER), CAST(to_ns AS INTEGER) FROM chunks"
            f" WHERE id > ? AND to_ns >= ? AND from_ns < ? AND device NOT NULL ORDER BY id LIMIT {_PAGE_SPANS}"
        )
        last = 0
        with database.failures(self.path):
            while page := self._database.execute(query, (last, from_ns, to_ns)).fetchall():
                last = page[-1][0]
                yield from ((device.decode(errors="replace"), start, end) for _, device, start, end in page)

    def summed_from_ns(self) -> int | None:
        """Return when the per-minute sums begin, or None. Earlier samples were stored in format 1, which has none."""
        with database.failures(self.path):
            if database.version_of(self._database) < 2:
                return None
            (first,) = self._database.execute("SELECT CAST(min(minute) AS INTEGER) FROM minutes").fetchone()
        return None if first is None else int(first) * minutes.MINUTE_NS

    def _check(self, chunks: Iterable[_Stored]) -> None:
        for chunk in chunks:
            with self._skipping_damage(chunk):
                zlib.decompress(chunk.data)  # which tests its checksum
                (chunk.device or b"").decode()

    def check_between(self, from_ns: int, to_ns: int) -> None:
        self._check(self._touching(from_ns, to_ns))

    def check_next(self, count: int) -> None:
        """Check the file and the next `count` chunks. Successive calls go from newest to oldest, then start again."""
        self._check_file()
        self._check(page := self._chunks("WHERE id < ? ORDER BY id DESC LIMIT ?", self._checked_from, count))
        self._checked_from = page[-1].id if len(page) == count else _LAST_ID

    @property
    def damage(self) -> str | None:
        if not (names := [name for _, name in sorted(self.damaged.copy().items())]):
            return None
        count = counted(len(names), "damaged chunk")
        return f"{self.path}: skipping the samples of {count}: {first_few(names, _NAMED, between='; ')}"

    def summed(self, first_minute: int, count: int) -> dict[str, dict[str, Range]]:
        """Return each device's readings over `count` minutes, by column. The service must have opened the file."""
        with database.failures(self.path):
            return minutes.summed(self._database, first_minute, count)

    def close(self) -> None:
        self._database.close()


@contextlib.contextmanager
def reading(home: Path, warn: Warn) -> Iterator[Background]:
    """Open the existing file, and on leaving the block warn of any damage that was found."""
    with contextlib.closing(Background(home, create=False)) as store:
        yield store
        if damage := store.damage:
            warn(damage)
