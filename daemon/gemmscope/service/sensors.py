"""Keeps every sensor source sampling for months, even when drivers hang, fail, or are unloaded and reloaded."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from gemmscope.jobs.probe import ClockProbe
from gemmscope.model.recording import HostSample, Sample
from gemmscope.service.tasks import spawn
from gemmscope.telemetry.sampler import Sampler
from gemmscope.telemetry.source import Device, OpenSource

log = logging.getLogger(__name__)

PATIENCE_S = 5.0
_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 120.0
_MAX_STUCK = 4  # a thread that hangs in a driver cannot be ended
_QUEUE_SAMPLES = 20_000


@dataclass
class _Feed:
    open_source: OpenSource
    sampler: Sampler | None = None
    addresses: set[str] = field(default_factory=set)  # every GPU that this source has ever listed
    stuck: list[Sampler] = field(default_factory=list)
    told: set[str] = field(default_factory=set)
    task: asyncio.Task[None] | None = None
    probes: list[asyncio.Task[None]] = field(default_factory=list)

    @property
    def hung(self) -> bool:
        return bool(self.sampler and self.sampler.running and time.monotonic() - self.sampler.due_s > PATIENCE_S)


def _has_reading(sample: Sample) -> bool:
    return any(value is not None for value in (sample.core_mhz, sample.power_w, sample.temp_c))


class SensorFeeds:
    def __init__(self) -> None:
        self.gpus: dict[str, Device] = {}
        self.host: HostSample | None = None
        self.paused = self.sampling = False
        self._with_probes = False
        self.dropped = 0
        self._probe_faults: dict[str, str] = {}  # the last fault that was logged, by GPU
        self._feeds: list[_Feed] = []
        self._period_s = 0.0
        self._latest: dict[str, tuple[float, Sample]] = {}
        self._read_s: dict[str, float] = {}
        self._silent: set[str] = set()
        self._left_over: list[Sample] = []

    async def start(self, sources: Sequence[OpenSource], period_s: float, with_probes: bool = False) -> None:
        await self.stop()
        # If the sources are unchanged, keep their known GPUs, so that one that has gone is still reported as missing.
        if [feed.open_source for feed in self._feeds] != list(sources):
            self.gpus, self._silent, self._feeds = {}, set(), [_Feed(source) for source in sources]
        self._period_s, self._with_probes = period_s, with_probes
        for feed in self._feeds:
            await self._open(feed)
            feed.task = spawn(self._tend(feed), "tend sensors")
        self._read_s |= {address: time.monotonic() for address in self.gpus.keys() - self._silent}
        self.sampling = True

    async def stop(self) -> bool:
        """Stop sampling, and return whether every driver was released."""
        self.sampling = False
        tasks = [feed.task for feed in self._feeds if feed.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*map(self._close, self._feeds))
        self._latest.clear()
        return not any(sampler.running for feed in self._feeds for sampler in feed.stuck)

    async def _open(self, feed: _Feed) -> None:
        feed.sampler = Sampler([feed.open_source], _QUEUE_SAMPLES, self._period_s, background=True)
        await feed.sampler.__aenter__()
        for gpu in feed.sampler.gpus:
            if gpu.address not in feed.addresses:
                log.info("Sampling %s (%s) through %s.", gpu.address, gpu.name, gpu.source)
                self._read_s[gpu.address] = time.monotonic()
            feed.addresses.add(gpu.address)
            self.gpus[gpu.address] = gpu
            if self._with_probes and gpu.vendor:
                feed.probes.append(spawn(self._probe(gpu, feed.sampler), "clock probe"))

    async def _probe(self, gpu: Device, sampler: Sampler) -> None:
        probe = ClockProbe(gpu, sampler)
        try:
            while True:
                await probe.start()
                await probe.ended()
                if probe.fault != self._probe_faults.get(gpu.address):
                    log.warning("GPU %s has no clock probe: %s.", gpu.address, probe.fault)
                self._probe_faults[gpu.address] = str(probe.fault)
                await asyncio.sleep(_LAST_RETRY_S)
                while sampler.other_pids(gpu.address):  # noqa: ASYNC110  # a restart would take memory from a job
                    await asyncio.sleep(PATIENCE_S)
        finally:
            await probe.stop()

    async def _close(self, feed: _Feed) -> None:
        probes, feed.probes = feed.probes, []
        for task in probes:
            task.cancel()
        await asyncio.gather(*probes, return_exceptions=True)
        if sampler := feed.sampler:
            await sampler.stop()
            self._left_over += self._take(feed)
            feed.stuck = [x for x in (*feed.stuck, sampler) if x.running]
            feed.sampler = None

    async def _tend(self, feed: _Feed) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            await asyncio.sleep(retry_s - time.monotonic() % _FIRST_RETRY_S)  # wake together with the service's loop
            present = bool(feed.sampler and feed.sampler.devices)
            if present and not feed.hung and not feed.addresses & self._silent:
                retry_s = _FIRST_RETRY_S
                continue
            if feed.hung:
                log.error("A sensor call has hung for over %.0f s. Opening its source again.", PATIENCE_S)
            if sum(sampler.running for sampler in feed.stuck) < _MAX_STUCK:
                await self._close(feed)
                await self._open(feed)
            retry_s = min(2 * retry_s, _LAST_RETRY_S)

    def _take(self, feed: _Feed) -> list[Sample]:
        if not (sampler := feed.sampler):
            return []
        samples, host = sampler.drain()
        self.host = host[-1] if host else self.host
        self.dropped, sampler.dropped = self.dropped + sampler.dropped, 0
        for warning in sampler.warnings:
            if warning not in feed.told:
                log.warning("%s", warning)
        feed.told = set(sampler.warnings)
        return samples

    def drain(self) -> list[Sample]:
        fresh = [sample for feed in self._feeds for sample in self._take(feed)]
        now_s = time.monotonic()
        for sample in fresh:
            self._latest[sample.device or ""] = now_s, sample
            if _has_reading(sample):
                self._read_s[sample.device or ""] = now_s
        silent = {x for x in self.gpus if now_s - self._read_s[x] > PATIENCE_S} if self.sampling else self._silent
        for address in silent - self._silent:
            log.warning("GPU %s gives no readings: it is gone, failing or suspended. Looking for it again.", address)
        for address in self._silent - silent:
            log.info("GPU %s gives readings again.", address)
        left_over, self._left_over, self._silent = self._left_over, [], silent
        return left_over + fresh

    @property
    def pids(self) -> dict[str, tuple[int, ...]]:
        """The drivers' lists of processes, by GPU."""
        samplers = [feed.sampler for feed in self._feeds if feed.sampler]
        return {gpu.address: sampler.other_pids(gpu.address) for sampler in samplers for gpu in sampler.gpus}

    def fresh(self, address: str) -> Sample | None:
        """Return the newest sample, unless it is stale."""
        at_s, sample = self._latest.get(address, (0.0, None))
        return sample if time.monotonic() - at_s < PATIENCE_S else None

    def up(self, address: str) -> bool:
        return not self.paused and address not in self._silent

    @property
    def alive(self) -> bool:
        """Whether no source is hung. A reopened source counts as hung until its GPUs give readings again."""
        return not any(x.hung or (any(y.running for y in x.stuck) and x.addresses & self._silent) for x in self._feeds)

    @property
    def lag_s(self) -> float:
        dues_s = [x.sampler.due_s for x in self._feeds if x.sampler and x.sampler.running]
        return max(0.0, time.monotonic() - min(dues_s)) if dues_s else 0.0
