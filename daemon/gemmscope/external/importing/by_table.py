"""Joins logs with a table of timed runs, by time. If they do not fit, the error names a time zone that would."""

import itertools
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from gemmscope.external import timestamps, timings
from gemmscope.external.importing.gpu_logs import LoggedGpu, MonitorLog, asked_for, labels, named, overlap
from gemmscope.external.timestamps import SECOND_NS, offset_s, offset_text
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import Recording, Trial

_KEPT_AROUND_NS = 10 * SECOND_NS  # log kept around the runs, so the analysis sees their edges even if its clock is off
_CLOCKS_APART_S = 5
_ZONES_H = (*range(-12, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5, 12.75, 13.75)
_TRIED_RUNS = 40
_MOST = 0.5


def _fit(trials: Sequence[Trial], gpus: Sequence[LoggedGpu], shift_s: int) -> float:
    """Return the share of the runs during which a GPU was busy, if the runs were `shift_s` later."""
    shift_ns = shift_s * SECOND_NS
    tried = trials[:: -(-len(trials) // _TRIED_RUNS)]
    return sum(any(gpu.worked(x.start_ns + shift_ns, x.end_ns + shift_ns) for gpu in gpus) for x in tried) / len(tried)


def _nearest_work(trials: Sequence[Trial], gpus: Sequence[LoggedGpu]) -> list[Trial]:
    """Shift the runs by a few seconds to where the log shows most of them, as its clock may be off.

    This serves only to find the time zone and the GPU. Stored times stay as they were written.
    """
    if _fit(trials, gpus, 0) == 1:
        return list(trials)
    shifts_s = sorted(range(-_CLOCKS_APART_S, _CLOCKS_APART_S + 1), key=abs)
    shift_ns = max(shifts_s, key=lambda shift_s: _fit(trials, gpus, shift_s)) * SECOND_NS
    return [replace(x, start_ns=x.start_ns + shift_ns, end_ns=x.end_ns + shift_ns) for x in trials]


def _period(from_ns: int, to_ns: int) -> str:
    first, last = (datetime.fromtimestamp(t_ns // SECOND_NS, UTC) for t_ns in (from_ns, to_ns))
    return f"{first:%Y-%m-%d %H:%M:%S} to {last:{'' if first.date() == last.date() else '%Y-%m-%d '}%H:%M:%S} UTC"


def _check_zones(
    trials: Sequence[Trial],
    gpus: Sequence[LoggedGpu],
    zone: tzinfo | None,
    zone_given: bool,
    log_is_local: bool,
    table_is_local: bool,
) -> None:
    """Refuse runs that the log does not show. Times are never moved to fit: a long log has work at many offsets."""
    used_s, here = offset_s(trials[0].start_ns, zone), _fit(trials, gpus, 0)
    sign = 1 if log_is_local else -1
    others_s = [round(hours * 3600) for hours in _ZONES_H] if log_is_local or table_is_local else []
    fits = {zone_s: _fit(trials, gpus, sign * (zone_s - used_s)) for zone_s in others_s if zone_s != used_s}
    best = max(fits.values(), default=0.0)
    rivals_s = sorted((zone_s for zone_s, fit in fits.items() if fit == best >= _MOST), key=lambda x: abs(x - used_s))
    one_is_local, which = log_is_local != table_is_local, "log" if log_is_local else "table"
    flags = " or ".join(f"--timezone={offset_text(zone_s)}" for zone_s in rivals_s[:3])
    if rivals_s and one_is_local and not zone_given and _MOST <= here <= best:
        raise InputError(
            f"the {which} names no time zone, and a GPU was busy during the runs "
            f"in several; give the zone that it was written in, such as --timezone={offset_text(used_s)} or {flags}"
        )
    if here >= _MOST or (here and not rivals_s):
        return
    if any(gpu.around(x.start_ns, x.end_ns) for gpu in gpus for x in trials):
        problem = f"the log shows no work on {labels(gpus)} during {'most of ' if here else ''}the timed runs"
    else:
        problem = "the log does not cover the timed runs"
    runs = _period(min(x.start_ns for x in trials), max(x.end_ns for x in trials))
    logged = _period(min(gpu.span[0] for gpu in gpus), max(gpu.span[1] for gpu in gpus))
    if not rivals_s:
        remedy = "No time zone makes them fit. Is it the right log, and did both come from one machine's clock?"
    elif one_is_local:
        remedy = f"The {which}'s times were taken as UTC{offset_text(used_s)}. They would fit with {flags}."
    else:
        remedy = (
            f"They would fit if the log's zone were {offset_text(rivals_s[0] - used_s)} from the table's. "
            "Give the log's with --timezone, and write the table's into its times, as in 10:37:25+02:00."
        )
    raise InputError(f"{problem}.\n  runs: {runs}\n  log:  {logged}\n{remedy}")


def _merged(logs: Sequence[MonitorLog]) -> list[LoggedGpu]:
    for log in logs:
        if not log.dated:
            raise InputError(
                f"{log.path}: has no dates, so it cannot be matched with a table. Give each log a --time, "
                "or record again with times: nvidia-smi's field timestamp, dmon -o DT, or amd-smi -w 1"
            )
    for one, other in itertools.combinations(logs, 2):
        if any(a.device == b.device and overlap(a.span, b.span) for a in one.gpus for b in other.gpus):
            raise InputError(f"{one.path} and {other.path} show the same GPU at the same time; give one of them")
    merged: dict[str | None, LoggedGpu] = {}
    for gpu in sorted((gpu for log in logs for gpu in log.gpus), key=lambda gpu: gpu.span):
        merged.setdefault(gpu.device, LoggedGpu(gpu.device, gpu.name, [])).samples += gpu.samples
    return list(merged.values())


def _stated_gpu(trial: Trial, gpus: Sequence[LoggedGpu], path: Path) -> LoggedGpu | None:
    if not trial.device:
        return None
    if stated := named(trial.device, gpus):
        return stated
    # An index cannot be matched with a PCI address. In that case return None, and the busy GPU is used.
    if any(gpu.device and (":" in gpu.device) == (":" in trial.device) for gpu in gpus):
        raise InputError(f"{path}: names the device {trial.device}, but the log has {labels(gpus)}; --device overrides")
    return None


def _busy_gpu(trials: Sequence[Trial], gpus: Sequence[LoggedGpu]) -> LoggedGpu | None:
    counts = [sum(gpu.worked(x.start_ns, x.end_ns) for x in trials) for gpu in gpus]
    busy = [gpu for gpu, count in zip(gpus, counts, strict=True) if 2 * count > max(counts)]
    if len(busy) > 1:
        raise InputError(f"several GPUs were busy during {trials[0].arm}; choose one with --device: {labels(busy)}")
    return busy[0] if busy else None


def _gpus_of(trials: Sequence[Trial], gpus: Sequence[LoggedGpu], path: Path, notes: list[str]) -> list[LoggedGpu]:
    """Return the GPU of each trial."""
    stated = [_stated_gpu(trial, gpus, path) for trial in trials]
    open_arms = dict.fromkeys(trial.arm for trial, gpu in zip(trials, stated, strict=True) if not gpu)
    busy = {arm: _busy_gpu([x for x in trials if x.arm == arm], gpus) for arm in open_arms}
    used = {gpu.device: gpu for gpu in (*stated, *busy.values()) if gpu}
    if None in busy.values() and len(used) != 1:
        idle = next(arm for arm, gpu in busy.items() if not gpu)
        raise InputError(f"no GPU was seen working during {idle}; name its GPU in a column device: {labels(gpus)}")
    if busy and len(gpus) > 1:
        notes.append(f"Of the log's {len(gpus)} GPUs, the busy one was taken: {labels(used.values())}.")
    return [gpu or busy[trial.arm] or next(iter(used.values())) for trial, gpu in zip(trials, stated, strict=True)]


def _refuse_overlaps(trials: Sequence[Trial], path: Path) -> None:
    ordered = sorted(trials, key=lambda trial: (trial.device or "", trial.start_ns))
    for one, other in itertools.pairwise(ordered):
        if one.device == other.device and one.part == other.part and (other.start_ns + other.end_ns) // 2 < one.end_ns:
            raise InputError(
                f"{path}: runs of {one.arm} and {other.arm} overlap on one GPU, so neither has its own clock"
            )


def _placed(gpu: LoggedGpu, trials: Sequence[Trial]) -> LoggedGpu:
    """For a log in whole seconds, drop readings that may belong to either of two runs, and centre the rest."""
    edges_ns = sorted(edge for x in trials if x.device == gpu.device for edge in (x.start_ns, x.end_ns))
    clear = [x for x in gpu.samples if bisect_right(edges_ns, x.t_ns) == bisect_right(edges_ns, x.t_ns + SECOND_NS - 1)]
    return LoggedGpu(gpu.device, gpu.name, clear).moved(SECOND_NS // 2)


def join(logs: Sequence[MonitorLog], path: Path, device: str | None, zone_name: str | None, warn: Warn) -> Recording:
    gpus, zone = _merged(logs), timestamps.zone_named(zone_name)
    recording, table_is_local = timings.read(path, warn, zone, near_ns=sum(gpus[0].span) // 2)
    notes = recording.meta.notes
    if device:
        gpus = [asked_for(device, gpus)]
        recording.trials = [replace(trial, device=None) for trial in recording.trials]
    log_is_local = any(log.wall_clock for log in logs)
    near = _nearest_work(recording.trials, gpus)
    _check_zones(near, gpus, zone, zone_name is not None, log_is_local, table_is_local)
    if table_is_local:
        notes.append(timestamps.zone_note("table", recording.trials[0].start_ns, zone))
    chosen = _gpus_of(near, gpus, path, notes)
    trials = recording.trials = [
        replace(trial, device=gpu.device, device_name=trial.device_name or gpu.name)
        for trial, gpu in zip(recording.trials, chosen, strict=True)
    ]
    _refuse_overlaps(trials, path)
    if unseen := [x for x, gpu in zip(trials, chosen, strict=True) if not gpu.worked(x.start_ns, x.end_ns)]:
        arms = ", ".join(dict.fromkeys(trial.arm for trial in unseen))
        notes.append(
            f"By its times, the log misses {len(unseen)} of the {len(trials)} runs, or shows no work in them: {arms}."
        )
    span = min(x.start_ns for x in trials) - _KEPT_AROUND_NS, max(x.end_ns for x in trials) + _KEPT_AROUND_NS
    coarse = {gpu.device for log in logs if log.whole_seconds for gpu in log.gpus}
    for gpu in {gpu.device: gpu for gpu in chosen}.values():
        recording.samples += (_placed(gpu, trials) if gpu.device in coarse else gpu).between(*span)
        if gpu.device in coarse:
            notes.append("The log's timestamps are whole seconds, so readings at the edges of runs were left out.")
    return recording
