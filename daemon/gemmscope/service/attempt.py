"""One attempt at a job: starts its runner process, follows it and ends it."""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from gemmscope.jobs.child import Child
from gemmscope.store.ledger import Job

_PATIENCE_S = 20.0
# These variables are meant for the service's own process, or lead to its secrets.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "CREDENTIALS_DIRECTORY")


class Attempt:
    def __init__(self, job: Job, device: str, package: str) -> None:
        self.job, self.device, self.package = job, device, package
        self.stopped_by: str | None = None
        self.progress: dict[str, Any] | None = None
        self.ended = False
        self._stop = asyncio.Event()

    def stop(self, why: str) -> None:
        # A user's cancel overrides any reason that would requeue the job.
        self.stopped_by = why if why == "cancel" else self.stopped_by or why
        self._stop.set()

    async def run(self, order: dict[str, Any], on_event: Callable[[dict[str, Any]], None]) -> dict[str, Any] | None:
        """Run the job in a runner, and return its outcome if it got as far as a summary."""
        env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        runner = await Child.start([sys.executable, "-P", "-m", "gemmscope.service.runner"], stderr=None, env=env)
        assert runner.stdin and runner.stdout
        runner.stdin.write(json.dumps(order).encode() + b"\n")
        ending = asyncio.create_task(self._end(runner), name="end runner")
        outcome = None
        try:
            async for line in runner.stdout:
                if line.startswith(b'{"event"') and line.endswith(b"\n"):  # a driver may print too
                    if (event := json.loads(line))["event"] == "summary":
                        outcome = {key: event["summary"][key] for key in ("status", "error")}
                        outcome |= {key: event[key] for key in ("summary", "text")}
                    else:
                        on_event(event)
        finally:
            self._stop.set()
            await ending
        return outcome

    async def _end(self, runner: Child) -> None:
        try:
            await asyncio.wait_for(self._stop.wait(), self.job.limit_s)
        except TimeoutError:
            self.stop("time limit")
        await runner.end(_PATIENCE_S)
