"""Tells our own workers from other processes on a GPU."""

import threading
from collections import Counter
from collections.abc import Collection, Sequence


class Neighbours:
    """A worker in a container has another id in the driver's list than its own, and need not be our descendant.

    What does hold is that it joins the list while it opens the GPU, and that it is one process. So each worker
    claims one of the ids that appeared in that time.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listed: Counter[int] | None = None
        self._before: Counter[int] = Counter()
        self._claims: list[set[int]] = []
        self._opening = False

    def count(self, pids: Sequence[int]) -> int | None:
        with self._lock:
            self._listed = Counter(pids)
            others = self._listed.copy()
            for claim in self._claims:
                if mine := [pid for pid in claim if others[pid] > 0]:
                    others[mine[0]] -= 1
            # A worker that has left the list must not cover for whoever gets its id next.
            self._claims = [claim for claim in self._claims if claim & self._listed.keys()]
            return None if self._opening else others.total()

    def worker_opens(self) -> None:
        with self._lock:
            self._before = self._listed or Counter()
            self._opening = True

    def worker_opened(self, descendants: Collection[int]) -> None:
        with self._lock:
            arrived = set((self._listed or Counter()) - self._before)
            self._claims.append(arrived.intersection(descendants) or arrived)
            self._opening = False
