"""Runs jobs: one at a time on each GPU package, users' before scheduled ones, and never beside others' work."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gemmscope.model.errors import InputError, RunError
from gemmscope.service import admission
from gemmscope.service.attempt import Attempt
from gemmscope.service.config import Config
from gemmscope.service.places import Place, Places
from gemmscope.service.tasks import spawn
from gemmscope.store import home
from gemmscope.store.ledger import DAMAGED, FILE, Job, Ledger

log = logging.getLogger(__name__)

SCHEDULE = "schedule"
_MAX_CRASHES = 2
_CRASH = "a crash of its runner"
_RETRY_S = 1.0
_RETURNS = ("pause", "shutdown", "yield")  # stops that are not the job's fault, so it may be requeued

Announce = Callable[[str, dict[str, Any]], None]
_ARM_KEYS = ("problem", "name", "time_us", "tflops", "core_mhz", "power_w")
_COMPARISON_KEYS = ("problem", "candidate", "verdict", "time_ratio")


def _digest(summary: dict[str, Any] | None, device: str) -> dict[str, Any]:
    """Return the part of a summary that is kept for the metrics."""
    summary = summary or {"status": "failed", "arms": [], "comparisons": []}
    return {
        "finished_s": time.time(),
        "device": next((arm["device"] for arm in summary["arms"]), device),
        "done": summary["status"] == "done",
        "arms": [{key: arm[key] for key in _ARM_KEYS} for arm in summary["arms"]],
        "comparisons": [{key: entry[key] for key in _COMPARISON_KEYS} for entry in summary["comparisons"]],
    }


def _no_run(status: str, error: str) -> dict[str, Any]:
    return {"status": status, "error": error, "summary": None, "text": None}


class Queue:
    def __init__(self, ledger: Ledger, places: Places, config: Callable[[], Config], announce: Announce) -> None:
        self._ledger, self._places, self._config, self._announce = ledger, places, config, announce
        self._waiting: dict[str, Job] = {}
        self._running: dict[str, Attempt] = {}
        self._why: dict[str, str] = {}
        self._crashes: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()
        self._adding = asyncio.Lock()
        self._closing = False
        self.results: list[dict[str, Any]] = []
        self.finished: Counter[str] = Counter()
        self.store_error: str | None = None

    async def recover(self) -> None:
        self._waiting = {job.run_id: job for job in await self._ledger.unfinished()}
        self.results = await self._ledger.results()

    @property
    def jobs(self) -> list[Job]:
        return [*(attempt.job for attempt in self._running.values()), *self._waiting.values()]

    @property
    def busy_packages(self) -> set[str]:
        return {attempt.package for attempt in self._running.values()}

    def describe(self) -> dict[str, dict[str, Any]]:
        entries = {}
        for job in self.jobs:
            attempt = self._running.get(job.run_id)
            entries[job.run_id] = {
                **{key: getattr(job, key) for key in ("run_id", "name", "origin")},
                "state": "running" if attempt else "queued",
                "device": attempt and attempt.device,
                "progress": attempt and attempt.progress,
                "waiting_for": None if attempt else self._why.get(job.run_id),
            }
        return entries

    async def add(self, job: Job, key: str | None = None, until_s: float = 0.0) -> str:
        """Queue the job, and return its run id once it is on disk. A repeated `key` returns the earlier job's id."""
        async with self._adding:
            if key and (earlier := await self._ledger.handled(key)):
                return earlier
            self._places.fitting(job)  # refuses a GPU that is not here
            if len(self._waiting) >= (most := self._config().jobs.max_queued):
                raise RunError(f"the queue is full: {most} jobs are waiting")
            await self._ledger.add(job, key, until_s)
            self._waiting[job.run_id] = job
        self._announce(job.run_id, {"event": "queued", "name": job.name})
        return job.run_id

    async def cancel(self, job: Job, why: str = "it was cancelled before it began", status: str = "cancelled") -> None:
        if attempt := self._running.get(job.run_id):
            attempt.stop("cancel")
        elif self._waiting.pop(job.run_id, None):
            try:
                await self._record(job, _no_run(status, why), None)
            except RunError:
                self._waiting[job.run_id] = job
                raise

    async def stop_all(self, why: str) -> None:
        self._closing = why == "shutdown"
        for attempt in self._running.values():
            attempt.stop(why)
        # If the disk is failing, do not wait for a run's end to be recorded, but still wait for its runner to exit.
        while any(not (attempt.ended and self.store_error) for attempt in self._running.values()):
            await asyncio.wait(self._tasks, timeout=_RETRY_S)

    async def dispatch(self) -> None:
        for job in sorted(self._waiting.values(), key=lambda job: job.origin == SCHEDULE):
            if job.run_id not in self._waiting:
                continue
            if home.path_of(job.run_id).exists():
                self._start(job, Place("", job.run_id))  # an interrupted run needs only summarising
            elif job.origin == DAMAGED:
                await self.cancel(job, f"its entry in {FILE} is damaged; submit it again", "failed")
            elif job.start_by_s and job.start_by_s < time.time():
                await self.cancel(job, "it expired in the queue")
            else:
                self._place(job)

    def _place(self, job: Job) -> None:
        busy = self.busy_packages
        try:
            fitting = self._places.fitting(job)
        except InputError as error:
            self._why[job.run_id] = str(error)
            return
        obstacles = {x: "another job" if x.package in busy else self._places.obstacle(x) for x in fitting}
        if free := [place for place, obstacle in obstacles.items() if not obstacle]:
            self._start(job, free[0])
            return
        self._why[job.run_id] = next(iter(obstacles.values())) or ""
        packages = {place.package for place in fitting}
        scheduled = [x for x in self._running.values() if x.job.origin == SCHEDULE and x.package in packages]
        if job.origin != SCHEDULE and scheduled and not any(attempt.stopped_by for attempt in scheduled):
            scheduled[0].stop("yield")

    def _start(self, job: Job, place: Place) -> None:
        del self._waiting[job.run_id]
        self._why.pop(job.run_id, None)
        self._running[job.run_id] = attempt = Attempt(job, place.device, place.package)
        self._tasks.add(task := spawn(self._attend(attempt), f"job {job.run_id}"))
        task.add_done_callback(self._tasks.discard)

    async def _attend(self, attempt: Attempt) -> None:
        job, config = attempt.job, self._config()

        def on_event(event: dict[str, Any]) -> None:
            if event["event"] != "crowded":
                attempt.progress = event if event["event"] == "progress" else attempt.progress
                self._announce(job.run_id, event)
            elif job.origin == SCHEDULE:
                attempt.stop("yield")

        if attempt.device:
            self._announce(job.run_id, {"event": "started", "device": attempt.device})
        order = {"run_id": job.run_id, "name": job.name, "tolerated_processes": config.jobs.tolerated_processes}
        order["history"] = job.origin == SCHEDULE
        try:
            outcome = await attempt.run(order | admission.work(job, config, attempt.device), on_event)
        except (OSError, ValueError) as error:
            log.error("Run %s: its runner failed: %s", job.run_id, error)
            outcome = None
        attempt.ended = True
        await self._settle(attempt, outcome)
        del self._running[job.run_id]

    async def _settle(self, attempt: Attempt, outcome: dict[str, Any] | None) -> None:
        job, why, again = attempt.job, attempt.stopped_by, None
        self._crashes[job.run_id] += outcome is None and why is None
        if outcome:
            if outcome["status"] == "interrupted" and why:
                outcome["error"] = f"stopped by: {why}"
                if job.origin == SCHEDULE and why in _RETURNS:
                    again = replace(job, run_id=home.new_run_id())
        elif why in _RETURNS or (why is None and self._crashes[job.run_id] < _MAX_CRASHES):
            self._waiting = {job.run_id: job, **self._waiting}
            return
        else:
            outcome = _no_run("cancelled" if why == "cancel" else "failed", f"stopped by: {why or _CRASH}")
        del self._crashes[job.run_id]
        while not (self._closing and self.store_error):
            try:
                await self._record(job, outcome, again, attempt.device)
                return
            except RunError as error:
                if not self.store_error:
                    log.error("Cannot record the end of run %s: %s. Trying again.", job.run_id, error)
                self.store_error = str(error)
                await asyncio.sleep(_RETRY_S)

    async def _record(self, job: Job, outcome: dict[str, Any], again: Job | None, device: str = "") -> None:
        counts = outcome["status"] in ("done", "failed") and job.origin != DAMAGED
        result = _digest(outcome["summary"], device) if counts else None
        await self._ledger.finish(job, outcome, self._config().mqtt is not None, result, again)
        self.store_error = None
        self.finished[outcome["status"]] += 1
        self._why.pop(job.run_id, None)
        self._announce(job.run_id, {"event": "finished", "status": outcome["status"], "error": outcome["error"]})
        if again:
            self._waiting[again.run_id] = again
            self._announce(again.run_id, {"event": "queued", "name": again.name})
        if result:
            with contextlib.suppress(RunError):  # the job's end is on disk, and must not be recorded twice
                self.results = await self._ledger.results()
