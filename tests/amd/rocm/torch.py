"""Stands in for PyTorch on ROCm: as much of it as the worker uses, over NumPy and a simulated GPU's queue.

The GPU is compute-bound. Its clock is a function of the data and the time, which the test also shows in sysfs.
Its queue never runs dry, so a busy host cannot disturb its times. With FAKE_INSTANT, nobody waits for it either.
"""

import contextlib
import ctypes
import functools
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import choosing
import numpy as np
from simulated_clock import clock_mhz

FOLDER = Path(os.environ["FAKE_ROCM"])
CYCLES = 4e6  # of one GEMM
INSTANT = "FAKE_INSTANT" in os.environ


__version__ = "0.0+fake"
version = SimpleNamespace(hip="6.4.0", cuda=None)
float64, float32, uint8, int64 = np.float64, np.float32, np.uint8, np.int64
float16 = bfloat16 = np.float16
_C = SimpleNamespace(_demangle=str)
_loaded = [ctypes.CDLL(str(path)) for path in FOLDER.glob("*.so")]
_gpu = SimpleNamespace(free_at_s=0.0, noisy=None, launched=[], library="cublaslt", capturing=None)


class Tensor(np.ndarray):
    device = "cuda"
    mT = property(lambda self: self.swapaxes(-1, -2))  # noqa: N815

    def double(self):
        return self.astype(np.float64)

    def cpu(self):
        return self

    def contiguous(self):
        return self.copy()

    def numpy(self):
        return np.asarray(self)

    def data_ptr(self):
        return self.ctypes.data


def zeros(shape, dtype, device):
    return np.zeros(shape, dtype).view(Tensor)


empty = zeros


class Generator:
    def __init__(self, device):
        self.manual_seed(0)

    def manual_seed(self, seed):
        self.random = np.random.default_rng(seed)


def randn(count, generator, dtype, device):
    return generator.random.standard_normal(count).view(Tensor)


@functools.cache
def _keep_the_host_out(timer):
    """Make the timer queue in no time, and start each trial at the present moment."""
    queue, run = timer._queue, timer.run

    def run_from_now(*arguments):
        _gpu.free_at_s = _gpu.free_at_s if INSTANT else max(_gpu.free_at_s, time.monotonic())
        return run(*arguments)

    timer._queue, timer.run = lambda *arguments: queue(*arguments) * 0, run_from_now


def _stream():
    """A timer's owner asks for a stream first: in the worker, or in a program that calls `bench`."""
    for name in ("gemmscope_worker.gpu_timer", "gemmscope.worker.gpu_timer"):
        if name in sys.modules:
            _keep_the_host_out(sys.modules[name].GpuTimer)
    return SimpleNamespace(cuda_stream=0)


def _wait_until(at_s):
    time.sleep(0 if INSTANT else max(0, at_s - time.monotonic()))


def _queue(seconds_at):
    _gpu.free_at_s += seconds_at(_gpu.free_at_s)


def _launch(library, index, is_noisy):
    """A graph looks at the data when it is replayed."""
    if _gpu.capturing is not None:
        _gpu.capturing.append(lambda: _launch(library, index, is_noisy))
        return
    noisy = bool(is_noisy())
    if noisy != _gpu.noisy:
        _gpu.noisy = noisy
        (FOLDER / "noisy").write_text(str(int(noisy)))
    name, cost = choosing.kernel(library, index, noisy)
    _gpu.launched.append(name)
    _queue(lambda at_s: CYCLES * cost / clock_mhz(noisy, at_s) / 1e6)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int, *[ctypes.POINTER(ctypes.c_float)] * 2)
def _launched_by_library(library, index, one, another):
    _launch(library.decode(), index, lambda: one[0] != another[0])


for _library in _loaded:
    if hasattr(_library, "fake_launch"):
        ctypes.c_void_p.in_dll(_library, "fake_launch").value = ctypes.cast(_launched_by_library, ctypes.c_void_p).value


@functools.cache
def _hipblaslt_log():
    """As the real library, it reads its variables once."""
    wanted = os.environ.get("HIPBLASLT_LOG_MASK") == "32" and (FOLDER / "libhipblaslt.so").exists()
    return Path(os.environ["HIPBLASLT_LOG_FILE"]).open("w") if wanted else None


def bmm(left, right, out):
    # Only a result that is about to be checked is worth computing.
    if np.isnan(out[0, 0, 0]):
        out[...] = left.astype(np.float32) @ right.astype(np.float32)
    handed_on = _gpu.library == "cublaslt" or os.environ.get("ROCBLAS_USE_HIPBLASLT") != "0"
    chosen = choosing.solution("hipblaslt" if handed_on else "rocblas", choosing.call(left, right, out))
    if (log := _hipblaslt_log()) and chosen[0] == "hipblaslt":
        print(
            f"hipblaslt-bench --algo_method index --solution_index {chosen[1] or choosing.FIRST}", file=log, flush=True
        )
    _launch(*chosen, lambda: left[0, 0, 0] != left[0, 1, 1])


def mm(left, right, out=None):
    bmm(left[None], right[None], (np.zeros((len(left), right.shape[1])) if out is None else out)[None])


class _Event:
    def __init__(self, enable_timing):
        self.at_s = None

    def record(self):
        self.at_s = _gpu.free_at_s

    def query(self):
        return False

    def synchronize(self):
        _wait_until(self.at_s)

    def elapsed_time(self, later):
        return (later.at_s - self.at_s) * 1e3


class _Graph:
    def capture_begin(self):
        self.calls = _gpu.capturing = []

    def capture_end(self):
        _gpu.capturing = None

    def replay(self):
        for call in self.calls:
            call()


@contextlib.contextmanager
def _profile(activities):
    _gpu.launched.clear()
    with (FOLDER / "profiled").open("a") as sessions:
        sessions.write(".")

    def export(path):
        events = [{"cat": "kernel", "name": name, "ts": place} for place, name in enumerate(_gpu.launched)]
        Path(path).write_text(json.dumps({"traceEvents": events}))

    yield SimpleNamespace(export_chrome_trace=export)


def _prefer(name=None):
    _gpu.library = name or _gpu.library
    return SimpleNamespace(name=_gpu.library)


cuda = SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: len(os.environ["FAKE_ADDRESSES"].split()),
    get_device_properties=lambda index: SimpleNamespace(
        name="Simulated MI300X", gcnArchName="gfx942:sramecc+:xnack-", multi_processor_count=304
    ),
    is_initialized=lambda: True,
    is_current_stream_capturing=lambda: False,
    current_stream=_stream,
    stream=contextlib.nullcontext,
    current_device=lambda: 0,
    set_device=lambda index: None,
    Stream=_stream,
    set_stream=lambda stream: None,
    synchronize=lambda: _wait_until(_gpu.free_at_s),
    _sleep=lambda ticks: _queue(lambda _: ticks / 2.1e9),
    empty_cache=lambda: None,
    mem_get_info=lambda: (2**33, 2**33),
    Event=_Event,
    CUDAGraph=_Graph,
    tunable=SimpleNamespace(get_validators=lambda: tuple(choosing.VALIDATORS.items())),
)
_matmul = SimpleNamespace(
    allow_tf32=False, allow_fp16_reduced_precision_reduction=True, allow_bf16_reduced_precision_reduction=True
)
backends = SimpleNamespace(cuda=SimpleNamespace(matmul=_matmul, preferred_blas_library=_prefer))
profiler = SimpleNamespace(profile=_profile, ProfilerActivity=SimpleNamespace(CUDA="gpu"))
autograd = SimpleNamespace()
