"""What a profiler saw a GPU do: its events by column, and what they launched. None is unknown."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from gemmscope.model.recording import Problem

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Kind = Literal["kernel", "copy", "memset", "collective"]
Vendor = Literal["nvidia", "amd"]
Size = tuple[int, int, int]


class Launch(NamedTuple):
    """All that is known of an event but its time and place. Events that agree in it share one."""

    name: str  # whole
    kind: Kind = "kernel"
    grid: Size | None = None  # in blocks (workgroups), for either vendor
    block: Size | None = None  # in threads
    operator: str | None = None  # the innermost, as aten::mm
    shapes: str | None = None  # of the operator's tensors, as 8192×4096, 4096×50304
    types: str | None = None  # of the same tensors, as bf16, bf16
    problem: Problem | None = None  # column-major; only on the kernel that multiplies, not on its helpers
    in_graph: bool = False  # replayed from a graph, which hides its operator
    registers: int | None = None  # of a thread
    shared_bytes: int | None = None  # of a block


class Mark(NamedTuple):
    """A named range of the program on one GPU, from the start of the first event it launched to the end of the last."""

    name: str  # as ProfilerStep#6
    device: int
    start_ns: int
    end_ns: int


class Gpu(NamedTuple):
    name: str | None = None
    vendor: Vendor | None = None
    pci_address: str | None = None
    compute_units: int | None = None  # SMs or CUs


class Total(NamedTuple):
    """A row of a summary table, which has no events."""

    launch: int  # index into `Trace.launches`
    calls: int
    mean_us: float
    median_us: float | None = None


@dataclass(frozen=True, eq=False)
class Trace:
    """One file. The five columns have an entry for each event, in order of start. A summary table has only `totals`."""

    path: str
    format: str
    start_ns: "NDArray[np.int64]"
    duration_ns: "NDArray[np.int64]"
    device: "NDArray[np.int64]"  # key of `gpus`: the profiler's number, which need not be the driver's
    stream: "NDArray[np.int64]"
    launch: "NDArray[np.int64]"  # index into `launches`
    launches: list[Launch]
    is_unix_time: bool = False  # else the times count from an unknown moment, such as the boot
    marks: list[Mark] = field(default_factory=list)  # in order of start, the outer first
    gpus: dict[int, Gpu] = field(default_factory=dict)  # those that have events
    totals: list[Total] = field(default_factory=list)
    rank: int | None = None
    host: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of the driver, the runtime and the tracer
    queued_ns: "NDArray[np.int64] | None" = None  # from each event's launch on the host to its start; 0 if not seen
    notes: list[str] = field(default_factory=list)  # sentences on what was left out or is doubtful

    def __len__(self) -> int:
        return len(self.start_ns)

    @property
    def end_ns(self) -> "NDArray[np.int64]":
        return self.start_ns + self.duration_ns
