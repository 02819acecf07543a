"""Finds and reads a RUN, for every command that takes one."""

import os
from collections.abc import Sequence
from pathlib import Path

import gemmscope
from gemmscope.formats import recording_folder
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import Recording
from gemmscope.store import fleet_file, home, run_file
from gemmscope.workflows import traces

EXAMPLE = Path(gemmscope.__file__).parent / "example"


def locate(reference: str, warn: Warn) -> Path:
    """Return a stored run's file, a recording folder, a trace, or a folder of traces."""
    stored = home.matching(reference, warn)
    is_folder = bool(reference) and os.path.isdir(reference)  # noqa: PTH112 (Path.is_dir raises on a long name)
    if is_folder and (not stored or Path(reference, "trials.csv").exists()):
        return Path(reference)
    if os.path.isfile(reference) and not stored:  # noqa: PTH113
        return Path(reference)
    if len(stored) == 1:
        return stored[0]
    if stored:
        raise InputError(f"{reference!r} fits {len(stored)} runs, such as {stored[0].stem} and {stored[1].stem}")
    if reference == "example":
        return EXAMPLE
    if any(reference == "last" or (reference and x.stem.startswith(reference)) for x in fleet_file.paths()):
        raise InputError(f"{reference!r} is a fleet run; see `gemmscope fleet show {reference}`")
    if reference == "last":
        raise InputError(f"there are no runs in {home.home()} yet")
    raise InputError(
        f"{reference!r} is neither a recording folder, a trace nor a run in {home.home()}; see `gemmscope runs`"
    )


def is_traces(path: Path) -> bool:
    """Return whether what `locate` gave is to be read as traces."""
    if not path.is_dir():
        return path.parent != home.path_of("").parent and not run_file.is_run(path)
    return not (path / "trials.csv").exists() and traces.holds_traces(path)


def read(path: Path, warn: Warn, telemetry: traces.TraceTelemetry | None = None, side: int = 0) -> Recording:
    if is_traces(path):
        return traces.read(path, telemetry or traces.TraceTelemetry(warn), side)
    recording = _read_run(path, warn)
    if not (telemetry and telemetry.paths):
        return recording
    if not recording.kernel_times:
        raise InputError(
            f"--telemetry: goes with traces, and run {recording.meta.run_id} has none; see `gemmscope import`"
        )
    return traces.with_logs(recording, telemetry, side)


def _read_run(path: Path, warn: Warn) -> Recording:
    if not path.is_dir():
        return run_file.read(path)
    if not any((path / name).exists() for name in ("trials.csv", "batches.csv")):
        raise InputError(f"{path}: holds neither a recording's trials.csv nor a trace")
    recording = recording_folder.read(path, warn)
    recording.meta.run_id = recording.meta.run_id or path.resolve().name
    return recording


def load(reference: str, warn: Warn, telemetry: traces.TraceTelemetry | None = None, side: int = 0) -> Recording:
    return read(locate(reference, warn), warn, telemetry, side)


def load_sides(references: Sequence[str], warn: Warn, telemetry: traces.TraceTelemetry | None) -> list[Recording]:
    """Return the recordings that are to be compared. Traces get names that tell them apart."""
    paths = [locate(reference, warn) for reference in references]
    recordings = [read(path, warn, telemetry, side) for side, path in enumerate(paths)]
    return traces.named_apart(paths, recordings) if all(map(is_traces, paths)) else recordings
