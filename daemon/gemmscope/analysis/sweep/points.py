"""The shapes of a sweep, each with its trials."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import numpy as np

from gemmscope.analysis.measure.interval import Floats
from gemmscope.model.recording import Batches, Problem, Recording, Trial
from gemmscope.worker.problem import TYPES, Gemm

_QUARTILE = 0.25  # of a burst's batches; a disturbance only ever adds time


class Stage(StrEnum):
    """The `part` of a sweep's trials. Those after the first two try one remedy each, under their point's name."""

    SCREEN = "screen"
    CONFIRM = "confirm"
    PADDED = "padded"
    ROTATED = "rotated"
    CANDIDATE = "candidate"


@dataclass(frozen=True)
class Burst:
    """One trial. Its figures are logarithms, for one GEMM."""

    trial: Trial
    time: float
    cycles: float  # NaN without stamps

    @classmethod
    def of(cls, trial: Trial, batches: Batches) -> "Burst":
        each = np.log(np.array([batches.duration_ns, batches.cycles]).clip(1) / batches.gemms)
        return cls(trial, *np.quantile(each, _QUARTILE, axis=1).tolist())


@dataclass(eq=False)
class SweptShape:
    gemm: Gemm
    name: str
    bursts: dict[str | None, list[Burst]] = field(default_factory=dict)  # by stage

    @property
    def first(self) -> Trial:
        return self.bursts[Stage.SCREEN][0].trial

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.gemm.m, self.gemm.n, self.gemm.k

    @cached_property
    def series(self) -> str:
        """What it has in common with the points that it may be compared with."""
        pad = self.gemm.layouts[0].leading - self.gemm.layouts[0].rows
        unsized = dict.fromkeys(("m", "lda", "ldb", "ldc"))
        return self.first.problem._replace(**unsized).label + f", padded by {pad}" * bool(pad)

    def values(self, in_cycles: bool, *stages: Stage) -> Floats:
        """Return the figure of each trial of those stages; by default, of the two that ran it as it is."""
        chosen = (x for stage in stages or (Stage.SCREEN, Stage.CONFIRM) for x in self.bursts.get(stage, ()))
        return np.array([x.cycles if in_cycles else x.time for x in chosen])

    @property
    def time_ns(self) -> float:
        return math.exp(np.median(self.values(in_cycles=False)))

    @property
    def alignment_bytes(self) -> int:
        """The largest power of two that divides each leading dimension."""
        strides = [x.leading * TYPES[x.dtype].size_bytes for x in self.gemm.layouts]
        return min(stride & -stride for stride in strides)


def _gemm(problem: Problem) -> Gemm | None:
    known = {name: value for name, value in problem._asdict().items() if value is not None}
    return Gemm(**known) if problem.flop and problem.dtype in TYPES else None


def points(recording: Recording) -> list[SweptShape]:
    """Return those that were screened, by series and then by size."""
    found: dict[str, SweptShape] = {}
    for trial in (x for x in recording.trials if recording.batches.get(x.trial)):
        if trial.part == Stage.SCREEN and (gemm := _gemm(trial.problem)):
            found.setdefault(trial.arm, SweptShape(gemm, trial.arm))
        if point := found.get(trial.arm):
            batches = recording.batches[trial.trial]
            if (batches.gemms > 0).all():
                point.bursts.setdefault(trial.part, []).append(Burst.of(trial, batches))
    screened = (point for point in found.values() if Stage.SCREEN in point.bursts)
    return sorted(screened, key=lambda point: (point.series, point.gemm.flop, point.sizes))
