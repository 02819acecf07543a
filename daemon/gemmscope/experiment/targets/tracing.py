"""Our side of the tracer in a PyTorch program: puts it there, calls for a trace in time, and reads what it left."""

import asyncio
import os
import shutil
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from gemmscope.analysis.measure.pace import STEADY_FROM
from gemmscope.external.traces import read_trace
from gemmscope.model.clock import from_monotonic, now_ns
from gemmscope.model.errors import InputError
from gemmscope.model.kernel_times import KernelTimes
from gemmscope.model.recording import Count
from gemmscope.worker import site_hook, tracer

_LOOK_PERIOD_S = 0.04
_WORKING = 0.02  # of the time; the clock probe's stamps take less
_WHOLE_S, _LONGEST_S = 4.0, 2.0  # of work, in a trace from the start and in a later one
_MOST_EVENTS = 60_000
_STAMP = "gemmscope_stamp"


class TracePlan(NamedTuple):
    """When to trace, in seconds of the GPU's work."""

    after_s: float
    seconds: float

    @classmethod
    def within(cls, work_s: float) -> "TracePlan":
        """Return the middle of the stretch that gives the time, in a program that works for that long."""
        seconds = min(_LONGEST_S, work_s / 2)
        return cls(max(_LOOK_PERIOD_S, work_s * (1 + STEADY_FROM) / 2 - seconds / 2), seconds)


FROM_START, ONLY_COUNTING = TracePlan(0.0, _WHOLE_S), TracePlan(float("inf"), 0.0)
UNSEEN = TracePlan(1.5, _LONGEST_S)  # for a program that is launched only once


@dataclass
class Journal:
    """What one process's tracer wrote."""

    pid: str
    address: str | None = None
    counts: list[Count] = field(default_factory=list)
    said: dict[str, str] = field(default_factory=dict)  # all else, by kind

    @classmethod
    def read(cls, path: Path) -> "Journal":
        journal = cls(path.stem.partition("-")[2])
        with path.open(encoding="utf-8", errors="replace") as file:
            for t_ns, kind, value in (line[:-1].split(" ", 2) for line in file if line.endswith("\n")):
                if kind == "count":
                    journal.counts.append(Count("", from_monotonic(int(t_ns)), int(value)))
                else:
                    journal.said[kind] = value
        journal.address = journal.said.get("device", "").partition(" ")[2] or None
        return journal


class NoTraceError(Exception):
    """There is no trace. The message says why, worded to follow "since"."""


class Tracing:
    """One launch's tracer."""

    def __init__(self, plan: TracePlan) -> None:
        self.plan = plan
        self.called_ns: int | None = None
        self.output_bytes = 0  # by then
        self._worked_ns: list[int] = []  # the looks at which the GPU worked
        self._shares: list[float] = []
        self.work_s = 0.0

    def install(self, folder: Path, variables: dict[str, str]) -> dict[str, str]:
        self._folder = folder / "tracer"
        (site := self._folder / "site").mkdir(parents=True)
        shutil.copyfile(site_hook.__file__, site / "sitecustomize.py")
        shutil.copyfile(tracer.__file__, site / "_gemmscope_tracer.py")
        if self.plan == FROM_START:
            self._call()
        path = os.pathsep.join(filter(None, (str(site), variables.get("PYTHONPATH"))))
        return variables | {"PYTHONPATH": path, tracer.FOLDER_VARIABLE: str(self._folder)}

    def _call(self) -> None:
        self.called_ns = now_ns()
        (self._folder / tracer.CALL).touch()

    def _journals(self) -> list[Path]:
        return list(self._folder.glob("progress-*.txt"))

    async def follow(self, busy_share: Callable[[], float | None], output: Path) -> None:
        """Add up the GPU's work while the program runs, and call for the trace. Without a sensor, all time counts."""
        while not self._journals():  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_PERIOD_S)
        while True:
            before_ns = now_ns()
            await asyncio.sleep(_LOOK_PERIOD_S)
            if (share := busy_share()) is None or share >= _WORKING:
                self._worked_ns.append(now_ns())
                self._shares += [] if share is None else [share]
                self.work_s += (self._worked_ns[-1] - before_ns) / 1e9
            self._steer(output)

    def _steer(self, output: Path) -> None:
        if self.called_ns is None and self.work_s >= self.plan.after_s:
            self.output_bytes = output.stat().st_size
            self._call()
        elif self.called_ns and self.work_s >= self.plan.after_s + self.plan.seconds:
            (self._folder / tracer.CALL).unlink(missing_ok=True)

    @property
    def busy_share(self) -> float | None:
        return median(self._shares) if self._shares else None

    def journal(self, device: str) -> Journal | None:
        """Return that of the process that did most on that GPU. None if no PyTorch opened one."""
        journals = map(Journal.read, self._journals())
        return max(journals, key=lambda x: (x.address == device, x.counts[-1].count if x.counts else 0), default=None)

    def _steady(self, times: KernelTimes) -> KernelTimes:
        """Return the part of a trace from the start that lies in the stretch which gives the time."""
        worked_ns = self._worked_ns
        if bisect_right(worked_ns, int(times.end_ns.max())) < len(worked_ns) * (1 + STEADY_FROM) / 2:
            raise NoTraceError("the trace ended in its start-up")
        from_ns = worked_ns[int(len(worked_ns) * STEADY_FROM)] if worked_ns else 0
        return times.only(times.start_ns >= min(from_ns, times.start_ns[len(times) * 9 // 10]))

    def kernel_times(self, journal: Journal) -> KernelTimes:
        if "traced" not in journal.said:
            raise NoTraceError(self._why_none(journal))
        try:
            trace = read_trace(self._folder / f"trace-{journal.pid}.json")
        except InputError as error:
            empty = any(words in str(error) for words in ("has no events", "CPU-only"))
            why = "it launched no kernel while traced, or another profiler held the GPU"
            raise NoTraceError(why if empty else f"its trace is unreadable: {str(error).partition(': ')[2]}") from None
        times = KernelTimes.of(trace, int(np.bincount(np.maximum(trace.device, 0), trace.duration_ns).argmax()))
        if self.plan == FROM_START:
            times = self._steady(times)
        kept = np.array([x.name != _STAMP for x in times.launches])[times.launch]
        kept[:-_MOST_EVENTS] = False
        if not kept.any():
            raise NoTraceError("it launched no kernel while traced")
        return times.only(kept)

    def _why_none(self, journal: Journal) -> str:
        if "profiles" in journal.said:
            return "it runs a profiler of its own"
        if "failed" in journal.said:
            return f"the tracer failed in its PyTorch ({journal.said['failed']})"
        if "tracing" in journal.said:
            return "it ended before its trace was written"
        return f"it kept the GPU at work for only {self.work_s:.1f} s"
