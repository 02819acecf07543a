"""Finds the program, user and Slurm job of each process on a GPU."""

import os
import time
from collections.abc import Collection, Mapping

from gemmscope import system
from gemmscope.model.episode import Process
from gemmscope.telemetry.neighbours import COMPUTE_FILES, PROBE_NAME

_ASK_AGAIN_S = 30.0  # for a process that could not be named


def _described(pid: int) -> Process:
    return Process(pid, *system.process_owner(pid))


class Owners:
    """Names the processes that the drivers list. In a container, a listed host pid may match an unrelated process."""

    def __init__(self) -> None:
        self._contained = system.in_container()
        self._listed: Mapping[str, Collection[int]] = {}
        self._found: dict[str, tuple[Process, ...]] = {}
        self._again_s = 0.0

    def of(self, listed: Mapping[str, Collection[int]]) -> Mapping[str, tuple[Process, ...]]:
        """Return each GPU's processes, given the pids that the driver lists for it."""
        if listed != self._listed or time.monotonic() > self._again_s:
            self._listed, self._found = listed, self._look_up(listed)
            named = all(x.program for own in self._found.values() for x in own)
            self._again_s = float("inf") if named else time.monotonic() + _ASK_AGAIN_S
        return self._found

    def _look_up(self, listed: Mapping[str, Collection[int]]) -> dict[str, tuple[Process, ...]]:
        every = {pid for pids in listed.values() for pid in pids}
        ours = {pid for pid in every if not self._contained or system.holds_open(pid, COMPUTE_FILES)}
        found = {gpu: tuple(_described(x) if x in ours else Process(x) for x in pids) for gpu, pids in listed.items()}
        if ours or not every:
            return found
        # No listed pid is valid here. If as many processes compute here as the driver lists, they are the same ones.
        here = [
            x for x in system.holders_of(COMPUTE_FILES) if x != os.getpid() and not system.has_argument(x, PROBE_NAME)
        ]
        whole = [gpu for gpu, pids in listed.items() if len(pids) == len(every) == len(here)]
        return found | dict.fromkeys(whole, tuple(map(_described, here)))
