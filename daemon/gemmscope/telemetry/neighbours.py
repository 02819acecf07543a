"""Tells our own workers from other processes on a GPU."""

import threading
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gemmscope import system

COMPUTE_FILES = ("/dev/kfd", "/dev/nvidia-uvm")  # that a process has open if it computes; a monitor need not
PROBE_NAME = "gemmscope-probe"  # among a clock probe's arguments, so that no gemmscope takes it for a neighbour
_DRIVER_FILES = ("/dev/kfd", "/dev/nvidiactl")


@dataclass
class OwnProgram:
    """A command of ours, which may open any GPU at any time, and with any number of processes."""

    session: int | None = None
    opened: set[str] = field(default_factory=set)  # the GPUs that it was seen on


@dataclass
class _Claim:
    ids: set[int]  # on the driver's list; one of them is the worker
    processes: list[int]  # the worker or its launcher, by the ids that we see

    def holds(self, listed: Collection[int]) -> bool:
        """A worker that has left must cover neither for whoever gets its id next, nor for one who arrived with it."""
        if self.ids.issubset(listed):
            return bool(self.ids)
        ended = self.processes and not any(map(system.process_identity, self.processes))
        return not (ended or self.ids.isdisjoint(listed))


class Neighbours:
    # A worker in a container has another id in the driver's list than its own, and need not be our descendant.
    # But it is one process, and joins the list while it opens the GPU. So it claims one id that appeared in that time.
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listed: Counter[int] = Counter()
        self._others: Counter[int] = Counter()  # those that no worker or probe has claimed
        self._before: Counter[int] = Counter()  # the program
        self._before_worker: Counter[int] = Counter()
        self._is_probe: dict[int, bool] = {}
        self._claims: list[_Claim] = []
        self._opening = False
        self._program: OwnProgram | None = None
        self._owned: dict[int, bool | None] = {}
        self._most_holders = 1  # of the program's processes, that had the driver open at one time

    def _beside(self, program: OwnProgram, address: str, listed: Counter[int]) -> int | None:
        """Count those that were there first; and newcomers that are not the program's, once one id has proved to be."""
        arrived = listed - self._before
        for pid in arrived.keys() - self._owned.keys():
            self._owned[pid] = system.started_by(pid, program.session)
        strangers = sum(self._owned[pid] is False for pid in arrived) if any(self._owned.values()) else 0
        if arrived.total() > strangers:
            program.opened.add(address)
        # In a container the list has the host's ids. Then only their number can show that some may be strangers.
        if not any(self._owned.values()) and arrived.total() > self._most_holders:
            members = system.process_tree(program.session) if program.session else ()
            self._most_holders = max(self._most_holders, sum(system.holds_open(x, _DRIVER_FILES) for x in members))
            if arrived.total() > self._most_holders:
                return None
        return (listed & self._before).total() + strangers

    @property
    def others(self) -> tuple[int, ...]:
        """The ids on the driver's list that are neither our workers' nor a probe's."""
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
