"""The kernels that a GPU's libraries offer, before any of them has run, and how each can be pinned."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from . import environment
from .backend import Call, Kernel
from .lt import Lt, LtProblem, solution_index
from .operands import Operands
from .problem import Gemm
from .protocol import split_of
from .rocblas import Rocblas
from .runtime import DriverError

ALL_SOLUTIONS = 20_000  # hipBLASLt's C interface has no look-up by index, so it is asked for more than it has
# hipBLASLt keeps its first answer for a problem and a workspace size. After PyTorch has asked for one solution, a
# longer list is that one and filler; and asking for all reorders the head. So each question has a size of its own.
_SPARE_FOR_CANDIDATES, _SPARE_FOR_ALL = 256, 512
ROCBLAS_ID = "rocblas:"  # a bare index is hipBLASLt's


def _addresses(operands: Operands) -> list[int]:
    return [buffer.data_ptr() for buffer in operands.buffers]


def _workspace(size_bytes: int) -> Any:
    return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")


def _validators() -> dict[str, str] | None:
    """Return what this PyTorch demands of a TunableOp file; None if it has no TunableOp."""
    with contextlib.suppress(AttributeError, RuntimeError):
        return dict(torch.cuda.tunable.get_validators())
    return None


class LtOffers:
    def __init__(self, lt: Lt, stream: int) -> None:
        self._lt, self._stream = lt, stream
        self._workspace = _workspace(lt.dialect.workspace_bytes)

    def _bind(self, problem: LtProblem, algorithm: bytes) -> Callable[[Operands], Call]:
        return lambda x: problem.bind(algorithm, _addresses(x), self._workspace.data_ptr(), self._stream)

    def kernels(self, operands: Operands, every: bool) -> list[Kernel]:
        """List them, with the solution index as the id, or else the place in the heuristic's list."""
        problem, dialect = LtProblem(self._lt, operands.gemm), self._lt.dialect
        algorithms = problem.algorithms(dialect.candidates, _SPARE_FOR_CANDIDATES * dialect.indexed)
        if every and dialect.indexed:
            algorithms += problem.algorithms(ALL_SOLUTIONS, _SPARE_FOR_ALL)
        ids = map(str, map(solution_index, algorithms) if dialect.indexed else range(len(algorithms)))
        return [
            Kernel(key, None, key if dialect.indexed else None, self._bind(problem, algorithm))
            for key, algorithm in dict(zip(ids, algorithms, strict=True)).items()
        ]

    def described(self, kernel: Kernel) -> Kernel:
        """Return a hipBLASLt solution with its name and split, if the library exports those."""
        with contextlib.suppress(DriverError):
            name, solution_name = self._lt.names(int(kernel.solution or ""))
            return replace(kernel, name=name or None, split_k=split_of(solution_name))
        return kernel

    def pinning(self, gemm: Gemm, key: str) -> dict[str, Any]:
        if self._lt.dialect.indexed:
            revision = self._lt.version().partition(" ")[2]
            return {"library": "hipblaslt", "solution": key, "revision": revision, "validators": _validators()}
        # This setting came with TunableOp's cuBLASLt solutions.
        if not hasattr(getattr(torch.cuda, "tunable", None), "get_cublaslt_requested_algo_count"):
            return {"library": "cublaslt", "solution": None, "validators": None}
        algorithm = LtProblem(self._lt, gemm).algorithms(self._lt.dialect.candidates)[int(key)]
        solution = f"Gemm_Cublaslt_{self._lt.configuration(algorithm)}"
        return {"library": "cublaslt", "solution": solution, "validators": _validators()}


class RocblasOffers:
    def __init__(self, stream: int, architecture: str) -> None:
        self._stream = stream
        self._workspace_bytes = (128 if architecture.startswith(("gfx94", "gfx95")) else 32) * 2**20  # as PyTorch's

    @cached_property
    def _library(self) -> Rocblas:
        if not (path := environment.loaded_library("rocblas")):
            raise DriverError("PyTorch has not loaded librocblas")
        self._workspace = _workspace(self._workspace_bytes)
        return Rocblas(str(path), self._stream, self._workspace.data_ptr(), self._workspace_bytes)

    def _bind(self, index: int, operands: Operands) -> Call:
        return self._library.bind(operands.gemm, index, _addresses(operands))

    def kernels(self, operands: Operands, every: bool) -> list[Kernel]:
        indices = self._library.solutions(operands.gemm, _addresses(operands))
        return [Kernel(f"{ROCBLAS_ID}{index}", None, str(index), partial(self._bind, index)) for index in indices]

    def pinning(self, gemm: Gemm, key: str) -> dict[str, Any]:
        return {"library": "rocblas", "solution": key.removeprefix(ROCBLAS_ID), "validators": _validators()}
