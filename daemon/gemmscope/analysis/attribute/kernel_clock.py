"""How the clock changed between two traced arms, by their unchanged kernels and by the sensors.

An unchanged kernel that follows the clock is a gauge of it, and a finer one than the driver. But whatever slows all
such kernels alike would look the same, so only a reading of the clock confirms it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.limiter import at_power_limit, held_back
from gemmscope.analysis.kernels.pairing import PairedKernel
from gemmscope.analysis.measure import sensitivity
from gemmscope.analysis.measure.arm import NO_CLOCK, ON_CHIP, Arm
from gemmscope.analysis.measure.interval import Floats, Interval
from gemmscope.analysis.measure.profile import Load
from gemmscope.model.recording import group_by

_FEWEST_STEPS = 8  # fewer can move together by chance
_TOGETHER = 0.7  # a correlation
_SAME_COMPANY = 0.2  # of a kernel's time, in which others ran beside it
_SAME_STEP = 0.75  # of the busy time, in unchanged kernels
_TOLERANCE = thresholds.NVIDIA_GAUGE_ERROR


class ClockProof(Enum):
    NONE = auto()  # nothing shows the clock
    UNCONFIRMED = auto()  # the kernels or the reading point to it, but not both
    CONFIRMED = auto()
    CONTRADICTED = auto()  # the kernels moved together by more than the reading allows


@dataclass(frozen=True)
class ClockChange:
    """In logarithms of time: above 0, the candidate's clock was lower."""

    proof: ClockProof
    stretch: Interval  # of a kernel that follows the clock in full
    reach: float  # the most that the clock is taken to have moved any one kernel
    gauges: int = 0  # how many kernels showed it
    firm: bool = False  # a clock that differs from this one is excluded
    dissent: bool = False  # it is that of one gauge, which did not move with the others

    @property
    def seen(self) -> bool:
        return self.proof in (ClockProof.UNCONFIRMED, ClockProof.CONFIRMED)


def log_ratio(row: PairedKernel) -> float:
    return math.log(row.sides[1].time_ns / row.sides[0].time_ns)


def _middle(values: Sequence[float]) -> float:
    """Return the median; of an even number, the middle value that is nearer to 0, since a clock moves them all."""
    ordered = sorted(values)
    return min(ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2], key=abs)


def _votes(rows: Sequence[PairedKernel]) -> list[float]:
    """Return each kernel's change. All count equally, or a heavy one's own slowdown would look like the clock."""
    return [_middle([*map(log_ratio, own)]) for own in group_by(lambda row: row.launch.name, rows).values()]


def _log_sum(loads: Sequence[Load]) -> Floats:
    total = np.log(np.maximum(1.0, np.sum([load.each_step_ns for load in loads], axis=0)))
    return np.asarray(total - total.mean())


class Gauge:
    """The unchanged kernels of two arms, and each kernel's sensitivity to the clock."""

    def __init__(self, rows: Sequence[PairedKernel], baseline: Arm, candidate: Arm) -> None:
        self._arms = baseline, candidate
        least_ns = thresholds.NAMED_SHARE * sum(row.baseline.time_ns for row in rows if row.baseline)
        kept = group_by(lambda row: row.launch.name, filter(self._can_gauge, rows))
        self._steady = [x for own in kept.values() if sum(y.sides[0].time_ns for y in own) >= least_ns for x in own]
        bound = thresholds.MEMORY_BOUND_REUSE
        self._presumed = [row for row in self._steady if row.multiplies and (row.reuse or bound) >= bound]
        busy_ns = sum(row.candidate.time_ns for row in rows if row.candidate)
        self._covered = sum(row.sides[1].time_ns for row in self._steady) / max(1.0, busy_ns)
        self._slopes: dict[tuple[int, int], Interval | None] = {}

    @staticmethod
    def _can_gauge(row: PairedKernel) -> bool:
        """Return whether this kernel can measure the clock: it is unchanged, and overlaps others as much as before."""
        alone = [load.alone_ns / load.time_ns for load in row.sides] if row.unchanged else []
        return bool(alone) and row.launch.kind == "kernel" and abs(alone[0] - alone[1]) <= _SAME_COMPANY

    def _swing(self, side: int) -> Floats | None:
        """Return how each step's clock stretched a kernel, if several kernels swung together."""
        for rows in (self._presumed, self._steady):
            by_name = group_by(lambda load: load.launch.name, (row.sides[side] for row in rows))
            if len(by_name) > 1 and len(whole := _log_sum([row.sides[side] for row in rows])) >= _FEWEST_STEPS:
                heaviest, *rest = sorted(by_name.values(), key=lambda own: -sum(load.time_ns for load in own))
                halves = -_log_sum(heaviest), _log_sum([load for own in rest for load in own])
                if (sensitivity.correlation([halves], sensitivity.MIN_SWING) or 0.0) > _TOGETHER:
                    return np.clip(whole, -thresholds.NVIDIA_MOST_SWING, thresholds.NVIDIA_MOST_SWING)
        return None

    @cached_property
    def swings(self) -> tuple[Floats | None, Floats | None]:
        return self._swing(0), self._swing(1)

    def _slope(self, load: Load | None, side: int) -> Interval | None:
        """Return the sensitivity that a kernel showed while the clock swung."""
        if not load or (swing := self.swings[side]) is None or not load.each_step_ns.all():
            return None
        if (key := (id(load), side)) not in self._slopes:
            slope = sensitivity.slope([(-swing, np.log(load.each_step_ns))], on_chip=False)
            self._slopes[key] = slope.sensitivity if slope else None
        return self._slopes[key]

    def _follows(self, row: PairedKernel) -> bool:
        """Return whether the kernel's time follows the clock, by its measured slope or its shape.

        An elementwise kernel may do so at low clocks only, so it must show that on both sides.
        """
        slopes = (self._slope(load, side) for side, load in enumerate(row.sides))
        follows = [bool(x and x.low > 0 and x.value >= thresholds.FOLLOWS_CLOCK) for x in slopes]
        by_swing = any(follows) if row.multiplies else all(follows)
        return by_swing or (row.reuse or 0.0) >= thresholds.COMPUTE_BOUND_REUSE

    def sensitivity(self, row: PairedKernel) -> Interval:
        """Return the candidate kernel's clock sensitivity: measured, or guessed from its shape, baseline or purpose."""
        if row.launch.kind != "kernel":
            return Interval.exact(0.0)
        own, partner = self._slope(row.candidate, 1), self._slope(row.baseline, 0)
        if measured := own or (None if row.swapped or row.resized else partner):
            return measured
        if (row.reuse or 0.0) >= thresholds.COMPUTE_BOUND_REUSE:
            return Interval(1.0, 0.0 if row.swapped else thresholds.FOLLOWS_CLOCK, 1.0)
        waits = row.reuse is not None and row.reuse < thresholds.MEMORY_BOUND_REUSE
        return Interval(partner.value if partner else 0.0 if waits else 1.0 if row.multiplies else 0.5, 0.0, 1.0)

    def least_sensitivity(self, row: PairedKernel, stretch: float) -> float:
        """Return the least that an unchanged kernel followed the clock. At a higher clock it may wait for memory."""
        if (row.reuse or 0.0) >= thresholds.COMPUTE_BOUND_REUSE:
            return thresholds.FOLLOWS_CLOCK
        faster = int(stretch < 0)
        return slope.low if (slope := self._slope(row.sides[faster], faster)) else 0.0

    @cached_property
    def source(self) -> str:
        baseline, candidate = self._arms
        return next((source for source in baseline.clock_sources if source in candidate.clock_sources), NO_CLOCK)

    @cached_property
    def reading(self) -> Interval | None:
        """The clock's change by the sensors, within their bias."""
        if self.source == NO_CLOCK:
            return None
        before, after = (arm.clock_mhz(self.source) for arm in self._arms)
        read, bias = Interval.exact(math.log(before / after)), thresholds.NVIDIA_DRIVER_BIAS
        if abs(read.value) <= thresholds.NVIDIA_DRIVER_NOISE and any(map(at_power_limit, self._arms)):
            bias = thresholds.NVIDIA_BLIND_DRIVER_BIAS
        return read.widened(_TOLERANCE if self.source == ON_CHIP else bias)

    def _witnesses(self) -> tuple[list[float], bool]:
        """Return the votes of the best gauges, and whether those are all shown to follow the clock."""
        shown = [row for row in self._steady if self._follows(row)]
        for best in ([row for row in shown if row.multiplies], shown):
            if len(votes := _votes(best)) > 1:
                return votes, True
        votes = _votes(likely := list(dict.fromkeys([*shown, *self._presumed])))
        if len(votes) > 1 or (votes and abs(votes[0]) <= _TOLERANCE):
            return votes, len(likely) == len(shown)
        # Other kernels that hold still say nothing, since they may wait for the memory.
        others = _votes(self._steady)
        return others if len(others) == 1 or (others and abs(_middle(others)) > _TOLERANCE) else votes, False

    def _bears_out(self, gauge: float, alone: bool) -> bool:
        """Return whether the sensors confirm that change. If one kernel alone shows it, size and power must agree."""
        if not (read := self.reading) or not read.low <= gauge <= read.high or read.value / gauge < 0.5:
            return False
        if self.source == ON_CHIP:
            return True
        low, high = self._arms if gauge < 0 else self._arms[::-1]
        matches = abs(read.value - gauge) <= 2 * _TOLERANCE and held_back(low, high)
        return matches if alone else abs(read.value) > thresholds.NVIDIA_DRIVER_NOISE

    def _by_reading(self, votes: Sequence[float]) -> ClockChange:
        """Return the change where no kernel gauges it, or only one that may itself have changed."""
        if not (read := self.reading):
            unknown = Interval.exact(0.0).widened(thresholds.MOST_BY_DATA)
            return ClockChange(ClockProof.NONE, unknown.spanning(*map(Interval.exact, votes)), 0.0)
        if self.source == ON_CHIP:
            # With other work on top, one kernel's time would hardly match the clock's change.
            matches = len(votes) != 1 or abs(votes[0]) >= thresholds.FOLLOWS_CLOCK * abs(read.value)
            return ClockChange(ClockProof.CONFIRMED if matches else ClockProof.UNCONFIRMED, read, read.value, firm=True)
        if votes and self._bears_out(votes[0], alone=True):
            return ClockChange(ClockProof.CONFIRMED, Interval.exact(votes[0]).widened(_TOLERANCE), votes[0], 1)
        return ClockChange(ClockProof.UNCONFIRMED, read, read.value * (1 + thresholds.NVIDIA_UNEVEN_CLOCK))

    def _dissent(self, votes: Sequence[float], shown: bool) -> float | None:
        """Return the vote of a gauge that did not move with most, if the reading sides with it or it held still.

        A clock would have moved them all, whereas one library's kernels can slow down together. But where much of
        the step changed, so did the course of the clock within it.
        """
        most, read = _middle(votes or [0.0]), self.reading
        if abs(most) <= 2 * _TOLERANCE or self._covered < _SAME_STEP or self._bears_out(most, alone=False):
            return None
        least = min(votes, key=abs)
        as_read = read is not None and abs(least - read.value) <= thresholds.NVIDIA_DRIVER_NOISE
        still = shown and abs(least) <= _TOLERANCE / 2
        return least if still or (as_read and abs(least) < abs(most) / 2) else None

    def change(self) -> ClockChange:
        votes, shown = self._witnesses()
        gauge, read = _middle(votes or [0.0]), self.reading
        if (dissent := self._dissent(votes, shown)) is not None:
            stretch = Interval.exact(dissent).widened(_TOLERANCE)
            firm = read is not None and read.value / gauge < 0.5
            return ClockChange(ClockProof.UNCONFIRMED, stretch, dissent, 1, firm, dissent=True)
        moved = abs(gauge) > _TOLERANCE
        off_reading = read is not None and not read.low <= gauge <= read.high
        if not votes or (moved and len(votes) == 1) or (off_reading and self.source == ON_CHIP):
            return self._by_reading(votes)
        if moved and read and (gauge > max(0.0, read.high) or gauge < min(0.0, read.low)):
            return ClockChange(ClockProof.CONTRADICTED, Interval.exact(0.0).spanning(Interval.exact(gauge)), gauge)
        # The clock differs within a step too. The gauges see it only while they run, and the reading sees the rest.
        confirmed, unseen = moved and self._bears_out(gauge, alone=False), 1 - self._covered
        value = gauge + unseen * (read.value - gauge) if read and confirmed else gauge
        reach = value * (1 + thresholds.NVIDIA_UNEVEN_CLOCK)
        stretch = Interval.exact(value).widened(_TOLERANCE / 2 + abs(reach - value) * max(0.5, unseen))
        if read and confirmed:
            reach = max(reach, read.value, key=abs)
        if not shown:  # they may follow the clock in part, or not at all
            beyond = [min(max(x, -2 * abs(gauge)), 2 * abs(gauge)) for x in votes if moved and x * gauge > 0]
            if read and abs(read.value) > thresholds.NVIDIA_DRIVER_NOISE and (read.value * gauge > 0 or not moved):
                beyond.append(read.value)
            reach = max([reach, *beyond], key=abs)
            stretch = stretch.spanning(Interval.exact(reach))
        proof = ClockProof.CONFIRMED if confirmed else ClockProof.UNCONFIRMED
        return ClockChange(proof, stretch, reach, len(votes), firm=shown or (read is not None and not off_reading))
