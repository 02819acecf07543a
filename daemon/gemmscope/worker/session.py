"""The requests that a worker answers. Each public method is one."""

import gc
import platform
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import environment, machine
from .backend import Backend, Progress
from .bench import Bench, Levels, Screened
from .cpu import CpuBackend
from .problem import Gemm
from .protocol import CHECKS, NoGpuError

Reply = dict[str, Any]


def _gpu_backend(device: str) -> Backend:
    try:
        from .gpu import GpuBackend
    except (ImportError, OSError) as error:
        raise NoGpuError(f"it cannot import PyTorch ({error})") from None
    return GpuBackend(device)


class Session:
    _backend: Backend
    _bench: Bench

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def hello(self, device: str, need_gpu: bool) -> Reply:
        """Choose the device, but leave it alone: another run may be measuring it."""
        on_cpu = device == "cpu" or (device == "auto" and not need_gpu and not machine.gpu_drivers())
        self._backend = CpuBackend() if on_cpu else _gpu_backend(device)
        return {**self._backend.describe(), "boot_id": machine.boot_id()}

    def clock(self) -> Reply:
        return {"now_ns": time.perf_counter_ns()}

    def open(self, library: str, times_the_host: bool = False) -> Reply:
        self._backend.open(library, times_the_host)
        gc.freeze()  # or each new problem would wait for a collection over PyTorch's objects
        return {
            "versions": {"python": platform.python_version(), "numpy": np.__version__, **self._backend.versions()},
            "libraries": [path.name for path in environment.loaded_libraries()],
            "settings": self._backend.settings(),
            "environment": environment.relevant_variables(),
            "multiprocessors": self._backend.multiprocessors,
            "cache_bytes": self._backend.cache_bytes,
        }

    def load(self, problem: dict[str, Any], rotated: bool, seed: int) -> Reply:
        if hasattr(self, "_bench"):
            del self._bench
            vars(self).pop("_timer", None)
            gc.collect()  # the old buffers must go before the new ones are sized
        self._bench = Bench(self._backend, Gemm(**problem), rotated, seed)
        return {}

    def find(self, kernel: str, like: list[str | None] | None) -> Reply:
        """Return the kernel's id, which also holds in a fresh process, and its identity, for other setups' `like`."""
        match = (like and self._bench.candidate_like(*like)) or self._bench.find(kernel)
        return {"id": match.id, "identity": [match.name, match.solution]}

    def _listing(self, screened: list[Screened]) -> list[Reply]:
        return [
            {
                "id": entry.kernel.id,
                **entry.kernel.columns,
                "is_default": entry is screened[0] or entry.kernel.same_as(screened[0].kernel),
                "time_us": entry.time_ns / 1e3,
                "cycles": entry.cycles,
                **self._bench.verdict(entry.error),
            }
            for entry in screened
        ]

    def kernels(self) -> Reply:
        return {"kernels": self._listing(self._bench.screen(with_default=True))}

    def survey(self, seconds: float, levels: Levels) -> Reply:
        screened, left_out = self._bench.survey(seconds, levels)
        return {"kernels": self._listing(screened), "left_out": left_out}

    def faults(self) -> Reply:
        return self._backend.faults

    def pinning(self, problem: dict[str, Any], kernel: str) -> Reply:
        return self._backend.pinning(Gemm(**problem), kernel)

    def host_time(self) -> Reply:
        return {"host_us": self._bench.host_ns() / 1e3}

    def prepare(self, levels: Levels, checks: Sequence[str] = CHECKS) -> Reply:
        self._timer, facts = self._bench.ready(levels, checks)
        return facts

    def trial(self, seconds: float, pause_s: float) -> Reply:
        time.sleep(pause_s)
        gc.disable()  # a collection over PyTorch's objects outlasts the queued batches
        try:
            return {"batches": self._timer.run(seconds, self._progress)}
        finally:
            gc.enable()
            self._backend.after_trial()

    def take_notes(self) -> list[str]:
        notes: list[str] = self._backend.notes if hasattr(self, "_backend") else []
        taken, notes[:] = notes[:], []
        return taken
