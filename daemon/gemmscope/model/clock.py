"""Unix time that never steps."""

import time

_ORIGIN_NS = time.time_ns() - time.monotonic_ns()


def now_ns() -> int:
    return _ORIGIN_NS + time.monotonic_ns()
