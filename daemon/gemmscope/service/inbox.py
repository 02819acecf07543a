"""Handles jobs that arrive over MQTT. Each gets a reply, even if the connection drops meanwhile."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from gemmscope.model.errors import InputError, RunError
from gemmscope.mqtt import payloads
from gemmscope.mqtt.backlog import Backlog
from gemmscope.service import admission
from gemmscope.service.attempt import Attempt
from gemmscope.service.config import Config
from gemmscope.service.queue import Queue
from gemmscope.store import home
from gemmscope.store.ledger import Job, Ledger

_MAX_BYTES, _MAX_MESSAGES = 2**23, 1000
_SUMMARISING_S = 60.0


class Inbox:
    def __init__(self, queue: Queue, ledger: Ledger, backlog: Backlog, config: Callable[[], Config]) -> None:
        self._queue, self._ledger, self._backlog, self._config = queue, ledger, backlog, config
        self._messages: asyncio.Queue[tuple[bytes, bool]] = asyncio.Queue(_MAX_MESSAGES)
        self._bytes = 0

    def put(self, payload: bytes, retained: bool) -> None:
        if self._messages.full() or self._bytes > _MAX_BYTES:
            self._reply(payload, {"accepted": False, "reason": "too many messages at once; send it again"})
        else:
            self._bytes += len(payload)
            self._messages.put_nowait((payload, retained))

    async def run(self) -> None:
        while True:
            payload, retained = await self._messages.get()
            self._bytes -= len(payload)
            self._reply(payload, await self._answer(payload, retained))

    def _reply(self, payload: bytes, reply: dict[str, Any]) -> None:
        self._backlog.add_notice(f"replies/{admission.message_id(payload)}", reply)

    async def _answer(self, payload: bytes, retained: bool) -> dict[str, Any]:
        identity = admission.message_id(payload)
        key, memory_s = f"mqtt/{identity}", payloads.FLEET_MEMORY_S if identity.startswith(payloads.FLEET_PREFIX) else 0
        try:
            if not retained and (run_id := await self._ledger.handled(key)):
                repeat = {"accepted": False, "run_id": run_id, "reason": "a repeated id: this job was accepted before"}
                return repeat | await self._recall(run_id)
            message = admission.message(payload, retained, self._config())
            job = admission.job(message.experiment, self._config(), "mqtt", trusted=False, start_by_s=message.expires_s)
            return {"accepted": True, "run_id": await self._queue.add(job, key, message.expires_s + memory_s)}
        except (InputError, RunError) as error:
            return {"accepted": False, "reason": str(error)}

    async def _recall(self, run_id: str) -> dict[str, Any]:
        """Return what became of a job, and send its summary again, since whoever asks may have missed it."""
        if job := self._queue.describe().get(run_id):
            return {"status": job["state"], "waiting_for": job["waiting_for"]}
        if not (outcome := await self._ledger.outcome(run_id) or await _from_its_file(run_id)):
            return {"status": "failed", "error": "this node no longer has the run"}
        if outcome["summary"]:
            self._backlog.add_notice(f"runs/{run_id}/summary", outcome["summary"])
        return {"status": outcome["status"], "error": outcome["error"]}


async def _from_its_file(run_id: str) -> dict[str, Any] | None:
    # The ledger keeps only the latest outcomes, so use a runner, which only summarises a run that already exists.
    with contextlib.suppress(OSError, ValueError):
        attempt = Attempt(Job(run_id, "", "mqtt", {}, limit_s=_SUMMARISING_S), "", "")
        if home.path_of(run_id).exists():
            return await attempt.run({"run_id": run_id}, lambda _: None)
    return None
