"""One problem on one device: its buffers, its kernels, and the arm that is ready to run."""

import contextlib
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from . import check
from .backend import Backend, Kernel, Timer
from .operands import CHUNK_ELEMENTS, Operands
from .patterns import Data
from .problem import Gemm, tolerance
from .protocol import CHECKS, RefusedError
from .runtime import DriverError

Levels = dict[str, Any]  # of an arm, by factor

_SCREEN_LEVELS = {"cache": "warm", "launch": "auto"}
_SAME_TIMER = ("data", "kernel", "regime")  # a kernel's timer serves every level of these
_MAX_SETS = 1024
_HOST_CALLS = 16  # too few to fill the queue, where the host would wait for the GPU
_SCREEN_S = 0.01
_SCREEN_DATA = "normal"
_FILL_BYTES_PER_ELEMENT = 32  # temporaries in double precision


@dataclass(frozen=True)
class Screened:
    kernel: Kernel
    time_ns: float
    cycles: float | None
    error: float


def _brief(timer: Timer) -> tuple[float, float | None]:
    """Return the time and cycles of one GEMM, in the best batch of a short run."""
    best = min(timer.run(_SCREEN_S, lambda _: None), key=lambda x: (x.cycles or x.duration_ns) / x.gemms)
    return best.duration_ns / best.gemms, best.cycles and best.cycles / best.gemms


def rotation_sets(cache_bytes: int, set_bytes: int, notes: list[str]) -> int:
    """Return how many copies of the operands it takes for each to have left the cache before its next turn."""
    wanted = max(2, math.ceil(2 * cache_bytes / set_bytes))
    if wanted > _MAX_SETS:
        notes.append(f"Even {_MAX_SETS} rotated copies of these operands may stay in the cache.")
    return min(wanted, _MAX_SETS)


class Bench:
    """The buffers that all arms share, so that an effect of addresses cannot look like one of the data."""

    def __init__(self, backend: Backend, gemm: Gemm, rotated: bool, seed: int) -> None:
        backend.admit(gemm)
        self._backend, self.gemm, self._seed = backend, gemm, seed
        sets = rotation_sets(backend.cache_bytes, gemm.size_bytes, backend.notes) if rotated else 1
        largest = max(layout.rows * layout.columns for layout in gemm.layouts[:2]) * gemm.batch
        needed_bytes = sets * gemm.size_bytes + min(largest, CHUNK_ELEMENTS) * _FILL_BYTES_PER_ELEMENT
        if needed_bytes > (free_bytes := backend.free_bytes()):
            raise RefusedError(
                f"needs {needed_bytes / 2**30:,.1f} GiB of memory, and {free_bytes / 2**30:,.1f} are free"
            )
        self._sets = [Operands(gemm, backend.arrays) for _ in range(sets)]
        self._holds: Data | None = None
        self._default = backend.default_kernel(self._sets[0])
        self._surveyed: dict[str, Kernel] = {}  # by id, as is the next
        self._beyond_list: dict[str, Kernel] = {}
        self._facts: dict[tuple[str, ...], dict[str, Any]] = {}
        self._timers: dict[tuple[str, str], Timer] = {}

    @cached_property
    def _candidates(self) -> list[Kernel]:
        return self._backend.candidates(self._sets[0])

    def _fill(self, data: Data) -> None:
        if data != self._holds:
            self._sets[0].fill(data, self._seed)
            for operands in self._sets[1:]:
                operands.copy_from(self._sets[0])
            self._holds = data

    def _error(self, kernel: Kernel) -> float:
        return check.relative_error(self._sets[0], self._backend.arrays, kernel.bind(self._sets[0]))

    def verdict(self, error: float) -> dict[str, Any]:
        """Judge an error on the data that the buffers hold now."""
        return {"error": error if math.isfinite(error) else None, "correct": error <= tolerance(self.gemm, self._holds)}

    def _timer(self, kernel: Kernel, levels: Levels) -> Timer:
        sets = self._sets if levels["cache"] == "rotated" else self._sets[:1]
        return self._backend.timer([kernel.bind(operands) for operands in sets], levels["launch"], self.gemm)

    def _screened(self, kernel: Kernel, levels: Levels = _SCREEN_LEVELS) -> Screened:
        """Time it briefly on random data, which also shows up a wrong result."""
        self._fill(_SCREEN_DATA)
        error = self._error(kernel)
        return Screened(kernel, *_brief(self._timer(kernel, levels)), error)

    def screen(self, with_default: bool) -> list[Screened]:
        others = [kernel for kernel in self._candidates if not kernel.same_as(self._default)]
        return [
            self._screened(kernel) for kernel in ([self.find("default"), *self._candidates] if with_default else others)
        ]

    def survey(self, seconds: float, levels: Levels) -> tuple[list[Screened], int]:
        """Screen the default and all that the library offers. Also count those for which no time was left."""
        screened = [self._screened(self._default, levels)]
        # Without cycles, a swing of the clock would pass for a better kernel. So the default runs between each two,
        # and times are scaled to the pace that it had at first.
        gauge = None if screened[0].cycles else self._timer(self._default, levels)
        paces_ns = [screened[0].time_ns]
        offered, end_s = self._backend.offered(self._sets[0]), time.monotonic() + seconds
        for done, kernel in enumerate(offered):
            if time.monotonic() > end_s:
                return screened, len(offered) - done
            with contextlib.suppress(DriverError):  # the library may list a kernel that then declines
                entry = self._screened(kernel, levels)
                paces_ns.append(_brief(gauge)[0] if gauge else paces_ns[0])
                screened.append(replace(entry, time_ns=entry.time_ns * 2 * paces_ns[0] / sum(paces_ns[-2:])))
                self._surveyed[kernel.id] = kernel
        return screened, 0

    def host_ns(self) -> int:
        """Return the least time that the host takes to queue the default's call."""
        call, marks_ns = self._default.bind(self._sets[0]), [time.perf_counter_ns()]
        for _ in range(_HOST_CALLS):
            call()
            marks_ns.append(time.perf_counter_ns())
        self._backend.arrays.to_host(self._sets[0].c[:1, :1, :1])  # waits for them
        return min(end - start for start, end in itertools.pairwise(marks_ns))

    def _alternative(self) -> Kernel:
        passed = [entry for entry in self.screen(with_default=False) if self.verdict(entry.error)["correct"]]
        if not passed:
            raise RefusedError("the library offers no other kernel that gives a right result for this problem")
        # The clock drifts during the screen, and cycles do not.
        counted = all(entry.cycles for entry in passed)
        return min(passed, key=lambda entry: (counted and entry.cycles) or entry.time_ns).kernel

    def candidate_like(self, name: str | None, solution: str | None) -> Kernel | None:
        return next((x for x in self._candidates if name and (x.name, x.solution) == (name, solution)), None)

    def find(self, level: str) -> Kernel:
        """Find `default`, `first`, `alternative`, a candidate's id or solution, or a part of exactly one's name."""
        if level == "default":
            if self._default.refusal:
                raise RefusedError(self._default.refusal)
            return self._default
        if level == "alternative":
            return self._alternative()
        if surveyed := self._surveyed.pop(level, None):  # only those that are asked for get a name
            named = None if surveyed.name else self._backend.named(surveyed, self._sets[0])
            self._beyond_list[level] = named or surveyed
        if level in self._beyond_list:
            return self._beyond_list[level]
        if level == "first" and self._candidates:
            return self._candidates[0]
        matches = [kernel for kernel in self._candidates if level in (kernel.id, kernel.solution)][:1]
        if not matches and (unlisted := self._backend.unlisted(self._sets[0], level)):
            self._beyond_list[level] = unlisted
            return unlisted
        if not matches and not level.isdigit():
            matches = [kernel for kernel in self._candidates if level in (kernel.name or "")]
        if len(matches) == 1:
            return matches[0]
        ids = ", ".join(kernel.id for kernel in matches or self._candidates) or "none"
        cause = f"{level!r} fits several kernels" if matches else f"there is no kernel {level!r}; the candidates are"
        raise RefusedError(f"{cause}: {ids} (`gemmscope kernels` describes them)")

    def ready(self, levels: Levels, checks: Sequence[str] = CHECKS) -> tuple[Timer, dict[str, Any]]:
        """Load an arm, and return its timer with what is known of it."""
        data, kernel = levels["data"], self.find(levels["kernel"])
        if levels["cache"] == "rotated" and len(self._sets) == 1:  # it was loaded without room for them
            more = rotation_sets(self._backend.cache_bytes, self.gemm.size_bytes, self._backend.notes) - 1
            self._sets, self._holds = (
                self._sets + [Operands(self.gemm, self._backend.arrays) for _ in range(more)],
                None,
            )
        self._fill(data)
        timer_levels = [entry for entry in levels.items() if entry[0] not in _SAME_TIMER]
        if (key := (kernel.id, repr(timer_levels))) not in self._timers:
            self._timers[key] = self._timer(kernel, levels)
        if (known := (kernel.id, repr(data), *checks)) not in self._facts:
            self._facts[known] = self._sets[0].contents() if "contents" in checks else {}
            self._facts[known] |= self.verdict(self._error(kernel)) if "result" in checks else {}
        timer = self._timers[key]
        return timer, {**kernel.columns, "launch": timer.launch, **self._facts[known]}
