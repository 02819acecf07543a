"""GEMMs on the CPU, through NumPy."""

import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import machine
from .arrays import Arrays
from .backend import PROGRESS_PERIOD_NS, Backend, Call, Kernel, Progress, TimedBatch
from .operands import Operands
from .problem import Gemm
from .protocol import RefusedError

_BATCH_NS = 5_000_000
_SPLITS = 8


def _blas(x: Operands) -> Call:
    return partial(np.matmul, x.a, x.b, out=x.c)


def _einsum(x: Operands) -> Call:
    return partial(np.einsum, "bik,bkj->bij", x.a, x.b, out=x.c)


def _split_k(x: Operands) -> Call:
    step = -(-x.gemm.k // _SPLITS)
    parts = [(x.a[:, :, at : at + step], x.b[:, at : at + step]) for at in range(0, x.gemm.k, step)]
    partial_sum = np.empty_like(x.c)

    def call() -> None:
        np.matmul(*parts[0], out=x.c)
        for a, b in parts[1:]:
            np.add(x.c, np.matmul(a, b, out=partial_sum), out=x.c)

    return call


_KERNELS: dict[str, tuple[str, Callable[[Operands], Call]]] = {
    "blas": ("numpy.matmul", _blas),
    "split-k": (f"numpy.matmul, k split {_SPLITS} ways", _split_k),
    "einsum": ("numpy.einsum, without BLAS", _einsum),
}


class CpuTimer:
    launch: str | None = None

    def __init__(self, calls: list[Call]) -> None:
        self._calls = itertools.cycle(calls)

    def run(self, seconds: float, progress: Progress) -> list[TimedBatch]:
        batches: list[TimedBatch] = []
        now_ns = reported_ns = time.perf_counter_ns()
        end_ns = now_ns + seconds * 1e9
        while now_ns < end_ns or not batches:
            start_ns = now_ns = time.perf_counter_ns()
            gemms = 0
            while now_ns - start_ns < _BATCH_NS:
                next(self._calls)()
                gemms += 1
                now_ns = time.perf_counter_ns()
            duration_ns = now_ns - start_ns
            batches.append(TimedBatch(start_ns, duration_ns, gemms))
            if now_ns - reported_ns > PROGRESS_PERIOD_NS:
                progress(duration_ns / gemms)
                reported_ns = now_ns
        return batches


class CpuBackend(Backend):
    def __init__(self) -> None:
        self.arrays = Arrays()
        self.cache_bytes = 64 * 2**20  # above the last-level cache that one core of most CPUs can use
        self.notes: list[str] = []
        self.faults: dict[str, str] = {}

    def describe(self) -> dict[str, Any]:
        return {"device": "cpu", "name": machine.cpu_name()}

    def open(self, library: str, times_the_host: bool) -> None:
        if library != "default":
            raise RefusedError(f"the library {library} needs a GPU")
        np.seterr(all="ignore")  # the check judges overflow

    def versions(self) -> dict[str, str]:
        blas = getattr(np.__config__, "CONFIG", {}).get("Build Dependencies", {}).get("blas")
        return {"blas": f"{blas.get('name')} {blas.get('version')}"} if blas else {}

    def settings(self) -> dict[str, str]:
        return {"cpus": str(machine.cpu_count())}

    def free_bytes(self) -> int:
        return machine.free_bytes()

    def admit(self, gemm: Gemm) -> None:
        if gemm.dtype not in ("fp32", "fp64"):
            raise RefusedError(f"{gemm.dtype} needs a GPU; the CPU runs fp32 and fp64")

    def default_kernel(self, operands: Operands) -> Kernel:
        return Kernel("default", _KERNELS["blas"][0], None, _blas)

    def candidates(self, operands: Operands) -> list[Kernel]:
        return [Kernel(key, name, None, bind) for key, (name, bind) in _KERNELS.items()]

    def timer(self, calls: list[Call], launch: str, gemm: Gemm) -> CpuTimer:
        if launch == "graph":
            raise RefusedError("graph launch needs a GPU")
        return CpuTimer(calls)
