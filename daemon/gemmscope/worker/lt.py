"""Lists and forces kernels through the C interface of cuBLASLt or hipBLASLt."""

import ctypes
import os
import re
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

from .problem import Gemm, Layout
from .runtime import Library, check

PREFERENCE_MAX_WORKSPACE = 1
HIP_E4M3_FNUZ = 1000
_TRACE_MASK = 2
# cuBLASLt's configuration attributes, under the names and in the order of TunableOp's solutions.
_CONFIGURATION = {
    "id": (0, c_int32),
    "tile": (1, c_int32),
    "stages": (6, c_int32),
    "splitk": (2, c_int32),
    "red": (3, c_int32),
    "swizzle": (4, c_int32),
    "custom": (5, c_int32),
    "inner": (7, ctypes.c_uint16),
    "cluster": (8, ctypes.c_uint16),
}
_NAME_FUNCTIONS = (
    "_ZN13hipblaslt_ext21getKernelNameFromAlgoB5cxx11EPvR22_hipblasLtMatmulAlgo_t",
    "_ZN13hipblaslt_ext23getSolutionNameFromAlgoB5cxx11EPvR22_hipblasLtMatmulAlgo_t",
)
_LOG_CALLBACK = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_char_p)
_ELEMENT_TYPES = {"fp32": 0, "tf32": 0, "fp64": 1, "fp16": 2, "bf16": 14, "fp8": 28}


@dataclass(frozen=True)
class Dialect:
    """The names and numbers of one vendor's header."""

    prefix: str
    file: str
    operations: dict[str, int]
    compute_types: dict[str, int]
    element_types: dict[str, int]
    transpose_attributes: tuple[int, int]
    batch_attributes: tuple[int, int]  # count, stride
    not_supported: int
    algo_bytes: int
    state_offset: int
    result_bytes: int
    workspace_bytes: int  # what PyTorch gives the library, so that candidates are ones it could use
    candidates: int
    indexed: bool  # whether an algorithm begins with a solution index that holds across processes


CUBLASLT = Dialect(
    prefix="cublasLt",
    file="cublaslt",
    operations={"N": 0, "T": 1},
    compute_types={"fp32": 68, "tf32": 77, "fp64": 70},
    element_types=_ELEMENT_TYPES,
    transpose_attributes=(3, 4),
    batch_attributes=(5, 6),
    not_supported=15,
    algo_bytes=64,
    state_offset=72,
    result_bytes=96,
    workspace_bytes=32 * 2**20,
    candidates=64,
    indexed=False,
)
HIPBLASLT = Dialect(
    prefix="hipblasLt",
    file="hipblaslt",
    operations={"N": 111, "T": 112},
    compute_types={"fp32": 2, "tf32": 6, "fp64": 7},
    element_types=_ELEMENT_TYPES,
    transpose_attributes=(0, 1),
    batch_attributes=(0, 1),
    not_supported=7,
    algo_bytes=24,
    state_offset=32,
    result_bytes=56,
    workspace_bytes=76 * 2**20,
    candidates=16,
    indexed=True,
)


class _CppString(ctypes.Structure):
    """libstdc++'s std::string. A short text lies in the object itself, which ctypes has moved."""

    _fields_ = (("data", c_void_p), ("size", c_size_t), ("short", ctypes.c_char * 16))

    def text(self) -> str:
        return (self.short[: self.size] if self.size < 16 else ctypes.string_at(self.data, self.size)).decode()


def solution_index(algorithm: bytes) -> int:
    return int.from_bytes(algorithm[:4], "little", signed=True)


def _aligned(algorithm: bytes) -> Any:
    return (c_uint64 * (len(algorithm) // 8)).from_buffer_copy(algorithm)


class Lt(Library):
    def __init__(self, path: str, dialect: Dialect) -> None:
        super().__init__(path)
        self.dialect = dialect
        self._trace: list[bytes] = []
        # The library keeps the pointer, so the callback must live as long as it does.
        self._on_trace = _LOG_CALLBACK(lambda _level, _function, message: self._trace.append(message or b""))
        self.handle = self.create("Create")

    def function(self, name: str) -> Any:
        return super().function(self.dialect.prefix + name)

    def set(self, kind: str, target: c_void_p, attribute: int, value: Any) -> None:
        self.call(f"{kind}SetAttribute", target, attribute, byref(value), c_size_t(ctypes.sizeof(value)))

    def version(self) -> str:
        if not self.dialect.indexed:
            number = self.function("GetVersion")()
            return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
        # Solution indices hold for one build, so its revision belongs to the version.
        packed, revision = c_int(), ctypes.create_string_buffer(256)
        self.call("GetVersion", self.handle, byref(packed))
        self.call("GetGitRevision", self.handle, revision)
        number = packed.value
        return f"{number // 100000}.{number // 100 % 1000}.{number % 100} {revision.value.decode()}".strip()

    def names(self, index: int) -> tuple[str, str]:
        """Return the names of a hipBLASLt solution's kernel, and of the solution, which also holds its split of K."""
        algorithm = _aligned(index.to_bytes(4, "little", signed=True).ljust(self.dialect.algo_bytes, b"\0"))
        functions = [Library.function(self, name) for name in _NAME_FUNCTIONS]
        for function in functions:
            function.restype = _CppString
        kernel, solution = (function(self.handle, algorithm).text() for function in functions)
        return kernel, solution

    def configuration(self, algorithm: bytes) -> str:
        """Return a cuBLASLt algorithm as TunableOp spells it, as in id_66_tile_24_stages_35_..."""
        aligned, parts = _aligned(algorithm), []
        for name, (attribute, kind) in _CONFIGURATION.items():
            value, written = kind(), c_size_t()
            size = c_size_t(ctypes.sizeof(value))
            self.call("MatmulAlgoConfigGetAttribute", aligned, attribute, byref(value), size, byref(written))
            parts.append(f"{name}_{value.value}")
        return "_".join(parts)

    def traced_solution(self, call: Callable[[], object]) -> str | None:
        """Return the whole configuration that cuBLASLt says it ran for `call`, whoever made that call."""
        self._trace.clear()
        self.call("LoggerOpenFile", os.devnull.encode())  # or it prints each line as well
        self.call("LoggerSetCallback", self._on_trace)
        self.call("LoggerSetMask", _TRACE_MASK)
        try:
            call()
        finally:
            self.call("LoggerSetMask", 0)
        traced = re.findall(rb"algo=\[([^\]]*)\]", b"\n".join(self._trace))
        return traced[-1].decode() if traced else None


class LtProblem:
    """One GEMM, described to the library."""

    def __init__(self, lt: Lt, gemm: Gemm) -> None:
        self._lt = lt
        dialect = lt.dialect
        scalar, scalar_type = (c_double, "fp64") if gemm.dtype == "fp64" else (c_float, "fp32")
        self._alpha, self._beta = scalar(1), scalar(0)
        compute = dialect.compute_types.get(gemm.dtype, dialect.compute_types["fp32"])
        self._operation = lt.create("MatmulDescCreate", compute, dialect.element_types[scalar_type])
        for attribute, transpose in zip(dialect.transpose_attributes, (gemm.trans_a, gemm.trans_b), strict=True):
            lt.set("MatmulDesc", self._operation, attribute, c_int32(dialect.operations[transpose]))
        self._layouts = [self._describe(layout, gemm.batch) for layout in gemm.layouts]

    def _describe(self, layout: Layout, batch: int) -> c_void_p:
        lt = self._lt
        sizes = c_uint64(layout.rows), c_uint64(layout.columns), c_int64(layout.leading)
        made = lt.create("MatrixLayoutCreate", lt.dialect.element_types[layout.dtype], *sizes)
        if batch > 1:
            count, stride = lt.dialect.batch_attributes
            lt.set("MatrixLayout", made, count, c_int32(batch))
            lt.set("MatrixLayout", made, stride, c_int64(layout.leading * layout.columns))
        return made

    def algorithms(self, most: int, spare_bytes: int = 0) -> list[bytes]:
        """Return the heuristic's answer, best first, for a workspace that is smaller by that much."""
        lt, dialect = self._lt, self._lt.dialect
        preference = lt.create("MatmulPreferenceCreate")
        workspace_bytes = c_uint64(max(0, dialect.workspace_bytes - spare_bytes))
        lt.set("MatmulPreference", preference, PREFERENCE_MAX_WORKSPACE, workspace_bytes)
        results, count = (c_uint64 * (most * dialect.result_bytes // 8))(), c_int()
        a, b, c = self._layouts
        status = lt.function("MatmulAlgoGetHeuristic")(
            lt.handle, self._operation, a, b, c, c, preference, most, results, byref(count)
        )
        lt.call("MatmulPreferenceDestroy", preference)
        if status == dialect.not_supported:
            return []
        check("MatmulAlgoGetHeuristic", status)
        raw, size = bytes(results), dialect.result_bytes
        entries = (raw[index * size : (index + 1) * size] for index in range(count.value))
        return [entry[: dialect.algo_bytes] for entry in entries if not any(entry[dialect.state_offset :][:4])]

    def bind(self, algorithm: bytes, addresses: list[int], workspace: int, stream: int) -> Callable[[], None]:
        """Return a call of that one kernel on the buffers at `addresses` (A, B, C)."""
        lt, matmul = self._lt, self._lt.function("Matmul")
        a, b, c = ((c_void_p(address), layout) for address, layout in zip(addresses, self._layouts, strict=True))
        arguments = (
            *(lt.handle, self._operation, byref(self._alpha), *a, *b, byref(self._beta), *c, *c),
            *(_aligned(algorithm), c_void_p(workspace), c_size_t(lt.dialect.workspace_bytes), c_void_p(stream)),
        )
        return lambda: check("Matmul", matmul(*arguments))
