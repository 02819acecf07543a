"""The clock probe as a child process."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Sequence

from gemmscope.jobs.child import Child, describe_end
from gemmscope.jobs.gpus import MASKS
from gemmscope.model.clock import from_monotonic
from gemmscope.telemetry.neighbours import PROBE_NAME
from gemmscope.telemetry.sampler import Sampler
from gemmscope.telemetry.source import Device

_START_LIMIT_S = 20.0
_MOST_FAILED = 10  # failed readings in a row; only those under load count, as an idle GPU may switch its counters off
_LOADED = 0.5  # the busy share from which the GPU counts as under load


class ClockProbe:
    """Adds the clock measured on one GPU to the sampler's readings. If that fails, `fault` says why."""

    def __init__(self, gpu: Device, sampler: Sampler) -> None:
        self._gpu, self._sampler = gpu, sampler
        self.fault: str | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def start(self, libraries: Sequence[str] = ()) -> None:
        """Start the probe, and wait until it reads or fails. `libraries` are HIP runtimes to try first."""
        self.fault, stamps = None, asyncio.Event()
        if (partition := self._gpu.ratings.get("partition")) is not None:
            self.fault = f"the GPU is partitioned ({partition})"
            return
        self._task = asyncio.create_task(self._run(libraries, stamps), name="clock probe")
        self._task.add_done_callback(lambda _: stamps.set())
        await stamps.wait()

    async def ended(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    async def stop(self, fault: str | None = None) -> None:
        if self._task:
            self.fault = self.fault or fault
            self._task.cancel()
        await self.ended()

    async def _run(self, libraries: Sequence[str], stamps: asyncio.Event) -> None:
        address, pids = self._gpu.address, set[int]()
        argv = [sys.executable, "-P", "-m", "gemmscope.worker.probe", PROBE_NAME, str(self._gpu.vendor), address]
        # Drop the visibility masks: the command may set its own, and the address is enough to select the GPU.
        env = {name: value for name, value in os.environ.items() if name not in MASKS}
        async with contextlib.AsyncExitStack() as end:
            try:
                async with self._sampler.own_worker(address, pids), asyncio.timeout(_START_LIMIT_S):
                    child = await Child.start([*argv, *libraries], env=env | {"OPENBLAS_NUM_THREADS": "1"})
                    end.push_async_callback(child.end)
                    pids.add(child.pid)
                    await self._reading(child)
                stamps.set()
                await self._follow(child)
            except TimeoutError:
                self.fault = f"it did not start within {_START_LIMIT_S:.0f} s"
            except OSError as error:
                self.fault = str(error)

    @staticmethod
    async def _reading(child: Child) -> tuple[int, float | None]:
        assert child.stdout
        while line := await child.stdout.readline():
            with contextlib.suppress(ValueError, TypeError, KeyError):  # a driver may print too
                reading = json.loads(line)
                if "error" in reading:
                    raise OSError(reading["error"])
                return reading["t_ns"], reading["mhz"]
        raise OSError(" ".join(f"it {describe_end(await child.wait(2, 2))}{child.tail}".split()))

    async def _follow(self, child: Child) -> None:
        address, failed = self._gpu.address, 0
        while failed < _MOST_FAILED:
            t_ns, mhz = await self._reading(child)
            latest = self._sampler.latest.get(address)
            if mhz:
                self._sampler.add_chip_clock(address, from_monotonic(t_ns), mhz)
            failed = 0 if mhz else failed + (((latest and latest.busy_share) or 0.0) >= _LOADED)
        self.fault = "its stamps failed their check, so this GPU's counter is no clock"
