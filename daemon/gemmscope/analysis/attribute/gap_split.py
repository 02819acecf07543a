"""Splits a gap: time ratio = clock factor × work factor."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.limiter import at_power_limit
from gemmscope.analysis.measure import sensitivity
from gemmscope.analysis.measure.arm import DRIVER, ON_CHIP, Arm, Side
from gemmscope.analysis.measure.interval import Floats, Interval, difference, mean
from gemmscope.analysis.measure.sensitivity import Slope

_TIMER_FLOOR = 0.0002
_WORK_FLOOR = 0.001
_BELOW_MEAN = 0.03  # how far under the lower arm's mean clock its batches still describe the gap
_TOP_QUANTILE = 0.8
_PROBED_AGREE = 1 / 8  # of the clock's fall


@dataclass(frozen=True)
class Split:
    """A gap's clock and work factors: in logarithms, the slower side over the faster."""

    source: str
    clock: Interval
    work: Interval
    drop: Interval  # how much lower the slower arm's core clock was
    memory_drop: float
    sensitivity: Interval
    # The sensitivity that there is evidence for, and that evidence: measured, cycles, shape or none.
    shown: float
    shown_by: str
    at_face_value: Interval  # the clock factor, if the driver's clock had no bias
    source_bias: float


def interleaved(first: Arm, second: Arm) -> bool:
    starts = [[trial.start_ns for trial in arm.trials] for arm in (first, second)]
    return first.run_drift is None and max(starts[0]) > min(starts[1]) and max(starts[1]) > min(starts[0])


def drift(first: Arm, second: Arm) -> float:
    return 0.0 if interleaved(first, second) else first.run_drift or thresholds.NVIDIA_DRIFT


def _uneven(thinned: Arm, other: Arm) -> float:
    """Return what leaving out an arm's first trials may have changed, going by the other arm's later ones."""
    if not thinned.left_out or thinned.run_drift:
        return 0.0
    later = np.array([trial.start_ns > thinned.trials[0].start_ns for trial in other.trials])
    later[-1] = True
    return float(abs(other.log_time[later].mean() - other.log_time.mean()))


def time_bias(first: Arm, second: Arm) -> float:
    uneven = max(_uneven(first, second), _uneven(second, first))
    return math.hypot(first.bias, second.bias, _TIMER_FLOOR, drift(first, second), uneven)


def _gap(first: Arm, second: Arm, firsts: Floats, seconds: Floats) -> Interval:
    """Return the difference in something that moves with the clock."""
    gap = difference(firsts, seconds, time_bias(first, second))
    return gap.at_least(math.hypot(first.unseen_step, second.unseen_step))


def time_ratio(slow: Arm, fast: Arm) -> Interval:
    return _gap(slow, fast, slow.log_time, fast.log_time)


def _slopes(low: Arm, high: Arm, source: str, same_kernel: bool) -> list[Slope]:
    """Return the slopes that describe the clocks between the two arms. Another kernel's says nothing here."""
    floor, on_chip = math.log(low.clock_mhz(source)) - _BELOW_MEAN, source == ON_CHIP
    slopes = []
    for arm in (low, high) if same_kernel else (low,):
        points = arm.points(source)
        if near := sensitivity.slope(points, on_chip, floor):
            slopes.append(near)
        elif below := sensitivity.slope(points, on_chip):
            # The kernel may have become memory-bound on the way up, so this is only a ceiling.
            slopes.append(replace(below, sensitivity=replace(below.sensitivity, low=0.0)))
        if near and on_chip and arm is low:
            # Its few fastest batches reach furthest towards the other arm.
            top = float(np.quantile(np.concatenate([clocks for clocks, _ in points]), _TOP_QUANTILE))
            slopes += filter(None, [sensitivity.slope(points, on_chip, top)])
    return slopes


def bends(arm: Side) -> bool:
    """Return whether the arm's shape may turn memory-bound just above the clocks that were seen."""
    return arm.reuse is not None and arm.reuse < thresholds.BALANCED_REUSE


def may_wait_for_memory(arm: Side) -> bool:
    """Return whether the shape may be memory-bound at some clocks, and compute-bound at others."""
    return arm.reuse is not None and arm.reuse < thresholds.COMPUTE_BOUND_REUSE


def _where_they_meet(
    slow: Arm, fast: Arm, clock: float, slopes: list[Slope], work_bias: float
) -> tuple[Interval, Interval] | None:
    """Return the clock and work factors, from each trial's batches nearest to one log clock.

    The lower arm runs fast for a moment as it begins. Only the rest of the way then depends on the sensitivity.
    """
    slow_near, fast_near = (sensitivity.nearest(arm.points(ON_CHIP), clock) for arm in (slow, fast))
    if slow_near is None or fast_near is None:
        return None
    reached = min(float(clocks.mean()) for clocks, _ in (slow_near, fast_near))
    s = sensitivity.between(slopes, min(reached, clock), clock, 0.5, bends(slow))
    clocks, works = [], []
    for share in (s.value, s.low, s.high):
        slow_time, fast_time = (times + share * (near - clock) for near, times in (slow_near, fast_near))
        clocks.append(_gap(slow, fast, slow.log_time - slow_time, fast.log_time - fast_time))
        works.append(difference(slow_time, fast_time, work_bias))
    return clocks[0].spanning(*clocks), works[0].spanning(*works)


def _source_bias(slow: Arm, source: str, drop: Interval) -> float:
    if source != DRIVER:
        return 0.0
    # A GPU at its power limit whose clock is said not to have fallen may have a stuck driver reading.
    return (
        thresholds.NVIDIA_BLIND_DRIVER_BIAS
        if at_power_limit(slow) and drop.value < _BELOW_MEAN
        else thresholds.NVIDIA_DRIVER_BIAS
    )


def stand_in(source: str, reuse: float | None, cycles_agree: bool) -> str | None:
    """Return what shows, without a measured slope, that the time follows the clock: cycles, shape or nothing."""
    # Other work would have to match the clock's fall exactly to leave the cycles equal.
    if source == ON_CHIP and cycles_agree and (reuse is None or reuse >= thresholds.BALANCED_REUSE):
        return "cycles"
    return "shape" if reuse is not None and reuse >= thresholds.COMPUTE_BOUND_REUSE else None


def unmeasured_sensitivity(reuse: float | None, shown_by: str | None) -> float:
    return 1.0 if shown_by in ("cycles", "shape") else 0.0 if reuse and reuse < thresholds.MEMORY_BOUND_REUSE else 0.5


def _evidence(slopes: list[Slope], source: str, reuse: float | None, cycles_agree: bool) -> tuple[float, str]:
    measured = max((slope.sensitivity.low for slope in slopes), default=0.0)
    contradicted = any(
        slope.sensitivity.high < 0.9 or (source == DRIVER and slope.sensitivity.value < 0.5) for slope in slopes
    )
    if measured >= 0.5 or contradicted:
        return measured, "measured"
    if shown_by := stand_in(source, reuse, cycles_agree):
        return 1.0, shown_by
    return measured, "measured" if slopes else "none"


def _memory_drop(slow: Arm, fast: Arm) -> float:
    slow_mhz, fast_mhz = slow.sensed("mem_mhz"), fast.sensed("mem_mhz")
    drop = math.log(fast_mhz / slow_mhz) if slow_mhz and fast_mhz else 0.0
    return drop if abs(drop) > thresholds.MEMORY_CLOCK_STEP else 0.0


def _probed(slow: Arm, fast: Arm, source: str) -> bool:
    return source == ON_CHIP and not (slow.counts_cycles and fast.counts_cycles)


def clocked_share(slow: Arm, fast: Arm, source: str) -> float | None:
    """Return the slower arm's busy share, if it is known and the clock from that source runs on in idle time."""
    runs_on = source == DRIVER or _probed(slow, fast, source)
    return mean(slow.busy_share()) if runs_on and not slow.evidence.steady_loop else None


def split_gap(slow: Arm, fast: Arm, same_kernel: bool, margin: float) -> Split | None:
    source = next((source for source in slow.clock_sources if source in fast.clock_sources), None)
    if source is None:
        return None
    slow_clock, fast_clock = slow.log_clock(source), fast.log_clock(source)
    probed = _probed(slow, fast, source)
    # Counted cycles are those of the very time that was taken, whereas the probe's window only roughly matches it.
    window_bias = math.hypot(slow.bias, fast.bias, thresholds.NVIDIA_PROBE_WINDOW) if probed else 0.0
    work_bias = math.hypot(_WORK_FLOOR, drift(slow, fast), window_bias)
    drop = _gap(slow, fast, fast_clock, slow_clock)
    memory_drop = _memory_drop(slow, fast)
    low, high = (slow, fast) if drop.value >= 0 else (fast, slow)
    slopes = _slopes(low, high, source, same_kernel)
    cycles = difference(slow.log_time + slow_clock, fast.log_time + fast_clock)
    reuse = slow.reuse
    agree = (
        abs(cycles.value) <= _PROBED_AGREE * drop.value and cycles.reach <= thresholds.HIDDEN_WORK_SHARE * drop.value
    )
    shown, shown_by = _evidence(slopes, source, reuse, cycles.reach <= margin or (probed and agree))
    ends = (math.log(arm.clock_mhz(source)) for arm in (low, high))
    s = sensitivity.between(slopes, next(ends), next(ends), unmeasured_sensitivity(reuse, shown_by), bends(slow))
    if bends(slow):
        shown = min(shown, s.low)
    if (busy := clocked_share(slow, fast, source)) is not None:
        # The clock acts only while the GPU works. A stated time may have left the waiting out.
        s = Interval(s.value * busy, s.low * busy, s.high * (busy if slow.evidence.holds_start_up else 1))
        shown *= busy

    def clock_at(share: float, bias: float) -> Interval:
        ends = (share * end if share else 0.0 for end in (drop.value, drop.low - bias, drop.high + bias))
        return Interval(*ends) + memory_at(share)

    def memory_at(share: float) -> Interval:
        # What does not wait for the core may wait for the memory, or for neither.
        most = (1 - share) * memory_drop
        return Interval(most, min(0.0, most), max(0.0, most))

    def work_at(share: float) -> Interval:
        # Paired within each trial, so that swings of the clock cancel.
        paired = difference(slow.log_time + share * slow_clock, fast.log_time + share * fast_clock, work_bias)
        return paired.widened(share * source_bias) + -memory_at(share)

    source_bias = _source_bias(slow, source, drop)
    clock, at_face_value = (
        clock_at(s.value, bias).spanning(clock_at(s.low, bias), clock_at(s.high, bias)) for bias in (source_bias, 0.0)
    )
    work = work_at(s.value).spanning(work_at(s.low), work_at(s.high))
    if (
        source == ON_CHIP
        and same_kernel
        and may_wait_for_memory(slow)
        and not memory_drop
        and slow.evidence.steady_loop
    ):
        met = _where_they_meet(slow, fast, math.log(high.clock_mhz(source)), slopes, work_bias)
        if met and met[1].high - met[1].low < work.high - work.low:
            clock, work = met
            at_face_value = clock
            if drop.low > 0 and (least := min(1.0, clock.low / drop.value)) > shown:
                shown, shown_by = least, "measured"
    # Trials without a clock count for the time alone; the factors must still multiply to it.
    work_value = float(np.mean(slow.log_time) - np.mean(fast.log_time)) - clock.value
    work = Interval.exact(work_value).spanning(work)
    return Split(
        source, clock, work, drop.widened(source_bias), memory_drop, s, shown, shown_by, at_face_value, source_bias
    )
