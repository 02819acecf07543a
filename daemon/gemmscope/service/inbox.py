"""Jobs that arrive over MQTT. Each gets a reply, whatever becomes of the connection meanwhile."""

import asyncio
from collections.abc import Callable
from typing import Any

from gemmscope.model.errors import InputError, RunError
from gemmscope.mqtt.backlog import Backlog
from gemmscope.service import admission
from gemmscope.service.config import Config
from gemmscope.service.queue import Queue

_MAX_BYTES, _MAX_MESSAGES = 2**23, 1000


class Inbox:
    def __init__(self, queue: Queue, backlog: Backlog, config: Callable[[], Config]) -> None:
        self._queue, self._backlog, self._config = queue, backlog, config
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
        try:
            message = admission.message(payload, retained, self._config())
            job = admission.job(message.experiment, self._config(), "mqtt", trusted=False, start_by_s=message.expires_s)
            run_id = await self._queue.add(job, f"mqtt/{message.id}", message.expires_s)
        except (InputError, RunError) as error:
            return {"accepted": False, "reason": str(error)}
        if run_id != job.run_id:
            return {"accepted": False, "run_id": run_id, "reason": "a repeated id: this job was accepted before"}
        return {"accepted": True, "run_id": run_id}
