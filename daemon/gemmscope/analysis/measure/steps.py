"""The steps of one trace: by its marks, or else by its repeating kernels, without warm-up and cut steps."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from gemmscope.analysis.measure import overlap
from gemmscope.analysis.measure.interval import MAD_TO_SIGMA, Floats
from gemmscope.analysis.measure.repeats import Ints, step_edges
from gemmscope.model.kernel_times import KernelTimes, MarkedSpan
from gemmscope.model.recording import Batches, group_by

_STEP_NAME = re.compile(r"(?i)step|iter")
_PROFILERS_OWN = "ProfilerStep"
_STEP_COVERS, _ANY_MARK_COVERS = 0.5, 0.9  # of the events from the first such mark to the end of the trace
_ODD_TAIL = 0.02  # of the steps' work; with more after them, they were a model's layers or one phase of a program
_SPARE_FROM = 3  # steps; of fewer, none can be spared
_WARMING = 0.15  # of a step; the power controller's swing is less


class FoundBy(Enum):
    MARKS = auto()
    REPEATS = auto()
    NOTHING = auto()  # so the whole trace is one step


@dataclass(frozen=True, eq=False)
class Steps:
    """A step lasts from the end of the work before it to the end of its own, so the steps leave no gaps."""

    times: KernelTimes
    edges: Ints  # the first event of each step, and last the one after them all
    found_by: FoundBy
    mark: str | None = None

    @classmethod
    def whole(cls, times: KernelTimes) -> "Steps":
        return cls(times, np.array([0, len(times)]), FoundBy.NOTHING)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def events(self) -> slice:
        return slice(int(self.edges[0]), int(self.edges[-1]))

    @cached_property
    def edges_ns(self) -> Ints:
        reached_ns = np.concatenate((self.times.start_ns[:1], np.maximum.accumulate(self.times.end_ns)))
        return reached_ns[self.edges]

    @property
    def duration_ns(self) -> Floats:
        return np.maximum(np.diff(self.edges_ns), 1).astype(float)

    @cached_property
    def spans_ns(self) -> tuple[Floats, Floats]:
        """The starts and ends of its events, from the start of the first step."""
        start_ns, end_ns = (x[self.events] - self.edges_ns[0] for x in (self.times.start_ns, self.times.end_ns))
        return start_ns.astype(float), end_ns.astype(float)

    @cached_property
    def step(self) -> Ints:
        """The step of each of its events."""
        return np.repeat(np.arange(len(self)), np.diff(self.edges))

    @cached_property
    def exposed_ns(self) -> Floats:
        """Each event's part of the busy time: the main stream's first, and a collective's where nothing else ran."""
        times = self.times
        rank = np.where(times.is_kind("collective"), 2, times.stream != main_stream(times))[self.events]
        start_ns, end_ns = self.spans_ns
        return overlap.exposed_ns(np.maximum(start_ns, 0), np.maximum(end_ns, 0), rank)

    @property
    def busy_ns(self) -> Floats:
        return np.bincount(self.step, self.exposed_ns, len(self)).astype(float)

    @property
    def collective_share(self) -> float:
        own = self.times.is_kind("collective")[self.events]
        return float(self.times.duration_ns[self.events][own].sum() / self.duration_ns.sum())

    @property
    def left_out_share(self) -> float:
        """Of the trace's kernel time."""
        return 1 - float(self.times.duration_ns[self.events].sum() / max(1, self.times.duration_ns.sum()))

    @cached_property
    def calls(self) -> dict[str, float]:
        """How often each kernel runs in a step."""
        counts = Counter[str]()
        for launch, count in zip(self.times.launches, np.bincount(self.times.launch[self.events]), strict=False):
            counts[launch.name] += int(count) * (launch.kind == "kernel")
        return {name: count / len(self) for name, count in counts.items() if count}

    def batches(self) -> Batches:
        columns = zip(self.edges_ns[:-1].tolist(), self.duration_ns, self.busy_ns, strict=True)
        return Batches((start_ns, length_ns, 1, None, None, busy_ns) for start_ns, length_ns, busy_ns in columns)

    def split(self, count: int) -> "Steps | None":
        """Return the steps each cut into that many, at the rarest kernel that runs equally often in each."""
        if not (even := {name: calls for name, calls in self.calls.items() if calls % count == 0}):
            return None
        anchor = min(even, key=even.__getitem__)
        is_anchor = np.array([x.name == anchor for x in self.times.launches])[self.times.launch[self.events]]
        firsts = np.flatnonzero(is_anchor)[:: round(even[anchor] / count)] + self.edges[0]
        return replace(self, edges=firsts)

    def joined(self, count: int) -> "Steps":
        """Return the steps joined in groups of that many."""
        return replace(self, edges=self.edges[::count]) if len(self) >= count else Steps.whole(self.times)


def main_stream(times: KernelTimes) -> int:
    streams, place = np.unique(times.stream, return_inverse=True)
    return int(streams[np.bincount(place, times.duration_ns * times.is_kind("kernel")).argmax()])


def name_codes(times: KernelTimes) -> Ints:
    """Return a number for each event that stands for its name."""
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(launch.name, len(codes)) for launch in times.launches])[times.launch]


def _marked(times: KernelTimes, name: str, marks: list[MarkedSpan]) -> tuple[Steps, float] | None:
    """Return the steps that those marks begin, and the share of the events from there on that lie within them."""
    outer = marks[:1]
    for mark in marks[1:]:
        if mark.end_ns > outer[-1].end_ns and mark.start_ns > outer[-1].start_ns:
            outer.append(mark)
    firsts, afters = times.start_ns.searchsorted(np.array([mark[1:] for mark in outer]).T)
    edges = np.unique(np.append(firsts, afters[-1]))
    if len(edges) < 2:
        return None
    return Steps(times, edges, FoundBy.MARKS, name), float((afters - firsts).sum() / (len(times) - edges[0]))


def _by_marks(times: KernelTimes, named_as_steps: bool) -> Steps | None:
    by_name = group_by(lambda mark: re.sub(r"[#_ ]*\d+", "", mark.name), times.marks)
    found = [
        entry
        for name, marks in by_name.items()
        if (_STEP_NAME.search(name) if named_as_steps else len(marks) >= _SPARE_FROM)
        if (entry := _marked(times, name, marks))
        if name == _PROFILERS_OWN or entry[1] >= (_STEP_COVERS if named_as_steps else _ANY_MARK_COVERS)
    ]
    return max(found, key=lambda x: (len(x[0]) > 1, x[0].mark == _PROFILERS_OWN, x[1]))[0] if found else None


def _by_repeats(times: KernelTimes) -> Steps | None:
    names, kernels = name_codes(times), times.is_kind("kernel")
    # Other streams interleave differently each time. But a graph's replays move between streams.
    in_graph = np.array([launch.in_graph for launch in times.launches])[times.launch]
    used = np.flatnonzero(kernels & (in_graph | (times.stream == main_stream(times))))
    # With their grids first, which tell one kernel's calls apart. In a decoder they grow from step to step.
    codes: dict[object, int] = {}
    sized = np.array([codes.setdefault((x.name, x.grid), len(codes)) for x in times.launches])[times.launch]
    for sequence in (sized, names):
        if (edges := step_edges(sequence[used])) is None:
            continue
        steps, tail = used[edges[0] : edges[-1]], used[edges[-1] :]
        cut = (np.arange(len(tail)) < np.diff(edges).max()) & np.isin(names[tail], names[steps])
        if times.duration_ns[tail[~cut]].sum() <= _ODD_TAIL * times.duration_ns[steps].sum():
            # What lies between two steps' kernels goes to the first, and so the last step needs as much of it.
            trailing = used[edges[-2]] - used[edges[-2] - 1]
            end = tail[0] if len(tail) else min(len(times), used[-1] + trailing)
            return Steps(times, np.append(used[edges[:-1]], end), FoundBy.REPEATS)
    return None


def _settled(steps: Steps) -> Steps:
    """Return the steps without the first, any others that still warm up, and a truncated last one."""
    counts = np.diff(steps.edges)
    if len(steps) >= _SPARE_FROM and counts[-1] < counts[1:-1].min():
        steps, counts = replace(steps, edges=steps.edges[:-1]), counts[:-1]
    if len(steps) < _SPARE_FROM:
        return steps
    half, duration_ns = len(steps) // 2, steps.duration_ns
    usual_ns = float(np.median(duration_ns[half:]))
    scatter_ns = MAD_TO_SIGMA * float(np.median(np.abs(duration_ns[half:] - usual_ns)))
    slow = duration_ns > usual_ns + max(_WARMING * usual_ns, 3 * scatter_ns)
    warming = slow | (counts > counts[half:].max()) | (counts < counts[half:].min())
    warming[0], warming[half:] = True, False
    return replace(steps, edges=steps.edges[int(warming.argmin()) :])


def find_steps(times: KernelTimes) -> Steps:
    # Marks of any other name may be a model's layers, so the kernels' own sequence comes before them.
    steps = _by_marks(times, True) or _by_repeats(times) or _by_marks(times, False)
    return _settled(steps) if steps else Steps.whole(times)
