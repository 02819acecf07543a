"""The user's functions, called in their own process and on their own thread."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from gemmscope.experiment import pacing
from gemmscope.experiment.session import RunSession, TrialResult
from gemmscope.experiment.spec.plan import ArmPlan
from gemmscope.model.clock import from_monotonic
from gemmscope.model.recording import Batch, Batches, Trial
from gemmscope.telemetry.source import Device
from gemmscope.worker.functions import FunctionBench, FunctionError

T = TypeVar("T")


class CallersThread:
    """Runs the trial loop on a thread of its own, and hands calls back to this one.

    A notebook's thread has an event loop already. And PyTorch keeps the device, the stream, `no_grad` and autocast by
    thread, so the functions must run where the user set those.
    """

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        self._calls.put((partial(function, *arguments), answer := Future[T]()))
        return await asyncio.wrap_future(answer)

    def _serve(self) -> None:
        for call, answer in iter(self._calls.get, None):
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Return its result. Ctrl-C first ends it in order, and is then raised."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(work)

        def until_done() -> None:
            with contextlib.closing(loop):
                loop.run_until_complete(asyncio.wait([task]))
                loop.run_until_complete(loop.shutdown_default_executor())
            self._calls.put(None)

        thread = threading.Thread(target=until_done, name="gemmscope", daemon=True)
        thread.start()
        try:
            self._serve()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it has just ended
                loop.call_soon_threadsafe(task.cancel)
            raise
        finally:
            thread.join()
        return task.result()


@dataclass(frozen=True)
class FunctionPlace:
    """What the targets of one run share."""

    session: RunSession
    thread: CallersThread
    bench: FunctionBench
    device: str
    device_name: str
    gpu: Device | None  # its sensors


@dataclass
class FunctionTarget:
    place: FunctionPlace
    plan: ArmPlan

    def __post_init__(self) -> None:
        self.name, self.burst, self.function = self.plan.name, self.plan.burst, self.plan.levels["kernel"]

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        place, pause_s = self.place, pacing.BURST_PAUSE_S * self.burst
        show = partial(place.session.show_pace, self.name, place.gpu)
        try:
            batches, facts = await place.thread.call(place.bench.trial, self.plan.levels, seconds, pause_s, show)
        except FunctionError as error:
            place.bench.leave_out(self.function, error)
            raise
        rows = [Batch(from_monotonic(x.start_ns), *x[1:]) for x in batches]
        columns = self.plan.trial_columns() | facts
        if not place.bench.has_arrays:  # each function then brings data of its own
            columns["data"] = columns["cache"] = None
        if shapes := columns.pop("shapes", None):
            # A result of another size comes from other work, which no kernel should be blamed for.
            sizes = ", ".join("×".join(map(str, shape)) or "a number" for shape in shapes)
            columns["other_factors"] = urlencode({"result": sizes})
        span_ns = rows[0].start_ns, rows[-1].start_ns + rows[-1].duration_ns
        yield TrialResult(Trial("", self.name, *span_ns, place.device, place.device_name, **columns), Batches(rows))
