"""The worker processes of one run, one for each setup."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import Experiment
from gemmscope.experiment.targets import SLOW_CPU_FLOPS, SLOW_GPU_FLOPS, START_TIMEOUTS
from gemmscope.jobs import gpus, pythons
from gemmscope.jobs.setup import Setup
from gemmscope.jobs.worker import UnfitError, Worker
from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError, bad_input
from gemmscope.model.recording import CPU
from gemmscope.model.run_meta import WorkerInfo
from gemmscope.telemetry.source import Device, device_at
from gemmscope.worker.machine import boot_id
from gemmscope.worker.problem import Gemm

_CLOCK_PINGS = 5
_SLOW_GEMMS = 10  # that a request may run on top of its time limit


class NoPythonError(RunError):
    def __init__(self, failures: Sequence[str], need_gpu: bool) -> None:
        self.cause, advice = "this Python cannot run the worker.", []
        if need_gpu:
            self.cause = "found no Python whose PyTorch reaches the GPU."
            advice = [
                f"Name one with --python, or install it:\n  {gpus.torch_install_line(sys.executable)}",
                "To measure the CPU instead, pass --device cpu.",
            ]
        self.remedy = "\n".join([*(f"  {failure}" for failure in failures), *advice])
        super().__init__(f"{self.cause}\n{self.remedy}")


@dataclass
class DeviceWorker:
    worker: Worker
    python: str
    device: str
    device_name: str
    gpu: Device | None  # its sensors
    remote: bool
    offset_ns: int | None = None  # from its clock to ours; known once it has opened the device
    loaded: Gemm | None = None

    @property
    def package(self) -> str:
        return self.gpu.package if self.gpu else self.device


def naming(gemm: Gemm) -> contextlib.AbstractContextManager[None]:
    return bad_input(f"problem {plan.label(gemm)}", InputError)


class WorkerPool:
    def __init__(self, session: RunSession, experiment: Experiment) -> None:
        self.session, self.experiment = session, experiment
        self.first: dict[Setup, DeviceWorker] = {}
        self._running: dict[Setup, DeviceWorker] = {}
        self._started: list[Worker] = []

    @contextlib.asynccontextmanager
    async def running(self, for_cpu: Experiment | None = None) -> AsyncIterator[Self]:
        """Start the sensors and the workers, and lock their devices. On the CPU, `for_cpu` becomes the experiment."""
        session, setups = self.session, dict.fromkeys(arm.setup for arm in plan.arms(self.experiment))
        async with session.sampling():
            session.watcher.step("Starting the worker")
            try:
                for setup in setups:
                    self.first[setup] = await self._start(setup)
                if self.experiment.device.isdigit():
                    self._tell_index(int(self.experiment.device))
                await session.lock(x.package for x in self.first.values() if not x.remote)
                for setup, first in self.first.items():
                    session.uses(setup, first.device, first.device_name, first.gpu)
                session.keep_telemetry = not any(x.remote for x in self.first.values())
                if for_cpu and any(x.device == CPU for x in self.first.values()):
                    self.experiment = for_cpu
                yield self
            finally:
                await asyncio.gather(*(worker.close() for worker in self._started))

    def _tell_index(self, index: int) -> None:
        order, others = (
            gpus.by_address(self.session.sampler.gpus),
            "`watch`, `compare` and `launches` number GPUs by address",
        )
        for address, sensed in {x.device: x.gpu for x in self.first.values()}.items():
            warning = gpus.index_warning(index, address, order, others) if sensed else None
            self.session.tell_index(index, address, warning)

    @property
    def on_cpu(self) -> bool:
        return all(x.device == CPU for x in self.first.values())

    def limit_s(self, gemm: Gemm) -> float:
        """Return the time that one request may take."""
        return self.experiment.timeout + _SLOW_GEMMS * gemm.flop / (SLOW_CPU_FLOPS if self.on_cpu else SLOW_GPU_FLOPS)

    async def _pythons(self, setup: Setup, need_gpu: bool) -> list[str]:
        if setup in self.first:
            return [self.first[setup].python]
        if setup.python or setup.launcher:
            return [setup.python or "python3"]
        return await asyncio.to_thread(pythons.with_torch) if need_gpu else [sys.executable]

    async def _start(self, setup: Setup) -> DeviceWorker:
        """Start a worker and learn its device, which it does not open yet."""
        device, sensed, failures = self.experiment.device, self.session.sampler.gpus, []
        need_gpu = bool(gpus.vendors() or sensed) if device == "auto" else device != CPU
        for python in await self._pythons(setup, need_gpu):
            self._started.append(worker := await Worker.start(setup, python))
            worker.notes = self.session.notes
            limit_s = START_TIMEOUTS * self.experiment.timeout
            try:
                hello = await worker.ask("hello", limit_s, device=device, need_gpu=need_gpu)
            except UnfitError as error:
                failures.append(f"{python}: {error}")
                await worker.close()
                continue
            remote = hello["boot_id"] != boot_id()
            gpu = None if remote else device_at(hello["device"], sensed)
            address = gpu.address if gpu else hello["device"]
            self._running[setup] = DeviceWorker(worker, python, address, hello["name"], gpu, remote)
            return self._running[setup]
        raise NoPythonError(failures, need_gpu)

    async def _open(self, setup: Setup, ours: DeviceWorker) -> None:
        worker, limit_s, sampler = ours.worker, self.experiment.timeout, self.session.sampler
        async with contextlib.nullcontext() if ours.remote else sampler.own_worker(ours.device, worker.pids()):
            eager = "eager" in self.experiment.vary.launch
            description = await worker.ask(
                "open", START_TIMEOUTS * limit_s, library=setup.library, times_the_host=eager
            )
        self.session.workers.setdefault(setup, WorkerInfo(setup=setup.label, device=ours.device, **description))
        pings = []
        for _ in range(_CLOCK_PINGS):
            sent_ns = now_ns()
            theirs_ns = (await worker.ask("clock", limit_s))["now_ns"]
            pings.append((trip_ns := now_ns() - sent_ns, sent_ns + trip_ns // 2 - theirs_ns))
        ours.offset_ns = min(pings)[1]

    async def opened(self, setup: Setup) -> DeviceWorker:
        """Return a worker of that setup, with its device open."""
        ours = self._running.get(setup) or await self._start(setup)
        if ours.package != self.first[setup].package:
            raise RunError(f"a fresh process got GPU {ours.device}, but this run holds {self.first[setup].device}")
        if ours.offset_ns is None:
            await self._open(setup, ours)
        return ours

    async def loaded(self, setup: Setup, gemm: Gemm, limit_s: float) -> DeviceWorker:
        """Return a worker of that setup, with the problem loaded."""
        if (ours := await self.opened(setup)).loaded != gemm:
            ours.loaded = None  # a refusal leaves it with none
            rotated = "rotated" in self.experiment.vary.cache
            await ours.worker.ask("load", limit_s, problem=asdict(gemm), rotated=rotated, seed=self.experiment.seed)
            ours.loaded = gemm
        return ours

    async def ask(self, setup: Setup, gemm: Gemm, op: str, timeouts: float = 1, **arguments: Any) -> dict[str, Any]:
        """Send a request about that problem, which may take so many times the usual limit."""
        limit_s = timeouts * self.limit_s(gemm)
        return await (await self.loaded(setup, gemm, limit_s)).worker.ask(op, limit_s, **arguments)

    async def replace_all(self, setup: Setup, variables: dict[str, str]) -> Setup:
        """End all workers, and return a setup for the same device with these further variables."""
        while self._running:
            await self._running.popitem()[1].worker.close()
        successor = replace(setup, env=tuple((dict(setup.env) | variables).items()))
        self.first.setdefault(successor, self.first[setup])
        return successor

    async def end_fresh(self) -> None:
        for setup in [setup for setup in self._running if setup.fresh]:
            await self._running.pop(setup).worker.close()
