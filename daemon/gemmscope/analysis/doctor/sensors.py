"""Whether the sensors are those of the job's GPU, and whether each means what its name says."""

import itertools
import statistics
from collections.abc import Iterator

from gemmscope.analysis import thresholds
from gemmscope.analysis.cards import NVIDIA
from gemmscope.analysis.doctor.figures import SEND, level, misleading, readings, slowed_at_limit
from gemmscope.model.checkup import AFTER, CLOSED, IDLE, LOADS, NORMAL, Checkup, Diagnosis

_POWER_RISE = 1.1  # from rest to load; a GEMM on an eighth of a partitioned card should add more
_BUSY_RISE = 0.5
_LEAST_LOAD, _MOST_LOAD = 0.15, 1.25  # of the limit; an idle H100 or MI300X draws 0.17
_LEAST_W, _MOST_W = 3, 2500
_LEAST_C, _MOST_C = 10, 125
_ENERGY_TOLERANCE = 0.1
_MIN_ENERGY_S = 1.0
_ALWAYS = 0.9  # of the samples
_LAST_QUARTER = 0.75
# The fields that a verdict can rest on, and what follows from the lack of one.
_WITHOUT = {
    "core_mhz": "Without cycle stamps, no gap can be attributed to the clock.",
    "power_w": "There is no power, and no energy for each FLOP.",
    "power_limit_w": "Power at its limit cannot be recognised.",
    "temp_c": "Heat shows only through the limiters.",
    "limiters": "The limiter is inferred from power at its limit, or is unknown.",
    "other_processes": "Other processes cannot be seen; make sure that the GPU is yours alone.",
}


def missing_fields(seen: Checkup) -> Iterator[Diagnosis]:
    phase = NORMAL if seen.under_load else IDLE
    for column, remedy in _WITHOUT.items():
        if not readings(seen, phase, column, 0):
            yield Diagnosis(column, False, "not reported", f"{remedy} A recent driver on Linux may report it.")


def _rest_and_load(seen: Checkup, column: str) -> tuple[float, float] | None:
    rest, load = level(seen, IDLE, column), level(seen, NORMAL, column)
    return None if rest is None or load is None else (rest, load)


def check_same_gpu(seen: Checkup) -> Diagnosis:
    if seen.remote:
        detail = "the worker ran on another machine, so these sensors are not its GPU's"
        return Diagnosis("same GPU", False, detail, "Such runs get no sensors. Run gemmscope on that machine.")
    powers_w, busy = _rest_and_load(seen, "power_w"), _rest_and_load(seen, "busy_share")
    moves = ["power went from {:.0f} to {:.0f} W".format(*powers_w)] if powers_w else []
    moves += ["the busy share went from {:.0%} to {:.0%}".format(*busy)] if busy else []
    if not moves:
        return Diagnosis("same GPU", None, "there is no power or busy share to follow the load")
    detail = f"with our load, {' and '.join(moves)}"
    if (powers_w and powers_w[1] >= _POWER_RISE * powers_w[0]) or (busy and busy[1] >= busy[0] + _BUSY_RISE):
        return Diagnosis("same GPU", True, detail)
    detail += ": the sensors are another GPU's or stuck, or another job fills this one"
    return misleading("same GPU", detail, f"Distrust every cause. Try again with no other job on any GPU. {SEND}")


def check_power(seen: Checkup) -> Iterator[Diagnosis]:
    if not (powers_w := _rest_and_load(seen, "power_w")):
        return
    (rest_w, load_w), limit_w = powers_w, level(seen, NORMAL, "power_limit_w")
    after_w = level(seen, AFTER, "power_w", _LAST_QUARTER)
    least_w, most_w = (_LEAST_LOAD * limit_w, _MOST_LOAD * limit_w) if limit_w else (_LEAST_W, _MOST_W)
    detail = f"{load_w:.0f} W under load" + (f", with a limit of {limit_w:.0f} W" if limit_w else "")
    if not least_w <= load_w <= most_w:
        fault = "the reading or the limit is in another unit, or of another part"
    elif load_w < _POWER_RISE * rest_w:
        fault = f"it was {rest_w:.0f} W at rest, so it does not follow the load"
    elif after_w and after_w > (rest_w + load_w) / 2:
        fault = f"it was still {after_w:.0f} W a second later, so a trial would show the one before it"
    else:
        yield Diagnosis("power", True, detail)
        return
    yield misleading("power", f"{detail}: {fault}", f"Distrust power, energy and the power limiter. {SEND}")


def check_energy(seen: Checkup) -> Diagnosis:
    """Compare the counter with the power reading, between two of its steps."""
    samples = seen.during(NORMAL if seen.under_load else IDLE, 0)
    counts = [(x.t_ns, x.energy_j) for x in samples if x.energy_j is not None]
    steps = [now for before, now in itertools.pairwise(counts) if now[1] != before[1]]
    remedy = f"Distrust power and energy figures. {SEND}"
    if seen.under_load and counts[1:] and not steps:
        return misleading("energy", "the counter did not advance under load", remedy)
    (from_ns, from_j), (to_ns, to_j) = (steps[0], steps[-1]) if steps else ((0, 0.0), (0, 0.0))
    powers_w = [x.power_w for x in samples if x.power_w is not None and from_ns <= x.t_ns <= to_ns]
    if to_ns - from_ns < _MIN_ENERGY_S * 1e9 or not powers_w:
        return Diagnosis("energy", None, "no energy counter and power reading to compare")
    counted_w, read_w = 1e9 * (to_j - from_j) / (to_ns - from_ns), statistics.fmean(powers_w)
    detail = f"the counter gives {counted_w:.0f} W, and the power reading {read_w:.0f} W"
    if abs(counted_w - read_w) <= _ENERGY_TOLERANCE * read_w:
        return Diagnosis("energy", True, detail)
    return misleading("energy", detail, remedy)


def _reported(seen: Checkup, phase: str, least_share: float) -> list[str]:
    flags = readings(seen, phase, "limiters")
    return sorted(name for name in set().union(*flags) if sum(name in x for x in flags) >= least_share * len(flags))


def check_limiters(seen: Checkup) -> Iterator[Diagnosis]:
    if not readings(seen, NORMAL, "limiters"):
        return
    # A set clock holds at rest too. NVIDIA's flag for power comes on far under the limit, which the rules allow for.
    harmless = {"clock_setting", "power"} if seen.vendor == NVIDIA else {"clock_setting"}
    loaded, temp_c = _reported(seen, NORMAL, thresholds.LIMITER_SHARE), level(seen, NORMAL, "temp_c")
    if always := [name for name in _reported(seen, IDLE, _ALWAYS) if name not in harmless]:
        fault = f"{' and '.join(always)} reported at rest too: the flag is always on, or the card has a fault"
    elif "thermal" in loaded and temp_c is not None and temp_c < thresholds.NVIDIA_COOL_C:
        fault = f"thermal reported at {temp_c:.0f} °C: the flag or the temperature is wrong"
    elif not loaded and slowed_at_limit(seen):
        fault = "none reported, though the GEMM slowed with power at its limit"
    else:
        yield Diagnosis("limiters", True, f"{' and '.join(loaded) or 'none'} reported under load")
        return
    yield misleading("limiters", fault, f"Distrust the limiter that a verdict names. {SEND}")


def check_ranges(seen: Checkup) -> Iterator[Diagnosis]:
    """Yield only failures, of the readings that need no line of their own."""
    if (temp_c := level(seen, NORMAL, "temp_c")) is not None and not _LEAST_C <= temp_c <= _MOST_C:
        yield misleading("temperature", f"{temp_c:.0f} °C under load", f"Distrust any finding about heat. {SEND}")
    if not (busy := _rest_and_load(seen, "busy_share")):
        return
    remedy = f"Distrust any finding about a program's idle time. {SEND}"
    batches = seen.phases[NORMAL].batches
    fed = sum(x.gpu_busy_ns or 0 for x in batches) >= thresholds.GPU_BUSY * sum(x.duration_ns for x in batches)
    if busy[0] >= thresholds.GPU_BUSY:
        detail = f"{busy[0]:.0%} while our worker was idle: another job ran, or the reading is stuck"
        yield misleading("busy share", detail, remedy)
    elif fed and busy[1] < thresholds.MOSTLY_IDLE and not seen.ratings.get("partition"):
        yield misleading("busy share", f"{busy[1]:.0%} under a GEMM that left no gaps", remedy)


def check_processes(seen: Checkup) -> Iterator[Diagnosis]:
    before, listed = seen.phases[CLOSED].listed, seen.phases[NORMAL].listed
    counts = [count for load in LOADS for count in readings(seen, load, "other_processes")]
    if before is None or listed is None or not counts:
        return
    others, remedy = statistics.median_low(counts), "Distrust any finding about other processes. Retry on a free GPU."
    if others > before:
        detail = f"the count of others rose from {before} to {others}: our worker is among them, or a job has started"
        yield misleading("processes", detail, f"{remedy} {SEND}")
    elif listed <= others:
        detail = "the driver does not list our worker, so it may not list other processes either"
        yield misleading("processes", detail, f"{remedy} In a container, share the host's process ids (--pid host).")
    else:
        yield Diagnosis("processes", True, f"the driver lists our worker, and {others or 'no'} more")
