"""The gap between two traced steps, kernel by kernel. All but the clock's share is taken at the baseline's clock."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.gap import fall
from gemmscope.analysis.attribute.kernel_clock import ClockChange, ClockProof, Gauge, log_ratio
from gemmscope.analysis.kernels.pairing import PairedKernel, pair_kernels
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import Floats, Interval, contrast
from gemmscope.analysis.measure.profile import Load, Profile
from gemmscope.analysis.measure.programs import steps_in_time
from gemmscope.model.summary import KernelChangeKind as Change
from gemmscope.model.summary import PartKind

_SWINGS_IN_PHASE = 4  # a trace that sees one phase sees about a quarter of the swing


class Beside(Enum):
    """What a step's time holds besides its kernels' own changes."""

    CLOCK = auto()
    IDLE = auto()
    COLLECTIVES = auto()  # the time in which nothing else ran; it holds the waiting for other GPUs
    OVERLAP = auto()
    UNTRACED = auto()  # by which the timed launches differ from the traced ones, beyond idle time and the clock


@dataclass(frozen=True, eq=False)
class Effect:
    """What one row did to the step."""

    row: PairedKernel
    change: Change
    part: PartKind
    own_ns: Interval  # its ends are those of the clock's share
    clock_ns: float


@dataclass(frozen=True)
class Term:
    part: PartKind
    ns: Interval
    source: Effect | Beside


def _exposed_share(load: Load | None) -> float:
    return load.exposed_ns / load.time_ns if load and load.time_ns else 1.0


def _product(first: Interval, second: Interval) -> Interval:
    ends = [a * b for a in (first.low, first.high) for b in (second.low, second.high)]
    return Interval(first.value * second.value, min(ends), max(ends))


def _nearest(value: float, *ends: float) -> float:
    return min(max(value, min(ends)), max(ends))


class Untraced(NamedTuple):
    """How much longer a step took in an arm's timed launches than in its traces."""

    idle_ns: float = 0.0
    clock_ns: float = 0.0
    rest_ns: float = 0.0

    @classmethod
    def of(cls, arm: Arm, step_ns: float) -> "Untraced":
        if not (arm.traced and arm.profile):
            return cls()
        more_ns, idle_ns = step_ns - arm.profile.time_ns, max(0.0, float(arm.profile.idle_ns.mean()))
        # The tracer only adds idle time, and the host's pace shows only where the GPU waits for it.
        by_host = max(more_ns, -idle_ns) if idle_ns > thresholds.IDLES * arm.profile.time_ns else 0.0
        by_clock = 0.0
        if source := next((x for x in arm.clock_sources if x in arm.traced.clock_sources), None):
            stretch = math.log(arm.traced.clock_mhz(source) / arm.clock_mhz(source))
            ends = (
                min(0.0, stretch) - thresholds.NVIDIA_PROBE_WINDOW,
                max(0.0, stretch) + thresholds.NVIDIA_PROBE_WINDOW,
            )
            by_clock = _nearest(more_ns - by_host, *(x * (arm.profile.time_ns - idle_ns) for x in ends))
        return cls(by_host, by_clock, more_ns - by_host - by_clock)


class StepAccount:
    def __init__(self, baseline: Arm, candidate: Arm, other_card: bool) -> None:
        assert baseline.profile and candidate.profile
        self.profiles = baseline.profile, candidate.profile
        self.in_time = steps_in_time(baseline, candidate) or baseline.steps_in_time  # steps in the arms' times
        self.step_ns, self.gap_ns = (
            baseline.time_ns / self.in_time,
            (candidate.time_ns - baseline.time_ns) / self.in_time,
        )
        self.untraced = [Untraced.of(arm, arm.time_ns / self.in_time) for arm in (baseline, candidate)]
        self._arms = baseline, candidate
        baseline, candidate = baseline.traces, candidate.traces
        self.rows = pair_kernels(*self.profiles)
        self.gauge = Gauge(self.rows, baseline, candidate)
        # On another kind of card no kernel is unchanged, and a megahertz is worth something else.
        self.clock = ClockChange(ClockProof.NONE, Interval.exact(0.0), 0.0) if other_card else self.gauge.change()
        memory = fall("mem_mhz", candidate, baseline)
        self.memory_stretch = memory if abs(memory) > thresholds.MEMORY_CLOCK_STEP and not other_card else 0.0
        self.effects = [self._effect(row) for row in self.rows]

    def _excess(self, row: PairedKernel) -> float:
        """Return by what log ratio an unchanged kernel moved more than any share of the clocks can have moved it."""
        reach, change = self.clock.reach, log_ratio(row)
        proven = self.clock.proof is ClockProof.CONFIRMED  # else a kernel that held still may be the one that is right
        least = self.clock.stretch.value * (1 - thresholds.NVIDIA_UNEVEN_CLOCK)
        least *= self.gauge.least_sensitivity(row, reach) if proven and least * reach > 0 else 0.0
        excess = change - _nearest(change, least, reach, *([self.memory_stretch] if self.memory_stretch else []))
        if abs(excess) <= thresholds.NVIDIA_GAUGE_ERROR:
            return 0.0
        noise = math.hypot(*(self._noise_ns([row], side) / load.time_ns for side, load in enumerate(row.sides)))
        return excess if abs(excess) > thresholds.NVIDIA_GAUGE_ERROR + (noise if noise < math.inf else 0.0) else 0.0

    @cached_property
    def _moved(self) -> set[PairedKernel]:
        """The unchanged kernels that are slower or faster at equal clock, by enough to matter."""
        alike: defaultdict[tuple[str, bool], list[tuple[PairedKernel, float]]] = defaultdict(list)
        for row in (row for row in self.rows if row.unchanged and row.launch.kind != "collective"):
            if excess := self._excess(row):
                alike[row.launch.name, excess > 0].append((row, abs(excess)))
        moved = set()
        for own in alike.values():
            share = sum(min(x.time_ns for x in row.sides) * math.expm1(excess) for row, excess in own) / self.step_ns
            for row, excess in own:
                far = excess > thresholds.NVIDIA_KERNEL_BY_DATA
                if share >= (thresholds.LEAST_SHARE if far else thresholds.NAMED_SHARE):
                    moved.add(row)
        return moved

    @cached_property
    def _swapped_calls(self) -> set[tuple[str | None, str | None]]:
        launches = (load.launch for row in self.rows if row.swapped and not row.resized for load in row.sides)
        return {(x.operator, x.shapes) for x in launches if x.shapes and x.kind == "kernel"}

    def _kind(self, row: PairedKernel, own_ns: float) -> tuple[Change, PartKind]:
        if not (row.baseline and row.candidate):
            # Such as the kernel that sums a split GEMM, which came or went with the choice of that GEMM's kernel.
            helper = (row.launch.operator, row.launch.shapes) in self._swapped_calls
            part = PartKind.KERNEL_SELECTION if helper else PartKind.ADDED_WORK
            return Change.ADDED if row.candidate else Change.REMOVED, part
        if row.swapped:
            chosen = row.launch.kind == "kernel" and not row.resized
            return Change.SWAPPED, PartKind.KERNEL_SELECTION if chosen else PartKind.OTHER_WORK
        if not row.same_calls:
            return Change.CALLS, PartKind.ADDED_WORK
        moved = Change.SLOWER if own_ns > 0 else Change.FASTER
        if row.resized:
            return moved if abs(own_ns) >= thresholds.LEAST_SHARE * self.step_ns else Change.SAME, PartKind.OTHER_WORK
        if row in self._moved:
            # With nothing to show the clock, it cannot be told from the work. A copy does not follow it.
            return (
                moved,
                PartKind.OTHER_WORK if self.clock.seen or row.launch.kind != "kernel" else PartKind.UNEXPLAINED,
            )
        return Change.SAME, PartKind.UNEXPLAINED

    def _by_clock(self, row: PairedKernel) -> Interval:
        """Return the log of how much the clock stretched the candidate's kernel."""
        if not (row.unchanged and row not in self._moved):
            return _product(self.gauge.sensitivity(row), self.clock.stretch)
        # Its own change is its sensitivity times the clock's, as far as that can be.
        reach = self.clock.reach if self.clock.seen and row.launch.kind == "kernel" else 0.0
        return Interval.exact(_nearest(log_ratio(row), 0.0, reach, self.memory_stretch))

    def _effect(self, row: PairedKernel) -> Effect:
        if row.launch.kind == "collective" and row.baseline and row.candidate:
            change = Change.SWAPPED if row.swapped else Change.SAME if row.same_calls else Change.CALLS
            return Effect(row, change, PartKind.UNEXPLAINED, Interval.exact(0.0), 0.0)
        old_ns, new_ns = (load.time_ns if load else 0.0 for load in (row.baseline, row.candidate))
        stretch = self._by_clock(row)
        equal_ns, *ends_ns = (new_ns * math.exp(-x) for x in (stretch.value, stretch.high, stretch.low))
        # Time that hides behind another stream costs the step nothing.
        share = _exposed_share(row.candidate if equal_ns > old_ns else row.baseline)
        own_ns = Interval(*(share * (x - old_ns) for x in (equal_ns, *ends_ns)))
        clock_ns = _exposed_share(row.candidate) * (new_ns - equal_ns)
        return Effect(row, *self._kind(row, equal_ns - old_ns), own_ns, clock_ns)

    def _at_mean_clock_ns(self, rows: Sequence[PairedKernel], side: int) -> Floats:
        """Return those rows' time in each step of one side, without the swing of its clock."""
        total_ns, swing = np.zeros(len(self.profiles[side])), self.gauge.swings[side]
        for row in rows:
            if load := (row.baseline, row.candidate)[side]:
                steady = 1.0 if swing is None else np.exp(-self.gauge.sensitivity(row).value * swing)
                total_ns += load.each_step_ns * steady
        return total_ns

    def _noise_ns(self, rows: Sequence[PairedKernel], side: int) -> float:
        return self.profiles[side].half_width(self._at_mean_clock_ns(rows, side))

    @cached_property
    def phase_ns(self) -> float:
        """How far the gap may be off because each trace saw only a part of the clock's swing."""
        sides = [(x, swing) for x, swing in zip(self.profiles, self.gauge.swings, strict=True) if swing is not None]
        seen = max((float(x.std()) for profile, swing in sides for x in profile.block_means(swing)), default=0.0)
        error = min(thresholds.NVIDIA_PHASE_ERROR, _SWINGS_IN_PHASE * seen)

        def of(profile: Profile, swing: Floats | None) -> float:
            lengths_s = np.array([x.duration_ns.sum() / 1e9 for x in profile.traces])
            errors = error * np.minimum(1.0, thresholds.NVIDIA_PHASE_S / lengths_s)
            means = np.array([x.mean() for x in profile.by_trace(swing)]) if swing is not None else 0 * errors
            # Traces that lie further apart than their phases explain show a drift.
            drift = profile.between_traces(means - np.clip(means, -errors, errors))
            busy_ns = profile.time_ns - float(profile.idle_ns.mean())
            return busy_ns * math.hypot(*(errors * lengths_s / lengths_s.sum()), drift)

        return math.hypot(*map(of, self.profiles, self.gauge.swings))

    @cached_property
    def noise_ns(self) -> float:
        """Half of the gap's interval, at equal phases of the clock."""

        def of(side: int) -> float:
            profile, swing = self.profiles[side], self.gauge.swings[side]
            busy_ns = profile.step_ns - profile.idle_ns
            return profile.half_width(profile.idle_ns + busy_ns * (1.0 if swing is None else np.exp(-swing)))

        return math.hypot(of(0), of(1))

    @cached_property
    def timed_ns(self) -> float:
        """Half of the interval that the scatter of the timed launches gives the gap."""
        steps_ns = [np.exp(arm.log_time) / self.in_time for arm in self._arms if arm.traced]
        gap = contrast([(1, x) for x in steps_ns])
        return gap.high - gap.value

    @property
    def _busy_noise_ns(self) -> float:
        return self.timed_ns * min(1.0, max(1 - self.idle_ns(0) / self.step_ns, 0.0))

    def idle_ns(self, side: int) -> float:
        """Return the idle time of one side's step, without what the tracer added."""
        return float(self.profiles[side].idle_ns.mean()) + self.untraced[side].idle_ns

    @cached_property
    def terms(self) -> list[Term]:
        """All that makes up the gap."""

        def exposed_ns(row: PairedKernel) -> float:
            return (row.candidate.exposed_ns if row.candidate else 0) - (row.baseline.exposed_ns if row.baseline else 0)

        idle_ns, (before, after) = self.idle_ns(1) - self.idle_ns(0), self.untraced
        by_clock_ns, untraced_ns = after.clock_ns - before.clock_ns, after.rest_ns - before.rest_ns
        if not self.clock.seen:
            by_clock_ns, untraced_ns = 0.0, untraced_ns + by_clock_ns
        waiting_ns = sum(exposed_ns(x) for x in self.rows if x.launch.kind == "collective" and x.sides[1:])
        clock_ns = sum(x.clock_ns for x in self.effects) + by_clock_ns
        own_ns = sum(x.own_ns.value for x in self.effects)
        rest_ns = self.gap_ns - idle_ns - waiting_ns - clock_ns - untraced_ns - own_ns
        beside = {
            Beside.CLOCK: (PartKind.CLOCK, clock_ns),
            Beside.IDLE: (PartKind.IDLE, idle_ns),
            Beside.COLLECTIVES: (PartKind.UNEXPLAINED, waiting_ns),
            Beside.OVERLAP: (PartKind.OTHER_WORK, rest_ns),
            Beside.UNTRACED: (PartKind.UNEXPLAINED, untraced_ns),
        }
        terms = [Term(x.part, x.own_ns, x) for x in self.effects]
        terms += [Term(part, Interval.exact(ns), source) for source, (part, ns) in beside.items()]
        return [term for term in terms if abs(term.ns.value) >= 1]  # less is rounding

    def _doubts_ns(self, part: PartKind, terms: Sequence[Term]) -> Iterator[float]:
        rows = [term.source.row for term in terms if isinstance(term.source, Effect)]
        if part is PartKind.IDLE:
            yield from (
                x.half_width(x.idle_ns) for x, own in zip(self.profiles, self.untraced, strict=True) if not own.idle_ns
            )
            yield thresholds.HOST_DRIFT * max(map(self.idle_ns, range(2)))
            yield self.timed_ns if any(x.idle_ns for x in self.untraced) else 0.0
        elif part is PartKind.CLOCK:
            # Timed launches saw whole swings. But what their scatter or their windows hold is no proof of a clock.
            moved_ns = self.untraced[1].clock_ns - self.untraced[0].clock_ns
            yield from (
                (moved_ns, self._busy_noise_ns) if all(x.traced for x in self._arms) else (self.phase_ns, self.noise_ns)
            )
        else:
            yield from (self._noise_ns(rows, side) for side in range(2))
            yield thresholds.NVIDIA_DRIFT * sum(max(load.exposed_ns for load in row.sides) for row in rows)
            if any(isinstance(term.source, Beside) for term in terms):
                yield self.noise_ns

    @cached_property
    def parts(self) -> dict[PartKind, Interval]:
        """Each part in nanoseconds, the largest first."""
        parts = {}
        for part in PartKind:
            if not (terms := [term for term in self.terms if term.part is part]):
                continue
            total = sum((term.ns for term in terms), Interval.exact(0.0))
            if part is PartKind.CLOCK:
                # What the changed kernels may have cost more, the clock cost less.
                total = sum((-x.own_ns + Interval.exact(x.own_ns.value) for x in self.effects), total)
                if self.clock.proof is not ClockProof.CONFIRMED:
                    total = total.spanning(Interval.exact(0.0))
            parts[part] = total.widened(math.hypot(*self._doubts_ns(part, terms)))
        return dict(sorted(parts.items(), key=lambda entry: -abs(entry[1].value)))

    @cached_property
    def work_ns(self) -> Interval:
        """The gap at equal clock."""
        clock_ns = self.parts[PartKind.CLOCK].value if PartKind.CLOCK in self.parts else 0.0
        own = sum((x.own_ns + Interval.exact(-x.own_ns.value) for x in self.effects), Interval.exact(self.gap_ns))
        return (own + Interval.exact(-clock_ns)).widened(self.noise_ns)
