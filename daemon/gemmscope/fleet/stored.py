"""`fleet show` and `runs`: a stored fleet run as its result."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gemmscope.analysis.fleet.compare import compare
from gemmscope.analysis.fleet.records import Reading
from gemmscope.fleet import messages
from gemmscope.fleet.tracker import OPEN
from gemmscope.model.errors import RunError, Warn
from gemmscope.model.recording import DEFAULT_MARGIN
from gemmscope.report.fleet import Result
from gemmscope.store import fleet_file
from gemmscope.store.fleet_file import FleetFile


def _status(file: FleetFile) -> str:
    return "unfinished" if any(job.state in OPEN for job in file.jobs) else "done"


def _readings(file: FleetFile) -> Iterator[Reading]:
    devices = {(job.node, job.run_id): job.device for job in file.jobs}
    screened = file.meta["experiment"].get("vary", {}).get("kernel") == ["alternative"]
    for node, run_id, text in file.summaries():
        if (node, run_id) in devices and not isinstance(summary := messages.parse(messages.Summary, text), str):
            yield from summary.readings(node, devices[node, run_id], screened)


def result(path: Path) -> Result:
    with contextlib.closing(FleetFile(path)) as file:
        comparison = compare(list(_readings(file)), file.meta["experiment"].get("margin", DEFAULT_MARGIN))
        return Result(file.meta["run_id"], file.meta["name"], _status(file), file.jobs, comparison)


def runs(warn: Warn) -> Iterator[dict[str, Any]]:
    for path in fleet_file.paths():
        try:
            with contextlib.closing(FleetFile(path)) as file:
                states = dict(Counter(job.state for job in file.jobs))
                yield {"run_id": path.stem, "name": file.meta["name"], "status": _status(file), "jobs": states}
        except RunError as error:
            warn(str(error))
