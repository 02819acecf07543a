"""Kernel identity of whole programs, from what their libraries logged."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.identity import LoggedKernel, Pick, comparable
from gemmscope.analysis.thresholds import BALANCED_REUSE
from gemmscope.model.recording import Choice, Problem

Mask = NDArray[np.bool_]

_WORST_KERNEL = 10  # times its share of the work; the worst seen is seven times slower than the best
_FEW_PICKS = 5  # of more, each is only set against the rest
# Slower than any GPU is, so that the time in a shape has a ceiling.
_SLOWEST_FLOPS, _SLOWEST_CALL_S = 1e11, 1e-4


class Site(NamedTuple):
    """What a library is asked for. Strides and the compute type belong to the answer, since settings change them."""

    problem: Problem
    key: str | None

    @property
    def label(self) -> str:
        return self.key or self.problem.label or "calls of unknown shape"


def site_of(choice: Choice) -> Site:
    stored = "fp32" if choice.dtype == "tf32" else choice.dtype
    batch = choice.batch if (choice.batch or 1) > 1 else None
    return Site(choice.problem._replace(dtype=stored, batch=batch, lda=None, ldb=None, ldc=None), choice.key)


def kernel_of(choice: Choice) -> LoggedKernel:
    return LoggedKernel(choice.library, choice.solution, choice.kernel, choice.dtype == "tf32", bool(choice.fallback))


def describe(picks: Sequence[Pick]) -> str:
    return " or ".join(sorted({" and ".join(sorted(x.label for x in pick)) or "no fallback" for pick in picks}))


def asked(picks: Sequence[Pick]) -> list[bool]:
    """Return which launches made a choice here. One that never asked for the shape did not, unless others fell back."""
    fell_back = any(x.fallback for pick in picks for x in pick)
    return [fell_back or bool(pick) for pick in picks]


class KernelLog:
    """One arm's choices, trial by trial."""

    def __init__(self, trials: Sequence[Sequence[Choice]]) -> None:
        self.trials = trials
        picks: defaultdict[Site, list[set[LoggedKernel]]] = defaultdict(lambda: [set() for _ in trials])
        calls: defaultdict[Site, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        for at, choices in enumerate(trials):
            for choice in choices:
                picks[site := site_of(choice)][at].add(kernel_of(choice))
                calls[site][choice.library] += (choice.calls or 1) / len(trials)
        self.picks: Mapping[Site, list[Pick]] = {
            site: comparable([*map(frozenset, by_trial)]) for site, by_trial in picks.items()
        }
        # A call that rocBLAS hands to hipBLASLt stands in both logs.
        self.calls = {site: max(by_library.values()) for site, by_library in calls.items()}
        # In FLOP, or their worth in time where the shape waits for memory.
        self.work = {
            site: count * flop * max(1.0, BALANCED_REUSE / (site.problem.reuse or math.inf))
            for site, count in self.calls.items()
            if (flop := site.problem.flop)
        }

    def __bool__(self) -> bool:
        return bool(self.picks)

    def share(self, sites: Sequence[Site]) -> float | None:
        """Return their share of the logged work; None if a site is no GEMM, and so cannot be weighed."""
        known = all(site in self.work for site in sites)
        return sum(self.work[site] for site in sites) / sum(self.work.values()) if known and self.work else None

    def heaviest_first(self) -> list[Site]:
        return sorted(self.picks, key=lambda site: (-self.work.get(site, 0), -self.calls[site]))

    @property
    def reuse(self) -> float | None:
        """The arithmetic intensity (`Problem.reuse`) that three quarters of the logged work reach."""
        done = 0.0
        for site in sorted(self.work, key=lambda site: -(site.problem.reuse or 0)):
            if (done := done + self.work[site]) >= 0.75 * sum(self.work.values()):
                return site.problem.reuse if len(self.work) == len(self.picks) else None
        return None

    def can_cost(self, sites: Sequence[Site], share: float, length_s: float) -> bool:
        """Return whether the kernels of these sites could take that share of the time."""
        if (part := self.share(sites)) is None:
            return True
        most_s = sum(self.work[x] / _SLOWEST_FLOPS + self.calls[x] * _SLOWEST_CALL_S for x in sites)
        return part * _WORST_KERNEL >= share and most_s >= share * length_s


def splits(picks: Sequence[Pick]) -> set[tuple[bool, ...]]:
    """Return the ways in which a site's choices divide the trials. A division and its mirror image are one."""
    if not all(asked(picks)):
        return set()
    distinct = set(picks)
    sizes = range(1, len(distinct) if len(distinct) <= _FEW_PICKS else 2)
    sides = (side for size in sizes for side in itertools.combinations(distinct, size))
    return {tuple((x in side) != (picks[0] in side) for x in picks) for side in sides}
