"""Runs in the user's program, from site_hook.py. Once PyTorch opens a GPU, a thread counts, and traces on call.

The count is that of allocations and graph replays. It rises equally in every step, and reading it calls no driver.
So it gives a step's time in a launch that has no tracer. This file stands alone, and keeps to Python 3.8.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # every Python process of the command loads this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Any

FOLDER_VARIABLE = "GEMMSCOPE_TRACER"
CALL = "trace-now"  # a file in that folder; a trace lasts while it is there
_PERIOD_S = 0.04
_QUICK_TICKS = 24  # at the start of a trace, which small kernels can fill within one period
_MOST_KERNELS = 25_000  # each takes 30 µs to write, during which the program stands still
_GRAPH_KERNELS = 200  # a guess, until a trace has shown more
_PATIENCE_S = 60.0  # for a trace to begin or be written


class Tracer:
    def __init__(self, folder: str, torch: Any) -> None:
        import threading

        self._folder, self._torch, self._pid = folder, torch, 0
        self._replays = self._allocations = 0
        self._taken = False  # the profiler, by the program
        self._device: int | None = None
        self._stop, self._idle, self._ready = threading.Event(), threading.Event(), threading.Event()
        self._idle.set()
        self._captures, self._switching = 0, threading.Condition()
        self._thread = threading.Thread(target=self._run, name="gemmscope", daemon=True)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)  # noqa: PTH118 (pathlib is slow to import)

    def _tell(self, kind: str, value: object = "") -> None:
        line = f"{time.perf_counter_ns()} {kind} {' '.join(str(value).split())[:300]}\n"
        os.write(self._journal, line.encode(errors="replace"))

    def start(self) -> None:
        """Start the thread. This runs while PyTorch opens the GPU, so it must not raise."""
        import atexit
        import contextlib

        with contextlib.suppress(Exception):
            self._pid = os.getpid()
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._journal = os.open(self._path(f"progress-{self._pid}.txt"), flags, 0o600)
            with contextlib.suppress(AttributeError):
                graph = self._torch.cuda.CUDAGraph
                self._wrap(graph, "replay", self._count_replay)
                self._wrap(graph, "capture_begin", lambda: self._count_capture(1))
                self._wrap(graph, "capture_end", lambda: None, then=lambda: self._count_capture(-1))
            self._wrap(self._torch.autograd.profiler, "_prepare_profiler", self._give_way)
            if getattr(self._torch.autograd.profiler, "_is_profiler_enabled", False):
                self._give_way()
            self._thread.start()
            atexit.register(self._end)
            # A program can queue all its kernels in a moment, and only those launched under the tracer show.
            self._ready.wait(_PATIENCE_S)

    @staticmethod
    def _wrap(owner: Any, name: str, first: Any, then: Any = None) -> None:
        import functools

        original = getattr(owner, name)

        @functools.wraps(original)
        def both(*arguments: Any, **options: Any) -> Any:
            first()
            try:
                return original(*arguments, **options)
            finally:
                if then:
                    then()

        setattr(owner, name, both)

    def _count_replay(self) -> None:
        self._replays += 1

    def _count_capture(self, change: int) -> None:
        with self._switching:
            self._captures = max(0, self._captures + change)
            self._switching.notify()

    def _switch(self, switch: Any) -> None:
        """Start or end the profiler between captures of graphs: it waits for the GPU, which would break one."""
        with self._switching:
            self._switching.wait_for(lambda: not self._captures, _PATIENCE_S)
            switch()

    def _give_way(self) -> None:
        """Leave the profiler to the program, since a process can run only one."""
        import contextlib
        import threading

        if threading.current_thread() is not self._thread and os.getpid() == self._pid:
            with contextlib.suppress(OSError):
                self._tell("profiles")
            self._taken = True
            self._idle.wait(_PATIENCE_S)

    def _end(self) -> None:
        if os.getpid() == self._pid:  # a forked child has the handlers, but not the thread
            self._stop.set()
            self._thread.join(_PATIENCE_S)

    def _count(self) -> None:
        devices = range(self._torch.cuda.device_count()) if self._device is None else [self._device]
        counts = [self._torch._C._cuda_memoryStats(x)["allocation"]["all"]["allocated"] for x in devices]
        self._allocations = max(counts)
        if self._allocations and self._device is None:
            self._device = counts.index(self._allocations)
            gpu, address = self._torch.cuda.get_device_properties(self._device), ""
            if hasattr(gpu, "pci_bus_id"):
                address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
            self._tell("device", f"{self._device} {address}")
        self._tell("count", self._allocations + self._replays)

    def _ticks(self, quick: int = 0) -> Any:
        """Count at uneven times, so that they cannot fall in step with the program's, and yield after each."""
        self._ready.set()
        turn = 0.0
        while not self._stop.wait(_PERIOD_S * (0.5 + turn) / (10 if quick > 0 else 1)):
            turn, quick = (turn + 0.618034) % 1, quick - 1
            self._count()
            yield

    def _is_called(self) -> bool:
        return not self._taken and os.access(self._path(CALL), os.F_OK)

    def _session(self, most: float) -> tuple[Any, bool]:
        """Trace until the call ends, or about that many kernels have run. Return also whether it was the latter."""
        import inspect

        # Not torch.profiler, which takes seconds to import the compiler.
        profile = self._torch.autograd.profiler.profile
        on_gpu = {"use_device": "cuda"} if "use_device" in inspect.signature(profile).parameters else {"use_cuda": True}
        self._tell("tracing")
        profiler = profile(use_cpu=False, use_kineto=True, **on_gpu)
        self._switch(profiler.__enter__)
        try:
            before, full = self._allocations + _GRAPH_KERNELS * self._replays, False
            for _ in self._ticks(_QUICK_TICKS):
                full = self._allocations + _GRAPH_KERNELS * self._replays - before >= most
                if full or not self._is_called():
                    break
            if self._device is not None:  # the profiler waits for this thread's GPU, and would open the first
                self._torch.cuda.set_device(self._device)
        finally:
            self._switch(lambda: profiler.__exit__(None, None, None))
        return profiler, full

    def _trace(self, from_start: bool) -> None:
        self._idle.clear()
        if not self._is_called():
            return
        profiler, full = self._session(_MOST_KERNELS)
        if full and from_start:  # it holds little but the start-up
            self._tell("full")
            return
        if full and self._replays and self._is_called():
            kernels = len(profiler.kineto_results.events())
            if kernels < _MOST_KERNELS / 2:  # its graphs are smaller than the guess
                profiler, _ = self._session(_MOST_KERNELS**2 / max(1, kernels))
        profiler.export_chrome_trace(self._path(f"trace-{self._pid}.json"))
        self._tell("traced")

    def _run(self) -> None:
        try:
            from_start = self._is_called()
            if from_start or any(self._is_called() for _ in self._ticks()):
                self._trace(from_start)
                self._idle.set()
                for _ in self._ticks():
                    pass
        except Exception as error:  # the program goes on, whatever its PyTorch lacks
            import contextlib

            with contextlib.suppress(OSError):
                self._tell("failed", f"{type(error).__name__}: {error}")
        finally:
            self._idle.set()
            self._ready.set()


class TorchWatcher:
    """An importer that finds nothing, and only notices PyTorch. No other process gets a thread."""

    def __init__(self, folder: str) -> None:
        self._folder, self._done = folder, False

    def find_spec(self, *_: object, **__: object) -> None:
        cuda = None if self._done else sys.modules.get("torch.cuda")
        if later := getattr(cuda, "__dict__", {}).get("_lazy_call"):
            self._done = True  # first, since what follows imports too
            later(Tracer(self._folder, sys.modules["torch"]).start)


def install() -> None:
    """Under two of our commands, one inside the other, this is called twice."""
    if os.environ.get(FOLDER_VARIABLE) and not any(isinstance(x, TorchWatcher) for x in sys.meta_path):
        sys.meta_path.insert(0, TorchWatcher(os.environ[FOLDER_VARIABLE]))
