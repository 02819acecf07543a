"""Decides which stretch of work in a log a typed time belongs to.

A stretch is never chosen because it fits the times: its clock would then be found to be the cause, by circular
reasoning. Nor is it chosen by position, since a log may begin with a trial run or end with somebody's next job.
"""

from collections.abc import Sequence

from gemmscope.analysis.measure.stretches import Stretch, only_job, stretches, without_pauses
from gemmscope.external.importing.gpu_logs import LoggedGpu, MonitorLog
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Sample

_MOST_LISTED = 40


def _seconds(gpu: LoggedGpu, from_ns: int, to_ns: int) -> str:
    return f"second {(from_ns - gpu.span[0]) / 1e9:.1f} to {(to_ns - gpu.span[0]) / 1e9:.1f}"


def _listed(gpu: LoggedGpu, seen: Sequence[Stretch]) -> list[str]:
    longest = sorted(enumerate(seen, 1), key=lambda entry: -entry[1].length_s)[:_MOST_LISTED]
    rows = []
    for number, x in sorted(longest, key=lambda entry: entry[0]):
        levels = {"MHz": x.clock_mhz and x.clock_mhz.value, "W": x.power_w and x.power_w.value, "°C": x.temp_c}
        known = (f"{value:.0f} {unit}" for unit, value in levels.items() if value)
        rows.append(", ".join([f"stretch {number}: {_seconds(gpu, x.start_ns, x.end_ns)}", *known]))
    return rows if len(seen) == len(rows) else [*rows, f"and {len(seen) - len(rows)} shorter ones"]


def _table(log: MonitorLog, gpu: LoggedGpu, seen: Sequence[Stretch]) -> str:
    return "\n  ".join([f"{log.path}:", *(_listed(gpu, seen) or ["no stretch of work"])])


def _whole_note(log: MonitorLog, gpu: LoggedGpu) -> str:
    if not gpu.window:
        return f"{log.path.name}: no stretch of work was seen on {gpu.label}, so its readings are not used."
    return (
        f"{log.path.name}: {gpu.label} was busy from {_seconds(gpu, *gpu.window)} of "
        f"{(gpu.span[1] - gpu.span[0]) / 1e9:.1f}; that is taken as the timed work."
    )


def _part(gpu: LoggedGpu, samples: list[Sample]) -> LoggedGpu:
    part = LoggedGpu(gpu.device, gpu.name, samples)
    # An idle GPU's clock is its highest or its lowest, and says nothing of the job.
    return LoggedGpu(gpu.device, gpu.name, without_pauses(samples, part.window)) if part.window else part


def cut(
    logs: Sequence[MonitorLog], gpus: Sequence[LoggedGpu], numbers: Sequence[int]
) -> tuple[list[LoggedGpu], list[str]]:
    """Return each log's GPU with only the readings of its timed stretch, and notes that say which stretch that is."""
    seen = [stretches(gpu.samples, *gpu.span) for gpu in gpus]
    kept, notes = [], []
    for at, (log, gpu, own) in enumerate(zip(logs, gpus, seen, strict=True)):
        if numbers and not 1 <= numbers[at] <= len(own):
            raise InputError(f"--stretch: there is no stretch {numbers[at]} in {_table(log, gpu, own)}")
        if len(own) < 2:
            kept.append(_part(gpu, gpu.samples))
            notes.append(_whole_note(log, gpu))
            continue
        if not (timed := own[numbers[at] - 1] if numbers else only_job(own)):
            tables = "\n".join(dict.fromkeys(map(_table, logs, gpus, seen)))
            raise InputError(
                f"{log.path} holds several different stretches of work, and nothing in it says which was timed.\n"
                f"{tables}\nChoose with --stretch N: once for all logs, or once for each."
            )
        kept.append(_part(gpu, gpu.between(*timed.room_ns) or gpu.between(timed.start_ns, timed.end_ns)))
        why = "as --stretch says" if numbers else "since the others repeat it or are brief; --stretch takes another"
        notes.append(
            f"{log.path.name}: {gpu.label} has {len(own)} stretches of work ({'; '.join(_listed(gpu, own))}). "
            f"Stretch {own.index(timed) + 1} alone is taken as the timed work, {why}."
        )
    return kept, notes
