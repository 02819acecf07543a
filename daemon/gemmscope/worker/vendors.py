"""Where NVIDIA and AMD differ, for the GPU backend."""

import contextlib
import os
from dataclasses import replace
from typing import Any, Protocol

from . import environment, lt
from .backend import Call
from .cuda_driver import CudaDriver
from .hip_runtime import HipRuntime
from .protocol import NoGpuError
from .runtime import DriverError, Library
from .stamps import Stamper

Properties = Any  # what torch.cuda.get_device_properties gives


class Vendor(Protocol):
    libraries: dict[str, str]  # the levels of the `library` factor, and PyTorch's names for them

    def pci_address(self, index: int) -> str: ...
    def cache_bytes(self, gpu: Properties) -> int: ...
    def has_tf32(self, gpu: Properties) -> bool: ...
    def fp8_name(self, gpu: Properties) -> str: ...
    def dialect(self, gpu: Properties) -> lt.Dialect: ...
    def stamper(self, index: int, gpu: Properties, stream: int) -> Stamper: ...
    def versions(self) -> dict[str, str]: ...
    def keep_to(self, library: str) -> None:
        """Stop that library from handing its calls to another."""

    def kernel_names(self, stream: int, call: Call) -> list[str]:
        """Empty if only the profiler can tell."""


class Nvidia:
    def __init__(self) -> None:
        self.libraries = {"cublas": "cublas", "cublaslt": "cublaslt"}
        self._driver = CudaDriver()

    def pci_address(self, index: int) -> str:
        return self._driver.pci_address(index)

    def cache_bytes(self, gpu: Properties) -> int:
        return int(getattr(gpu, "L2_cache_size", 128 * 2**20))

    def has_tf32(self, gpu: Properties) -> bool:
        return bool(gpu.major >= 8)

    def fp8_name(self, gpu: Properties) -> str:
        return "float8_e4m3fn"

    def dialect(self, gpu: Properties) -> lt.Dialect:
        return lt.CUBLASLT

    def stamper(self, index: int, gpu: Properties, stream: int) -> Stamper:
        # Twice the multiprocessors, so that the scheduler leaves none out.
        return self._driver.stamper(stream, 2 * gpu.multi_processor_count)

    def versions(self) -> dict[str, str]:
        return {}

    def keep_to(self, library: str) -> None:
        """cuBLAS has no such switch; the solution shows what ran."""

    def kernel_names(self, stream: int, call: Call) -> list[str]:
        try:
            return self._driver.kernel_names(stream, call)
        except (DriverError, RuntimeError):
            return []


class Amd:
    def __init__(self) -> None:
        self.libraries = {"rocblas": "cublas", "hipblaslt": "cublaslt"}
        if not (path := environment.loaded_library("libamdhip64")):
            raise NoGpuError("its PyTorch has not loaded the HIP runtime")
        self._runtime = HipRuntime(path)

    def pci_address(self, index: int) -> str:
        return self._runtime.pci_address(index)

    def cache_bytes(self, gpu: Properties) -> int:
        return 256 * 2**20  # the largest Infinity Cache; PyTorch reports only the L2 in front of it

    def has_tf32(self, gpu: Properties) -> bool:
        return bool(gpu.gcnArchName.startswith(("gfx94", "gfx95")))

    def fp8_name(self, gpu: Properties) -> str:
        return "float8_e4m3fnuz" if gpu.gcnArchName.startswith("gfx94") else "float8_e4m3fn"

    def dialect(self, gpu: Properties) -> lt.Dialect:
        fnuz = {"fp8": lt.HIP_E4M3_FNUZ} if self.fp8_name(gpu).endswith("fnuz") else {}
        return replace(lt.HIPBLASLT, element_types=lt.HIPBLASLT.element_types | fnuz)

    def stamper(self, index: int, gpu: Properties, stream: int) -> Stamper:
        # RDNA has a counter in each of a processor's four SIMDs.
        return self._runtime.stamper(index, gpu.gcnArchName, stream, 4 * gpu.multi_processor_count)

    def versions(self) -> dict[str, str]:
        if path := environment.loaded_library("librocblas"):
            with contextlib.suppress(DriverError):
                return {"rocblas": Library(str(path)).text("rocblas_get_version_string")}
        return {}

    def keep_to(self, library: str) -> None:
        if library == "rocblas":
            os.environ.setdefault("ROCBLAS_USE_HIPBLASLT", "0")

    def kernel_names(self, stream: int, call: Call) -> list[str]:
        return []
