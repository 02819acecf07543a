"""Reads every source on a thread of its own, each probe at its own cadence."""

import asyncio
import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from gemmscope.model.clock import now_ns
from gemmscope.model.recording import HostSample, Sample
from gemmscope.telemetry.neighbours import Neighbours, OwnProgram
from gemmscope.telemetry.source import HOST, PIDS, Device, OpenSource, Probe, Reading, UnavailableError

_QUEUE_SAMPLES = 200_000
_DRIVER_PATIENCE_S = 10.0
# A counter's value is valid only at the moment it is read. Every other field keeps its value until the next read.
_MOMENTARY = "energy_j"


@dataclass
class _Schedule:
    probe: Probe
    period_s: float
    due_s: float = 0.0
    reading: Reading = field(default_factory=dict)


class Sampler:
    def __init__(
        self,
        sources: Sequence[OpenSource],
        capacity: int = _QUEUE_SAMPLES,
        min_period_s: float = 0.0,
        background: bool = False,
    ) -> None:
        self.devices: list[Device] = []
        self.latest: dict[str, Sample] = {}
        self.dropped = 0
        self.due_s = time.monotonic()  # when the next reading is due; in the past while a driver call blocks
        self._sources, self._min_period_s, self._background = sources, min_period_s, background
        self._warnings: dict[str, str] = {}
        self._queue: deque[Sample | HostSample] = deque(maxlen=capacity)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._neighbours: defaultdict[str, Neighbours] = defaultdict(Neighbours)
        self._listed_s: dict[str, float] = {}

    async def __aenter__(self) -> Self:
        for open_source in self._sources:
            opened = threading.Event()
            self._threads.append(threading.Thread(target=self._serve, args=(open_source, opened), daemon=True))
            self._threads[-1].start()
            if not await asyncio.to_thread(opened.wait, _DRIVER_PATIENCE_S):
                self._warn(f"A sensor source has not answered for {_DRIVER_PATIENCE_S:.0f} s; going on without it.")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            await asyncio.to_thread(thread.join, 1.0)  # a thread that hangs in a driver is abandoned

    @property
    def running(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    @property
    def gpus(self) -> list[Device]:
        return [device for device in self.devices if device.address != HOST]

    @property
    def warnings(self) -> list[str]:
        lost = [f"{self.dropped} telemetry samples were dropped from a full queue."] if self.dropped else []
        return [*self._warnings.copy().values(), *lost]

    def drain(self) -> tuple[list[Sample], list[HostSample]]:
        with self._lock:
            taken = list(self._queue)
            self._queue.clear()
        return [x for x in taken if isinstance(x, Sample)], [x for x in taken if isinstance(x, HostSample)]

    def other_pids(self, address: str) -> tuple[int, ...]:
        return self._neighbours[address].others

    def add_chip_clock(self, address: str, t_ns: int, chip_mhz: float) -> None:
        """Add a sample for a reading of the clock probe, at the time of that reading."""
        latest = self.latest.get(address) or Sample(t_ns, address)
        self._add(replace(latest, t_ns=t_ns, energy_j=None, chip_mhz=chip_mhz))

    def _add(self, sample: Sample | HostSample) -> None:
        with self._lock:
            self.dropped += len(self._queue) == self._queue.maxlen
            self._queue.append(sample)

    @contextlib.asynccontextmanager
    async def own_worker(
        self, address: str, descendants: Collection[int], is_open: bool = False
    ) -> AsyncIterator[None]:
        """Count the process that opens the GPU in the block as ours; with `is_open`, one that already has it open."""
        await self._fresh_process_list(address)
        self._neighbours[address].worker_opens(is_open)
        try:
            yield
            await self._fresh_process_list(address)
        finally:
            self._neighbours[address].worker_opened(descendants)

    @contextlib.asynccontextmanager
    async def own_program(self) -> AsyncIterator[OwnProgram]:
        """Count a command that runs within the block as ours."""
        program = OwnProgram()
        await asyncio.gather(*(self._fresh_process_list(gpu.address) for gpu in self.gpus))
        for gpu in self.gpus:
            self._neighbours[gpu.address].program_runs(program)
        try:
            yield program
        finally:
            for gpu in self.gpus:
                self._neighbours[gpu.address].program_runs(None)

    async def _fresh_process_list(self, address: str) -> None:
        asked_s = time.monotonic()
        while self._listed_s.get(address, asked_s) < asked_s and time.monotonic() < asked_s + _DRIVER_PATIENCE_S:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    def _warn(self, message: str, key: str | None = None) -> None:
        self._warnings.setdefault(key or message, message)

    def _period_s(self, probe: Probe) -> float:
        period_s = max(probe.period_s, probe.background_period_s * self._background)
        step_s = self._min_period_s
        return step_s * max(1, round(period_s / step_s)) if step_s else period_s

    def _serve(self, open_source: OpenSource, opened: threading.Event) -> None:
        try:
            source = open_source(self._warn)
        except Exception as error:  # one failing source must not stop the others
            if str(error) or not isinstance(error, UnavailableError):
                self._warn(str(error) or repr(error))
            opened.set()
            return
        self.devices += source.devices
        schedules = [(device, [_Schedule(x, self._period_s(x)) for x in device.probes]) for device in source.devices]
        due_s: float | None = 0.0
        while due_s is not None and not self._stop.wait(max(0.0, due_s - time.monotonic())):
            for device, schedule in schedules:
                self._sample(device, schedule)
            due_s = min((entry.due_s for _, schedule in schedules for entry in schedule), default=None)
            self.due_s = max(due_s or 0.0, time.monotonic())
            opened.set()
        with contextlib.suppress(Exception):
            source.close()

    def _sample(self, device: Device, schedule: list[_Schedule]) -> None:
        now_s = time.monotonic()
        if not (due := [entry for entry in schedule if entry.due_s <= now_s]):
            return
        for entry in due:
            # Align to a common grid, so that slow probes share a wake-up with the fast ones.
            entry.due_s = (round(now_s / entry.period_s, 6) // 1 + 1) * entry.period_s - 1e-7
            entry.reading = self._read(device, entry.probe)
        values = {name: value for entry in schedule for name, value in entry.reading.items() if value is not None}
        for entry in due:
            entry.reading.pop(_MOMENTARY, None)
        sample: Sample | HostSample
        if device.address == HOST:
            sample = HostSample(now_ns(), **values)
        else:
            sample = self.latest[device.address] = Sample(now_ns(), device.address, **values)
        self._add(sample)

    def _read(self, device: Device, probe: Probe) -> Reading:
        began_s = time.monotonic()
        try:
            reading = dict(probe.read())
        except Exception as error:
            self._warn(f"{device.address}: cannot read {probe.name}: {error}", f"{device.address} {probe.name}")
            return {}
        if (pids := reading.pop(PIDS, None)) is not None:
            reading.setdefault("other_processes", self._neighbours[device.address].count(pids, device.address))
            self._listed_s[device.address] = began_s
        return reading
