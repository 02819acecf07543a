"""Stands in for PyTorch on ROCm: as much of it as the worker uses, over NumPy and a simulated GPU's queue.

The GPU is compute-bound. Its clock is a function of the data and the time, which the test also shows in sysfs.
"""

import contextlib
import ctypes
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from simulated_clock import clock_mhz

FOLDER = Path(os.environ["FAKE_ROCM"])
CYCLES = 4e6  # of one GEMM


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


def _queue(seconds_at):
    start_s = max(_gpu.free_at_s, time.monotonic())
    _gpu.free_at_s = start_s + seconds_at(start_s)


def mm(left, right, out=None):
    if _gpu.capturing is not None:
        _gpu.capturing.append(lambda: mm(left, right, out))
        return
    # Only a result that is about to be checked is worth computing.
    if out is not None and np.isnan(out[0, 0]):
        out[...] = left.astype(np.float32) @ right.astype(np.float32)
    noisy = bool(left[0, 0] != left[1, 1])
    if noisy != _gpu.noisy:
        _gpu.noisy = noisy
        (FOLDER / "noisy").write_text(str(int(noisy)))
    handed_on = _gpu.library == "cublaslt" or os.environ.get("ROCBLAS_USE_HIPBLASLT") != "0"
    _gpu.launched.append("Cijk_from_hipblaslt" if handed_on else "Cijk_from_rocblas")
    _queue(lambda at_s: CYCLES * (1 if handed_on else 1.5) / clock_mhz(noisy, at_s) / 1e6)


class _Event:
    def __init__(self, enable_timing):
        self.at_s = None

    def record(self):
        self.at_s = max(_gpu.free_at_s, time.monotonic())

    def query(self):
        return self.at_s <= time.monotonic()

    def synchronize(self):
        time.sleep(max(0, self.at_s - time.monotonic()))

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
    yield SimpleNamespace(events=lambda: [SimpleNamespace(name=name, device_type="gpu") for name in _gpu.launched])


def _prefer(name=None):
    _gpu.library = name or _gpu.library
    return SimpleNamespace(name=_gpu.library)


cuda = SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: len(os.environ["FAKE_ADDRESSES"].split()),
    get_device_properties=lambda index: SimpleNamespace(
        name="Simulated MI300X", gcnArchName="gfx942:sramecc+:xnack-", multi_processor_count=304
    ),
    current_device=lambda: 0,
    set_device=lambda index: None,
    Stream=lambda: SimpleNamespace(cuda_stream=0),
    set_stream=lambda stream: None,
    synchronize=lambda: time.sleep(max(0, _gpu.free_at_s - time.monotonic())),
    _sleep=lambda ticks: _queue(lambda _: ticks / 2.1e9),
    empty_cache=lambda: None,
    mem_get_info=lambda: (2**33, 2**33),
    Event=_Event,
    CUDAGraph=_Graph,
)
_matmul = SimpleNamespace(
    allow_tf32=False, allow_fp16_reduced_precision_reduction=True, allow_bf16_reduced_precision_reduction=True
)
backends = SimpleNamespace(cuda=SimpleNamespace(matmul=_matmul, preferred_blas_library=_prefer))
profiler = SimpleNamespace(profile=_profile, ProfilerActivity=SimpleNamespace(CUDA="gpu"))
autograd = SimpleNamespace(DeviceType=SimpleNamespace(CUDA="gpu"))
