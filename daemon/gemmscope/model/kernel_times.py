"""A trial's kernel times: what one GPU did in one trace. Field names are the column names on disk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import count, repeat
from typing import Any, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from gemmscope.model.recording import Problem, Rows
from gemmscope.model.trace import Kind, Launch, Size, Trace

Blocks = Iterable[Mapping[str, Sequence[Any]]]

EVENT_COLUMNS = ("trial", "start_ns", "duration_ns", "stream", "launch", "queued_ns")
LAUNCH_COLUMNS = (
    *("trial", "launch", "name", "kind", "grid", "block", "operator", "shapes", "types", "in_graph"),
    *Problem._fields,
    *("registers", "shared_bytes"),
)
MARK_COLUMNS = ("trial", "name", "start_ns", "end_ns")
COLUMNS = {"events": EVENT_COLUMNS, "launches": LAUNCH_COLUMNS, "marks": MARK_COLUMNS}
_LATEST_NS = 2**62  # so that no sum of a start and a duration overflows


class MarkedSpan(NamedTuple):
    name: str
    start_ns: int
    end_ns: int


@dataclass(frozen=True, eq=False)
class KernelTimes:
    """The five columns have an entry for each kernel or copy, in order of start."""

    start_ns: NDArray[np.int64]
    duration_ns: NDArray[np.int64]
    stream: NDArray[np.int64]
    launch: NDArray[np.int64]  # index into `launches`
    queued_ns: NDArray[np.int64]  # from its launch on the host to its start; 0 if that was not seen
    launches: list[Launch]
    marks: list[MarkedSpan]

    @classmethod
    def of(cls, trace: Trace, device: int) -> Self:
        own = trace.device == device
        used, launch = np.unique(trace.launch[own], return_inverse=True)
        return cls(
            *(trace.start_ns[own], trace.duration_ns[own], np.maximum(trace.stream[own], 0), launch),
            np.zeros_like(launch) if trace.queued_ns is None else trace.queued_ns[own],
            [trace.launches[at] for at in used.tolist()],
            [MarkedSpan(x.name, x.start_ns, x.end_ns) for x in trace.marks if x.device == device],
        )

    def only(self, chosen: NDArray[np.bool_]) -> Self:
        """Return it with those events, and without marks."""
        used, launch = np.unique(self.launch[chosen], return_inverse=True)
        columns = self.start_ns[chosen], self.duration_ns[chosen], self.stream[chosen], launch, self.queued_ns[chosen]
        return type(self)(*columns, [self.launches[at] for at in used.tolist()], [])

    @property
    def end_ns(self) -> NDArray[np.int64]:
        return self.start_ns + self.duration_ns

    def is_kind(self, kind: Kind) -> NDArray[np.bool_]:
        return np.array([launch.kind == kind for launch in self.launches])[self.launch]

    def __len__(self) -> int:
        return len(self.start_ns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KernelTimes) and all(
            np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b
            for a, b in ((getattr(self, x.name), getattr(other, x.name)) for x in fields(self))
        )


def _launch_row(trial: str, number: int, x: Launch) -> tuple[Any, ...]:
    grid, block = ("x".join(map(str, size)) if size else None for size in (x.grid, x.block))
    problem = x.problem or [None] * len(Problem._fields)
    described = x.name, x.kind, grid, block, x.operator, x.shapes, x.types, x.in_graph
    return trial, number, *described, *problem, x.registers, x.shared_bytes


def tables(by_trial: Mapping[str, KernelTimes]) -> dict[str, tuple[Sequence[str], Rows]]:
    """Return the header and the rows of each table, under its name on disk."""
    every = by_trial.items()
    events = (
        row
        for trial, x in every
        for row in zip(repeat(trial), *(getattr(x, name).tolist() for name in EVENT_COLUMNS[1:]))
    )
    launches = (_launch_row(trial, *entry) for trial, x in every for entry in enumerate(x.launches))
    marks = ((trial, *mark) for trial, x in every for mark in x.marks)
    return {name: (COLUMNS[name], rows) for name, rows in zip(COLUMNS, (events, launches, marks), strict=True)}


def _rows(blocks: Blocks) -> Iterator[dict[str, Any]]:
    for block in blocks:
        yield from (dict(zip(block, row, strict=True)) for row in zip(*block.values(), strict=True))


def _size(text: str | None) -> Size | None:
    match text and text.split("x"):
        case [x, y, z] if (x + y + z).isdecimal() and x and y and z:
            return int(x), int(y), int(z)
        case None | "":
            return None
    raise ValueError(f"launches: {text!r:.40} is not a size such as 132x1x1")


def _launch(row: Mapping[str, Any]) -> Launch:
    if (kind := row.get("kind") or "kernel") not in get_args(Kind):
        raise ValueError(f"launches: the kind {kind!r:.40} is none of {', '.join(get_args(Kind))}")
    problem = Problem(*map(row.get, Problem._fields))
    return Launch(
        *(row["name"], kind, _size(row.get("grid")), _size(row.get("block"))),  # type: ignore[arg-type]
        operator=row.get("operator"),
        shapes=row.get("shapes"),
        types=row.get("types"),
        problem=problem if any(problem) else None,
        in_graph=bool(row.get("in_graph")),
        registers=row.get("registers"),
        shared_bytes=row.get("shared_bytes"),
    )


def from_tables(events: Blocks, launches: Blocks, marks: Blocks) -> dict[str, KernelTimes]:
    """Build each trial's from blocks of columns. A ValueError names the table and what does not fit."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    parts = [np.empty((len(EVENT_COLUMNS), 0), np.int64)]
    for block in events:
        trials = [numbers[trial] for trial in block["trial"]]
        columns = ([x or 0 for x in block.get(name) or repeat(0, len(trials))] for name in EVENT_COLUMNS[1:])
        parts.append(np.array([trials, *columns], np.int64))
    table = np.concatenate(parts, axis=1)
    if ((table[1:3] < 0) | (table[1:3] >= _LATEST_NS)).any():
        raise ValueError("events: a start or a duration is not a valid time")
    described = {(row["trial"], row["launch"]): _launch(row) for row in _rows(launches)}
    spans = defaultdict(list)
    for row in _rows(marks):
        spans[row["trial"]].append(MarkedSpan(row["name"], row["start_ns"], row["end_ns"]))
    by_trial = {}
    for trial, number in numbers.items():
        own = table[1:, table[0] == number]
        start_ns, duration_ns, stream, launch, queued_ns = own[:, np.argsort(own[0], kind="stable")]
        used, launch = np.unique(launch, return_inverse=True)
        if unknown := [at for at in used.tolist() if (trial, at) not in described]:
            raise ValueError(f"events: trial {trial} has launch {unknown[0]}, which launches lacks")
        listed = [described[trial, at] for at in used.tolist()]
        ordered = sorted(spans[trial], key=lambda x: (x.start_ns, -x.end_ns))
        by_trial[trial] = KernelTimes(start_ns, duration_ns, stream, launch, queued_ns, listed, ordered)
    return by_trial
