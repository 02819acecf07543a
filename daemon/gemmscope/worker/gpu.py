"""GEMMs on a GPU: PyTorch's own call, and the library's other candidates."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from . import environment
from .arrays import Arrays
from .backend import Call, Kernel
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


def _tunableop_is_on() -> bool:
    with contextlib.suppress(AttributeError):
        return bool(torch.cuda.tunable.is_enabled())
    return False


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

    def open(self, library: str) -> None:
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

    def _on_rocm(self, default: Kernel, gemm: Gemm) -> Kernel:
        """Follow PyTorch's call to the library that gets it. Only a log would show that, and it slows each call."""
        prefers_lt = (_preferred_library() or "").lower() == "cublaslt"
        library = "hipblaslt" if gemm.dtype == "fp8" or (prefers_lt and gemm.dtype != "fp64") else "rocblas"
        # Scales make fp8 another question to the heuristic than ours.
        if library == "hipblaslt" and self._lt_offers and gemm.dtype != "fp8" and not _tunableop_is_on():
            with contextlib.suppress(DriverError):
                default = replace(default, solution=self._lt_offers.chosen(gemm))
                library = library if default.solution else "rocblas"
        if (library, gemm.dtype) == ("rocblas", "tf32"):
            return replace(default, refusal="PyTorch hands this to rocBLAS, which would run it as plain fp32")
        if self._library not in ("default", library):
            return replace(default, refusal=f"library: PyTorch hands this to {library}, and not to {self._library}")
        return default

    def default_kernel(self, operands: Operands) -> Kernel:
        default = Kernel("default", None, None, _torch_call)
        try:
            return self._observed(self._on_rocm(default, operands.gemm) if torch.version.hip else default, operands)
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

    def confirm(self, default: Kernel, operands: Operands) -> None:
        if self._dialect.indexed and default.solution and default.name:
            seen = "+".join(_profiled_names(default.bind(operands))).replace(".kd", "")
            if seen and not default.same_as(replace(default, name=seen)):
                self.faults["default"] = f"PyTorch ran {seen}, and not hipBLASLt's solution {default.solution}"

    def candidates(self, operands: Operands) -> list[Kernel]:
        if self._rocblas:
            self.notes.append("rocBLAS ranks no candidates. `gemmscope tune` tries all, and `rocblas:N` forces one.")
            return []
        return [named for x in self._listed(self._lt_offers, operands, False) if (named := self.named(x, operands))]

    def offered(self, operands: Operands) -> list[Kernel]:
        if self._lt and not self._dialect.indexed:  # cuBLASLt's are few, and their names are cheap
            return self.candidates(operands)
        return self._listed(self._rocblas or self._lt_offers, operands, True)

    def unlisted(self, operands: Operands, level: str) -> Kernel | None:
        by_index = self._lt_offers if level.isdigit() and self._lt and self._dialect.indexed else None
        listed = self._listed(self._rocblas if level.startswith(ROCBLAS_ID) else by_index, operands, True)
        return next((self.named(kernel, operands) for kernel in listed if kernel.id == level), None)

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
