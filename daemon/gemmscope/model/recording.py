"""Trials, batches and telemetry. Field names are the column names on disk; None is unknown."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import count, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar
from urllib.parse import parse_qsl

from gemmscope.model.run_meta import RunMeta
from gemmscope.model.timing import OWN_LOOP, TIMINGS, Timing

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gemmscope.model.kernel_times import KernelTimes

K = TypeVar("K")
T = TypeVar("T")
Rows = Iterable[Sequence[Any]]

DEFAULT_MARGIN = 0.01
CPU = "cpu"


class Problem(NamedTuple):
    m: int | None
    n: int | None
    k: int | None
    dtype: str | None
    trans_a: str | None
    trans_b: str | None
    batch: int | None
    lda: int | None
    ldb: int | None
    ldc: int | None

    @property
    def flop(self) -> int | None:
        return 2 * self.m * self.n * self.k * (self.batch or 1) if self.m and self.n and self.k else None

    @property
    def reuse(self) -> float | None:
        """The arithmetic intensity: multiplications for each element of A, B and C. Higher is more compute-bound."""
        if not (self.m and self.n and self.k):
            return None
        return self.m * self.n * self.k / (self.m * self.k + self.k * self.n + self.m * self.n)

    @property
    def label(self) -> str:
        parts = [
            self.dtype,
            f"{self.m}×{self.n}×{self.k}" if self.flop else None,
            f"{self.trans_a},{self.trans_b}" if self.trans_a and self.trans_b else None,
            f"batch {self.batch}" if (self.batch or 1) > 1 else None,
            *(f"{name} {getattr(self, name)}" for name in ("lda", "ldb", "ldc") if getattr(self, name)),
        ]
        return " ".join(part for part in parts if part)

    @classmethod
    def sizes_in(cls, label: str) -> Self:
        """Return the problem with the sizes of that label, which is all that a node's summary says of it."""
        sizes = re.search(r"\b(\d{1,10})×(\d{1,10})×(\d{1,10})\b", label)
        return cls._make([*(map(int, sizes.groups()) if sizes else [None] * 3), *[None] * 7])


@dataclass(frozen=True, slots=True)
class Trial:
    trial: str
    arm: str
    start_ns: int
    end_ns: int
    device: str | None = None
    device_name: str | None = None
    m: int | None = None
    n: int | None = None
    k: int | None = None
    dtype: str | None = None
    trans_a: str | None = None
    trans_b: str | None = None
    batch: int | None = None
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    data: str | None = None
    kernel: str | None = None  # as observed
    solution: str | None = None
    kernel_asked: str | None = None
    launch: str | None = None
    cache: str | None = None
    regime: str | None = None
    setup: str | None = None  # what sets this arm's process apart: variables, interpreter, launcher
    zero_share: float | None = None
    bit_density: float | None = None
    error: float | None = None
    correct: bool | None = None
    timing: str | None = None
    resolution: float | None = None  # of a stated time: its last digit, as a share of it
    part: str | None = None  # sets apart trials that must not be compared, such as those of two regions
    other_factors: str | None = None  # those without a column of their own, as in threads=4&layout=row
    split_k: int | None = None  # the parts into which the solution splits K, where the kernel's name does not say

    def level(self, name: str) -> Any:
        """Return the value of that column or factor."""
        return getattr(self, name) if name in self.__slots__ else dict(parse_qsl(self.other_factors)).get(name)

    @property
    def evidence(self) -> Timing:
        return TIMINGS.get(self.timing or "", OWN_LOOP)

    @property
    def problem(self) -> Problem:
        return Problem(*(getattr(self, name) for name in Problem._fields))


@dataclass(frozen=True, slots=True)
class Choice:
    """A kernel that a library logged for one problem, during a trial of somebody's program."""

    trial: str
    library: str
    m: int | None = None
    n: int | None = None
    k: int | None = None
    dtype: str | None = None
    trans_a: str | None = None
    trans_b: str | None = None
    batch: int | None = None
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    types: str | None = None
    key: str | None = None
    solution: str | None = None
    kernel: str | None = None
    calls: int | None = None
    fallback: bool | None = None

    @property
    def problem(self) -> Problem:
        return Problem(*(getattr(self, name) for name in Problem._fields))


@dataclass(frozen=True, slots=True)
class Count:
    """How far a PyTorch program had come: a number that rises equally in each of its steps."""

    trial: str
    t_ns: int
    count: int


class Batch(NamedTuple):
    start_ns: int
    duration_ns: int
    gemms: int | None = None
    cycles: int | None = None
    enqueue_ns: int | None = None
    gpu_busy_ns: int | None = None


class Batches:
    """One trial's batches in time order, by column. NaN is unknown."""

    COLUMNS = ("trial", *Batch._fields)  # on disk

    def __init__(self, rows: Iterable[Sequence[float | None]]) -> None:
        import numpy as np  # here, because the resident service has no batches and is 15 MB smaller without it

        ordered = sorted(rows, key=lambda row: row[0] or 0)
        rest = np.array([row[1:] for row in ordered], np.float64).reshape(-1, len(Batch._fields) - 1)
        self._hold(np.array([row[0] for row in ordered], np.int64), rest)

    def _hold(self, start_ns: "NDArray[np.int64]", rest: "NDArray[np.float64]") -> None:
        import numpy as np

        self.start_ns, self._rest = start_ns, rest
        self.duration_ns, gemms, self.cycles, self.enqueue_ns, self.gpu_busy_ns = rest.T
        self.gemms = np.where(np.isnan(gemms), 1.0, gemms)

    @classmethod
    def by_trial(cls, blocks: Iterable[Mapping[str, Sequence[Any]]], distinct: bool = False) -> dict[str, Self]:
        """Build them from blocks of columns. With `distinct`, a repeated row counts once."""
        import numpy as np

        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        keys, rests = [np.empty((0, 2), np.int64)], [np.empty((0, len(Batch._fields) - 1))]
        for block in blocks:
            unknown = np.full(len(block["trial"]), np.nan)
            trials = np.fromiter(map(numbers.__getitem__, block["trial"]), np.int64)
            keys.append(np.column_stack((trials, np.array(block["start_ns"], np.int64))))
            rests.append(np.column_stack([np.array(block.get(name, unknown), float) for name in Batch._fields[1:]]))
        key, rest = np.concatenate(keys), np.concatenate(rests)
        order = np.lexsort(key.T[::-1])
        if distinct and not np.diff(key[order], axis=0).any(axis=1).all():
            whole = np.hstack((key, np.nan_to_num(rest, nan=-1.0).view(np.int64)))
            order = order[np.isin(order, np.unique(whole, axis=0, return_index=True)[1])]
        by_trial = {trial: cls.__new__(cls) for trial in numbers}
        ends = np.cumsum(np.bincount(key[order, 0]))
        for batches, rows in zip(by_trial.values(), np.split(order, ends)[:-1], strict=True):
            batches._hold(key[rows, 1], rest[rows])
        return by_trial

    def __len__(self) -> int:
        return len(self.start_ns)

    def __iter__(self) -> Iterator[Batch]:
        for start_ns, (duration_ns, *rest) in zip(self.start_ns.tolist(), self._rest.tolist(), strict=True):
            yield Batch(start_ns, int(duration_ns), *(None if math.isnan(x) else int(x) for x in rest))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Batches) and list(self) == list(other)


@dataclass(frozen=True, slots=True)
class Sample:
    t_ns: int
    device: str | None = None
    core_mhz: float | None = None
    core_min_mhz: float | None = None
    mem_mhz: float | None = None
    power_w: float | None = None
    power_avg_w: float | None = None
    power_limit_w: float | None = None
    energy_j: float | None = None
    temp_c: float | None = None
    limiters: tuple[str, ...] | None = None
    power_limited_share: float | None = None
    thermal_limited_share: float | None = None
    other_processes: int | None = None
    busy_share: float | None = None  # of the time in which a kernel ran, by the driver
    chip_mhz: float | None = None  # the mean since the last such reading, by the clock probe


@dataclass(frozen=True, slots=True)
class HostSample:
    t_ns: int
    cpu_share: float | None = None
    cpu_mhz: float | None = None
    cpu_temp_c: float | None = None
    memory_share: float | None = None


@dataclass
class Recording:
    trials: list[Trial] = field(default_factory=list)
    batches: dict[str, Batches] = field(default_factory=dict)  # by trial
    samples: list[Sample] = field(default_factory=list)
    host: list[HostSample] = field(default_factory=list)
    meta: RunMeta = field(default_factory=RunMeta)
    choices: list[Choice] = field(default_factory=list)
    kernel_times: dict[str, "KernelTimes"] = field(default_factory=dict)  # by trial
    counts: list[Count] = field(default_factory=list)
    out_of_step: frozenset[str | None] = frozenset()  # devices whose telemetry the analysis left out; never stored

    def tables(self) -> dict[str, tuple[Sequence[str], Rows]]:
        """Return the header and the rows of each table, under its name on disk."""
        batches = ((trial, *batch) for trial, own in self.batches.items() for batch in own)
        tables: dict[str, tuple[Sequence[str], Rows]] = {
            "trials": as_table(Trial, self.trials),
            "batches": (Batches.COLUMNS, batches),
            "telemetry": as_table(Sample, self.samples),
            "host": as_table(HostSample, self.host),
            "choices": as_table(Choice, self.choices),
        }
        if self.counts:
            tables["counts"] = as_table(Count, self.counts)
        if self.kernel_times:
            from gemmscope.model import kernel_times  # here, because it needs NumPy

            tables |= kernel_times.tables(self.kernel_times)
        return tables


def columns(kind: type[Trial | Choice | Count | Sample | HostSample]) -> list[str]:
    return [entry.name for entry in fields(kind)]


def as_table(kind: Any, records: Iterable[Any]) -> tuple[list[str], Rows]:
    return columns(kind), map(attrgetter(*columns(kind)), records)


def between(samples: list[Sample], from_ns: int, to_ns: int) -> list[Sample]:
    """Return those within the span, of samples in time order."""
    t_ns = attrgetter("t_ns")
    return samples[bisect_left(samples, from_ns, key=t_ns) : bisect_right(samples, to_ns, key=t_ns)]


def from_columns(kind: Any, block: dict[str, Sequence[Any]], **converters: Callable[[Any], Any]) -> list[Any]:
    """Build records, with None where the block lacks a column. A frozen class's __init__ takes thrice as long."""
    for name in converters.keys() & block:  # once for each distinct value, which its rows then share
        values = {x: None if x is None else converters[name](x) for x in set(block[name])}
        block[name] = list(map(values.__getitem__, block[name]))
    records = list(map(object.__new__, repeat(kind, len(next(iter(block.values()))))))
    for name in kind.__slots__:
        deque(map(getattr(kind, name).__set__, records, block.get(name) or repeat(None)), 0)
    return records


def as_dict(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields, many times quicker than dataclasses.asdict, which copies deeply."""
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def group_by(key: Callable[[T], K], items: Iterable[T]) -> dict[K, list[T]]:
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def pci_address(text: str) -> str | None:
    """Return it in the form 0000:03:00.0, from any of the usual lengths."""
    match = re.fullmatch(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None
