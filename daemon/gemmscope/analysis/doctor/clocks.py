"""Whether the GPU's timer counts time, and whether the stamps and the driver give the core clock."""

import math

from gemmscope.analysis import thresholds
from gemmscope.analysis.doctor.figures import SEND, chip_mhz, growth, level, misleading, readings, slowed_at_limit
from gemmscope.model.checkup import LOADS, NORMAL, ZEROS, Checkup, Diagnosis

_LEAST_MHZ, _MOST_MHZ = 200, 4000  # under load; NVIDIA's lowest setting is 210, and timers run at 100 or less
_OVER_TOP = 1.1  # of the card's own top clock; an H100 has counted 1% more
_DRIVER_UNDER = math.log(1.1)  # its few readings can catch the low side of a swing
_OTHER_CYCLES = 2 * thresholds.NVIDIA_GAUGE_ERROR
# Of the host's time for a load, which also holds the request and the reading of the stamps.
_TIMER_LEAST, _TIMER_MOST = 0.7, 1.02
_DISTRUST = f"Distrust any split of a gap into clock and work. {SEND}"


def check_timer(seen: Checkup) -> Diagnosis:
    phases = [seen.phases[load] for load in LOADS]
    spans_s = [(sum(x.duration_ns for x in own.batches) / 1e9, (own.end_ns - own.start_ns) / 1e9) for own in phases]
    gpu_s, host_s = max(spans_s, key=lambda pair: pair[0] / pair[1])  # a busy host can only add to its own
    detail = f"the GPU timed {gpu_s:.2f} s of work within the host's {host_s:.2f} s"
    if _TIMER_LEAST <= gpu_s / host_s <= _TIMER_MOST:
        return Diagnosis("timer", True, detail)
    return misleading("timer", detail, f"Distrust times and clocks. If the host was very busy, try again. {SEND}")


def _impossible(seen: Checkup, mhz: float) -> bool:
    top_mhz = seen.ratings.get("max_core_mhz")
    return not _LEAST_MHZ <= mhz <= (_OVER_TOP * top_mhz if top_mhz else _MOST_MHZ)


def check_stamps(seen: Checkup) -> Diagnosis:
    counted = {load: mhz for load in LOADS if (mhz := chip_mhz(seen, load))}
    if len(counted) < len(LOADS):
        why = seen.faults.get("stamps") or "under a GEMM, they disagreed with each other or with the runtime's events"
        return Diagnosis("stamps", False, why, "Runs still work, but a small drop in the clock stays inconclusive.")
    for load, mhz in counted.items():
        driver_mhz = level(seen, load, "core_mhz")
        detail = f"the chip counted {mhz:.0f} MHz under load"
        detail += f", and the driver read {driver_mhz:.0f}" if driver_mhz else ""
        if _impossible(seen, mhz):
            return misleading("stamps", f"{detail}: the counter is not the core clock", _DISTRUST)
        if driver_mhz and not -_DRIVER_UNDER <= math.log(driver_mhz / mhz) <= thresholds.NVIDIA_BLIND_DRIVER_BIAS:
            return misleading("stamps", f"{detail}: one of the two is not the core clock", _DISTRUST)
    # One kernel takes the same cycles on any data. Fewer at a lower clock only mean that it waits for memory.
    if (more := growth(seen, "cycles")) > _OTHER_CYCLES:
        detail = (
            f"one kernel took {math.expm1(more):.0%} more cycles on random data than on zeros: the counter does not "
            "follow the clock, the card throttles in another way, or another job ran"
        )
        return misleading("stamps", detail, _DISTRUST)
    return Diagnosis("stamps", True, detail)


def check_driver_clock(seen: Checkup) -> Diagnosis:
    zeros_mhz, normal_mhz = level(seen, ZEROS, "core_mhz"), level(seen, NORMAL, "core_mhz")
    if not (zeros_mhz and normal_mhz):
        return Diagnosis("clock", None, "the driver gave no clock under load")
    slower, fell = growth(seen, "duration_ns"), math.log(zeros_mhz / normal_mhz)
    detail = (
        f"the driver read {zeros_mhz:.0f} MHz on zeros and {normal_mhz:.0f} on random data, "
        f"where the GEMM's time changed by {math.expm1(slower):+.0%}"
    )
    if _impossible(seen, zeros_mhz) or _impossible(seen, normal_mhz):
        return misleading("clock", f"{detail}: this card has no such core clock", _DISTRUST)
    missed = slower - fell > thresholds.NVIDIA_DRIVER_BIAS + thresholds.NVIDIA_DRIVER_NOISE
    read_mhz = [mhz for load in LOADS for mhz in readings(seen, load, "core_mhz")]
    still = max(read_mhz) < (1 + thresholds.NVIDIA_CLOCK_STEP) * min(read_mhz)
    if missed or (still and slowed_at_limit(seen)):
        return misleading("clock", f"{detail}: the reading does not follow what slows the GEMM", _DISTRUST)
    if max(abs(slower), abs(fell)) < thresholds.NVIDIA_DRIVER_NOISE:
        detail += ". This load did not lower the clock, so a stuck reading would not show"
    return Diagnosis("clock", True, detail)
