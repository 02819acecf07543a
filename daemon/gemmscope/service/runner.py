"""Runs one job in its own process, so that the resident service stays small.

The order comes as one line on stdin, and events leave as lines on stdout. When stdin closes, the run is interrupted.
Running a job twice is harmless: if its run exists already, the second runner only summarises it.
"""

import asyncio
import contextlib
import json
import logging
import os
import sys
import time
from dataclasses import asdict
from typing import Any

from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import Live, RunSession, first_meta, run_interruptibly
from gemmscope.experiment.spec.file import Experiment
from gemmscope.formats import settings
from gemmscope.jobs import lock
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import Recording
from gemmscope.report import terminal
from gemmscope.service import program_job
from gemmscope.store import home, run_file
from gemmscope.telemetry.sources import SOURCES
from gemmscope.workflows import history, run

log = logging.getLogger(__name__)

_LIVE_PERIOD_S = 1.0


def _emit(event: str, **facts: Any) -> None:
    line = json.dumps({"event": event, **facts}).encode() + b"\n"
    with contextlib.suppress(OSError):  # the service may be gone
        while line:
            line = line[os.write(1, line) :]


class _Events:
    def __init__(self) -> None:
        self._told_s = 0.0

    def step(self, text: str) -> None:
        _emit("step", text=text)

    def live(self, state: Live) -> None:
        if time.monotonic() - self._told_s >= _LIVE_PERIOD_S:
            self._told_s = time.monotonic()
            _emit("progress", **asdict(state))


async def _run(order: dict[str, Any]) -> Recording:
    run_id = order["run_id"]
    # The runner reports a crowded GPU, since only it can tell its own workers from other processes.
    session = RunSession(_Events(), SOURCES, run_id, lambda: _emit("crowded"), order["tolerated_processes"])
    try:
        if "program" in order:
            return await program_job.run(session, order["name"], order["program"])
        return await run.run(session, settings.from_content(Experiment, order["experiment"]))
    except (InputError, RunError) as error:
        if home.path_of(run_id).exists():  # a vendor's tool can refuse after the run was stored
            return run_file.read(home.path_of(run_id))
        # The job's sender already has the run id, so store even a refusal as a run.
        meta = first_meta(run_id).updated(name=order["name"], status="failed", error=str(error))
        with contextlib.suppress(RunError):
            run_file.RunWriter(home.path_of(run_id), meta).close()
        return Recording(meta=meta)


async def _serve(order: dict[str, Any]) -> Recording:
    loop, task, path = asyncio.get_running_loop(), asyncio.current_task(), home.path_of(order["run_id"])

    def input_closed() -> None:
        loop.remove_reader(orders)
        if task and not task.cancelling():
            task.cancel()

    # A watched program inherits stdin and must not wait for input there, so replace it with /dev/null.
    orders = os.dup(0)
    os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(nothing)
    loop.add_reader(orders, input_closed)
    # The runner of a killed service may still be storing this run.
    async with lock.hold(f"run/{order['run_id']}", lambda _: None):
        return run_file.read(path) if path.exists() else await _run(order)


def main() -> None:
    # There is nothing to report without an order, or if we are stopped before the run begins.
    if (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        with contextlib.suppress(RunError):
            summary = summarize(run_interruptibly(_serve(order := json.loads(line))))
            _emit("summary", summary=asdict(summary), text=terminal.render(summary).plain)
            # The history comes after the summary, so as not to delay it.
            if order.get("history") and summary.status == "done":
                _emit("history", **history.event(summary.run_id, summary.name, summary.margin, log.warning))


if __name__ == "__main__":
    main()
