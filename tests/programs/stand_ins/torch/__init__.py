"""Stands in for a PyTorch with a GPU, as far as the tracer uses one. `loop` is the program's work.

Its steps follow from the monotonic clock alone, so a busy machine does not move them.
"""

import json
import time
from pathlib import Path
from types import SimpleNamespace

from torch import cuda

import colorsys  # noqa: F401  # isort: skip (the tracer notices torch.cuda at the next import)

TO_UNIX_NS = time.time_ns() - time.monotonic_ns()
state = SimpleNamespace(kernels=[], step_ns=0, slowed_ns=0, allocations=0, stretches=[], traced=False)


def steps_until(now_ns):
    """Yield each step's start and length. A stretch is its start, and the length of its steps; 0 once it is over."""
    stretches = [*state.stretches, (now_ns, 0)]
    at_ns = stretches[0][0]
    for (_, step_ns), (until_ns, _) in zip(stretches, stretches[1:], strict=False):  # noqa: RUF007
        while step_ns and at_ns < min(until_ns, now_ns):
            yield at_ns, step_ns
            at_ns += step_ns


def change_pace():
    if state.step_ns:
        state.stretches.append((time.monotonic_ns(), state.step_ns + state.traced * state.slowed_ns))


def loop(seconds, kernels, idle_us=0, tracer_us=0, allocations=7):
    """Run steps of these kernels, each a name and its microseconds. The tracer lengthens the wait after them."""
    cuda.init()
    state.kernels, state.allocations, state.slowed_ns = kernels, allocations, tracer_us * 1000
    state.step_ns = (sum(us for _, us in kernels) + idle_us) * 1000
    change_pace()
    time.sleep(seconds)
    state.step_ns = 0
    state.stretches.append((time.monotonic_ns(), 0))


def memory_stats(device):
    steps = sum(1 for _ in steps_until(time.monotonic_ns()))
    return {"allocation": {"all": {"allocated": device * (3 + state.allocations * steps)}}}  # it uses the second GPU


class Profile:
    def __init__(self, use_device=None, use_cpu=True, use_kineto=False):
        pass

    def __enter__(self):
        autograd.profiler._prepare_profiler()
        if state.traced:
            raise RuntimeError("a profiler is already running")
        state.traced, self.from_ns = True, time.monotonic_ns()
        change_pace()
        return self

    def __exit__(self, *_):
        cuda.synchronize()
        state.traced, self.to_ns = False, time.monotonic_ns()
        change_pace()

    def export_chrome_trace(self, path):
        events = []
        for at_ns, _ in (x for x in steps_until(self.to_ns) if x[0] > self.from_ns):
            at_us = at_ns / 1e3
            for name, us in state.kernels:
                both = {"ph": "X", "pid": 1, "tid": 7, "args": {"correlation": len(events) + 1}}
                events.append(both | {"cat": "kernel", "name": name, "ts": at_us, "dur": us})
                events.append(both | {"cat": "cuda_runtime", "name": "launch", "ts": at_ns / 1e3 - 5, "dur": 2})
                at_us += us
        Path(path).write_text(json.dumps({"baseTimeNanoseconds": TO_UNIX_NS, "traceEvents": events}))


_C = SimpleNamespace(_cuda_memoryStats=memory_stats)
autograd = SimpleNamespace(profiler=SimpleNamespace(profile=Profile, _prepare_profiler=lambda: None))
