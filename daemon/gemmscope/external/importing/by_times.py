"""Joins logs with times that the user typed. Each log shows the work of one arm."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from gemmscope.external import timings
from gemmscope.external.importing import timed_stretch
from gemmscope.external.importing.gpu_logs import LoggedGpu, MonitorLog, asked_for, labels, overlap
from gemmscope.external.timestamps import SECOND_NS
from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batches, Recording, Trial
from gemmscope.model.run_meta import RunMeta
from gemmscope.model.timing import REPORTED

T = TypeVar("T")
_APART_NS = 10 * SECOND_NS


def _stated(flag: str) -> list[timings.StatedTime]:
    # A comma after a unit separates two times; one between digits is a decimal mark.
    texts = re.split(r"(?<=[^\d\s])\s*[,;]\s*", flag.strip())
    mark = "." if "." in flag else None  # on its own, the comma in 1,336us could be either kind of mark
    try:
        return [timings.stated(text, lambda: mark) for text in texts]
    except ValueError as error:
        raise InputError(f"--time: {error}. Write it like 1336us or 1.336ms,1.341ms") from None


def _arms(logs: Sequence[MonitorLog]) -> list[str]:
    for names in ([x.path.stem for x in logs], [x.path.name for x in logs], [x.path.parent.name for x in logs]):
        if len(set(names)) == len(names) and all(names):
            return [*map(legible, names)]
    raise InputError("the logs' names do not tell them apart; give an --arm for each")


def _busy_gpu(log: MonitorLog) -> LoggedGpu:
    busy = [gpu for gpu in log.gpus if gpu.window]
    if len(busy or log.gpus) > 1:
        cause = "several GPUs were busy" if busy else "none of its GPUs was seen working for long enough"
        raise InputError(f"{log.path}: {cause}; choose one with --device: {labels(busy or log.gpus)}")
    return (busy or log.gpus)[0]


def _clash(one: LoggedGpu, other: LoggedGpu) -> bool:
    return one.device == other.device and overlap(one.window or one.span, other.span)


def _copied(one: LoggedGpu, other: LoggedGpu) -> bool:
    span = one.window or one.span
    return one.between(*span) == other.between(*span)


def _kept_apart(logs: Sequence[MonitorLog], gpus: Sequence[LoggedGpu], arms: Sequence[str]) -> list[LoggedGpu]:
    """Shift or rename the GPUs so that no two logs share a device and time, which is how samples are looked up."""
    placed, free_ns = list(gpus), 0
    # Lay out undated logs one arm after another, since nothing shows that they were interleaved.
    for at in sorted((at for at, log in enumerate(logs) if not log.dated), key=lambda at: arms.index(arms[at])):
        placed[at] = gpus[at].moved(free_ns)
        free_ns = placed[at].span[1] + _APART_NS
    two_machines = False
    for one, other in itertools.combinations(range(len(logs)), 2):
        clash = _clash(placed[one], placed[other]) or _clash(placed[other], placed[one])
        if _copied(gpus[one], gpus[other]) or (clash and arms[one] == arms[other]):
            raise InputError(
                f"{logs[one].path} and {logs[other].path} show the same stretch of work; "
                "for several runs in one log, give a --stretch for each, or say when each ran with --timings"
            )
        two_machines |= clash
    if two_machines:
        return [x.moved(device=f"{x.device or 'gpu'} of arm {arms.index(arms[at]) + 1}") for at, x in enumerate(placed)]
    return placed


def _for_each(logs: Sequence[MonitorLog], given: Sequence[T]) -> list[T]:
    return list(given) * (len(logs) if len(given) == 1 else 1)


def join(
    logs: Sequence[MonitorLog],
    times: Sequence[str],
    arms: Sequence[str],
    devices: Sequence[str],
    stretches: Sequence[int],
) -> Recording:
    arms, devices, stretches = arms or _arms(logs), _for_each(logs, devices), _for_each(logs, stretches)
    for flag, given in (("--time", times), ("--arm", arms), ("--device", devices), ("--stretch", stretches)):
        if given and len(given) != len(logs):
            raise InputError(f"{flag}: give one for each log, in their order; there are {len(given)} for {len(logs)}")
    if not all(arm.strip() for arm in arms):
        raise InputError("--arm: must not be empty")
    stated = [_stated(flag) for flag in times]
    gpus = [asked_for(devices[at], log.gpus) if devices else _busy_gpu(log) for at, log in enumerate(logs)]
    gpus, notes = timed_stretch.cut(logs, gpus, stretches)
    if any(len(each) > 1 for each in stated):
        notes.append("The times of one log share its readings, so its clock was measured once.")
    recording = Recording(meta=RunMeta(notes=notes))
    for gpu, arm, each in zip(_kept_apart(logs, gpus, arms), arms, stated, strict=True):
        recording.samples += gpu.samples
        template = Trial("", arm, *gpu.span, gpu.device, gpu.name, timing=REPORTED)
        for time in each:
            trial = replace(template, trial=str(len(recording.trials)), resolution=time.resolution)
            recording.trials.append(trial)
            recording.batches[trial.trial] = Batches([time.batch(trial.start_ns)])
    return recording
