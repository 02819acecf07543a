"""`import`: logs and timings that somebody already has become a stored run."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gemmscope
from gemmscope.experiment.session import first_meta
from gemmscope.experiment.spec import values
from gemmscope.external import timings
from gemmscope.external.importing import by_table, by_times, gpu_logs
from gemmscope.external.importing.gpu_logs import MonitorLog
from gemmscope.formats.recording_folder import notice_lookalikes
from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError, Warn, bad_input
from gemmscope.model.recording import Recording, Trial
from gemmscope.store import home
from gemmscope.store.run_file import RunWriter
from gemmscope.workflows import traces
from gemmscope.workflows.flags import shape_notes

_UNSEEN = "A log does not show other processes on the GPU, so they are not excluded."
_NO_SHAPE = "Give --shape: a lower clock costs time only as far as the GEMM is compute-bound, which its shape shows."


@dataclass(frozen=True)
class ImportRequest:
    logs: Sequence[Path]
    timings: Path | None = None
    times: Sequence[str] = ()
    arms: Sequence[str] = ()
    devices: Sequence[str] = ()
    timezone: str | None = None
    shape: str | None = None
    dtype: str | None = None
    name: str | None = None
    stretches: Sequence[int] = ()


def _problem(request: ImportRequest) -> dict[str, Any]:
    with bad_input("--shape", ValueError):
        sizes = timings.shape(request.shape) if request.shape else {}
    with bad_input("--dtype", ValueError):
        return sizes | ({"dtype": values.dtype(request.dtype)} if request.dtype else {})


def _with_usual_type(trial: Trial) -> Trial:
    with contextlib.suppress(ValueError):  # somebody else's GEMM may have a type that we cannot run
        return replace(trial, dtype=values.dtype(trial.dtype))
    return trial


def _devices(recording: Recording, logs: Sequence[MonitorLog]) -> list[dict[str, Any]]:
    formats = ", ".join(dict.fromkeys(log.format for log in logs))
    names = {trial.device: trial.device_name for trial in recording.trials}
    return [
        {"device": device, "name": name, "driver": None, "telemetry": formats, **gpu_logs.ratings(logs, device, name)}
        for device, name in names.items()
    ]


def _of_traces(request: ImportRequest, sides: Sequence[Path], telemetry: traces.TraceTelemetry) -> Recording:
    others = {"timings": request.timings, "time": request.times, "stretch": request.stretches}
    if unfit := [flag for flag, x in (others | {"shape": request.shape, "dtype": request.dtype}).items() if x]:
        raise InputError(f"--{unfit[0]}: cannot be used with traces, which have their own times and shapes")
    if request.arms and not (len(set(filter(str.strip, request.arms))) == len(request.arms) == len(sides)):
        raise InputError(f"--arm: give each of the {len(sides)} traces or folders a name of its own, in their order")
    if len(request.devices) > 1:
        raise InputError("--device: with traces, give it once")
    each = traces.named_apart(sides, [traces.read(path, telemetry, side) for side, path in enumerate(sides)])
    recording = traces.as_one([*map(traces.renamed, each, request.arms)] or each)
    own = {"run_id": (run_id := home.new_run_id()), "name": request.name or "import", "status": "done"}
    recording.meta = first_meta(run_id).updated(**recording.meta.to_json() | own, gemmscope=gemmscope.__version__)
    return recording


def join(request: ImportRequest, warn: Warn, history_folder: Callable[[], Path] = home.home) -> Recording:
    if sides := [path for path in request.logs if traces.holds_traces(path)]:
        paths, device = [path for path in request.logs if path not in sides], next(iter(request.devices), None)
        return _of_traces(request, sides, traces.TraceTelemetry(warn, paths, request.timezone, device, history_folder))
    if bool(request.timings) == bool(request.times):
        raise InputError("give either --timings with a table of timed runs, or a --time for each log")
    if request.timings and (request.arms or len(request.devices) > 1):
        raise InputError("with --timings, the table names the arms, and their devices if there are several")
    if request.timings and request.stretches:
        raise InputError("--stretch goes with --time; with --timings, the table says when each run was")
    problem = _problem(request)
    logs = [gpu_logs.read(path, warn, request.timezone) for path in request.logs]
    if request.timings:
        recording = by_table.join(logs, request.timings, next(iter(request.devices), None), request.timezone, warn)
    else:
        recording = by_times.join(logs, request.times, request.arms, request.devices, request.stretches)
        notice_lookalikes("--arm", recording.trials, warn)
    recording.trials = [replace(_with_usual_type(trial), **problem) for trial in recording.trials]
    arms = list(dict.fromkeys(trial.arm for trial in recording.trials))
    notes = [*(note for log in logs for note in log.notes), *recording.meta.notes]
    if all(sample.other_processes is None for sample in recording.samples):
        notes.append(_UNSEEN)
    notes += shape_notes([request.shape or ""])
    if any(trial.timing and not trial.problem.flop for trial in recording.trials):
        notes.append(_NO_SHAPE)
    own = {"name": request.name or "import", "baseline": arms[0], "arms": arms, "gemmscope": gemmscope.__version__}
    last = {"devices": _devices(recording, logs), "notes": list(dict.fromkeys(map(legible, notes))), "status": "done"}
    recording.meta = first_meta(home.new_run_id()).updated(**own | recording.meta.to_json() | last)
    return recording


def store(recording: Recording) -> None:
    running = recording.meta.updated(status="running")
    with contextlib.closing(RunWriter(home.path_of(recording.meta.run_id), running)) as writer:
        writer.append(recording)
