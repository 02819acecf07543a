"""Times batches of GEMMs on a GPU without ever letting its queue run dry."""

import itertools
import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from . import stamps
from .backend import PROGRESS_PERIOD_NS, Call, Progress, TimedBatch
from .protocol import BLOCKING
from .stamps import Stamper

_BATCH_NS = 10_000_000
_HOST_BOUND_BATCH_NS = 400_000_000
_WAITING_BATCH_NS = 50_000_000  # such calls may still load the GPU fully, and its swing must show
_MIN_BATCHES = 8
_BATCHES_IN_FLIGHT = 3
_GRAPH_NS = 1_000_000
_GRAPH_GEMMS = 512
_PROBE_CALLS = 64
# No GPU clocks higher, so a hold is never shorter than asked. On RDNA3, PyTorch waits on a 100 MHz timer instead.
_CLOCK_TICKS_PER_NS, _TIMER_TICKS_PER_NS = 3.5, 0.12
_COLD_HOST_NS = 3_000_000  # after a pause, the first launch can take the host a millisecond
_LONGEST_HOLD_NS = 50_000_000
# A host that needs less than this share of a GEMM's time to queue it stays ahead of the GPU.
_HOST_KEEPS_UP = 0.7
_CAUGHT_UP_NS = 1_000_000  # a full queue takes longer than this to drain
_LOAD_SIZE, _LOAD_GEMM_NS = 4096, 200_000  # fills the largest GPU, and takes about this long there


def _event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


@cache
def _ticks_per_ns() -> float:
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    return _TIMER_TICKS_PER_NS if torch.version.hip and gpu.gcnArchName.startswith("gfx11") else _CLOCK_TICKS_PER_NS


def _hold(duration_ns: float) -> None:
    """Keep the stream waiting, so that the host can queue work behind it."""
    torch.cuda._sleep(int(duration_ns * _ticks_per_ns()))


class Marks:
    """The boundaries between batches: an event each, and a stamp where there is a stamper."""

    def __init__(self, stamper: Stamper | None, capacity: int) -> None:
        self._stamper = stamper
        slots = stamper.slots if stamper else 0
        self._rows = torch.zeros((capacity, slots, 2), dtype=torch.int64, device="cuda")
        self._address, self._row_bytes = self._rows.data_ptr(), slots * 16
        self.events: list[Any] = []

    def add(self) -> None:
        if self._stamper:
            self._stamper.launch(self._address + len(self.events) * self._row_bytes)
        self.events.append(_event())

    def intervals(self) -> list[tuple[int, int]] | list[tuple[int, None]]:
        event_ns = [before.elapsed_time(after) * 1e6 for before, after in itertools.pairwise(self.events)]
        if self._stamper:
            rows = self._rows[: len(self.events)].cpu().numpy()
            if stamped := stamps.intervals(rows, self._stamper.tick_ns, sum(event_ns)):
                return stamped
        return [(max(1, round(duration_ns)), None) for duration_ns in event_ns]


def stamps_work(stamper: Stamper, fill: Callable[[float], None] = _hold) -> bool:
    """Stamp three stretches, each long enough for a narrow counter to wrap, and compare with events."""
    marks = Marks(stamper, 4)
    fill(_COLD_HOST_NS)
    marks.add()
    for _ in range(3):
        fill(2_000_000)
        marks.add()
    torch.cuda.synchronize()
    return marks.intervals()[0][1] is not None


def stamps_work_under_load(stamper: Stamper) -> bool:
    """Check them under GEMMs. A wait leaves most of the chip idle, and idle parts may slow or stop their clock."""

    def multiply(duration_ns: float) -> None:
        for _ in range(math.ceil(duration_ns / _LOAD_GEMM_NS)):
            torch.mm(operand, operand, out=product)

    try:
        operand, product = torch.zeros((2, _LOAD_SIZE, _LOAD_SIZE), dtype=torch.float16, device="cuda")
        return stamps_work(stamper, multiply)
    except RuntimeError:  # as when the memory is full
        return False


class GpuTimer:
    def __init__(self, calls: list[Call], graph: bool, stamper: Stamper | None, may_wait: bool = False) -> None:
        self._stamper, self._may_wait = stamper, may_wait
        self._steps = itertools.cycle(calls)
        self._gemms_per_step = 1
        self._calibrate()
        if graph:
            self._capture(calls)
            self._calibrate()
        self.launch: str | None = "graph" if graph else BLOCKING if self._waits else "eager"

    def _queue(self, steps: int) -> int:
        start_ns = time.perf_counter_ns()
        for step in itertools.islice(self._steps, steps):
            step()
        return time.perf_counter_ns() - start_ns

    def _probe(self, steps: int, hold_ns: float) -> bool:
        """Measure one step's cost to the host and to the GPU. Return whether the hold kept them apart throughout."""
        _hold(hold_ns)
        start = _event()
        self._host_ns = self._queue(steps) / steps
        held = not start.query()
        end = _event()
        end.synchronize()
        self._gpu_ns = max(1.0, start.elapsed_time(end) * 1e6 / steps)
        return held

    def _calibrate(self) -> None:
        first_ns = self._queue(1)  # the first call loads the kernel
        hold_ns = _COLD_HOST_NS + min(_LONGEST_HOLD_NS, 2 * first_ns)
        # Twice, since the host may have been held up by chance.
        self._waits = not self._probe(1, hold_ns) and self._may_wait and not self._probe(1, hold_ns)
        if self._waits:  # a call that waits for the GPU, as `.item()` does, outlasts any hold
            self._probe(1, 0)
        steps = min(_PROBE_CALLS, math.ceil(2_000_000 / self._gpu_ns))
        if steps > 1 or not self._may_wait:  # a user's call can take seconds
            self._probe(steps, 0 if self._waits else _COLD_HOST_NS + min(_LONGEST_HOLD_NS, 2 * steps * self._host_ns))

    def _capture(self, calls: list[Call]) -> None:
        if self._waits:
            raise RuntimeError("it waits for the GPU, which a graph cannot hold")
        gemms = min(_GRAPH_GEMMS, math.ceil(_GRAPH_NS / self._gpu_ns))
        rounds = math.ceil(gemms / len(calls))
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        # The default stream cannot be captured. What a library sets up for another one must be there beforehand.
        with torch.cuda.stream(stream if stream.cuda_stream else torch.cuda.Stream()):
            self._queue(1)
            torch.cuda.synchronize()
            graph.capture_begin()
            try:
                for call in calls * rounds:
                    call()
            finally:
                graph.capture_end()
        self._steps = itertools.cycle([graph.replay])
        self._gemms_per_step = rounds * len(calls)

    def run(self, seconds: float, progress: Progress) -> list[TimedBatch]:
        step_ns = max(self._gpu_ns, self._host_ns)
        if self._host_bound:
            # The host's work on a mark, about 0.2 ms, now adds to the time.
            longest_ns = _WAITING_BATCH_NS if self._waits else _HOST_BOUND_BATCH_NS
            wanted_ns = seconds * 1e9 / math.ceil(seconds * 1e9 / longest_ns)
            steps = math.ceil(wanted_ns / step_ns)
        else:
            steps = max(1, round(min(_BATCH_NS, seconds * 1e9 / _MIN_BATCHES) / step_ns))
        batch_ns = steps * step_ns
        capacity = 2 * math.ceil(seconds * 1e9 / batch_ns) + 2
        marks = Marks(self._stamper, capacity)
        queued: list[tuple[int, bool]] = []  # the host's time, and whether the GPU had run dry
        # A head start would hide a slow host, which is what such an arm is there to show.
        _hold(0 if self._host_bound else _COLD_HOST_NS)
        marks.add()
        finished_ns = reported_ns = 0.0
        while len(marks.events) < capacity:
            ran_dry = marks.events[-1].query()
            queued.append((self._queue(steps), ran_dry))
            marks.add()
            if (finished := len(queued) - _BATCHES_IN_FLIGHT) > 0:
                marks.events[finished].synchronize()
                batch_ns = marks.events[finished - 1].elapsed_time(marks.events[finished]) * 1e6
                finished_ns += batch_ns
            if finished_ns - reported_ns > PROGRESS_PERIOD_NS:
                progress(batch_ns / (steps * self._gemms_per_step))
                reported_ns = finished_ns
            if finished_ns + min(len(queued), _BATCHES_IN_FLIGHT) * batch_ns >= seconds * 1e9:
                break
        queued_ns = time.perf_counter_ns()
        marks.events[-1].synchronize()
        end_ns = time.perf_counter_ns()
        # A GPU that had fallen behind, as it may once its clock drops, was not waiting for the host.
        waited = self._host_bound and end_ns - queued_ns < _CAUGHT_UP_NS + 2 * self._gpu_ns
        return self._batches(marks, queued, steps, end_ns, waited)

    @property
    def _host_bound(self) -> bool:
        return self._waits or self._host_ns > _HOST_KEEPS_UP * self._gpu_ns

    def _batches(
        self, marks: Marks, queued: list[tuple[int, bool]], steps: int, end_ns: int, waited: bool
    ) -> list[TimedBatch]:
        intervals = marks.intervals()
        if waited and not self._waits:
            self._calibrate()  # at the clock that this trial ran at
        start_ns = end_ns - sum(duration_ns for duration_ns, _ in intervals)
        batches = []
        for (duration_ns, cycles), (enqueue_ns, ran_dry) in zip(intervals, queued, strict=True):
            busy_ns = min(duration_ns, round(steps * self._gpu_ns)) if waited or ran_dry else duration_ns
            gemms, known_ns = steps * self._gemms_per_step, None if self._waits else busy_ns
            batches.append(TimedBatch(start_ns, duration_ns, gemms, cycles, enqueue_ns, known_ns))
            start_ns += duration_ns
        return batches
