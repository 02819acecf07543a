"""The client side of the commands that talk to a running service."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gemmscope.experiment.spec.file import from_file
from gemmscope.formats.table import write_table
from gemmscope.model.errors import InputError, RunError, Warn, bad_input
from gemmscope.model.recording import Sample, as_table
from gemmscope.report.service import doing
from gemmscope.service.channel import ask
from gemmscope.store import background, home

_POLL_S = 0.25
_RESTART_S = 30.0


def submit(reference: str) -> str:
    """Queue an experiment file, or else the experiment of that name in the service's config. Return the run id."""
    request: object = reference
    if os.path.exists(reference) or "/" in reference or reference.endswith((".yaml", ".yml")):  # noqa: PTH110
        request = from_file(Path(reference)).model_dump(mode="json", exclude_unset=True)
    return str(ask("submit", experiment=request)["run_id"])


def wait(run_id: str, tell: Callable[[str], None]) -> dict[str, Any]:
    """Return the job's outcome, even across a restart of the service."""
    told, heard_s = "", time.monotonic()
    while True:
        try:
            answer, heard_s = ask("outcome", run_id=run_id), time.monotonic()
        except RunError:
            if time.monotonic() - heard_s > _RESTART_S:
                raise
        else:
            if answer["outcome"]:
                return dict(answer["outcome"])
            if not answer["job"]:
                raise RunError(f"the service no longer knows run {run_id}")
            if (text := doing(answer["job"])) != told:
                tell(told := text)
        time.sleep(_POLL_S)


def find_history() -> tuple[Path, bool]:
    """Return the service's home and whether it is running. Flush a running service; otherwise use our own home."""
    folder, running = home.home(), False
    with contextlib.suppress(RunError):
        folder, running = Path(ask("status")["home"]), True
        ask("flush")
    return folder, running


def history_folder() -> Path:
    return find_history()[0]


def warn_of_damage(from_ns: int, to_ns: int, warn: Warn) -> None:
    """Warn of the damaged chunks that the service had to leave out of its summary of the interval."""
    with contextlib.suppress(RunError, OSError), background.reading(Path(ask("status")["home"]), warn) as store:
        store.check_between(from_ns, to_ns)


def export_samples(from_ns: int, to_ns: int, path: Path, warn: Warn) -> int:
    """Write the background samples, and return their count."""
    folder = history_folder()
    if not (folder / background.FILE).exists():
        raise InputError(f"{folder} holds no background telemetry; `gemmscope serve` records it")
    counter = itertools.count()
    with background.reading(folder, warn) as store, bad_input(path, OSError):
        samples = (sample for sample, _ in zip(store.between(from_ns, to_ns), counter, strict=False))
        path.touch(exist_ok=False)
        write_table(path, *as_table(Sample, samples))
    return next(counter)
