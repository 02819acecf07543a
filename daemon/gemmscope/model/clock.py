"""Unix time that steps only when told to.

Its monotonic clock is `perf_counter`, which all processes of a machine share. On Windows, `monotonic` has 16 ms steps.
"""

import time

_origin_ns = time.time_ns() - time.perf_counter_ns()


def now_ns() -> int:
    return _origin_ns + time.perf_counter_ns()


def follow_wall_clock(tolerance_ns: int) -> int:
    """Step to the wall clock, for a process that outlives its setting. Return the step, or 0."""
    global _origin_ns
    before_ns = now_ns()
    step_ns = time.time_ns() - before_ns
    if abs(step_ns) <= tolerance_ns + now_ns() - before_ns:  # we may have been descheduled between the readings
        return 0
    _origin_ns += step_ns
    return step_ns


def from_monotonic(monotonic_ns: int) -> int:
    """Return a time that another process of this machine took from the monotonic clock."""
    return _origin_ns + monotonic_ns
