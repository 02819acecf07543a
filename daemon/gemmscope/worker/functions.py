"""The user's functions, in their own process: their results, their kernels and their timers."""

import contextlib
import gc
import math
import platform
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import environment, results
from .arguments import GIVEN, Arguments, float_type, is_tensor, on_gpu
from .arrays import Array
from .backend import Call, Progress, TimedBatch, Timer
from .bench import Levels, rotation_sets
from .cpu import CpuBackend, CpuTimer
from .protocol import KERNEL_SEPARATOR

if TYPE_CHECKING:
    from .profiler import SeenKernel
    from .program_gpu import ProgramGpu

Function = Callable[..., Any]
_MOST_SHAPES = 8
_OTHER_DATA = "uniform"


class FunctionError(Exception):
    """The user's function raised; its exception is the cause."""


@contextlib.contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0][:300]
        raise FunctionError(f"{name} raised {type(error).__name__}{': ' * bool(first_line)}{first_line}") from error


def gpu_in_use() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized())


@contextlib.contextmanager
def quick_collections() -> Iterator[None]:
    """Keep garbage collections short within the block.

    A collection over PyTorch's objects outlasts the queued batches. What the function leaves is still collected.
    """
    frozen = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not frozen:
            gc.unfreeze()


class _Outcome(NamedTuple):
    values: list[Array]  # what it returned, or else the arguments that it wrote to
    written: list[int]
    status: list[Array]  # whole numbers that it returned besides writing those
    gradients: list[Array]  # that it left on the arguments

    def beside(self, other: "_Outcome") -> list[Array]:
        """Return what can be compared with the other's."""
        own = (self.status if other.status else []) + (self.gradients if other.gradients else [])
        return self.values + own


def _no_reference(against_itself: Mapping[str, Any], outcome: _Outcome) -> str | None:
    """Return why others cannot be checked against it."""
    if not against_itself:
        return "returns no value and writes no argument"
    if not against_itself["correct"]:
        return "gives another result each time"
    return None if results.any_finite(outcome.values) else "gives no finite value"


def _launch_text(kernel: "SeenKernel", with_grid: bool) -> str:
    known = kernel._replace(grid=kernel.grid if with_grid else None)._asdict()
    sizes = {key: "x".join(map(str, x)) if isinstance(x, list) else x for key, x in known.items() if key != "name"}
    return " ".join(f"{key}={size}" for key, size in sizes.items() if size is not None) or "-"


class FunctionBench:
    """Runs all functions on the same copies of the arguments, so that addresses cannot cause a difference."""

    def __init__(
        self, functions: Mapping[str, Function], args: tuple[Any, ...], kwargs: dict[str, Any], seed: int
    ) -> None:
        self.functions = dict(functions)  # without those that have raised
        self.notes: list[str] = []
        self.errors: list[FunctionError] = []
        self.gpu: ProgramGpu | None = None
        self._new_set = partial(Arguments, args, kwargs, seed)
        self._sets = [self._new_set()]
        self._facts: dict[tuple[str, str], dict[str, Any]] = {}  # by function and data
        self._timers: dict[tuple[str, str, str], Timer] = {}
        self._writers: set[str] = set()
        self._holds: tuple[str, int] | None = None  # the data, and in how many sets
        self._seen_on_gpu = {on_gpu(x) for x in self._sets[0].arrays}

    @property
    def has_arrays(self) -> bool:
        return bool(self._sets[0].arrays)

    @property
    def has_floats(self) -> bool:
        return any(map(float_type, self._sets[0].arrays))

    def on_its_gpu(self) -> contextlib.AbstractContextManager[Any]:
        """Make the GPU that holds the arguments the current one, within the block."""
        devices = [x.device for x in self._sets[0].arrays if on_gpu(x)]
        return sys.modules["torch"].cuda.device(devices[0]) if devices else contextlib.nullcontext()

    def leave_out(self, name: str, error: FunctionError) -> None:
        del self.functions[name]
        try:
            if gpu_in_use():
                sys.modules["torch"].cuda.synchronize()
        except RuntimeError:  # as after an illegal address, which CUDA holds against all later work
            raise RuntimeError(f"{error}. That left the GPU unusable in this process; restart Python.") from error
        self.errors.append(error.with_traceback(None))

    def _load(self, data: str, sets: int = 1) -> None:
        if self._holds != (data, sets):
            for arguments in self._sets[:sets]:
                arguments.load(data)
        self._holds = data, sets

    def _call(self, name: str, place: int = 0) -> Call:
        args, kwargs = self._sets[place].fresh()
        return partial(self.functions[name], *args, **kwargs)

    def _outcome(self, name: str, data: str, reference: _Outcome | None) -> _Outcome:
        self._load(data)
        self._holds, arguments, call = None, self._sets[0], self._call(name)

        def unaided() -> Any:
            results.spoil_freed_memory(reference.values if reference else ())
            return call()

        with _blamed_on(name):
            returned, written = arguments.changed_by(unaided)
            values = results.values_in(returned)
        self._writers |= {name} if written else set()
        self._seen_on_gpu |= {on_gpu(x) for x in values if is_tensor(x) or x.ndim}
        places = (reference and reference.written) or written
        gradients = results.values_in([x.grad for x in arguments.arrays if is_tensor(x)])
        if places and results.is_status(values) and (not values or not reference or reference.written):
            return _Outcome(results.values_in([arguments.arrays[x] for x in places]), written, values, gradients)
        return _Outcome(values or gradients, written, [], gradients if values else [])

    def _telling_data(self, name: str, data: str, outcome: _Outcome) -> str:
        """Return other data, if an output among the user's arguments holds the answer already, as after a warm-up."""
        if data != GIVEN or outcome.written or not self.has_floats:
            return data
        held = (results.relative_error([x], [given]) == 0 for x in outcome.values for given in self._sets[0].arrays)
        with contextlib.suppress(FunctionError):
            if (results.is_status(outcome.values) or any(held)) and self._outcome(name, _OTHER_DATA, None).written:
                return _OTHER_DATA
        return data

    def _verdict(self, outcome: _Outcome, reference: _Outcome, tolerance: float | None) -> dict[str, Any]:
        if not (outcome.values and reference.values):
            return {}
        error = results.relative_error(outcome.beside(reference), reference.beside(outcome))
        most = tolerance or results.usual_tolerance([*self._sets[0].arrays, *outcome.values, *reference.values])
        facts: dict[str, Any] = {"error": error if math.isfinite(error) else None, "correct": error <= most}
        return facts | {"shapes": results.shapes(outcome.values)[:_MOST_SHAPES]}

    def check(self, data: str, tolerance: float | None) -> None:
        """Call each function on that data, and compare its result with that of the first that does not raise."""
        reference, repeats, checked_on = None, True, data
        for name in list(self.functions):
            try:
                if reference is None:
                    # Twice, since a first call may differ: it compiles, or tunes on the arguments.
                    checked_on = self._telling_data(name, data, self._outcome(name, data, None))
                    reference = self._outcome(name, checked_on, None)
                    facts = self._verdict(self._outcome(name, checked_on, reference), reference, tolerance)
                    if why := _no_reference(facts, reference):
                        self.notes.append(f"Results were not checked, since {name} {why}.")
                    repeats = not why
                else:
                    outcome = [self._outcome(name, checked_on, reference) for _ in range(2)][-1]
                    if not (facts := self._verdict(outcome, reference, tolerance)) and repeats:
                        self.notes.append(f"{name} was not checked, since it returns no value and writes no argument.")
                self._facts[name, data] = facts if repeats else {"shapes": facts.get("shapes")}
            except FunctionError as error:
                reference = reference if any((x, data) in self._facts for x in self.functions) else None
                self.leave_out(name, error)

    def open(self) -> dict[str, Any]:
        """Find the device, once the functions have run, and describe it and this process."""
        about: dict[str, Any]
        if uncopied := ", ".join(sorted(self._sets[0].uncopied)):
            self.notes.append(f"Arguments of these types cannot be copied, so the functions got your own: {uncopied}.")
        if gpu_in_use() and self._seen_on_gpu != {False}:
            from .program_gpu import ProgramGpu

            self.gpu = ProgramGpu()
            about = {"device": self.gpu.address, "name": self.gpu.name, **self.gpu.description()}
            if not self.gpu.stamper:
                self.notes.append("No cycle stamps: times come from events, and the clock from the driver.")
        else:
            cpu = CpuBackend()
            about = cpu.describe() | {"versions": cpu.versions()}
        versions = {"python": platform.python_version(), "numpy": np.__version__, **about["versions"]}
        return about | {"versions": versions, "environment": environment.relevant_variables()}

    def observe(self, name: str, data: str) -> None:
        """Record its kernels, if two calls show the same. Each is named once, with how often and how it ran."""
        from .profiler import profiled

        def seen() -> Counter[tuple[str, str]]:
            self._load(data)
            self._holds = None if name in self._writers else self._holds
            # Without shared arguments, another grid may be another size of problem, and not another kernel.
            return Counter((x.name, _launch_text(x, self.has_arrays)) for x in profiled(self._call(name)))

        with _blamed_on(name):
            if (kernels := seen()) and kernels == seen():
                listed = sorted(kernels.items())
                self._facts[name, data] |= {
                    "kernel": KERNEL_SEPARATOR.join(x + f" ×{count}" * (count > 1) for (x, _), count in listed),
                    "solution": KERNEL_SEPARATOR.join(launch for (_, launch), _ in listed),
                }
            else:
                self.notes.append(
                    f"The profiler saw {'other kernels in each call' if kernels else 'no kernels'} of {name}."
                )

    def _set_count(self, cache: str) -> int:
        if cache != "rotated":
            return 1
        cache_bytes = (self.gpu or CpuBackend()).cache_bytes
        count = rotation_sets(cache_bytes, self._sets[0].size_bytes, self.notes)
        self._sets += [self._new_set() for _ in range(count - len(self._sets))]
        return count

    def _timer(self, calls: Sequence[Call], launch: str) -> Timer:
        return self.gpu.timer(calls, launch == "graph") if self.gpu else CpuTimer(list(calls))

    def ready(self, levels: Levels) -> tuple[Timer, dict[str, Any]]:
        """Load an arm, and return its timer with what is known of it."""
        name, data, cache, launch = (levels[x] for x in ("kernel", "data", "cache", "launch"))
        self._load(data, count := self._set_count(cache))
        self._holds = None if name in self._writers else self._holds
        if (key := (name, cache, launch)) not in self._timers:
            with _blamed_on(name):
                self._timers[key] = self._timer([self._call(name, place) for place in range(count)], launch)
        return self._timers[key], {"launch": self._timers[key].launch, **self._facts[name, data]}

    def trial(
        self, levels: Levels, seconds: float, pause_s: float, progress: Progress
    ) -> tuple[list[TimedBatch], dict[str, Any]]:
        timer, facts = self.ready(levels)
        time.sleep(pause_s)
        with _blamed_on(levels["kernel"]), quick_collections():
            return timer.run(seconds, progress), facts
