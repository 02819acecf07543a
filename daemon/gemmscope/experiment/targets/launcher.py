"""Launches commands one at a time, with the sensors running and their GPU held."""

import asyncio
import contextlib
import os
import re
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import gemmscope
from gemmscope import system
from gemmscope.analysis.measure.busy import busy_window
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.targets.tracing import Tracing
from gemmscope.jobs import command, guard, library_logs, lock
from gemmscope.jobs.command import Echo, Ended
from gemmscope.jobs.gpus import by_runtime, index_warning
from gemmscope.jobs.probe import ClockProbe
from gemmscope.jobs.setup import scrubbed
from gemmscope.model.errors import InputError
from gemmscope.model.recording import CPU
from gemmscope.model.run_meta import WorkerInfo
from gemmscope.telemetry.neighbours import OwnProgram
from gemmscope.telemetry.source import Device, device_at
from gemmscope.worker import environment
from gemmscope.worker.regions import FOLDER_VARIABLE

_SAMPLE_PERIOD_S = 0.04  # a command may run for hours, on many GPUs
_SAVE_PERIOD_S = 5.0
_FIRST_LOOK_S, _LAST_LOOK_S = 0.02, 5.0
_PROBE_LOOK_S = 0.2
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|ALLOC_FAILED", re.IGNORECASE)
_TORCH = re.compile(r"torch_python")
# In place of a link, for which Windows asks a privilege.
_FORWARDER = """import importlib.util, sys
spec = importlib.util.spec_from_file_location(__name__, {!a})
package = sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
"""


@dataclass(frozen=True)
class Watching:
    """What is done to one launch besides running it."""

    logs: bool = False
    echo: Echo | None = None
    for_s: float | None = None
    keep_if_cancelled: bool = False
    tracing: Tracing | None = None


@dataclass(frozen=True)
class Launched:
    ended: Ended
    folder: Path  # the libraries' logs and the regions; gone once the launch's block is left
    output: Path
    device: str
    device_name: str | None
    crowded_out: bool = False  # it ran out of the GPU's memory beside the probe, which has now ended


def _loaded(pid: int) -> set[Path]:
    return {path for each in system.process_tree(pid) for path in environment.loaded_libraries(each)}


def _has_torch(pid: int) -> bool:
    return any(environment.loaded_libraries(each, _TORCH) for each in system.process_tree(pid))


def chosen_gpus(device: str, gpus: Sequence[Device]) -> Sequence[Device]:
    if device in ("auto", CPU):
        return gpus if device == "auto" else []
    by_address = sorted(gpus, key=lambda gpu: gpu.address)
    chosen = by_address[int(device) :][:1] if device.isdigit() else [x for x in [device_at(device, gpus)] if x]
    if not chosen:
        known = ", ".join(f"{index} ({gpu.address})" for index, gpu in enumerate(by_address)) or "none"
        raise InputError(f"device: there are no sensors for GPU {device}; GPUs with sensors: {known}")
    return chosen


class Launcher:
    def __init__(self, session: RunSession) -> None:
        self.session, self._may_probe = session, session.probe
        self._probes: dict[str, ClockProbe] = {}  # by address
        self._runtimes_tried: dict[str, list[str]] = {}
        self.libraries: dict[str, set[Path]] = {}  # by setup, as seen in its first launch
        self.with_torch: set[str] = set()  # likewise
        self._last_gpu: dict[str, Device] = {}

    @contextlib.asynccontextmanager
    async def running(self, device: str, **meta: Any) -> AsyncIterator[Self]:
        """Start the sensors, lock the GPUs that `device` allows, and store a run with this metadata."""
        session = self.session
        async with session.sampling(_SAMPLE_PERIOD_S):
            self._gpus = chosen_gpus(device, session.sampler.gpus)
            if device.isdigit():
                index, address, order = int(device), self._gpus[0].address, by_runtime(session.sampler.gpus, os.environ)
                others = "`run` and the command itself number GPUs as CUDA or HIP does"
                warning = index_warning(index, address, order, others) if len(session.sampler.gpus) > 1 else None
                session.tell_index(index, address, warning)
            # Which GPU a command takes shows only once it runs, so all are held until then.
            await session.lock([gpu.package for gpu in self._gpus] or [CPU])
            if not self._gpus:
                session.notes.append("No GPU's sensors were read, so clock, power and other processes are unknown.")
            with guard.guarded_folder() as (self._folder, self._guard):
                async with session.storing(**meta), contextlib.AsyncExitStack() as end:
                    end.push_async_callback(self._stop_probes)
                    if len(self._gpus) == 1:  # of several, only one that the command uses may be opened
                        await self._probe(self._gpus[0])
                    yield self

    async def _probe(self, gpu: Device) -> None:
        """Start its clock probe. One that gave up is tried again only once a command has shown its HIP runtime."""
        loaded = sorted(
            {str(x) for own in self.libraries.values() for x in own if environment.library_name(x.name) == "amdhip"}
        )
        if self._may_probe and gpu.vendor and self._runtimes_tried.get(gpu.address) != loaded:
            self._runtimes_tried[gpu.address] = loaded
            probe = self._probes.setdefault(gpu.address, ClockProbe(gpu, self.session.sampler))
            if not probe.running:
                await probe.start(loaded)

    async def _probe_when_used(self, program: OwnProgram) -> None:
        while True:
            await asyncio.sleep(_PROBE_LOOK_S)
            used = [x for x in self._gpus if x.address in program.opened and self._busy_share([x]) != 0]
            if used and not any(probe.running for probe in self._probes.values()):
                await self._probe(used[0])

    async def _stop_probes(self, fault: str | None = None) -> None:
        for address, probe in self._probes.items():
            await probe.stop(fault)
            if probe.fault:
                self.session.notes.append(f"The clock probe was turned off on {address}: {probe.fault}.")

    def _busy_share(self, gpus: Sequence[Device]) -> float | None:
        latest = filter(None, (self.session.sampler.latest.get(gpu.address) for gpu in gpus))
        return max((x.busy_share for x in latest if x.busy_share is not None), default=None)

    def _environment(self, env: Mapping[str, str | None], folder: Path, logs: bool) -> dict[str, str]:
        # So that `import gemmscope` works in any Python, and finds this very release.
        (package := folder / "python/gemmscope").mkdir(parents=True)
        (package / "__init__.py").write_text(_FORWARDER.format(gemmscope.__file__), "ascii")
        given = {**system.PROGRAM_DEFAULTS, **os.environ, **env}
        variables = {name: value for name, value in given.items() if value is not None}
        variables |= {
            FOLDER_VARIABLE: str(folder),
            "PYTHONPATH": os.pathsep.join(filter(None, (variables.get("PYTHONPATH"), str(folder / "python")))),
            lock.HELD_VARIABLE: " ".join([*lock.inherited(), *self.session.locked]),
        }
        return library_logs.switched_on(variables, folder) if logs else variables

    async def _look_at_libraries(self, pid: int, setup: str) -> None:
        wait_s = _FIRST_LOOK_S
        while wait_s < _LAST_LOOK_S:
            await asyncio.sleep(wait_s)
            self.libraries[setup] |= await asyncio.to_thread(_loaded, pid)
            self.session.workers[setup].libraries = sorted(path.name for path in self.libraries[setup])
            if setup not in self.with_torch and await asyncio.to_thread(_has_torch, pid):
                self.with_torch.add(setup)
            wait_s *= 1.25

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_PERIOD_S)
            await self.session.save()

    def _gpu(self, setup: str, ended: Ended, opened: set[str], first_sample: int) -> Device | None:
        """Return the GPU that the command kept busiest; of those that it opened, if the driver tells."""
        samples, busy_ns = self.session.recording.samples[first_sample:], {}
        for gpu in [gpu for gpu in self._gpus if gpu.address in opened] or self._gpus:
            own = [sample for sample in samples if sample.device == gpu.address]
            window = busy_window(own, ended.start_ns, ended.end_ns) or (0, 0)
            # A GPU that was busy from the first moment is somebody else's.
            if gpu.address in opened or (window[1] and not own[0].other_processes):
                busy_ns[gpu.address] = window[1] - window[0]
        if sum(map(bool, busy_ns.values())) > 1 and setup not in self._last_gpu:
            self.session.notes.append(
                "Several GPUs were busy, and only the busiest is judged; --device chooses another."
            )
        if busy_ns and (busiest := device_at(max(busy_ns, key=busy_ns.__getitem__), self._gpus)):
            # Of GPUs that are about as busy, the first choice stands.
            kept = self._last_gpu.get(setup)
            if not kept or 2 * busy_ns.get(kept.address, 0) < busy_ns[busiest.address]:
                self._last_gpu[setup] = busiest
                self.session.uses(setup, busiest.address, busiest.name, busiest)
        return self._last_gpu.get(setup) or next(iter(self._gpus), None)

    @contextlib.asynccontextmanager
    async def launch(
        self,
        setup: str,
        argv: Sequence[str],
        env: Mapping[str, str | None],
        limit_s: float | None,
        how: Watching = Watching(),
    ) -> AsyncIterator[Launched]:
        """Run it to its end. `setup` names launches that are alike; a variable that is None is unset."""
        if setup in self._last_gpu:
            await self._probe(self._last_gpu[setup])
        first_sample, tasks = len(self.session.recording.samples), [asyncio.create_task(self._keep_saving())]

        def busy_share() -> float | None:
            return self._busy_share([gpu for gpu in self._gpus if gpu.address in program.opened] or self._gpus)

        def started(pid: int) -> None:
            program.session = pid
            self._guard(pid)
            if how.tracing:
                tasks.append(asyncio.create_task(how.tracing.follow(busy_share, output)))
            if setup not in self.libraries:
                self.libraries[setup] = set()
                self.session.workers[setup] = WorkerInfo(
                    setup=setup, libraries=[], environment=environment.relevant_variables()
                )
                tasks.append(asyncio.create_task(self._look_at_libraries(pid, setup)))
                tasks.append(asyncio.create_task(self._probe_when_used(program)))

        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as name:
            folder, shown = Path(name), library_logs.without_ours if how.logs or how.tracing else bytes
            try:
                variables, output = self._environment(env, folder, how.logs), folder / "output"
                variables = how.tracing.install(folder, variables) if how.tracing else variables
                async with self.session.sampler.own_program() as program:
                    ended = await command.run(
                        argv, variables, output, limit_s, started, shown, how.echo, how.for_s, how.keep_if_cancelled
                    )
            finally:
                self._guard(0)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            ended = replace(ended, tail=scrubbed(ended.tail, argv, variables))
            await self.session.save()
            gpu, crowded_out = self._gpu(setup, ended, program.opened, first_sample), await self._make_room(ended)
            yield Launched(ended, folder, output, gpu.address if gpu else CPU, gpu.name if gpu else None, crowded_out)

    async def _make_room(self, ended: Ended) -> bool:
        """End the probes for good if the memory that they hold may have made that launch fail, and say if so."""
        if not (ended.failure and _OUT_OF_MEMORY.search(ended.tail) and any(x.running for x in self._probes.values())):
            return False
        self._may_probe = False
        await self._stop_probes("a launch ran out of memory beside it; --no-probe leaves it out")
        return True
