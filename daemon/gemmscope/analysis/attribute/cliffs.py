"""The cause of a cliff. A remedy that was tried and removes half of it counts first, and an inference after that."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from gemmscope.analysis.identity import Identity, KernelSet, identity
from gemmscope.analysis.kernel_names import decode
from gemmscope.analysis.measure.interval import Interval
from gemmscope.analysis.sweep.points import Stage, SweptShape
from gemmscope.analysis.sweep.suspects import Survey, Suspect
from gemmscope.analysis.thresholds import ALIGNED_BYTES, CONFLICT_BYTES, VECTOR_BYTES
from gemmscope.model.run_meta import WorkerInfo
from gemmscope.model.summary import CliffCause
from gemmscope.worker.problem import TYPES, Gemm

_WAVES_AGREE = 1.5  # a model of waves that predicts more than this times the cliff is not the kernel's
_NEAR_CACHE = 4  # operands within this factor of the cache's size can be on either side of it


@dataclass(frozen=True)
class Waves:
    tile: tuple[int, int]
    tiles: int
    multiprocessors: int

    @property
    def count(self) -> int:
        return math.ceil(self.tiles / self.multiprocessors)

    @property
    def fill(self) -> float:
        return self.tiles / self.multiprocessors / self.count

    @property
    def last_fill(self) -> float:
        return self.tiles / self.multiprocessors - self.count + 1


def padded(gemm: Gemm) -> Gemm | None:
    """Return the GEMM with aligned leading dimensions that are not large powers of two; None if it has such already."""
    leading = []
    for layout in gemm.layouts:
        size_bytes = TYPES[layout.dtype].size_bytes
        step, conflicts = ALIGNED_BYTES // size_bytes, layout.leading * size_bytes % CONFLICT_BYTES == 0
        leading.append(step * (math.ceil(layout.leading / step) + conflicts))
    lda, ldb, ldc = leading
    return None if leading == [x.leading for x in gemm.layouts] else replace(gemm, lda=lda, ldb=ldb, ldc=ldc)


@dataclass
class CliffCase:
    survey: Survey
    suspect: Suspect
    worker: WorkerInfo

    def __post_init__(self) -> None:
        self.point, self.reference = self.suspect.point, self.suspect.reference
        time, work = (self.survey.slowdown(self.suspect, x) for x in (False, self.survey.counted))
        assert time and work
        self.time, self.work = time, work
        own, other = (KernelSet.of(x.first.kernel, x.first.solution) for x in (self.point, self.reference))
        self.kernels = identity(own, other)

    def gain(self, stage: Stage, of: SweptShape | None = None) -> Interval | None:
        """Return the log factor that a remedy saved, if it was tried and gave a right result."""
        point = of or self.point
        if any(x.trial.correct is False for x in point.bursts.get(stage, ())):
            return None
        return self.survey.difference(point.values(self.survey.counted), point.values(self.survey.counted, stage))

    def removes_half(self, stage: Stage) -> bool:
        gain = self.gain(stage)
        # What padding gives the neighbour too is no part of the gap between the two.
        if gain and stage is Stage.PADDED and (shared := self.gain(stage, self.reference)) and shared.value > 0:
            gain += Interval.exact(-shared.value)
        return bool(gain and gain.low > 0 and gain.value > self.work.value / 2)

    @property
    def fell_back(self) -> bool:
        """Whether this shape is too unaligned for wide loads, its reference is aligned, and their kernels differ."""
        aligned = [x.alignment_bytes >= VECTOR_BYTES for x in (self.point, self.reference)]
        return aligned == [False, True] and self.kernels is Identity.CHANGED

    @property
    def may_outgrow_cache(self) -> bool:
        own, other = (x.gemm.size_bytes for x in (self.point, self.reference))
        cache_bytes = self.worker.cache_bytes or 0
        return other < own and cache_bytes / _NEAR_CACHE < own and other < cache_bytes * _NEAR_CACHE

    @cached_property
    def cold_slowdown(self) -> Interval | None:
        """The slowdown where neither finds its operands in the cache."""
        own, other = (x.values(self.survey.counted, Stage.ROTATED) for x in (self.point, self.reference))
        gap = self.survey.difference(own, other)
        return gap and gap + Interval.exact(-self.suspect.more_work)

    def waves(self, point: SweptShape) -> Waves | None:
        """Return the waves of tiles, assuming one tile on each multiprocessor. None if the tile is unknown."""
        traits, gemm = decode(point.first.kernel or ""), point.gemm
        if not (traits.tile and self.worker.multiprocessors) or traits.split_k not in (None, 1):
            return None
        tiles = math.ceil(gemm.m / traits.tile[0]) * math.ceil(gemm.n / traits.tile[1]) * gemm.batch
        return Waves(traits.tile, tiles, self.worker.multiprocessors)

    @property
    def _last_wave_fits(self) -> bool:
        if not ((own := self.waves(self.point)) and (other := self.waves(self.reference))):
            return False
        costs = [x.count * math.prod(x.tile) * y.gemm.k for x, y in ((own, self.point), (other, self.reference))]
        predicted = math.log(costs[0] / costs[1]) - self.suspect.more_work
        return (
            min(predicted, math.log(other.fill / own.fill)) > self.work.value / 2
            and predicted < _WAVES_AGREE * self.work.value
        )

    @property
    def untried(self) -> list[Stage]:
        """The remedies that could still show another cause."""
        unpadded = [bool(padded(x.gemm)) and Stage.PADDED not in x.bursts for x in (self.point, self.reference)]
        due = {
            Stage.PADDED: unpadded[0] or (unpadded[1] and self.removes_half(Stage.PADDED)),
            Stage.ROTATED: self.may_outgrow_cache and not self.cold_slowdown,
        }
        return [stage for stage, is_due in due.items() if is_due]

    @cached_property
    def shown_cause(self) -> CliffCause | None:
        if self.survey.counted and self.work.high < self.time.value / 2:
            return CliffCause.CLOCK
        if self.fell_back or (self.removes_half(Stage.PADDED) and Stage.PADDED not in self.untried):
            return CliffCause.ALIGNMENT
        if self.cold_slowdown and self.cold_slowdown.high < self.work.value / 2:
            return CliffCause.CACHE
        return None

    @cached_property
    def cause(self) -> CliffCause:
        if self.shown_cause or self.untried:
            return self.shown_cause or CliffCause.UNEXPLAINED
        if self._last_wave_fits:
            return CliffCause.LAST_WAVE
        by_kernel = self.removes_half(Stage.CANDIDATE) or self.kernels is Identity.CHANGED
        return CliffCause.KERNEL_SELECTION if by_kernel else CliffCause.UNEXPLAINED


def cases(survey: Survey, worker: WorkerInfo) -> list[CliffCase]:
    """Return the confirmed cliffs, the deepest first."""
    found = (CliffCase(survey, suspect, worker) for suspect in survey.suspects if survey.is_cliff(suspect))
    return sorted(found, key=lambda case: -case.time.value)
