"""The service's parts, and what flows between them."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gemmscope
from gemmscope.analysis.explain.episodes import as_json
from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import Sample, as_dict
from gemmscope.mqtt.backlog import Backlog
from gemmscope.mqtt.link import Link
from gemmscope.service import admission, schedules
from gemmscope.service.archive import Archive
from gemmscope.service.config import Config, Loaded
from gemmscope.service.episodes import Episodes, problem
from gemmscope.service.inbox import Inbox
from gemmscope.service.places import Places
from gemmscope.service.queue import SCHEDULE, Queue
from gemmscope.service.sensors import SensorFeeds
from gemmscope.service.tasks import spawn
from gemmscope.store.ledger import Ledger
from gemmscope.telemetry import replay
from gemmscope.telemetry.host import HostSource
from gemmscope.telemetry.source import OpenSource

log = logging.getLogger(__name__)

_BATCH_SAMPLES = 600
_REMEMBER_TURNS_S = 30 * 86400


class Node:
    def __init__(self, loaded: Loaded, home: Path, sources: Sequence[OpenSource]) -> None:
        self.home, self._loaded, self._sources = home, loaded, sources
        self.ledger = Ledger(home)
        self.archive = Archive(home, lambda: self.config.telemetry)
        self.sensors, self.backlog = SensorFeeds(), Backlog()
        self.episodes = Episodes(self.ledger, self.sensors, lambda: self.config, self.backlog.ready.set)
        self._places = Places(self.sensors, lambda: self.config)
        self.queue = Queue(self.ledger, self._places, lambda: self.config, self._announce)
        self.inbox = Inbox(self.queue, self.ledger, self.backlog, lambda: self.config)
        self._link: Link | None = None
        self._linking: asyncio.Task[None] | None = None
        self._batches: defaultdict[str, list[Sample]] = defaultdict(list)
        self._batched_s = time.monotonic()
        self._turns: set[str] = set()
        self._switching = asyncio.Lock()
        self.loop_lag_s = 0.0
        self.config_error: str | None = None

    @property
    def config(self) -> Config:
        return self._loaded.config

    async def start(self) -> None:
        await self.queue.recover()
        await self.episodes.recover()
        with contextlib.suppress(RunError):  # a full disk must not keep the service from starting
            await self.ledger.doubt_slurm_marks(now_ns())
        await self._start_sensors()
        await self._relink()

    async def aclose(self) -> None:
        await self.queue.stop_all("shutdown")
        await self.sensors.stop()
        self.collect(everything=True)
        self.episodes.close_all()
        await self.episodes.flush()
        if self._link:
            await self._link.emptied()
        await self._unlink()
        await self.archive.aclose()
        self.ledger.close()

    async def reconfigure(self, loaded: Loaded) -> None:
        async with self._switching:
            old, self._loaded = self._loaded, loaded
            if (old.broker, old.config.node) != (loaded.broker, loaded.config.node):
                await self._relink()
            if old.replay != loaded.replay:
                await self.sensors.stop()
                self.collect()
                await self.episodes.start_over()
            sensing = [(x.config.telemetry.period, x.config.telemetry.probe, x.replay) for x in (old, loaded)]
            if sensing[0] != sensing[1] and not self.sensors.paused:
                await self._start_sensors()

    async def _start_sensors(self) -> None:
        played, settings = self._loaded.replay, self.config.telemetry
        sources: Sequence[OpenSource] = (partial(replay.ReplaySource, played), HostSource) if played else self._sources
        await self.sensors.start(sources, settings.period, settings.probe)
        self.collect()  # so that no job waits an extra turn for its GPU's first reading

    async def _unlink(self) -> None:
        if self._linking:
            self._linking.cancel()
            await asyncio.wait([self._linking])

    async def _relink(self) -> None:
        # Set the new link before waiting, so that it always matches the config: closing the old one may take seconds.
        broker, node = self._loaded.broker, self.config.node
        self._link = Link(broker, node, self._facts(), self.backlog, self.ledger, self.inbox.put) if broker else None
        await self._unlink()
        self._linking = spawn(self._link.run(), "mqtt") if self._link else None

    def _facts(self) -> dict[str, Any]:
        return {
            "version": gemmscope.__version__,
            "accept_jobs": bool(self.config.mqtt and self.config.mqtt.accept_jobs),
            "paused": self.sensors.paused or self._places.held,
            "gpus": [{"device": gpu.address, "name": gpu.name} for gpu in self._places.gpus],
        }

    async def pause(self) -> None:
        """Stop the jobs and the sensors, and wait until nothing of ours has the driver open."""
        async with self._switching:
            self.sensors.paused = True
            await self.queue.stop_all("pause")
            if not await self.sensors.stop():
                raise RunError("paused, but a sensor call still hangs in the driver")
        log.info("Paused.")

    async def hold(self) -> None:
        """Keep our jobs off the GPUs, and go on sampling."""
        async with self._switching:
            self._places.held = True
            await self.queue.stop_all("pause")
        log.info("Jobs are paused; sampling goes on.")

    async def resume(self) -> None:
        async with self._switching:
            if self.sensors.paused:
                await self._start_sensors()
            if self.sensors.paused or self._places.held:
                self.sensors.paused = self._places.held = False
                log.info("Resumed.")

    def collect(self, everything: bool = False) -> None:
        """Pass the new samples to the archive, the episodes and the broker, without blocking on any of them."""
        busy = self.queue.busy_packages
        ours = {address for address, gpu in self.sensors.gpus.items() if gpu.package in busy}
        # This process cannot tell our own worker from other processes, so drop the count on GPUs that run our jobs.
        samples = [replace(x, other_processes=None) if x.device in ours else x for x in self.sensors.drain()]
        self.archive.add(samples)
        self.episodes.add(samples)
        if not (mqtt := self.config.mqtt):
            return
        if self._link:
            self._link.describe(self._facts())
        for sample in samples:
            self._batches[sample.device or ""].append(sample)
        due = everything or time.monotonic() - self._batched_s >= 0.9 * mqtt.batch  # turns come a little early or late
        self._batched_s = time.monotonic() if due else self._batched_s
        for device in [device for device, batch in self._batches.items() if due or len(batch) >= _BATCH_SAMPLES]:
            self.backlog.add_samples(device, self._batches.pop(device), device.startswith(replay.PREFIX))

    def _announce(self, run_id: str, event: dict[str, Any]) -> None:
        if event["event"] in ("queued", "started", "finished"):
            log.info("Run %s %s: %s", run_id, event["event"], ", ".join(str(x) for x in [*event.values()][1:] if x))
        if self.config.mqtt:
            self.backlog.add_notice(f"runs/{run_id}/events", {"run_id": run_id, "t_ns": now_ns(), **event})

    async def queue_scheduled(self) -> None:
        due = list(schedules.due(self.config.schedules, [gpu.address for gpu in self._places.gpus], time.time()))
        known, self._turns = self._turns, {turn.key for turn in due}
        for turn in (turn for turn in due if turn.key not in known):
            try:
                job = admission.job(turn.experiment, self.config, SCHEDULE, trusted=True)
                job = replace(job, experiment=job.experiment | ({"device": turn.device} if turn.device else {}))
                # Skip the turn if the same job is queued or running, so that jobs do not pile up behind a busy GPU.
                if not any((x.origin, x.experiment) == (SCHEDULE, job.experiment) for x in self.queue.jobs):
                    await self.queue.add(job, turn.key, time.time() + _REMEMBER_TURNS_S)
            except (InputError, RunError) as error:
                log.error("The scheduled run of %s was skipped: %s", turn.experiment, error)

    def _problems(self) -> list[str]:
        sensors, link = self.sensors, self._link
        silent = [f"GPU {x} gives no readings" for x in sensors.gpus if not sensors.up(x) and not sensors.paused]
        others = [
            None if sensors.alive else "a sensor call hangs",
            self.archive.error,
            *self.archive.losses,
            self.ledger.loss,
            self.queue.store_error,
            self.episodes.error,
            self.config_error,
            link and (link.error or (None if link.connected else "not yet connected to the MQTT broker")),
        ]
        return silent + [problem for problem in others if problem]

    async def status(self) -> dict[str, Any]:
        self.collect()
        unsent, marks = await self.ledger.unsent(), await self.ledger.marks()
        sensors, backlog, episodes = self.sensors, self.backlog, self.episodes.open
        unsent_episodes = await self.ledger.unsent("episodes/")
        return {
            "node": self.config.node,
            "version": gemmscope.__version__,
            "home": str(self.home),
            "state": "paused" if sensors.paused else "online",
            "healthy": sensors.alive and not (self.archive.error or self.queue.store_error or self.episodes.error),
            "problems": [*self._problems(), *(problem(x) for x in episodes if x.abnormal)],
            "jobs_paused": sensors.paused or self._places.held,
            "episodes": [as_json(x) for x in episodes],
            "abnormal_episodes": [
                {"device": device, "cause": cause, "count": count}
                for (device, cause), count in self.episodes.notices.raised.items()
            ],
            "replay": self._loaded.replay is not None,
            "gpus": [
                {"device": address, "name": gpu.name, "source": gpu.source, "up": sensors.up(address)}
                | {"sample": as_dict(sample) if (sample := sensors.fresh(address)) else None}
                for address, gpu in sorted(sensors.gpus.items())
            ],
            "host": as_dict(sensors.host) if sensors.host and not sensors.paused else None,
            "jobs": list(self.queue.describe().values()),
            "finished": dict(self.queue.finished),
            "marks": list(marks),
            "sampling": {"lag_s": sensors.lag_s, "loop_lag_s": self.loop_lag_s, "dropped": sensors.dropped},
            "store": {key: getattr(self.archive, key) for key in ("stored", "dropped", "damaged_chunks")},
            "mqtt": self._link
            and {"connected": self._link.connected, "unsent_summaries": unsent, "unsent_episodes": unsent_episodes}
            | {key: getattr(backlog, key) for key in ("produced", "sent", "dropped", "pending", "notices_dropped")},
        }
