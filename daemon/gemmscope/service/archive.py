"""Writes background samples to disk, without ever blocking the sampling."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from gemmscope.model.clock import now_ns
from gemmscope.model.errors import RunError
from gemmscope.model.recording import Sample
from gemmscope.service.config import Telemetry
from gemmscope.store import database
from gemmscope.store.background import FILE, Background, Chunk, pack

log = logging.getLogger(__name__)

FLUSH_PERIOD_S = 10.0
_CHUNK_SAMPLES = 200
_MAX_WAITING_CHUNKS = 2000
_CHECKED_CHUNKS = 32  # chunks checked for damage at each flush, which takes about a millisecond
# After the wall clock jumps, do not prune by age for this long: a clock set far ahead would make everything look old.
_DOUBT_AFTER_JUMP_S = 86400


class Archive:
    def __init__(self, home: Path, settings: Callable[[], Telemetry]) -> None:
        self._home, self._settings = home, settings
        self._set_aside: tuple[Path, str] | None = None
        self._told_damaged = 0
        try:
            self._open_store()
        except database.UnreadableError as error:
            self._start_anew(error)
        self._open: defaultdict[str | None, list[Sample]] = defaultdict(list)
        self._waiting: deque[tuple[int, Chunk]] = deque()
        self._writing = asyncio.Lock()
        self._filling_up = asyncio.Event()
        self._trust_age_from_s = 0.0
        self.stored = self.dropped = 0
        self.error: str | None = None

    def _open_store(self) -> None:
        self._store = Background(self._home, create=True)
        self._check()

    def _start_anew(self, error: database.UnreadableError) -> None:
        if (path := self._home / FILE).exists():
            aside = database.set_aside(path)
            self._set_aside = aside, f"{error}. It was set aside as {aside.name}, and a new one was begun"
            log.error("%s.", self._set_aside[1])
        self._open_store()

    def _check(self) -> None:
        self._store.check_next(_CHECKED_CHUNKS)
        if self.damaged_chunks > self._told_damaged:
            log.warning("%s.", self._store.damage)
        self._told_damaged = self.damaged_chunks

    @property
    def damaged_chunks(self) -> int:
        return len(self._store.damaged)

    @property
    def losses(self) -> list[str]:
        """Messages about stored samples that can no longer be read. New samples are still stored."""
        aside = self._set_aside[1] if self._set_aside and self._set_aside[0].exists() else None
        return [loss for loss in (aside, self._store.damage) if loss]

    def add(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            (own := self._open[sample.device]).append(sample)
            if len(own) == _CHUNK_SAMPLES:
                self._seal(sample.device)

    def _seal(self, device: str | None) -> None:
        samples = self._open.pop(device)
        self._waiting.append((len(samples), pack(samples)))
        while len(self._waiting) > _MAX_WAITING_CHUNKS:
            self.dropped += self._waiting.popleft()[0]
        if len(self._waiting) > _MAX_WAITING_CHUNKS // 4 and not self.error:
            self._filling_up.set()

    def clock_jumped(self) -> None:
        self._trust_age_from_s = time.monotonic() + _DOUBT_AFTER_JUMP_S

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._filling_up.wait(), 1.0 if self.error else FLUSH_PERIOD_S)
            self._filling_up.clear()
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        async with self._writing:
            for device in list(self._open):
                self._seal(device)
            taken, self._waiting = self._waiting, deque()
            settings, trust_age = self._settings(), time.monotonic() > self._trust_age_from_s
            before_ns = max(0, now_ns() - round(settings.keep * 1e9)) if trust_age else 0
            try:
                await asyncio.to_thread(self._write, [chunk for _, chunk in taken], before_ns, settings.max_size)
            except RunError as error:
                if not self.error:
                    log.error("Cannot store telemetry: %s. It waits in memory, and the oldest is dropped.", error)
                self.error, self._waiting = str(error), taken + self._waiting
                return
            if self.error and taken:
                log.info("Telemetry is being stored again.")
                self.error = None
            self.stored += sum(count for count, _ in taken)

    def _write(self, chunks: Sequence[Chunk], before_ns: int, max_bytes: int) -> None:
        try:
            self._store.prune(before_ns, max_bytes)
            self._check()
            self._store.append(chunks)
        except database.UnreadableError as error:
            self._start_anew(error)
            self._store.append(chunks)

    async def aclose(self) -> None:
        await self.flush()
        self._store.close()
