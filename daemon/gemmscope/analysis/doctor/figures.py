"""The figures of a checkup's phases. Each is None where nothing was read."""

import math
import statistics
from typing import Any

from gemmscope.analysis.thresholds import NVIDIA_AT_LIMIT
from gemmscope.model.checkup import NORMAL, ZEROS, Checkup, Diagnosis
from gemmscope.model.recording import Batch

SEND = "Please send us a `doctor --bundle`."
CLEARLY_SLOWER = math.log(1.05)  # random data against zeros; batches of one arm repeat far better


def misleading(check: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(check, False, detail, remedy, misleads=True)


def readings(seen: Checkup, phase: str, column: str, from_share: float = 0.5) -> list[Any]:
    return [value for x in seen.during(phase, from_share) if (value := getattr(x, column)) is not None]


def level(seen: Checkup, phase: str, column: str, from_share: float = 0.5) -> float | None:
    values = readings(seen, phase, column, from_share)
    return statistics.fmean(values) if values else None


def settled_batches(seen: Checkup, load: str) -> list[Batch]:
    batches = seen.phases[load].batches
    return batches[len(batches) // 2 :]


def chip_mhz(seen: Checkup, load: str) -> float | None:
    clocks_mhz = [1e3 * x.cycles / x.duration_ns for x in settled_batches(seen, load) if x.cycles]
    return statistics.fmean(clocks_mhz) if clocks_mhz else None


def growth(seen: Checkup, column: str) -> float:
    """Return the logarithm of one GEMM's time or cycles on random data, over that on zeros."""
    zeros, normal = (
        statistics.median(getattr(x, column) / (x.gemms or 1) for x in settled_batches(seen, load))
        for load in (ZEROS, NORMAL)
    )
    return math.log(normal / zeros)


def slowed_at_limit(seen: Checkup) -> bool:
    """Return whether power and the GEMM's time show, apart from any clock or flag, that the limit held the card."""
    power_w, limit_w = level(seen, NORMAL, "power_w"), level(seen, NORMAL, "power_limit_w")
    at_limit = bool(power_w and limit_w and power_w >= NVIDIA_AT_LIMIT * limit_w)
    return at_limit and growth(seen, "duration_ns") > CLEARLY_SLOWER
