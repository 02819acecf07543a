"""`explain`: what ran on the GPUs at some time, and what held it back. It reads the stores, so no service need run."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from gemmscope.analysis.measure.workload import summarize_samples
from gemmscope.model.episode import Episode, Mark
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import pci_address
from gemmscope.report.episodes import Explanation
from gemmscope.service import client, moments
from gemmscope.store import background, ledger

T = TypeVar("T")
SLURM_PREFIX = "slurm-"  # of the marks that the shipped prolog sets
_BY_DEFAULT = "24h"
_READINGS_S = 60.0  # about a moment; for longer, episodes alone speak
_BLUR_NS = 10**9  # of an episode's ends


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


def marks(warn: Warn) -> list[Mark]:
    return _from_ledger(client.history_folder(), ledger.Ledger.all_marks, warn)


async def _during(store: ledger.Ledger, *labels: str) -> Explanation | None:
    """Return the episodes of the latest mark with one of those labels."""
    if not (mark := next((x for x in reversed(await store.all_marks()) if x.label in labels), None)):
        return None
    end_ns = mark.end_ns or time.time_ns()
    # Not those that only touch it, as the job before does.
    inner_ns = min(_BLUR_NS, (end_ns - mark.start_ns) // 4)
    episodes = await store.episodes(mark.start_ns + inner_ns, end_ns - inner_ns)
    return Explanation(f"the mark {mark.label}", mark.start_ns, end_ns, episodes)


async def _of_mark(store: ledger.Ledger, label: str) -> Explanation:
    if found := await _during(store, label):
        return found
    raise InputError(f"--mark: there is no mark {label!r:.80}; `gemmscope mark list` shows them")


def _may_be(episode: Episode, job: str) -> bool:
    jobs = {process.slurm_job for process in episode.processes}
    return not jobs or None in jobs or job in jobs


async def _of_job(store: ledger.Ledger, job: str) -> Explanation:
    if own := await store.episodes_of_job(job):
        return Explanation(f"Slurm job {job}", own[0].start_ns, max(x.end_ns for x in own), own)
    if found := await _during(store, SLURM_PREFIX + job, job):
        episodes = [x for x in found.episodes if _may_be(x, job)]
        note = "No process could be tied to that job, so this is the work that ran meanwhile, on any GPU."
        return Explanation(f"Slurm job {job}", found.from_ns, found.to_ns, episodes, notes=[note] * bool(episodes))
    raise InputError(
        f"--job: no episode or mark here is of Slurm job {job!r:.80}; an array's tasks have ids of their own"
    )


async def _of_time(store: ledger.Ledger, from_ns: int, to_ns: int) -> Explanation:
    return Explanation(None, from_ns, min(to_ns, time.time_ns()), await store.episodes(from_ns - _BLUR_NS, to_ns))


def _with_readings(found: Explanation, folder: Path, warn: Warn) -> None:
    if (folder / background.FILE).exists():
        with background.reading(folder, warn) as store:
            from_ns = min(found.from_ns, found.to_ns - _BLUR_NS)
            found.readings = summarize_samples(store.between(from_ns, found.to_ns))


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
    from_ns, to_ns = moment.span_ns if moment else moments.between(since or (None if until else _BY_DEFAULT), until)
    if from_ns > time.time_ns():
        raise InputError(f"{'--at' if moment else '--since'}: that time has not come yet")
    folder = client.history_folder()
    if job is not None:
        found = _from_ledger(folder, lambda store: _of_job(store, job), warn)
    elif mark is not None:
        found = _from_ledger(folder, lambda store: _of_mark(store, mark), warn)
    else:
        found = _from_ledger(folder, lambda store: _of_time(store, from_ns, to_ns), warn)
    if moment and moment.lasts_s <= _READINGS_S:
        _with_readings(found, folder, warn)
    if device is not None:
        wanted = device if device.startswith("replay-") else pci_address(device)
        if not wanted:
            raise InputError(f"--device: {device!r:.40} is no PCI address, such as 0000:03:00.0")
        found.episodes = [x for x in found.episodes if x.device == wanted]
        found.readings = found.readings and [x for x in found.readings if x["device"] == wanted]
    return found
