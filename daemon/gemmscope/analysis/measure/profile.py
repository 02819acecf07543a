"""An arm's step, kernel by kernel: the time at each place in each step of its traces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gemmscope.analysis.measure import overlap
from gemmscope.analysis.measure.interval import Floats, contrast
from gemmscope.analysis.measure.repeats import Ints
from gemmscope.analysis.measure.sequence import StepPlace, align
from gemmscope.analysis.measure.steps import FoundBy, Steps, name_codes
from gemmscope.analysis.thresholds import NVIDIA_TRACER_NS
from gemmscope.model.recording import Problem, group_by
from gemmscope.model.trace import Launch

_MOST_PLACES = 100_000  # in a longer step, all calls of one launch share a place
_LAUNCH_NS = 200_000  # far more than a launch takes to reach the GPU
_BLOCKS = 6  # of a trace; neighbouring steps share the clock's phase, so only long blocks are nearly independent


def _work(launch: Launch) -> object:
    return launch.name, launch.kind != "memset" and (launch.problem or launch.shapes)


@dataclass(frozen=True)
class Load:
    """What some places of a step took. All but `each_step_ns` are means over the steps."""

    launch: Launch
    calls: float
    each_step_ns: Floats
    exposed_ns: float  # its part of the busy time
    alone_ns: float  # with nothing beside it

    @cached_property
    def time_ns(self) -> float:
        return float(self.each_step_ns.mean())

    @property
    def work(self) -> object:
        """Equal for loads that a reader takes for one kernel on one shape."""
        return _work(self.launch)

    @property
    def problem(self) -> Problem | None:
        return self.launch.problem if self.launch.problem and self.launch.problem.flop else None

    @property
    def tflops(self) -> float | None:
        flop = self.problem and self.problem.flop
        return flop * self.calls / self.time_ns / 1e3 if flop and self.time_ns else None


def _common(launches: Sequence[Launch]) -> Launch:
    """Return what the launches of one place agree in."""
    return Launch._make(
        values[0] if len(set(values)) == 1 else None for values in zip(*launches, strict=True)
    )._replace(kind=launches[0].kind, in_graph=launches[0].in_graph)


def _places(steps: Steps) -> tuple[list[StepPlace], Ints]:
    """Return the places of a trace's step in their order, and each event's. A place is the nth call of a name."""
    times, step = steps.times, steps.step
    launch, count = times.launch[steps.events], len(step)
    keys = launch
    if count <= _MOST_PLACES * len(steps):
        names = name_codes(times)[steps.events]
        order = np.lexsort((names, step))
        begins = np.concatenate(([True], (np.diff(names[order]) != 0) | (np.diff(step[order]) != 0)))
        nth = np.empty(count, np.int64)
        nth[order] = np.arange(count) - np.maximum.accumulate(np.where(begins, np.arange(count), 0))
        keys = names * count + nth
    place = np.unique(keys, return_inverse=True)[1]
    calls = np.bincount(place)
    position = np.bincount(place, np.arange(count) + steps.edges[0] - steps.edges[step]) / calls
    place = np.argsort(np.argsort(position, kind="stable"))[place]
    calls, kinds = np.bincount(place), len(times.launches)
    seen = group_by(lambda key: key // kinds, np.unique(place * kinds + launch).tolist())
    call_ns = np.bincount(place, times.duration_ns[steps.events]) / calls
    launches = ([times.launches[key % kinds] for key in own] for own in seen.values())
    columns = zip(launches, (calls / len(steps)).tolist(), call_ns.tolist(), strict=True)
    return [StepPlace(_common(own) if own[1:] else own[0], *rest) for own, *rest in columns], place


class Profile:
    """The steps of all of an arm's traces. Each step weighs the same, so that a longer trace counts for more."""

    def __init__(self, traces: Sequence[Steps]) -> None:
        self.traces = traces
        self.step_ns = np.concatenate([x.duration_ns for x in traces])
        self.idle_ns = self.step_ns - np.concatenate([x.busy_ns for x in traces])
        self.time_ns = float(self.step_ns.mean())
        self.may_turn = any(x.found_by is FoundBy.REPEATS for x in traces)  # its step may begin anywhere in the cycle
        self._firsts = np.cumsum([0, *map(len, traces)])

    def __len__(self) -> int:
        return len(self.step_ns)

    @property
    def has_operators(self) -> bool:
        return any(launch.operator for x in self.traces for launch in x.times.launches)

    @cached_property
    def _merged(self) -> tuple[list[StepPlace], Ints]:
        """The places of all traces, and each event's. The trace that knows most describes them for the others."""
        each = [_places(steps) for steps in self.traces]
        most = max(each, key=lambda x: (sum(bool(y.launch.operator) + bool(y.launch.shapes) for y in x[0]), len(x[1])))
        places, numbers = list(most[0]), []
        for own, place in each:
            pairs = [(at, at) for at in range(len(own))] if own is most[0] else align(places, own, self.may_turn)
            known = {b: a for a, b in pairs if places[a].launch.name == own[b].launch.name}
            for at in (at for at in range(len(own)) if at not in known):
                known[at] = len(places)
                places.append(own[at])
            numbers.append(np.array([known[at] for at in range(len(own))])[place])
        return places, np.concatenate(numbers)

    def _by_place(self, values: Sequence[Floats] | Sequence[Ints] | None) -> Floats:
        """Return the sum of the events' values at each place, in the mean step."""
        return np.bincount(self._merged[1], np.concatenate(values) if values else None) / len(self)

    @cached_property
    def places(self) -> list[StepPlace]:
        calls = self._by_place(None)
        call_ns = self._by_place([x.times.duration_ns[x.events] for x in self.traces]) / calls
        rows = zip(self._merged[0], calls.tolist(), call_ns.tolist(), strict=True)
        return [StepPlace(place.launch, *rest) for place, *rest in rows]

    def loads(self, groups: Sequence[Sequence[int]]) -> list[Load | None]:
        """Return what each group of places took; None for an empty one. No place may stand in two."""
        group = np.full(len(self.places), len(groups))
        for number, members in enumerate(groups):
            group[list(members)] = number
        step = np.concatenate([x.step + first for x, first in zip(self.traces, self._firsts, strict=False)])
        duration_ns = np.concatenate([x.times.duration_ns[x.events] for x in self.traces])
        cells = np.bincount(group[self._merged[1]] * len(self) + step, duration_ns, (len(groups) + 1) * len(self))
        calls, exposed_ns, alone_ns = (
            np.bincount(group, self._by_place(values), len(groups)).tolist()
            for values in (
                None,
                [x.exposed_ns for x in self.traces],
                [overlap.alone_ns(*x.spans_ns) for x in self.traces],
            )
        )
        each_step_ns = cells.astype(float).reshape(-1, len(self))
        return [
            Load(self.places[own[0]].launch, calls[at], each_step_ns[at], exposed_ns[at], alone_ns[at]) if own else None
            for at, own in enumerate(groups)
        ]

    @cached_property
    def heaviest(self) -> list[Load]:
        """Each kernel on each shape, the heaviest first."""

        alike = group_by(lambda at: _work(self.places[at].launch), range(len(self.places)))
        loads = self.loads(list(alike.values()))
        return sorted(filter(None, loads), key=lambda load: -load.time_ns)

    @cached_property
    def longest_wait(self) -> tuple[Launch, float]:
        """The kernel before which the GPU idles longest, and for how long in the mean step."""
        waits_ns = self._by_place([overlap.idle_before_ns(*x.spans_ns) for x in self.traces])
        return self.places[int(waits_ns.argmax())].launch, float(waits_ns.max())

    @cached_property
    def idle_though_queued_ns(self) -> float:
        """The mean step's idle time before kernels that the host had launched well before the GPU ran dry."""
        total_ns = 0.0
        for steps in self.traces:
            idle_ns, times = overlap.idle_before_ns(*steps.spans_ns), steps.times
            # The call for a copy may itself wait on the host.
            early = times.is_kind("kernel")[steps.events] & (times.queued_ns[steps.events] > idle_ns + _LAUNCH_NS)
            total_ns += float(idle_ns[early].sum())
        return total_ns / len(self)

    @cached_property
    def most_by_tracer_ns(self) -> float:
        """The most that the tracer can have added to the mean step: it only delays launches, on the host."""
        events = sum(int(x.edges[-1] - x.edges[0]) for x in self.traces) / len(self)
        return min(max(0.0, float(self.idle_ns.mean())), events * NVIDIA_TRACER_NS)

    def by_trace(self, values: Floats) -> list[Floats]:
        """Split a value for each step by trace."""
        return np.split(values, self._firsts[1:-1])

    def block_means(self, values: Floats) -> list[Floats]:
        return [np.array([*map(np.mean, np.array_split(x, min(len(x), _BLOCKS)))]) for x in self.by_trace(values)]

    def between_traces(self, means: Floats) -> float:
        """Return half of the 95% interval that the traces' own means give; 0 for one trace."""
        shares = np.diff(self._firsts) / len(self)
        half = contrast([(1, (means - shares @ means) * shares * len(shares))])
        return half.high - half.value if len(shares) > 1 else 0.0

    def half_width(self, values: Floats) -> float:
        """Return half of the 95% interval of the mean step's value: within the traces or between them, the wider."""
        if len(self) < 2:
            return math.inf
        blocks = self.block_means(values)
        terms = [
            (len(x) / len(self), own - own.mean()) for x, own in zip(self.traces, blocks, strict=True) if len(x) > 1
        ]
        between = self.between_traces(np.array([x.mean() for x in self.by_trace(values)]))
        return max(contrast(terms).high if terms else 0.0, between)
