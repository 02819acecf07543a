"""Decides whether two kernels are the same. Only the worker, which runs without this, also compares its own.

Only what is known of both sides counts, so a missing name is not a change. A solution's index holds within one build
of a library; between builds the names decide, if there are any.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple, Self

from gemmscope.analysis.kernel_names import purpose
from gemmscope.analysis.thresholds import OTHER_SIZE
from gemmscope.model.trace import Launch
from gemmscope.worker.protocol import KERNEL_SEPARATOR, alike_but_for_helpers


class Identity(Enum):
    SAME = "same"
    CHANGED = "changed"
    MIXED = "mixed"  # a side ran more than one kernel, and the two share some
    UNKNOWN = "unknown"


class KernelSet(NamedTuple):
    """All that one side was seen to run."""

    names: frozenset[str]
    solutions: frozenset[str]

    @classmethod
    def of(cls, name: str | None, solution: str | None) -> Self:
        return cls(frozenset(filter(None, [name])), frozenset(filter(None, [solution])))

    @property
    def calls(self) -> Counter[tuple[str, str]]:
        """How often one call of a function runs each kernel, by name and launch. Empty unless that is always alike."""
        if len(self.names) != 1 or len(self.solutions) != 1:
            return Counter()
        names, launches = (next(iter(x)).split(KERNEL_SEPARATOR) for x in self)
        counted = (re.fullmatch(r"(.*?)(?: ×(\d{1,9}))?", name, re.DOTALL) for name in names)
        return Counter({(x[1], launch): int(x[2] or 1) for x, launch in zip(counted, launches, strict=False) if x})


class LoggedKernel(NamedTuple):
    library: str
    solution: str | None
    name: str | None
    tf32: bool
    fallback: bool

    @property
    def label(self) -> str:
        if self.fallback:
            return f"a fallback for {self.solution or self.name}"
        return (self.solution or self.name or self.library) + (" (TF32)" if self.tf32 else "")


Pick = frozenset[LoggedKernel]  # all that one process ran for one shape


def _solutions_count(solutions: Iterable[str], named: bool, one_build: bool) -> bool:
    """Return whether a difference in these shows another kernel. Across builds, indices and notations may change."""
    if one_build or not named:
        return True
    settings = [solution for solution in solutions if not solution.isdigit()]
    first_keys = {solution.partition("=")[0] for solution in settings if "=" in solution}
    return bool(settings) and len(first_keys) < 2


def identity(first: KernelSet, second: KernelSet, one_build: bool = True) -> Identity:
    """Compare two sides. `one_build` says that they surely loaded the same libraries."""
    telling = not any(alike_but_for_helpers(a, b) for a in first.names for b in second.names)
    known = [(first.names, second.names)] if first.names and second.names and telling else []
    solutions = first.solutions | second.solutions
    if first.solutions and second.solutions and _solutions_count(solutions, bool(known), one_build):
        known.append((first.solutions, second.solutions))
    if not known:
        return Identity.UNKNOWN
    if any(a.isdisjoint(b) for a, b in known):
        return Identity.CHANGED
    return Identity.SAME if all(len(a | b) == 1 for a, b in known) else Identity.MIXED


def surely_same(first: KernelSet, second: KernelSet) -> bool:
    """Return whether they are the same, and nothing is known of one side alone. Solutions can share a name."""
    return first == second and identity(first, second) is Identity.SAME


def same_shapes(first: Launch, second: Launch) -> bool | None:
    """Return whether two traced kernels were given the same work. None where the traces do not say."""
    if (a := first.problem and first.problem.flop) and (b := second.problem and second.problem.flop):
        return abs(math.log(a / b)) <= OTHER_SIZE
    if first.shapes and second.shapes and first.operator == second.operator:
        return first.shapes == second.shapes
    return None


def resized(first: Launch, second: Launch) -> bool:
    """Return whether they were given other work: by their shapes, or else by the grid of one kernel."""
    if (same := same_shapes(first, second)) is not None:
        return not same
    return launch_identity(first, second) is Identity.SAME and _differ(first.grid, second.grid)


def _differ(first: object, second: object) -> bool:
    return None not in (first, second) and first != second


def launch_identity(first: Launch, second: Launch) -> Identity:
    """Compare two traced kernels. Triton's tiles and hipBLASLt's splits share a name, and show only in the launch."""
    if first.name != second.name:
        return Identity.CHANGED
    if _differ(first.shapes, second.shapes):  # libraries size both grid and block by the work
        return Identity.SAME
    # Other registers are another binary. Shared memory may grow with the work, but in a GEMM it holds the tiles.
    other_tile = _differ(first.shared_bytes, second.shared_bytes) and purpose(first.name) == "gemm"
    if other_tile or _differ(first.registers, second.registers):
        return Identity.CHANGED
    other_grid = bool(first.shapes and second.shapes) and _differ(first.grid, second.grid)
    return Identity.CHANGED if other_grid or _differ(first.block, second.block) else Identity.SAME


def comparable(picks: Sequence[Pick], one_build: bool = True) -> list[Pick]:
    """Return the picks without what must not count, so that equal picks ran the same kernels."""
    told = [{x.library for x in pick if x.solution or x.name} for pick in picks]
    picks = [
        frozenset(x for x in pick if x.solution or x.name or x.library not in some)
        for pick, some in zip(picks, told, strict=True)
    ]
    kernels = {x for pick in picks for x in pick if not x.fallback}
    nameless, unnumbered = ({x.library for x in kernels if not getattr(x, key)} for key in ("name", "solution"))

    def known(x: LoggedKernel) -> LoggedKernel:
        named = x.library not in nameless
        numbered = x.library not in unnumbered and _solutions_count([x.solution or ""], named, one_build)
        return x._replace(solution=x.solution if numbered else None, name=x.name if named else None)

    return [frozenset(x if x.fallback else known(x) for x in pick) for pick in picks]
