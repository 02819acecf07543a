"""Tells our own workers from other processes on a GPU."""

import threading
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gemmscope import system

COMPUTE_FILES = ("/dev/kfd", "/dev/nvidia-uvm")  # a computing process has one open; a monitor need not
PROBE_NAME = "gemmscope-probe"  # an argument of every clock probe, so that no gemmscope counts it as a neighbour
_DRIVER_FILES = ("/dev/kfd", "/dev/nvidiactl")


@dataclass
class OwnProgram:
    """A command of ours, which may open any GPU at any time, and with any number of processes."""

    session: int | None = None
    opened: set[str] = field(default_factory=set)  # the GPUs that it was seen on


@dataclass
class _Claim:
    ids: set[int]  # pids on the driver's list, one of which is the worker
    processes: list[int]  # the worker or its launcher, by their pids in our namespace

    def holds(self, listed: Collection[int]) -> bool:
        """Return whether the claim is still valid.

        Once the worker has left, its claim must not hide a process that reuses its pid, or one that arrived with it.
        """
        if self.ids.issubset(listed):
            return bool(self.ids)
        ended = self.processes and not any(map(system.process_identity, self.processes))
        return not (ended or self.ids.isdisjoint(listed))


class Neighbours:
    # A worker in a container is on the driver's list under a different pid, and need not be our descendant. But it is
    # one process, and joins the list while it opens the GPU. So it claims one pid that appeared in that time.
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listed: Counter[int] = Counter()
        self._others: Counter[int] = Counter()  # the pids that no worker or probe has claimed
        self._before: Counter[int] = Counter()  # the other pids that were listed before the program started
        self._before_worker: Counter[int] = Counter()
        self._is_probe: dict[int, bool] = {}
        self._claims: list[_Claim] = []
        self._opening = False
        self._program: OwnProgram | None = None
        self._owned: dict[int, bool | None] = {}
        self._most_holders = 1  # the most of the program's processes that had the driver open at once

    def _beside(self, program: OwnProgram, address: str, listed: Counter[int]) -> int | None:
        """Count the other processes on the GPU while our program runs, or return None if that cannot be told.

        Those listed before it started always count. Later ones count only once some pid has proved to be the program's.
        """
        arrived = listed - self._before
        for pid in arrived.keys() - self._owned.keys():
            self._owned[pid] = system.started_by(pid, program.session)
        strangers = sum(self._owned[pid] is False for pid in arrived) if any(self._owned.values()) else 0
        if arrived.total() > strangers:
            program.opened.add(address)
        # In a container the driver lists the host's pids. Then the only sign of another process is that more arrived
        # than the program has.
        if not any(self._owned.values()) and arrived.total() > self._most_holders:
            members = system.process_tree(program.session) if program.session else ()
            self._most_holders = max(self._most_holders, sum(system.holds_open(x, _DRIVER_FILES) for x in members))
            if arrived.total() > self._most_holders:
                return None
        return (listed & self._before).total() + strangers

    @property
    def others(self) -> tuple[int, ...]:
        """The pids on the driver's list that belong to neither our workers nor a clock probe."""
        return tuple(self._others)

    def program_runs(self, program: OwnProgram | None) -> None:
        with self._lock:
            self._program, self._before, self._owned, self._most_holders = program, self._others, {}, 1

    def count(self, pids: Sequence[int], address: str = "") -> int | None:
        with self._lock:
            known = self._is_probe
            self._is_probe = {pid: known[pid] if pid in known else system.has_argument(pid, PROBE_NAME) for pid in pids}
            self._listed = Counter(pids)
            others = self._listed.copy()
            self._claims = [claim for claim in self._claims if claim.holds(self._listed)]
            for claim in self._claims:
                if mine := [pid for pid in claim.ids if others[pid] > 0]:
                    others[mine[0]] -= 1
            self._others = others = Counter(pid for pid in others.elements() if not self._is_probe[pid])
            count = self._beside(self._program, address, others) if self._program else others.total()
            return None if self._opening else count

    def worker_opens(self, is_open: bool = False) -> None:
        with self._lock:
            self._before_worker = Counter() if is_open else self._listed
            self._opening = True

    def worker_opened(self, descendants: Collection[int]) -> None:
        with self._lock:
            arrived = set(self._listed - self._before_worker)
            running = [pid for pid in descendants if system.process_identity(pid)]
            self._claims.append(_Claim(arrived.intersection(descendants) or arrived, running))
            self._opening = False
