"""One region's time and cycles on a GPU."""

import time
from typing import Any

import torch

from .gpu_timer import Marks
from .program_gpu import address_and_stamper


class Span:
    def __init__(self) -> None:
        self._stream = torch.cuda.current_stream()
        self._address, stamper = address_and_stamper(torch.cuda.current_device(), self._stream.cuda_stream)
        self._marks = Marks(stamper, 2)
        self._marks.add()

    def close(self) -> None:
        with torch.cuda.stream(self._stream):
            self._marks.add()

    def result(self) -> dict[str, Any]:
        """Wait for the GPU, and ask it when the region began, since it may run seconds behind the host."""
        with torch.cuda.stream(self._stream):
            now = torch.cuda.Event(enable_timing=True)
            now.record()
            now.synchronize()
            start_ns = time.perf_counter_ns() - round(self._marks.events[0].elapsed_time(now) * 1e6)
            ((duration_ns, cycles),) = self._marks.intervals()
        return {"start_ns": start_ns, "duration_ns": duration_ns, "cycles": cycles, "device": self._address}
