"""Answers the control socket. Each public method of Commands is one request."""

import asyncio
import contextlib
import inspect
import json
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from gemmscope import system
from gemmscope.analysis.measure.workload import summarize_samples
from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError
from gemmscope.service import admission, channel
from gemmscope.service.node import Node
from gemmscope.service.tasks import one_of_few
from gemmscope.store.background import Background

log = logging.getLogger(__name__)

_LIMIT_BYTES = 2**21
_PATIENCE_S = 10.0
_MAX_MARKS, _LABEL_CHARACTERS = 1000, 200

Answer = dict[str, Any]


class Commands:
    def __init__(self, node: Node, uid: int) -> None:
        self._node, self._uid = node, uid
        self._trusted = system.is_us_or_root(uid)

    async def status(self) -> Answer:
        return await self._node.status()

    async def submit(self, experiment: object) -> Answer:
        job = admission.job(experiment, self._node.config, "submit", self._trusted, uid=self._uid)
        return {"run_id": await self._node.queue.add(job)}

    async def outcome(self, run_id: str) -> Answer:
        job = self._node.queue.describe().get(run_id)
        return {"job": job, "outcome": None if job else await self._node.ledger.outcome(run_id)}

    async def cancel(self, run: str) -> Answer:
        jobs = sorted(self._node.queue.jobs, key=lambda job: job.run_id)
        fits = jobs[-1:] if run == "last" else [job for job in jobs if run and job.run_id.startswith(run)]
        if len(fits) != 1:
            raise InputError(f"{run!r:.80} fits {len(fits) or 'no'} queued or running jobs; see `gemmscope status`")
        if not self._trusted and fits[0].uid not in (None, self._uid):
            raise InputError(f"run {fits[0].run_id} belongs to user {fits[0].uid}")
        await self._node.queue.cancel(fits[0])
        return {"run_id": fits[0].run_id}

    async def hold(self) -> Answer:
        await self._node.hold()
        return {"state": "paused" if self._node.sensors.paused else "online", "jobs_paused": True}

    async def pause(self) -> Answer:
        await self._node.pause()
        return {"state": "paused"}

    async def resume(self) -> Answer:
        await self._node.resume()
        return {"state": "online"}

    async def mark_start(self, label: str) -> Answer:
        marks, start_ns = await self._node.ledger.marks(), now_ns()
        if not 0 < len(label) <= _LABEL_CHARACTERS or not label.isprintable():
            raise InputError(f"a label has 1 to {_LABEL_CHARACTERS} printable characters")
        if label in marks:
            raise InputError(f"the mark {label!r} is open already")
        if len(marks) >= _MAX_MARKS:
            raise InputError(f"{_MAX_MARKS} marks are open")
        await self._node.ledger.open_mark(label, start_ns)
        return {"label": label, "start_ns": start_ns}

    async def mark_stop(self, label: str, summary: bool = True) -> Answer:
        node, end_ns = self._node, now_ns()
        if (start_ns := (await node.ledger.marks()).get(label)) is None:
            raise InputError(f"no mark {label!r:.220} is open; `gemmscope status` lists those that are")
        await self.flush()
        await node.ledger.close_mark(label, end_ns)

        def read() -> list[Answer]:
            with contextlib.closing(Background(node.home, create=False)) as store:
                return summarize_samples(store.between(start_ns, end_ns))

        devices = await asyncio.to_thread(read) if summary else None
        return {"label": label, "start_ns": start_ns, "end_ns": end_ns, "devices": devices}

    async def flush(self) -> Answer:
        self._node.collect()
        await self._node.episodes.flush()
        await self._node.archive.flush()
        if self._node.archive.error:
            raise RunError(self._node.archive.error)
        return {"home": str(self._node.home)}


def _check(arguments: inspect.BoundArguments) -> None:
    """Check each argument against its annotation, so that the methods of Commands need not."""
    for name, value in arguments.arguments.items():
        if not isinstance(value, kind := arguments.signature.parameters[name].annotation):
            raise InputError(f"{name}: must be a {kind.__name__}, and is a {type(value).__name__}")
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeError:
            raise InputError(f"{name}: holds an escape or a byte that stands for no character") from None


async def _answer(commands: Commands, reader: asyncio.StreamReader) -> Answer:
    try:
        request = json.loads(await asyncio.wait_for(reader.readuntil(), _PATIENCE_S))
        method = getattr(commands, request.pop("op").lstrip("_"))
        _check(inspect.signature(method).bind(**request))
    except asyncio.LimitOverrunError:
        raise InputError("the request is larger than 2 MiB, the limit") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, TimeoutError, EOFError):
        raise InputError("the service does not understand this request; is it older than the command?") from None
    return {"result": await method(**request)}


@contextlib.asynccontextmanager
async def listening(node: Node, home: Path) -> AsyncIterator[None]:
    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        _, uid = system.peer(writer.get_extra_info("socket"))
        try:
            answer = await _answer(Commands(node, uid), reader)
        except (InputError, RunError) as error:
            answer = {"error": str(error), "bad_input": isinstance(error, InputError)}
        except Exception as error:
            log.exception("A request failed.")
            answer = {"error": f"the service failed at this ({type(error).__name__}); see its log", "bad_input": False}
        writer.write(json.dumps(answer).encode() + b"\n")
        await asyncio.wait_for(writer.drain(), _PATIENCE_S)

    path = home / channel.NAME
    try:
        path.unlink(missing_ok=True)  # left behind by a service that was killed
        endpoint = system.local_socket(path, make=True)
        path.chmod(0o660)  # before listening, so that no other user can ever connect
    except OSError as error:
        raise RunError(f"cannot make {path}: {error.strerror}") from None
    server = await asyncio.start_server(one_of_few(attend), sock=endpoint, limit=_LIMIT_BYTES)
    try:
        yield
    finally:
        server.close()
        path.unlink(missing_ok=True)
