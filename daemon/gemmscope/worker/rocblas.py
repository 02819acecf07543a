"""Lists and forces rocBLAS's solutions through its C interface."""

from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

from .problem import Gemm
from .runtime import DriverError, Library, check

_OPERATIONS = {"N": 111, "T": 112}
_TYPES = {"fp16": 150, "fp32": 151, "fp64": 152, "bf16": 168}
_BY_SOLUTION_INDEX = 1
_NO_FLAGS = 0
ATOMICS_ALLOWED = 1


class Rocblas(Library):
    def __init__(self, path: str, stream: int, workspace: int, workspace_bytes: int) -> None:
        super().__init__(path)
        self._handle = self.create("rocblas_create_handle")
        self.call("rocblas_set_stream", self._handle, c_void_p(stream))
        # As PyTorch does. ROCm 7 starts without, and then hides the solutions that split K.
        self.call("rocblas_set_atomics_mode", self._handle, ATOMICS_ALLOWED)
        # With a workspace of its own it would allocate, which a graph's capture does not allow.
        self.call("rocblas_set_workspace", self._handle, c_void_p(workspace), c_size_t(workspace_bytes))

    def _described(self, gemm: Gemm, addresses: list[int]) -> tuple[str, list[Any]]:
        """Return the function for this problem, and its arguments up to the algorithm."""
        if gemm.dtype not in _TYPES:
            raise DriverError(f"rocblas_gemm_ex has no {gemm.dtype}")
        scalar, compute = (c_double, "fp64") if gemm.dtype == "fp64" else (c_float, "fp32")
        batched = gemm.batch > 1
        a, b, c = (
            [c_void_p(address), _TYPES[x.dtype], x.leading, *([c_int64(x.leading * x.columns)] if batched else [])]
            for address, x in zip(addresses, gemm.layouts, strict=True)
        )
        return "rocblas_gemm_strided_batched_ex" if batched else "rocblas_gemm_ex", [
            *(self._handle, _OPERATIONS[gemm.trans_a], _OPERATIONS[gemm.trans_b], gemm.m, gemm.n, gemm.k),
            *(byref(scalar(1)), *a, *b, byref(scalar(0)), *c, *c, *([gemm.batch] if batched else [])),
            *(_TYPES[compute], _BY_SOLUTION_INDEX),
        ]

    def solutions(self, gemm: Gemm, addresses: list[int]) -> list[int]:
        """Return the indices as calls and the override file take them: above 0 in old releases, below it in new."""
        name, arguments = self._described(gemm, addresses)
        count = c_int32()
        self.call(f"{name}_get_solutions", *arguments, _NO_FLAGS, None, byref(count))
        indices = (c_int32 * count.value)()
        self.call(f"{name}_get_solutions", *arguments, _NO_FLAGS, indices, byref(count))
        # The library's own order follows heap addresses. Index 0 stands for its default.
        return sorted(set(indices) - {0})

    def bind(self, gemm: Gemm, index: int, addresses: list[int]) -> Callable[[], None]:
        name, arguments = self._described(gemm, addresses)
        function = self.function(name)
        return lambda: check(name, function(*arguments, index, _NO_FLAGS))
