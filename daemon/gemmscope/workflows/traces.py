"""Traces where a RUN is wanted, and the telemetry for them: the user's logs, or else the service's history."""

import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from gemmscope.analysis.measure.limiters import COUNTED
from gemmscope.analysis.thresholds import LIMITER_SHARE
from gemmscope.external import timestamps, traces
from gemmscope.external.importing import by_traces, gpu_logs
from gemmscope.external.importing.gpu_logs import LoggedGpu, MonitorLog
from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError, RunError, Warn
from gemmscope.model.recording import Recording, Sample, group_by
from gemmscope.store import background, home

_SUFFIXES = re.compile(r"(?<=.)(\.pt\.trace)?\.(json|sqlite|db|csv)(\.gz)?$")
_SERVICE = "the service's history"


@dataclass(frozen=True)
class TraceTelemetry:
    """Where the telemetry for traces comes from."""

    warn: Warn
    paths: Sequence[Path] = ()
    timezone: str | None = None
    device: str | None = None
    history_folder: Callable[[], Path] = home.home

    @cached_property
    def logs(self) -> list[MonitorLog]:
        timestamps.zone_named(self.timezone)
        logs = [gpu_logs.read(path, self.warn, self.timezone) for path in self.paths]
        if undated := [log.path for log in logs if not log.dated]:
            raise InputError(f"--telemetry: {undated[0]}: has no dates and times, so it cannot be matched to a trace")
        if self.device and logs:
            gpu_logs.asked_for(self.device, [gpu for log in logs for gpu in log.gpus])
        return logs


def holds_traces(path: Path) -> bool:
    return bool(traces.traces_in(path)) if os.path.isdir(path) else traces.is_trace(path)  # noqa: PTH112


def _current(sample: Sample) -> Sample:
    """Leave out limiter counters that the flags contradict. The service reads them seldom, so they can be stale."""
    flags = sample.limiters
    shares = {name: getattr(sample, column) for name, column in COUNTED.items()}
    if flags is None or all(x is None or (name in flags) == (x >= LIMITER_SHARE) for name, x in shares.items()):
        return sample
    return replace(sample, power_limited_share=None, thermal_limited_share=None)


def _history(recording: Recording, folder: Path, warn: Warn) -> list[LoggedGpu]:
    spans = {(x.start_ns, x.end_ns) for x in recording.trials}
    if not (folder / background.FILE).exists():
        return []
    try:
        with background.reading(folder, warn) as store:
            around_ns = by_traces.AROUND_NS
            samples = {x for first, last in spans for x in store.between(first - around_ns, last + around_ns)}
    except RunError as error:  # nobody asked for it, so the traces are compared without
        warn(f"{_SERVICE} cannot be read: {error}")
        return []
    by_device = group_by(attrgetter("device"), sorted(map(_current, samples), key=attrgetter("t_ns")))
    return [LoggedGpu(device, None, own) for device, own in by_device.items()]


def _noted(recording: Recording, notes: Sequence[str]) -> Recording:
    recording.meta = recording.meta.updated(notes=[*recording.meta.notes, *map(legible, notes)])
    return recording


def with_logs(recording: Recording, telemetry: TraceTelemetry, side: int = 0) -> Recording:
    """Add the user's logs. Where several cover a trace, each side has the one that was given in its place."""
    logs = telemetry.logs[side:] + telemetry.logs[:side]
    recording, reasons = by_traces.with_telemetry(recording, {str(x.path): x.gpus for x in logs}, telemetry.device)
    arm = recording.trials[0].arm
    notes = [note for log in logs for note in log.notes if "no core clock" in note]
    return _noted(recording, [*notes, *(f"A trace of {arm} has no telemetry: {why}." for why in reasons[:1])])


def read(path: Path, telemetry: TraceTelemetry, side: int = 0) -> Recording:
    """Return a trace, or a folder of traces of one program, as a recording with one arm."""
    read = [traces.read_trace(file) for file in (traces.traces_in(path) if path.is_dir() else [path])]
    arm = legible(path.resolve().name if path.is_dir() else _SUFFIXES.sub("", path.name)) or "trace"
    recording = by_traces.recording_of(arm, read)
    if telemetry.paths:
        return with_logs(recording, telemetry, side)
    # At the same moment, this machine's GPUs did something else than another's.
    here = socket.gethostname().partition(".")[0]
    if any(not trace.is_unix_time or (trace.host or here).partition(".")[0] != here for trace in read):
        return recording
    gpus = _history(recording, telemetry.history_folder(), telemetry.warn)
    recording, reasons = by_traces.with_telemetry(recording, {_SERVICE: gpus}, telemetry.device)
    if recording.samples:
        return _noted(recording, [f"The telemetry is from {_SERVICE}, so the traces are taken to be this machine's."])
    return _noted(recording, [f"{arm} has no telemetry: {why}." for why in reasons[:1] if gpus])


def renamed(recording: Recording, name: str) -> Recording:
    trials = [replace(trial, arm=name) for trial in recording.trials]
    return replace(recording, trials=trials, meta=recording.meta.updated(run_id=name))


def named_apart(paths: Sequence[Path], recordings: Sequence[Recording]) -> list[Recording]:
    """Return the recordings named after their files, or after their folders if only those differ."""
    own = [recording.trials[0].arm for recording in recordings]
    folders = [legible(path.resolve().parent.name) for path in paths]
    names = next((x for x in (own, folders) if len(set(x)) == len(x) and all(x)), own)
    return [renamed(*entry) for entry in zip(recordings, names, strict=True)]


def as_one(recordings: Sequence[Recording]) -> Recording:
    """Return the sides as the arms of one recording, with the first as its baseline."""
    for recording in recordings:
        arms = {trial.arm for trial in recording.trials}
        if len(arms) != 1 or any(trial.trial not in recording.kernel_times for trial in recording.trials):
            raise InputError(
                f"run {recording.meta.run_id} is not the traces of one program; `gemmscope diff` takes any"
            )
    names = [recording.trials[0].arm for recording in recordings]
    if len(set(names)) < len(names):
        names = [f"{name} ({at})" for at, name in enumerate(names, 1)]
    return by_traces.joined(recordings, names)
