"""What the session needs from a CPU or a GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .arrays import Arrays
from .operands import Operands
from .problem import Gemm
from .protocol import alike_but_for_helpers

Call = Callable[[], object]
Progress = Callable[[float], None]  # takes the recent time of one GEMM, in ns

PROGRESS_PERIOD_NS = 200_000_000


@dataclass(frozen=True)
class Kernel:
    id: str
    name: str | None
    solution: str | None
    bind: Callable[[Operands], Call]
    split_k: int | None = None  # where the name does not hold it
    refusal: str | None = None  # why it would not be what its arm says

    @property
    def columns(self) -> dict[str, Any]:
        return {"kernel": self.name, "solution": self.solution, "split_k": self.split_k}

    def same_as(self, other: "Kernel") -> bool:
        pairs = [(self.name, other.name), (self.solution, other.solution)]
        known = [a == b or alike_but_for_helpers(a, b) for a, b in pairs if a and b]
        return bool(known) and all(known)


class TimedBatch(NamedTuple):
    start_ns: int  # on the worker's monotonic clock
    duration_ns: int
    gemms: int
    cycles: int | None = None
    enqueue_ns: int | None = None
    gpu_busy_ns: int | None = None


class Timer(Protocol):
    launch: str | None

    def run(self, seconds: float, progress: Progress) -> list[TimedBatch]: ...


class Backend(Protocol):
    """A device. The defaults suit one that lists all its kernels with their names, and can pin none."""

    arrays: Arrays
    cache_bytes: int
    multiprocessors: int | None = None
    notes: list[str]
    faults: dict[str, str]  # why there are no "stamps" or no "forcing"

    def describe(self) -> dict[str, Any]:
        """Name the device, without taking any of it."""

    def open(self, library: str, times_the_host: bool) -> None:
        """`times_the_host` says that an arm is to show what a call costs the host."""

    def versions(self) -> dict[str, str]: ...
    def settings(self) -> dict[str, str]: ...
    def free_bytes(self) -> int: ...
    def admit(self, gemm: Gemm) -> None:
        """Refuse a problem that cannot run here, or else get ready for it."""

    def default_kernel(self, operands: Operands) -> Kernel: ...
    def candidates(self, operands: Operands) -> list[Kernel]: ...
    def unlisted(self, operands: Operands, level: str) -> Kernel | None:
        """Return a kernel that can be forced by its id, though it is not among the candidates."""
        return None

    def offered(self, operands: Operands) -> list[Kernel]:
        """Return every kernel of the chosen library, the most promising first, without names that are costly."""
        return self.candidates(operands)

    def named(self, kernel: Kernel, operands: Operands) -> Kernel | None:
        """Return it with its name, or None if it declines to run."""
        return kernel

    def after_trial(self) -> None:
        return

    def pinning(self, gemm: Gemm, key: str) -> dict[str, Any]:
        """Return what a file needs that makes PyTorch run this one of the offered kernels."""
        return {}

    def timer(self, calls: list[Call], launch: str, gemm: Gemm) -> Timer: ...
