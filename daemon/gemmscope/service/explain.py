"""`explain`: what ran on the GPUs at some time, and what held it back. It works without a running service."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gemmscope.analysis.episodes.coverage import coverage
from gemmscope.analysis.measure.workload import summarize_samples
from gemmscope.model.episode import Episode, NamedSpan
from gemmscope.model.errors import InputError, RunError, Warn
from gemmscope.model.recording import pci_address
from gemmscope.report.episodes import Explanation, on_open_mark
from gemmscope.service import client, moments
from gemmscope.store import background, ledger

T = TypeVar("T")
_BY_DEFAULT = "24h"
_READINGS_S = 60.0  # readings are shown for a moment up to this long; a longer one gets only episodes
_BLUR_NS = 10**9  # how uncertain an episode's start and end are


def _from_ledger(folder: Path, ask: Callable[[ledger.Ledger], Awaitable[T]], warn: Warn) -> T:
    if not (folder / ledger.FILE).exists():
        raise InputError(f"{folder} holds no history of a service; `gemmscope serve` records it")

    async def asked() -> T:
        with contextlib.closing(ledger.Ledger(folder, create=False)) as store:
            answer = await ask(store)
            if store.damaged_episodes:
                warn(f"{folder / ledger.FILE}: {store.damaged_episodes} damaged episodes were left out")
            return answer

    return asyncio.run(asked())


def marks(warn: Warn) -> list[NamedSpan]:
    return _from_ledger(client.history_folder(), ledger.Ledger.all_marks, warn)


async def _latest_mark(store: ledger.Ledger, *labels: str) -> NamedSpan | None:
    return next((x for x in reversed(await store.all_marks()) if x.label in labels), None)


async def _during(store: ledger.Ledger, mark: NamedSpan) -> Explanation:
    end_ns = mark.end_ns or mark.missed_by_ns or time.time_ns()
    # Leave out episodes that only touch the mark's ends, as the previous job's does.
    inner_ns = min(_BLUR_NS, (end_ns - mark.start_ns) // 4)
    episodes = await store.episodes(mark.start_ns + inner_ns, end_ns - inner_ns)
    notes = [] if mark.end_ns else [on_open_mark(mark)]
    return Explanation(f"the mark {mark.label}", mark.start_ns, end_ns, episodes, notes=notes, blur_ns=inner_ns)


async def _of_mark(store: ledger.Ledger, label: str) -> Explanation:
    if mark := await _latest_mark(store, label):
        return await _during(store, mark)
    raise InputError(f"--mark: there is no mark {label!r:.80}; `gemmscope mark list` shows them")


def _may_be(episode: Episode, job: str) -> bool:
    jobs = {process.slurm_job for process in episode.processes}
    return not jobs or None in jobs or job in jobs


async def _of_job(store: ledger.Ledger, job: str) -> Explanation:
    subject, mark = f"Slurm job {job}", await _latest_mark(store, ledger.SLURM_PREFIX + job, job)
    if own := await store.episodes_of_job(job):
        # Include the job's mark in the span, to show how much of the job the service missed.
        ends = [t_ns for x in own for t_ns in (x.start_ns, x.end_ns)]
        ends += [mark.start_ns, mark.end_ns or mark.start_ns] if mark else []
        return Explanation(subject, min(ends), max(ends), own, devices={x.device for x in own})
    if mark:
        found = await _during(store, mark)
        episodes = [x for x in found.episodes if _may_be(x, job)]
        note = "No process could be tied to that job, so this is the work that ran meanwhile, on any GPU."
        if found.episodes and not episodes:
            note = "Other Slurm jobs worked on the GPUs meanwhile."
        notes = [note] * bool(found.episodes) + found.notes
        return replace(found, subject=subject, episodes=episodes, notes=notes, others_worked=bool(found.episodes))
    raise InputError(
        f"--job: no episode or mark here is of Slurm job {job!r:.80}; an array's tasks have ids of their own"
    )


async def _of_time(store: ledger.Ledger, from_ns: int, to_ns: int) -> Explanation:
    episodes, to_ns = await store.episodes(from_ns - _BLUR_NS, to_ns), min(to_ns, time.time_ns())
    return Explanation(None, from_ns, to_ns, episodes, blur_ns=min(_BLUR_NS, to_ns - from_ns) // 4)


def _add_samples(found: Explanation, folder: Path, with_readings: bool, warn: Warn) -> None:
    """Add how much of the time was sampled. A failure only warns, since the episodes can be shown without it."""
    if not (folder / background.FILE).exists():
        return
    try:
        with background.reading(folder, warn) as store:
            from_ns = min(found.from_ns, found.to_ns - _BLUR_NS)
            spans = (x for x in store.spans(from_ns, found.to_ns) if not found.devices or x[0] in found.devices)
            found.coverage = coverage(spans, found.episodes, store.summed_from_ns(), from_ns, found.to_ns)
            if with_readings:
                readings = summarize_samples(store.between(from_ns, found.to_ns))
                found.readings = [x for x in readings if not found.devices or x["device"] in found.devices]
    except (InputError, RunError) as error:
        warn(f"{error}; going on without the readings")


def _check_known(device: str, folder: Path, warn: Warn) -> None:
    known = _from_ledger(folder, ledger.Ledger.devices, warn)
    with contextlib.suppress(InputError, RunError), background.reading(folder, warn) as store:
        for name, _, _ in store.spans(0, moments.LATEST_NS):
            known.add(name)
            if device in known:
                break
    if device not in known:
        others = ", ".join(sorted(known)) or "none"
        raise InputError(f"--device: there is no record of a GPU {device:.40}; recorded GPUs: {others}")


def _only(found: Explanation, device: str, folder: Path, warn: Warn) -> None:
    if not (wanted := device if device.startswith("replay-") else pci_address(device)):
        raise InputError(f"--device: {device!r:.40} is not a PCI address, such as 0000:03:00.0")
    found.others_worked |= bool(found.devices)  # a job's own episodes say nothing of its other GPUs
    found.episodes, found.devices = [x for x in found.episodes if x.device == wanted], {wanted}
    if not found.episodes:
        _check_known(wanted, folder, warn)


def explain(
    at: str | None,
    since: str | None,
    until: str | None,
    job: str | None,
    mark: str | None,
    device: str | None,
    warn: Warn,
) -> Explanation:
    if sum(x is not None for x in (at, since or until, job, mark)) > 1:
        raise InputError("give one of --at, --since and --until, --job, and --mark")
    moment = None if at is None else moments.parse(at, "--at")
    since = since or (None if until else _BY_DEFAULT)
    from_ns, to_ns = moment.span_ns if moment else moments.between(since, until, bare_seconds=False)
    if from_ns > time.time_ns():
        raise InputError(f"{'--at' if moment else '--since'}: that time has not come yet")
    folder, running = client.find_history()
    if job is not None:
        found = _from_ledger(folder, lambda store: _of_job(store, job), warn)
    elif mark is not None:
        found = _from_ledger(folder, lambda store: _of_mark(store, mark), warn)
    else:
        found = _from_ledger(folder, lambda store: _of_time(store, from_ns, to_ns), warn)
    if device is not None:
        _only(found, device, folder, warn)
    if not running and any(x.state == "open" for x in found.episodes):
        found.episodes = [x.closed() for x in found.episodes]
        found.notes.append("No service answers, so the latest work is shown only as far as it was stored.")
    _add_samples(found, folder, bool(moment and moment.lasts_s <= _READINGS_S), warn)
    return found
