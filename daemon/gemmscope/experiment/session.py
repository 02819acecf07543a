"""What every run needs around its trials: sensors, locks, a budget, and a recording that is stored as it grows."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import gemmscope
from gemmscope import system
from gemmscope.formats.recording_folder import SCHEMA
from gemmscope.jobs import lock
from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError, Warn
from gemmscope.model.kernel_times import KernelTimes
from gemmscope.model.recording import Batches, Choice, Count, Recording, Trial
from gemmscope.model.run_meta import DeviceInfo, RunMeta, WorkerInfo
from gemmscope.store import home
from gemmscope.store.run_file import RunWriter
from gemmscope.telemetry.sampler import Sampler
from gemmscope.telemetry.source import Device, OpenSource
from gemmscope.telemetry.sources import SOURCES

_LOOK_PERIOD_S = 0.1
_NEIGHBOUR_LOOKS = 5  # in a row, since a process of ours can stay on the driver's list for a moment after its end
T = TypeVar("T")


class Budget:
    """Seconds that run from the moment it is made. A simulated GPU brings its own clock."""

    def __init__(
        self, total_s: float, clock: Callable[[], float] = time.monotonic, whole: "Budget | None" = None
    ) -> None:
        self.total_s, self._clock, self._began_s, self._whole = total_s, clock, clock(), whole

    @property
    def spent_s(self) -> float:
        return self._clock() - self._began_s

    @property
    def left_s(self) -> float:
        return self.total_s - self.spent_s

    def grow_to(self, total_s: float) -> None:
        if self._whole:
            self._whole.total_s += total_s - self.total_s
        self.total_s = total_s

    def shared(self, problems: Sequence[T]) -> Iterator[tuple[T, "Budget"]]:
        """Yield each problem with an equal share of what is left when its turn comes."""
        for done, problem in enumerate(problems):
            yield problem, Budget(max(0.0, self.left_s) / (len(problems) - done), self._clock, self)


@dataclass(frozen=True)
class Live:
    arm: str
    spent_share: float  # of the budget
    time_us: float
    tflops: float | None
    core_mhz: float | None
    power_w: float | None


class Watcher(Protocol):
    def step(self, text: str) -> None: ...
    def live(self, state: Live) -> None: ...


class TrialResult(NamedTuple):
    """A finished trial. It gets its number when it is stored."""

    trial: Trial
    batches: Batches
    choices: Sequence[Choice] = ()
    counts: Sequence[Count] = ()
    kernel_times: KernelTimes | None = None


def first_meta(run_id: str) -> RunMeta:
    return RunMeta.from_json({"schema": SCHEMA, "run_id": run_id, "status": "running", "started_ns": now_ns()})


@dataclass
class RunSession:
    """One run's sensors, locks and recording. Enter `sampling`, `lock` the devices, and then enter `storing`."""

    watcher: Watcher
    sources: Sequence[OpenSource] = SOURCES
    run_id: str | None = None
    on_contention: Callable[[], None] | None = None  # called once another run waits, or a GPU in use has neighbours
    tolerated_processes: int = 0
    notes: list[str] = field(default_factory=list)
    workers: dict[Hashable, WorkerInfo] = field(default_factory=dict)  # by setup
    keep_telemetry: bool = True
    probe: bool = True  # whether the commands that it launches get the clock probe
    show_cause: Callable[[str], None] | None = None  # gets a comparison's line once its cause is decided
    censor: Callable[[dict[str, Any]], dict[str, Any]] = dict  # gets all metadata before it is recorded
    budget: Budget = field(init=False)  # set by those runs that have one

    def __post_init__(self) -> None:
        self._locks: dict[str, contextlib.AsyncExitStack] = {}
        self._used: dict[Hashable, tuple[DeviceInfo, str]] = {}  # by setup, with the device's package
        self._wanted = asyncio.Event()

    @contextlib.asynccontextmanager
    async def sampling(self, min_period_s: float = 0.0) -> AsyncIterator[None]:
        """Read the sensors within the block, and free all locks at its end."""
        async with Sampler(self.sources, min_period_s=min_period_s) as self.sampler, contextlib.AsyncExitStack() as end:
            self._end = end
            if self.on_contention:
                end.callback(asyncio.create_task(self._watch_contention(self.on_contention), name="contention").cancel)
            yield

    async def _watch_contention(self, tell: Callable[[], None]) -> None:
        looks = 0
        while looks < _NEIGHBOUR_LOOKS and not self._wanted.is_set():
            await asyncio.sleep(_LOOK_PERIOD_S)
            latest = (self.sampler.latest.get(str(info.device)) for info, _ in self._used.values() if info.telemetry)
            crowded = any(sample and (sample.other_processes or 0) > self.tolerated_processes for sample in latest)
            looks = looks + 1 if crowded else 0
        tell()

    async def lock(self, packages: Iterable[str]) -> None:
        """Wait for them all; in one order, so that two runs cannot block each other."""
        for package in sorted(set(packages)):

            def tell(holder: str, package: str = package) -> None:
                self.watcher.step(f"Waiting for {package}, which {holder} is measuring")

            self._locks[package] = await self._end.enter_async_context(contextlib.AsyncExitStack())
            await self._locks[package].enter_async_context(lock.hold(package, tell, self._wanted.set))

    @property
    def locked(self) -> list[str]:
        return list(self._locks)

    def uses(self, setup: Hashable, address: str, name: str | None, gpu: Device | None) -> None:
        """Record the device that a setup runs on. `gpu` holds its sensors."""
        driver, source, package = (gpu.driver, gpu.source, gpu.package) if gpu else (None, None, address)
        info = DeviceInfo(device=address, name=name, driver=driver, telemetry=source, **(gpu.ratings if gpu else {}))
        self._used[setup] = info, package

    def tell_index(self, index: int, address: str, warning: str | None) -> None:
        """Say which GPU an index stands for, before any time is spent on it."""
        self.watcher.step(warning or f"Device {index} is {address}")
        if warning or len(self.sampler.gpus) > 1:
            self.notes.append(warning or f"Device {index} is {address}.")

    async def unlock_unused(self) -> None:
        """Let other runs have the devices that no setup has turned out to use."""
        if used := {package for _, package in self._used.values()}:
            for package in self._locks.keys() - used:
                await self._locks.pop(package).aclose()

    def show_pace(self, arm: str, gpu: Device | None, call_ns: float, flop: int | None = None) -> None:
        sample = gpu and self.sampler.latest.get(gpu.address)
        sensed = (sample.core_mhz, sample.power_w) if sample else (None, None)
        spent_share = self.budget.spent_s / self.budget.total_s
        self.watcher.live(Live(arm, spent_share, call_ns / 1e3, flop and flop / call_ns / 1e3, *sensed))

    def noting(self, subject: str) -> Warn:
        """Return a function that adds a note about that subject."""
        return lambda text: self.notes.append(f"{subject}: {text}.")

    def _provenance(self) -> dict[str, Any]:
        return {
            "gemmscope": gemmscope.__version__,
            "devices": list({info.device: info for info, _ in self._used.values()}.values()),
            "workers": list(self.workers.values()),
            "notes": list(dict.fromkeys([*self.notes, *self.sampler.warnings])),
        }

    @contextlib.asynccontextmanager
    async def storing(self, **meta: Any) -> AsyncIterator[None]:
        """Store a run. A failure or an interruption ends the block, and becomes the run's status.

        Only bad input that shows before the first trial is also raised.
        """
        run_id = self.run_id or home.new_run_id()
        self.recording = Recording(meta=first_meta(run_id).updated(**self.censor(meta | self._provenance())))
        self._writer, self._disk = RunWriter(home.path_of(run_id), self.recording.meta), ThreadPoolExecutor(1, "store")
        self.sampler.drain()  # those from the wait for the device
        self.sampler.dropped = 0
        status, cause = "failed", "an internal error"
        try:
            yield
            status, cause = "done", ""
        except asyncio.CancelledError:
            status, cause = "interrupted", "it was told to stop"
        except (RunError, InputError) as error:
            cause = str(error)
            if isinstance(error, InputError) and not self.recording.trials:
                raise
        finally:
            try:
                await self.save(status=status, error=cause or None, ended_ns=now_ns())
            except RunError as error:
                self.recording.meta = self.recording.meta.updated(status="failed", error=str(error))
                self._writer.fail(str(error))
            finally:
                self._disk.shutdown()
                self._writer.close()

    async def save(self, result: TrialResult | None = None, **meta: Any) -> None:
        """Store the telemetry so far, and with it a finished trial and these changes to the metadata."""
        whole = self.recording
        whole.meta = whole.meta.updated(**self.censor(meta | self._provenance()))
        part, drained = Recording(meta=whole.meta), self.sampler.drain()
        if self.keep_telemetry:
            part.samples, part.host = drained
        if result:
            number = str(len(whole.trials))
            part.trials, part.batches = [replace(result.trial, trial=number)], {number: result.batches}
            part.choices = [replace(choice, trial=number) for choice in result.choices]
            part.counts = [replace(count, trial=number) for count in result.counts]
            part.kernel_times = {number: result.kernel_times} if result.kernel_times else {}
        whole.trials += part.trials
        whole.choices += part.choices
        whole.counts += part.counts
        whole.kernel_times |= part.kernel_times
        whole.batches |= part.batches
        whole.samples += part.samples
        whole.host += part.host
        # Shielded, so that an interruption cannot lose a trial that has finished.
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._disk, self._writer.append, part))


def run_interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """Run the coroutine so that Ctrl-C and similar signals end it cleanly."""

    async def guarded() -> T:
        task = asyncio.create_task(work, name="work")
        # Once only: a second Ctrl-C must not cut the clean-up short.
        system.on_interrupt(lambda: task.cancelling() or task.cancel())
        try:
            return await task
        except asyncio.CancelledError:
            raise RunError("interrupted") from None

    return asyncio.run(guarded())
