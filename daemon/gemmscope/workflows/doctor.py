"""`doctor`: what can be measured on this machine, found by trying it."""

import asyncio
import os
import platform
import re
from collections.abc import Awaitable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gemmscope
from gemmscope import system
from gemmscope.analysis.doctor.checks import diagnose
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import from_flags
from gemmscope.experiment.targets.worker_pool import NoPythonError, WorkerPool
from gemmscope.jobs import gpus
from gemmscope.model.checkup import AFTER, CLOSED, IDLE, NORMAL, ZEROS, Checkup, Diagnosis, Phase
from gemmscope.model.clock import now_ns
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import Batch, as_dict
from gemmscope.store import home
from gemmscope.telemetry.amd.sensors import AFTER_WAKE_S
from gemmscope.telemetry.examination import Examination, FieldReport
from gemmscope.telemetry.sampler import Sampler
from gemmscope.telemetry.source import Device
from gemmscope.workflows.kernels import LISTING_TIMEOUTS

BUNDLE_SCHEMA = 2
# Any GPU can run it, and on any it is bound by the core clock.
_LOAD = {"m": 4096, "n": 4096, "k": 4096, "dtype": "fp16", "trans_a": "T"}
_PHASES_S = {CLOSED: 0.2, IDLE: 1.5, ZEROS: 2.0, NORMAL: 3.0, AFTER: 1.3}
_DEVICE_NODES = ("nvidiactl", "nvidia[0-9]*", "nvidia-uvm", "kfd", "dri/renderD*")
_FOLDERS = re.compile(r"\S*/(.*/)?", re.DOTALL)  # from the first path to the last, since one may hold spaces


def check_permissions(dev: Path = Path("/dev")) -> Diagnosis:
    nodes = sorted(node for pattern in _DEVICE_NODES for node in dev.glob(pattern))
    if not nodes:
        remedy = "Load the GPU's driver. In a container, pass --gpus all, or --device /dev/kfd --device /dev/dri."
        return Diagnosis("permissions", False, f"there are no GPU device files in {dev}", remedy)
    if not (closed := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]):
        return Diagnosis("permissions", True, "the GPU device files are open to this user")
    groups = ",".join(sorted(set(map(system.group_name, closed))))
    remedy = f"Join the group that owns them, and log in again: sudo usermod -aG {groups} $USER"
    return Diagnosis("permissions", False, f"this user cannot open {', '.join(map(str, closed))}", remedy)


def check_store() -> Diagnosis:
    folder = home.home().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Diagnosis("store", True, f"runs are kept in {folder}")
    return Diagnosis("store", False, f"{folder} cannot be written", "Set GEMMSCOPE_HOME to a folder of yours.")


@dataclass
class GpuReport:
    device: str
    name: str | None
    driver: str | None
    source: str
    remarks: list[str]
    under_load: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    fields: list[FieldReport] = field(default_factory=list)
    checks: list[Diagnosis] = field(default_factory=list)


@dataclass
class DoctorReport:
    checks: list[Diagnosis]
    gpus: list[GpuReport] = field(default_factory=list)


async def _phase(examination: Examination, work: Awaitable[dict[str, Any] | None]) -> Phase:
    examination.closely = True
    start_ns, reply = now_ns(), await work
    examination.closely = False
    return Phase(start_ns, now_ns(), examination.listed, [Batch(*row) for row in reply["batches"]] if reply else [])


async def _under_load(
    session: RunSession, report: GpuReport, settings: dict[str, Any], examination: Examination, seen: Checkup
) -> Diagnosis:
    """Take the GPU through the phases, and return the worker's line."""
    experiment = from_flags({"problem": _LOAD, "vary": {}, "device": report.device, **settings})
    (arm,) = plan.arms(experiment)

    async def rest(name: str) -> None:
        seen.phases[name] = await _phase(examination, asyncio.sleep(_PHASES_S[name]))

    async with WorkerPool(session, experiment).running() as pool:
        ask = partial(pool.ask, arm.setup, experiment.problem[0].gemm, timeouts=LISTING_TIMEOUTS)
        sampler, worker = session.sampler, pool.first[arm.setup]
        session.watcher.step(f"Trying the kernels, stamps and sensors of {report.device}")
        slept = any(not (x.power_w or x.temp_c or x.core_mhz) for x in sampler.drain()[0])
        await rest(CLOSED)
        await pool.opened(arm.setup)
        if slept and worker.gpu and worker.gpu.may_sleep and not sampler.latest[report.device].core_mhz:
            session.watcher.step(f"Waiting {AFTER_WAKE_S:.0f} s, since a card that has just woken gives no clock")
            await asyncio.sleep(AFTER_WAKE_S)
        await rest(IDLE)
        seen.kernels, seen.remote = (await ask("kernels"))["kernels"], worker.remote
        for data in (ZEROS, NORMAL):
            await ask("prepare", levels=arm.levels | {"data": data}, checks=[])
            examination.restart()
            seen.phases[data] = await _phase(examination, ask("trial", seconds=_PHASES_S[data], pause_s=0))
        report.fields = examination.fields()
        await rest(AFTER)
        seen.faults, seen.samples = await ask("faults"), sampler.drain()[0]
    report.under_load, report.versions = True, session.workers[arm.setup].versions or {}
    report.remarks += sampler.warnings
    return Diagnosis("worker", True, f"{worker.python}, with PyTorch {report.versions.get('torch')}")


async def _examine(session: RunSession, gpu: Device, settings: dict[str, Any]) -> tuple[GpuReport, dict[str, Any]]:
    """Return the GPU's report, and its part of the bundle."""
    report = GpuReport(gpu.address, gpu.name, gpu.driver, gpu.source, [*gpu.remarks])
    examination, seen = Examination(gpu.address), Checkup(gpu.vendor, gpu.ratings)
    watched = [examination.watching(source) for source in session.sources]
    try:
        worker = await _under_load(RunSession(session.watcher, watched), report, settings, examination, seen)
    except (InputError, RunError) as error:
        worker = Diagnosis("worker", False, str(error), "Check --python, --launcher and any *_VISIBLE_DEVICES.")
        if isinstance(error, NoPythonError):
            worker = Diagnosis("worker", False, error.cause, error.remedy)
        examination.restart()
        async with Sampler(watched) as sampler:
            seen.phases = {IDLE: await _phase(examination, asyncio.sleep(_PHASES_S[IDLE]))}
        seen.samples, report.fields = sampler.drain()[0], examination.fields()
        report.remarks += sampler.warnings
    report.checks = [worker, *diagnose(seen)]
    return report, _bundled(report, seen) | {
        "raw": examination.raw_since(min(x.start_ns for x in seen.phases.values()))
    }


def _without_suffix(release: str) -> str:
    return release.partition("-")[0]  # a kernel's is free text


def _bundled(report: GpuReport, seen: Checkup) -> dict[str, Any]:
    """Return one GPU's part of the bundle, without sentences and folders, which can hold a user's name."""
    facts = {key: value for key, value in asdict(report).items() if key != "remarks"} | as_dict(seen)
    return facts | {
        "driver": report.driver and _without_suffix(report.driver),
        "checks": {check.check: check.ok for check in report.checks},
        "phases": {name: as_dict(phase) for name, phase in seen.phases.items()},
        "samples": [{name: value for name, value in as_dict(x).items() if value is not None} for x in seen.samples],
        "faults": {feature: _FOLDERS.sub("", text) for feature, text in seen.faults.items()},
    }


async def doctor(session: RunSession, settings: dict[str, Any]) -> tuple[DoctorReport, dict[str, Any]]:
    """Return the report, and the bundle."""
    from_flags({"problem": _LOAD, **settings})  # a wrong flag is bad input, and no finding
    async with Sampler(session.sources) as sampler:
        sensed = sampler.gpus
    report = DoctorReport([check_store()])
    if not sensed and not gpus.vendors():
        remedy = "`gemmscope run` measures the CPU here. In a container, pass it the GPU's device files."
        report.checks.append(Diagnosis("sensors", None, "this machine has no GPU", remedy))
    elif system.HAS_DEVICE_FILES:
        report.checks.append(check_permissions())
    if not sensed and gpus.vendors():
        detail = " ".join(["there is a GPU, but none of its sensors answer.", *sampler.warnings])
        report.checks.append(Diagnosis("sensors", False, detail, "Load its driver; in a container, do not mask /sys."))
    bundled = []
    for gpu in sensed:
        examined, readings = await _examine(session, gpu, settings)
        report.gpus.append(examined)
        bundled.append(readings)
    linux = _without_suffix(platform.release()) if platform.system() == "Linux" else None
    return report, {"schema": BUNDLE_SCHEMA, "gemmscope": gemmscope.__version__, "linux": linux, "gpus": bundled}
