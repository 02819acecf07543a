"""Calls of the real libraries, and what they launch. Its functions work only in the Python that `build` makes."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import NamedTuple

from gemmscope.worker import lt, rocblas

# No kernel runs, so a call needs addresses but no memory.
ADDRESSES, WORKSPACE = [1 << 40, 2 << 40, 3 << 40], 4 << 40


class Launch(NamedTuple):
    name: str
    grid: tuple  # in threads
    seconds: float


class Ran(NamedTuple):
    solution: int | None  # rocBLAS does not tell its default's
    launches: tuple

    @property
    def seconds(self):
        return sum(launch.seconds for launch in self.launches)


class _Launch(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("grid", c_uint32 * 3),
        ("seconds", c_double),
        ("arguments", c_void_p),
        ("argument_bytes", c_size_t),
    )


class _Operand(ctypes.Structure):
    _fields_ = (("data", c_void_p), *((name, c_int64) for name in ("rows", "columns", "leading", "transposed")))


class _Call(ctypes.Structure):
    _fields_ = (("dtype", c_char_p), ("batch", c_int64), ("a", _Operand), ("b", _Operand), ("c", _Operand))


@cache
def caller():
    """Loads both libraries and the null runtime."""
    return ctypes.CDLL("libcaller.so")


@contextmanager
def listening(listener):
    """Hands each launch, with its arguments' bytes, to `listener` in place of the null runtime's queue."""

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(_Launch))
    def told(pointer):
        x = pointer.contents
        listener(Launch(x.name.decode(), tuple(x.grid), x.seconds), ctypes.string_at(x.arguments, x.argument_bytes))

    hook = c_void_p.in_dll(caller(), "nullhip_on_launch")
    before, hook.value = hook.value, ctypes.cast(told, c_void_p).value
    try:
        yield
    finally:
        hook.value = before


def call(library, gemm, addresses=ADDRESSES):
    """Makes a program's own call, and returns hipBLASLt's solution index. Raises RuntimeError if it is refused."""
    transposes = (gemm.trans_a == "T", gemm.trans_b == "T", False)
    operands = [
        _Operand(address, x.rows, x.columns, x.leading, transposed)
        for address, x, transposed in zip(addresses, gemm.layouts, transposes, strict=True)
    ]
    solution, described = c_int32(), _Call(gemm.dtype.encode(), gemm.batch, *operands)
    if status := getattr(caller(), f"call_{library}")(byref(described), byref(solution)):
        raise RuntimeError(f"{library} gave status {status}")
    return solution.value if library == "hipblaslt" else None


def _watched(function, *arguments):
    launches = []
    with listening(lambda launch, _: launches.append(launch)):
        result = function(*arguments)
    return Ran(result, tuple(launches))


def defaults(library, gemms):
    """What a program's own call of each problem runs."""
    return [_watched(call, library, gemm) for gemm in gemms]


@cache
def hipblaslt():
    return lt.Lt("libhipblaslt.so.1", lt.HIPBLASLT)


@cache
def _rocblas():
    return rocblas.Rocblas("librocblas.so.4", 0, WORKSPACE, 32 * 2**20)


def solutions(library, gemm, most=20_000):
    """What each solution runs when gemmscope's bindings force it. hipBLASLt's come in the heuristic's order."""
    if library == "rocblas":
        bound = {x: _rocblas().bind(gemm, x, ADDRESSES) for x in _rocblas().solutions(gemm, ADDRESSES)[:most]}
    else:
        problem = lt.LtProblem(hipblaslt(), gemm)
        bound = {lt.solution_index(x): problem.bind(x, ADDRESSES, WORKSPACE, 0) for x in problem.algorithms(most)}
    return [_watched(forced)._replace(solution=index) for index, forced in bound.items()]
