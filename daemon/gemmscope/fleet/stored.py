"""`fleet show` and `runs`: read a stored fleet run, and build its result."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gemmscope.analysis.fleet.outliers import compare
from gemmscope.analysis.fleet.records import GpuResult
from gemmscope.fleet import messages
from gemmscope.fleet.tracker import OPEN
from gemmscope.model.errors import InputError, RunError, Warn
from gemmscope.model.recording import DEFAULT_MARGIN
from gemmscope.model.summary import Summary
from gemmscope.report.fleet import FleetResult
from gemmscope.store import fleet_file
from gemmscope.store.fleet_file import FleetFile


def _status(file: FleetFile) -> str:
    states = {job.state for job in file.jobs}
    return "unfinished" if states.intersection(OPEN) else "done" if "done" in states else "failed"


def _readings(file: FleetFile) -> Iterator[GpuResult]:
    devices = {(job.node, job.run_id): job.device for job in file.jobs}
    screened = file.meta["experiment"].get("vary", {}).get("kernel") == ["alternative"]
    for node, run_id, text in file.summaries():
        if (node, run_id) in devices and not isinstance(summary := messages.parse(messages.NodeSummary, text), str):
            yield from summary.readings(node, devices[node, run_id], screened)


def result(path: Path) -> FleetResult:
    with contextlib.closing(FleetFile(path)) as file:
        comparison = compare(list(_readings(file)), file.meta["experiment"].get("margin", DEFAULT_MARGIN))
        return FleetResult(file.meta["run_id"], file.meta["name"], _status(file), file.jobs, comparison)


def summaries(path: Path, node: str) -> Iterator[tuple[dict[str, Any], Summary | None]]:
    """Yield each of a node's summaries as raw JSON, and as a `Summary` if this release can parse it."""
    with contextlib.closing(FleetFile(path)) as file:
        if not (jobs := [job for job in file.jobs if job.node == node]):
            raise InputError(f"--node: {node!r} was not in the fleet run {path.stem}")
        texts = [text for *key, text in file.summaries() if any(key == [node, job.run_id] for job in jobs)]
    if not texts:
        raise RunError(f"{node} sent no summary: {jobs[0].reason or jobs[0].state}")
    adapter = TypeAdapter(Summary)
    for text in texts:
        document = json.loads(text, parse_constant=lambda _: None)
        try:
            yield document, adapter.validate_python(document)
        except ValidationError:
            yield document, None


def runs(warn: Warn) -> Iterator[dict[str, Any]]:
    for path in fleet_file.paths():
        try:
            with contextlib.closing(FleetFile(path)) as file:
                states = dict(Counter(job.state for job in file.jobs))
                head = {"run_id": path.stem, "name": file.meta["name"], "status": _status(file)}
                yield head | {"started_ns": round(file.meta["started_s"] * 1e9), "jobs": states}
        except RunError as error:
            warn(str(error))
