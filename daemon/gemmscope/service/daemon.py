"""`gemmscope serve`: start-up, the heartbeat, reloading and shutdown."""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gemmscope import system
from gemmscope.model import clock
from gemmscope.model.errors import RunError
from gemmscope.service import config, control, systemd
from gemmscope.service.node import Node
from gemmscope.store import home
from gemmscope.telemetry.source import OpenSource
from gemmscope.telemetry.sources import SOURCES

if TYPE_CHECKING:
    from gemmscope.service.web import WebServer

log = logging.getLogger(__name__)

_TURN_S, _IDLE_TURN_S = 0.125, 1.0
_JUMP_NS = 10**9


async def _next_turn(period_s: float) -> float:
    """Sleep until the next multiple of `period_s`, which all duties share, and return how late we woke."""
    due_s = (time.monotonic() // period_s + 1) * period_s
    await asyncio.sleep(due_s - time.monotonic())
    return max(0.0, time.monotonic() - due_s)


@contextlib.contextmanager
def _only_service(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / "service.lock").open("a+b", buffering=0)
    except OSError as error:
        raise RunError(f"cannot use {folder}: {error.strerror}. GEMMSCOPE_HOME sets the service's home.") from None
    with file:
        if not system.try_file_lock(file):
            file.seek(0)
            holder = file.read(200).decode(errors="replace") or "unknown"
            raise RunError(f"a service is already running for {folder} ({holder}); give each its own home")
        with contextlib.suppress(OSError):  # the lock still works on a full disk
            file.truncate(0)
            file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        yield


class Daemon:
    def __init__(self, node: Node, path: Path | None) -> None:
        self._node, self._path = node, path
        self._web: WebServer | None = None
        self._reload, self._stop = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        node = self._node
        system.on_interrupt(self._stop.set)
        system.on_hang_up(self._reload.set)
        async with contextlib.aclosing(node):
            await self._serve_metrics(node.config.metrics)
            await node.start()
            async with control.listening(node, node.home), asyncio.TaskGroup() as group:
                duties = (
                    self._heartbeat,
                    self._dispatch,
                    self._reloads,
                    node.archive.run,
                    node.episodes.run,
                    node.inbox.run,
                )
                tasks = [group.create_task(duty(), name=duty.__name__) for duty in duties]
                log.info("Serving as %s from %s.", node.config.node, node.home)
                systemd.notify("READY=1")
                await self._stop.wait()
                systemd.notify("STOPPING=1")
                for task in tasks:
                    task.cancel()
            await self._serve_metrics(None)
        log.info("Stopped.")

    @property
    def _turn_s(self) -> float:
        # Wake-ups are much of an idle service's cost, so wake less often when idle.
        mqtt = self._node.config.mqtt
        return _TURN_S if self._node.queue.jobs or (mqtt and mqtt.batch < _IDLE_TURN_S) else _IDLE_TURN_S

    async def _heartbeat(self) -> None:
        node = self._node
        while True:
            node.loop_lag_s = await _next_turn(self._turn_s)
            if step_ns := clock.follow_wall_clock(_JUMP_NS):
                log.warning("The wall clock jumped by %+.0f s. Samples follow it; runs keep their own.", step_ns / 1e9)
                node.archive.clock_jumped()
            node.collect()
            if node.sensors.alive:
                systemd.notify("WATCHDOG=1")

    async def _dispatch(self) -> None:
        # This is separate from the heartbeat, because it may wait for the disk.
        while True:
            await _next_turn(self._turn_s)
            await self._node.queue_scheduled()
            with contextlib.suppress(RunError, OSError):  # the archive reports a failing disk; the jobs just wait
                await self._node.queue.dispatch()

    async def _serve_metrics(self, settings: config.MetricsServer | None) -> None:
        if self._web:
            await self._web.aclose()
            self._web = None
        if settings:
            from gemmscope.service import web  # imported late to save 5 MB on a node without metrics

            self._web = web.WebServer(self._node, settings)

    async def _reloads(self) -> None:
        node = self._node
        while await self._reload.wait():
            self._reload.clear()
            try:
                loaded = await asyncio.to_thread(config.load, self._path)
                if loaded.config.metrics != node.config.metrics:
                    await self._serve_metrics(loaded.config.metrics)
            except Exception as error:  # no config, however wrong, may end a running service
                node.config_error = f"the new config is wrong, so the old one stays: {error}"
                log.error("Not reloaded: %s", node.config_error)
                if not self._web:
                    with contextlib.suppress(RunError):
                        await self._serve_metrics(node.config.metrics)
                continue
            await node.reconfigure(loaded)
            node.config_error = None
            log.info("Reloaded.")


def serve(path: Path | None, sources: Sequence[OpenSource] = SOURCES) -> None:
    loaded, folder = config.load(path), home.home().absolute()
    systemd.set_up_logging()
    with _only_service(folder):
        asyncio.run(Daemon(Node(loaded, folder, sources), path).run())
