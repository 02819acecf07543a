"""GEMMs on a GPU: PyTorch's own call, and the library's other candidates."""

import contextlib
from functools import partial
from typing import Any

import torch

from . import environment, stamps
from .arrays import Arrays
from .backend import Call, Kernel
from .cuda_driver import CudaDriver, DriverError
from .gpu_timer import GpuTimer, Stamper, stamps_work
from .lt import CUBLASLT, Lt, LtError, LtProblem
from .operands import Operands
from .problem import Gemm
from .protocol import NoGpuError, RefusedError
from .torch_arrays import TorchArrays

# Below this, a GEMM can end before the host has queued the next: 200 µs at 1 PFLOP/s.
_GRAPH_BELOW_FLOP = 2e11
_AMD_CACHE_BYTES = 256 * 2**20  # the Infinity Cache, which PyTorch does not report


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _torch_call(x: Operands) -> Call:
    """The call that a user's program makes. PyTorch is row-major, so it computes Cᵀ = Bᵀ Aᵀ."""
    left, right, out = x.b.mT, x.a.mT, x.c.mT
    if x.gemm.dtype == "fp8":
        one = torch.ones((), device=out.device)
        return partial(torch._scaled_mm, left[0], right[0], scale_a=one, scale_b=one, out_dtype=out.dtype, out=out[0])
    if x.gemm.batch > 1:
        return partial(torch.bmm, left, right, out=out)
    return partial(torch.mm, left[0], right[0], out=out[0])


def _profiled_names(call: Call) -> list[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    on_gpu = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return [name for name in on_gpu if not name.lower().startswith(("memset", "memcpy"))]


class GpuBackend:
    arrays: Arrays

    def __init__(self, device: str) -> None:
        if not torch.cuda.is_available():
            raise NoGpuError(f"its PyTorch {torch.__version__} sees no GPU")
        self.notes: list[str] = []
        self._driver = None if torch.version.hip else CudaDriver()
        self._index = self._find(device)
        self._properties = torch.cuda.get_device_properties(self._index)
        self.cache_bytes = getattr(self._properties, "L2_cache_size", 0) if self._driver else _AMD_CACHE_BYTES
        self._tf32_by_default = torch.backends.cuda.matmul.allow_tf32
        self._lt: Lt | None = None
        self._stamper: Stamper | None = None

    def _address(self, index: int) -> str:
        if self._driver:
            return self._driver.pci_address(index)
        found = torch.cuda.get_device_properties(index)
        return f"{found.pci_domain_id:04x}:{found.pci_bus_id:02x}:{found.pci_device_id:02x}.0"

    def _find(self, device: str) -> int:
        addresses = [self._address(index) for index in range(torch.cuda.device_count())]
        for index, address in enumerate(addresses):
            if device in ("auto", str(index), address):
                return index
        visible = ", ".join(f"{index} ({address})" for index, address in enumerate(addresses))
        raise RefusedError(f"there is no GPU {device}; PyTorch sees {visible}")

    def describe(self) -> dict[str, Any]:
        return {"device": self._address(self._index), "name": self._properties.name}

    def open(self) -> None:
        torch.cuda.set_device(self._index)
        # Graphs cannot be captured on the default stream.
        stream = torch.cuda.Stream()
        torch.cuda.set_stream(stream)
        self._stream: int = stream.cuda_stream
        fnuz = getattr(self._properties, "gcnArchName", "").startswith("gfx94")
        self.arrays = TorchArrays("cuda", "float8_e4m3fnuz" if fnuz else "float8_e4m3fn")
        # Makes PyTorch load its libraries, which are then the ones that we bind.
        torch.mm(*[self.arrays.zeros((16, 16), "fp16")] * 2)
        self._open_stamps()
        self._open_lt()

    def _open_stamps(self) -> None:
        try:
            if not self._driver:
                raise DriverError("not available on this GPU")
            # Twice the multiprocessors, so that the scheduler leaves none out.
            blocks = 2 * self._properties.multi_processor_count
            stamper = Stamper(self._driver.stamp_launcher(self._stream, blocks, stamps.SLOTS), tick_ns=1.0)
            if not stamps_work(stamper):
                raise DriverError("they failed their self-check")
            self._stamper = stamper
        except DriverError as error:
            self.notes.append(f"No cycle stamps ({error}): times come from events, and the clock from the driver.")

    def _open_lt(self) -> None:
        paths = [path for path in environment.loaded_libraries() if path.name.startswith("libcublasLt")]
        try:
            if not paths:
                raise LtError("PyTorch has not loaded cuBLASLt")
            self._lt = Lt(str(paths[0]), CUBLASLT)
            self._workspace = torch.empty(self._lt.dialect.workspace_bytes, dtype=torch.uint8, device="cuda")
        except (LtError, OSError) as error:
            self.notes.append(f"Kernels cannot be forced here ({error}).")

    def versions(self) -> dict[str, str]:
        found = {"torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip}
        if self._lt:
            found[self._lt.dialect.prefix.lower()] = self._lt.version()
        return {name: str(version) for name, version in found.items() if version}

    def settings(self) -> dict[str, str]:
        matmul = torch.backends.cuda.matmul
        found = {
            "allow_tf32": self._tf32_by_default,
            "allow_fp16_reduced_precision_reduction": matmul.allow_fp16_reduced_precision_reduction,
            "allow_bf16_reduced_precision_reduction": matmul.allow_bf16_reduced_precision_reduction,
        }
        with contextlib.suppress(AttributeError):
            found["preferred_blas_library"] = torch.backends.cuda.preferred_blas_library().name
        return {name: str(value) for name, value in found.items()}

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info()[0])

    def admit(self, gemm: Gemm) -> None:
        if gemm.dtype == "tf32" and self._driver and self._properties.major < 8:
            raise RefusedError(f"the {self._properties.name} has no tf32")
        if gemm.dtype == "fp8" and not hasattr(torch, "_scaled_mm"):
            raise RefusedError(f"PyTorch {torch.__version__} has no fp8")
        torch.backends.cuda.matmul.allow_tf32 = gemm.dtype == "tf32" or self._tf32_by_default

    def _observe(self, call: Call) -> tuple[str | None, str | None]:
        """The names of the kernels that `call` runs, and their solution."""
        call()
        torch.cuda.synchronize()
        names: list[str] = []
        solution = None
        if self._driver:
            with contextlib.suppress(DriverError, RuntimeError):
                names = [torch._C._demangle(name) for name in self._driver.kernel_names(self._stream, call)]
        if self._lt:
            with contextlib.suppress(LtError):
                solution = self._lt.traced_solution(call)
        return "+".join(names or _profiled_names(call)) or None, solution

    def default_kernel(self, operands: Operands) -> Kernel:
        try:
            return Kernel("default", *self._observe(_torch_call(operands)), _torch_call)
        except (RuntimeError, TypeError, ValueError) as error:
            raise RefusedError(
                f"PyTorch cannot run this on the {self._properties.name}: {_first_line(error)}"
            ) from None

    def candidates(self, operands: Operands) -> list[Kernel]:
        if not self._lt:
            return []
        try:
            problem = LtProblem(self._lt, operands.gemm)
            algorithms = problem.algorithms()
        except LtError as error:
            self.notes.append(f"The library listed no candidates ({error}).")
            return []
        kernels = []
        for position, algorithm in enumerate(algorithms):
            bind = partial(self._bind, problem, algorithm)
            with contextlib.suppress(LtError):  # the heuristic may list a kernel that then declines
                kernels.append(Kernel(str(position), *self._observe(bind(operands)), bind))
        return kernels

    def _bind(self, problem: LtProblem, algorithm: bytes, operands: Operands) -> Call:
        addresses = [buffer.data_ptr() for buffer in operands.buffers]
        return problem.bind(algorithm, addresses, self._workspace.data_ptr(), self._stream)

    def timer(self, calls: list[Call], launch: str, gemm: Gemm) -> GpuTimer:
        if launch == "eager" or (launch == "auto" and gemm.flop >= _GRAPH_BELOW_FLOP):
            return GpuTimer(calls, False, self._stamper)
        try:
            return GpuTimer(calls, True, self._stamper)
        except (RuntimeError, LtError) as error:
            if launch == "graph":
                raise RefusedError(f"this GEMM cannot be captured in a graph: {_first_line(error)}") from None
            self.notes.append(f"Graph capture failed ({_first_line(error)}), so GEMMs were launched one by one.")
            return GpuTimer(calls, False, self._stamper)
