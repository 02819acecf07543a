"""GEMMs on a GPU: PyTorch's own call, and the library's other candidates."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from . import environment
from .arrays import Arrays
from .backend import Call, Kernel
from .call_log import CallLog
from .gpu_timer import GpuTimer, stamps_work, stamps_work_under_load
from .lt import Lt
from .offers import ROCBLAS_ID, LtOffers, RocblasOffers
from .operands import Operands
from .problem import Gemm
from .profiler import profiled
from .protocol import NoGpuError, RefusedError
from .runtime import DriverError
from .stamps import Stamper
from .torch_arrays import TorchArrays
from .vendors import Amd, Nvidia

# Below this, a GEMM can end before the host has queued the next: 200 µs at 1 PFLOP/s.
_GRAPH_BELOW_FLOP = 2e11


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _torch_call(x: Operands) -> Call:
    """Return the call that a user's program makes. PyTorch is row-major, so it computes Cᵀ = Bᵀ Aᵀ."""
    left, right, out = x.b.mT, x.a.mT, x.c.mT
    if x.gemm.dtype == "fp8":
        one = torch.ones((), device=out.device)
        return partial(torch._scaled_mm, left[0], right[0], scale_a=one, scale_b=one, out_dtype=out.dtype, out=out[0])
    if x.gemm.batch > 1:
        return partial(torch.bmm, left, right, out=out)
    return partial(torch.mm, left[0], right[0], out=out[0])


def _profiled_names(call: Call) -> list[str]:
    return [x.name for x in profiled(call) if not x.name.lower().startswith(("memset", "memcpy"))]


def _preferred_library() -> str | None:
    with contextlib.suppress(AttributeError):
        return str(torch.backends.cuda.preferred_blas_library().name)
    return None


class GpuBackend:
    def __init__(self, device: str) -> None:
        if not torch.cuda.is_available():
            raise NoGpuError(f"its PyTorch {torch.__version__} sees no GPU")
        self.notes: list[str] = []
        self.faults: dict[str, str] = {}
        self._vendor: Amd | Nvidia = Amd() if torch.version.hip else Nvidia()
        self._index = self._find(device)
        self._properties = torch.cuda.get_device_properties(self._index)
        self.cache_bytes, self._has_tf32, self._fnuz, self._dialect = self._vendor.traits(self._properties)
        self.multiprocessors: int | None = self._properties.multi_processor_count
        self._tf32_by_default = torch.backends.cuda.matmul.allow_tf32
        self._log = CallLog()
        self._lt: Lt | None = None
        self._lt_offers: LtOffers | None = None
        self._stamper: Stamper | None = None
        self._versions = {"torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip}

    def _find(self, device: str) -> int:
        """Return its index. The runtime gives the addresses, so any *_VISIBLE_DEVICES is already applied."""
        addresses = [self._vendor.pci_address(index) for index in range(torch.cuda.device_count())]
        for index, address in enumerate(addresses):
            if device in ("auto", str(index), address):
                return index
        visible = ", ".join(f"{index} ({address})" for index, address in enumerate(addresses))
        raise RefusedError(f"there is no GPU {device}; PyTorch sees {visible}")

    def describe(self) -> dict[str, Any]:
        return {"device": self._vendor.pci_address(self._index), "name": self._properties.name}

    def open(self, library: str, times_the_host: bool) -> None:
        with self._log.starting() if torch.version.hip and not times_the_host else contextlib.nullcontext():
            self._open(library)

    def _open(self, library: str) -> None:
        self._library = library
        if library != "default":
            self._prefer(library)
        torch.cuda.set_device(self._index)
        # Graphs cannot be captured on the default stream.
        stream = torch.cuda.Stream()
        torch.cuda.set_stream(stream)
        self._stream: int = stream.cuda_stream
        self.arrays: Arrays = TorchArrays("cuda", "float8_e4m3fnuz" if self._fnuz else "float8_e4m3fn")
        # Makes PyTorch load the libraries that we then bind, and puts this process on the driver's list.
        torch.mm(*[self.arrays.zeros((16, 16), "fp16")] * 2)
        torch.cuda.synchronize()
        self._open_stamps()
        self._open_lt()
        self._rocblas = RocblasOffers(self._stream, self._properties.gcnArchName) if library == "rocblas" else None

    def _prefer(self, library: str) -> None:
        if library not in self._vendor.libraries:
            raise RefusedError(f"library: this GPU has {' and '.join(self._vendor.libraries)}, not {library}")
        self._vendor.keep_to(library)
        try:
            torch.backends.cuda.preferred_blas_library(self._vendor.libraries[library])
        except (AttributeError, RuntimeError) as error:
            raise RefusedError(f"library: PyTorch {torch.__version__} cannot choose it: {_first_line(error)}") from None

    def _fault(self, feature: str, note: str) -> None:
        self.faults.setdefault(feature, note)
        self.notes.append(note)

    def _open_stamps(self) -> None:
        try:
            stamper = self._vendor.stamper(self._index, self._properties, self._stream)
            if not (stamps_work(stamper) or stamps_work_under_load(stamper)):
                raise DriverError("they failed their self-check")
            self._stamper = stamper
        except DriverError as error:
            self._fault("stamps", f"No cycle stamps ({error}): times come from events, and the clock from the driver.")

    def _open_lt(self) -> None:
        dialect = self._dialect
        try:
            if not (path := environment.loaded_library(dialect.file)):
                raise DriverError(f"PyTorch has not loaded {dialect.file}")
            library = Lt(str(path), dialect)
            self._versions[dialect.prefix.lower()] = library.version()
            self._lt, self._lt_offers = library, LtOffers(library, self._stream)
        except DriverError as error:
            self._fault("forcing", f"Kernels cannot be forced here ({error}).")

    def versions(self) -> dict[str, str]:
        return {name: str(version) for name, version in self._versions.items() if version} | self._vendor.versions()

    def settings(self) -> dict[str, str]:
        matmul = torch.backends.cuda.matmul
        settings = {
            "allow_tf32": self._tf32_by_default,
            "allow_fp16_reduced_precision_reduction": matmul.allow_fp16_reduced_precision_reduction,
            "allow_bf16_reduced_precision_reduction": matmul.allow_bf16_reduced_precision_reduction,
            "preferred_blas_library": _preferred_library(),
        }
        return {name: str(value) for name, value in settings.items() if value is not None}

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info()[0])

    def admit(self, gemm: Gemm) -> None:
        if gemm.dtype == "tf32" and not self._has_tf32:
            raise RefusedError(f"the {self._properties.name} has no tf32")
        if gemm.dtype == "fp8" and not hasattr(torch, "_scaled_mm"):
            raise RefusedError(f"PyTorch {torch.__version__} has no fp8")
        torch.backends.cuda.matmul.allow_tf32 = gemm.dtype == "tf32" or self._tf32_by_default
        if gemm.dtype == "fp32" and self._tf32_by_default:
            self.notes.append("This environment lets PyTorch run fp32 in TF32, which an fp32 check may fail.")
        if gemm.dtype == "tf32" and not torch.backends.cuda.matmul.allow_tf32:
            raise RefusedError("PyTorch declines tf32; some ROCm builds need `env: {HIPBLASLT_ALLOW_TF32: 1}`")

    def _observed(self, kernel: Kernel, operands: Operands) -> Kernel:
        """Run it, and return it with the names of its kernels, and their solution."""
        (call := kernel.bind(operands))()
        torch.cuda.synchronize()
        from_hipblaslt = self._dialect.indexed and kernel.solution and not kernel.id.startswith(ROCBLAS_ID)
        # A profiler's session can slow each later launch of a graph.
        if from_hipblaslt and self._lt_offers and (kernel := self._lt_offers.described(kernel)).name:
            return kernel
        names = [torch._C._demangle(name) for name in self._vendor.kernel_names(self._stream, call)]
        if not (names := names or _profiled_names(call)):
            self.notes.append("PyTorch's profiler saw no kernels, so their names are unknown.")
        solution = kernel.solution
        if self._lt and not self._dialect.indexed:
            with contextlib.suppress(DriverError):
                solution = self._lt.traced_solution(call)
        return replace(kernel, name="+".join(names) or None, solution=solution)

    def _refusal(self, operands: Operands) -> str | None:
        """Return why PyTorch's call on ROCm would not be what its arm says."""
        dtype, prefers_lt = operands.gemm.dtype, (_preferred_library() or "").lower() == "cublaslt"
        library = "hipblaslt" if dtype == "fp8" or (prefers_lt and dtype != "fp64") else "rocblas"
        if self._library == library == "hipblaslt" and self._lt and not self._listed(self._lt_offers, operands, False):
            library = "rocblas"
        if (library, dtype) == ("rocblas", "tf32"):
            return "PyTorch hands this to rocBLAS, which would run it as plain fp32"
        if self._library not in ("default", library):
            return f"library: PyTorch hands this to {library}, and not to {self._library}"
        return None

    def default_kernel(self, operands: Operands) -> Kernel:
        default = Kernel("default", None, None, _torch_call)
        try:
            if torch.version.hip:
                (call := _torch_call(operands))()  # the first may try several
                default = replace(default, solution=self._log.solution(call), refusal=self._refusal(operands))
            return self._observed(default, operands)
        except (RuntimeError, TypeError, ValueError) as error:
            raise RefusedError(
                f"PyTorch cannot run this on the {self._properties.name}: {_first_line(error)}"
            ) from None

    def _listed(self, offers: LtOffers | RocblasOffers | None, operands: Operands, every: bool) -> list[Kernel]:
        try:
            return offers.kernels(operands, every) if offers else []
        except DriverError as error:
            self._fault("forcing", f"The library listed no candidates ({error}).")
            return []

    def named(self, kernel: Kernel, operands: Operands) -> Kernel | None:
        try:
            return self._observed(kernel, operands)
        except DriverError:  # the heuristic may list a kernel that then declines
            return None

    def candidates(self, operands: Operands) -> list[Kernel]:
        if self._rocblas:
            self.notes.append("rocBLAS ranks no candidates. `gemmscope tune` tries all, and `rocblas:N` forces one.")
            return []
        return [named for x in self._listed(self._lt_offers, operands, False) if (named := self.named(x, operands))]

    def offered(self, operands: Operands) -> list[Kernel]:
        if self._lt and not self._dialect.indexed:  # cuBLASLt's are few, and their names are cheap
            return self.candidates(operands)
        if torch.version.hip and operands.gemm.dtype == "fp64" and not self._rocblas:
            raise RefusedError("PyTorch hands fp64 to rocBLAS, so add `--library rocblas` to tune its solutions")
        return self._listed(self._rocblas or self._lt_offers, operands, True)

    def unlisted(self, operands: Operands, level: str) -> Kernel | None:
        if self._rocblas and not level.startswith(ROCBLAS_ID):
            raise RefusedError(f"kernel: rocBLAS's are given as {ROCBLAS_ID}N, and not as {level!r}; `tune` tries all")
        if torch.version.hip and level.startswith(ROCBLAS_ID) and not self._rocblas:
            raise RefusedError(f"kernel: {level} needs `--library rocblas`")
        by_index = self._lt_offers if level.isdigit() and self._lt and self._dialect.indexed else None
        listed = self._listed(self._rocblas if level.startswith(ROCBLAS_ID) else by_index, operands, True)
        return next((self.named(kernel, operands) for kernel in listed if kernel.id == level), None)

    def after_trial(self) -> None:
        self._log.empty()

    def pinning(self, gemm: Gemm, key: str) -> dict[str, Any]:
        offers = self._rocblas or self._lt_offers
        return {"ordinal": self._index, **offers.pinning(gemm, key)} if offers else {}

    def timer(self, calls: list[Call], launch: str, gemm: Gemm) -> GpuTimer:
        if launch == "eager" or (launch == "auto" and gemm.flop >= _GRAPH_BELOW_FLOP):
            return GpuTimer(calls, False, self._stamper)
        try:
            return GpuTimer(calls, True, self._stamper)
        except (RuntimeError, DriverError) as error:
            if launch == "graph":
                raise RefusedError(f"this GEMM cannot be captured in a graph: {_first_line(error)}") from None
            self.notes.append(f"Graph capture failed ({_first_line(error)}), so GEMMs were launched one by one.")
            return GpuTimer(calls, False, self._stamper)
