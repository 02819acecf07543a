"""Turns the firmware's energy counter into a total in joules that never decreases."""

from gemmscope.telemetry.amd.metrics import MAX_W

_TICK_J = 2**-16  # the driver's figure; amdsmi rounds it to 15.3 µJ
_REFRESH_S = 1.0  # the counter can lag by this much, so a step can exceed what its interval allows
_CHECK_S = 1.0
_AGREEMENT = 1.25


class Energy:
    # Instinct counters have 64 bits and a documented unit. Other cards' counters have 32 bits and no documented unit,
    # so they are trusted only while they agree with the power reading.
    def __init__(self, documented: bool) -> None:
        self._documented = self._believed = documented
        self._modulus = 2**64 if documented else 2**32
        self._last: tuple[int, float] | None = None  # ticks, and when they were first seen
        self._total_ticks = 0
        self._checked_s = self._counted_j = self._expected_j = 0.0

    def joules(self, ticks: int | None, power_w: float | None, now_s: float) -> float | None:
        if ticks is None or (self._last and ticks == self._last[0]):
            return None  # a counter that stands still is late or dead; it does not mean 0 W
        last, self._last = self._last, (ticks, now_s)
        if last is None:
            self._total_ticks = ticks
        else:
            step_ticks, elapsed_s = (ticks - last[0]) % self._modulus, now_s - last[1]
            if step_ticks * _TICK_J > MAX_W * (elapsed_s + _REFRESH_S):
                # The counter was reset rather than wrapped. Estimate the step from the power, or every difference
                # across the reset would be too small.
                self._total_ticks += round((power_w or 0) * elapsed_s / _TICK_J)
                return None
            self._total_ticks += step_ticks
            if not self._documented:
                self._check(step_ticks * _TICK_J, power_w, elapsed_s)
        return self._total_ticks * _TICK_J if self._believed else None

    def _check(self, step_j: float, power_w: float | None, elapsed_s: float) -> None:
        self._checked_s += elapsed_s
        self._counted_j += step_j
        self._expected_j += (power_w or 0) * elapsed_s
        if self._checked_s >= _CHECK_S:
            self._believed = self._expected_j / _AGREEMENT < self._counted_j < self._expected_j * _AGREEMENT
            self._checked_s = self._counted_j = self._expected_j = 0.0
