"""Where NVIDIA and AMD differ, for the GPU backend. Both classes have the same methods."""

import contextlib
import os
from dataclasses import replace
from typing import Any, NamedTuple

from . import environment, lt
from .backend import Call
from .cuda_driver import CudaDriver
from .hip_runtime import HipRuntime
from .protocol import NoGpuError
from .runtime import DriverError, Library


class Traits(NamedTuple):
    """What follows from the properties that torch.cuda.get_device_properties gives."""

    cache_bytes: int
    has_tf32: bool
    fnuz: bool  # its fp8 is that variant of E4M3
    dialect: lt.Dialect


class Nvidia(CudaDriver):
    def __init__(self) -> None:
        super().__init__()
        self.libraries = {"cublas": "cublas", "cublaslt": "cublaslt"}  # levels of `library`, and PyTorch's names

    def traits(self, gpu: Any) -> Traits:
        return Traits(getattr(gpu, "L2_cache_size", 128 * 2**20), gpu.major >= 8, False, lt.CUBLASLT)

    def versions(self) -> dict[str, str]:
        return {}

    def keep_to(self, library: str) -> None:
        """Do nothing: cuBLAS has no switch for this, and the solution shows what ran."""

    def kernel_names(self, stream: int, call: Call) -> list[str]:
        try:
            return super().kernel_names(stream, call)
        except (DriverError, RuntimeError):
            return []


class Amd(HipRuntime):
    def __init__(self) -> None:
        if not (path := environment.loaded_library("amdhip")):
            raise NoGpuError("its PyTorch has not loaded the HIP runtime")
        super().__init__(path)
        self.libraries = {"rocblas": "cublas", "hipblaslt": "cublaslt"}

    def traits(self, gpu: Any) -> Traits:
        dialect = lt.HIPBLASLT
        if fnuz := gpu.gcnArchName.startswith("gfx94"):
            dialect = replace(dialect, element_types=dialect.element_types | {"fp8": lt.HIP_E4M3_FNUZ})
        asked_kib = os.environ.get("CUBLASLT_WORKSPACE_SIZE", os.environ.get("HIPBLASLT_WORKSPACE_SIZE", ""))
        if asked_kib.isdecimal():  # PyTorch's own settings, by which it gets other solutions
            dialect = replace(dialect, workspace_bytes=1024 * int(asked_kib))
        # The largest Infinity Cache; PyTorch reports only the L2 in front of it.
        return Traits(256 * 2**20, gpu.gcnArchName.startswith(("gfx94", "gfx95")), fnuz, dialect)

    def versions(self) -> dict[str, str]:
        if path := environment.loaded_library("rocblas"):
            with contextlib.suppress(DriverError):
                return {"rocblas": Library(str(path)).text("rocblas_get_version_string")}
        return {}

    def keep_to(self, library: str) -> None:
        """Stop that library from handing its calls to another."""
        if library == "rocblas":
            os.environ.setdefault("ROCBLAS_USE_HIPBLASLT", "0")

    def kernel_names(self, stream: int, call: Call) -> list[str]:
        return []  # only the profiler can tell
