"""Makes a Trace of what a reader gathered, by the rules that hold for every format."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gemmscope.analysis import kernel_names
from gemmscope.external.tools.rocprof import kernel_name
from gemmscope.external.traces import limits
from gemmscope.external.traces.host import LATEST_NS, Column, are_timed
from gemmscope.external.traces.operators import TorchOperator
from gemmscope.model.errors import InputError
from gemmscope.model.recording import pci_address
from gemmscope.model.trace import Gpu, Kind, Launch, Mark, Size, Total, Trace, Vendor

_YEAR_2010_NS = 1_262_304_000 * 10**9  # a later time is Unix time, since no machine has been up for 40 years


class Events(NamedTuple):
    start_ns: Column
    end_ns: Column
    device: Column
    stream: Column
    launch: Column
    queued_ns: Column


def numbering() -> defaultdict[Any, int]:
    """Return a dictionary that gives each new key the next number."""
    return defaultdict(count().__next__)


def size(values: object) -> Size | None:
    match values:
        case [int(x), int(y), int(z)] if min(x, y, z) > 0:
            return x, y, z
    return None


def in_blocks(work_items: Size | None, block: Size | None) -> Size | None:
    """Convert a grid in work-items, as AMD gives it, to a grid in workgroups."""
    return size([-(-x // y) for x, y in zip(work_items, block, strict=True)]) if work_items and block else None


def amd_kernel(name: str, work_items: object, block: object) -> Launch:
    return Launch(name, "kernel", in_blocks(size(work_items), size(block)), size(block))


def amd_gpu(name: str | None, domain: int | None, location: int | None, compute_units: int | None) -> Gpu:
    """Describe one of rocprofv3's agents, whose location packs the bus, the device and the function."""
    address = f"{domain or 0:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}" if location else ""
    return Gpu(name or None, "amd", pci_address(address), compute_units or None)


def copy(from_host: bool, to_host: bool) -> Launch:
    """Return the launch of a copy, named with the same prefix that torch.profiler uses."""
    return Launch(f"Memcpy {'H' if from_host else 'D'}to{'H' if to_host else 'D'}", "copy")


def within(launch: Launch, by: TorchOperator) -> Launch:
    """Return the launch with its operator. A graph's kernels get none: the graph's launcher says nothing of them."""
    if launch.in_graph:
        return launch
    return launch._replace(operator=by.name, shapes=by.shapes, types=by.types, problem=by.problem)


def check_counts(path: Path, events: int, launches: int) -> None:
    if events > limits.EVENTS:
        raise InputError(f"{path}: more than {limits.EVENTS:,} GPU events, the limit for a trace; record fewer steps")
    if launches > limits.LAUNCHES:
        raise InputError(f"{path}: more than {limits.LAUNCHES:,} distinct launches, the limit for a trace")


def check_gpus(path: Path, device: Column) -> None:
    if len(np.unique(device)) > limits.GPUS:
        raise InputError(f"{path}: more than {limits.GPUS} GPUs, the limit for a trace")


def _by_name(launch: Launch) -> Launch:
    """Return the launch, refined by what its kernel's name says: its kind, transposes and type."""
    if launch.kind != "kernel":
        return launch._replace(problem=None)
    purpose, problem = kernel_names.purpose(launch.name), launch.problem
    # A GEMM operator also launches kernels that copy, add biases and reduce splits. They must not get its FLOP.
    if purpose != "gemm":
        problem = None
    elif problem and not problem.trans_a and (transposes := kernel_names.decode(launch.name).transposes):
        problem = problem._replace(trans_a=transposes[0], trans_b=transposes[1])  # older traces have no strides
    if problem and problem.dtype == "fp32" and kernel_names.is_tf32(launch.name):
        problem = problem._replace(dtype="tf32")
    kind: Kind = "collective" if purpose == "collective" else "kernel"
    return launch._replace(name=kernel_name(launch.name), kind=kind, problem=problem)


def timeline(
    path: Path,
    format: str,
    events: Events,
    launches: Sequence[Launch],
    gpus: Mapping[int, Gpu],
    marks: Iterable[Mark] = (),
    notes: Iterable[str] = (),
    vendor: Vendor | None = None,
    origin_ns: int = 0,
    **facts: Any,
) -> Trace:
    """Build a Trace of the events with usable times, in order of start, and with `origin_ns` added to each time."""
    if not 0 <= origin_ns < LATEST_NS:
        raise InputError(f"{path}: its start time is not a valid date: {origin_ns}")
    sound = np.flatnonzero(are_timed(events.start_ns, events.end_ns))
    if not len(sound):
        raise InputError(f"{path}: none of its {len(events.start_ns):,} GPU events has a usable time")
    if unsound := len(events.start_ns) - len(sound):
        notes = [*notes, f"Left out GPU events without a usable time: {unsound:,}."]
    order = sound[np.argsort(events.start_ns[sound], kind="stable")]
    start_ns, end_ns, device, stream, launch, queued_ns = (column[order] for column in events)
    used, first = np.unique(launch, return_index=True)
    distinct, renumbered = numbering(), np.zeros(len(launches), np.int64)
    for index in used[np.argsort(first)].tolist():
        renumbered[index] = distinct[_by_name(launches[index])]
    moved = (Mark(name, gpu, origin_ns + from_ns, origin_ns + to_ns) for name, gpu, from_ns, to_ns in marks)
    return Trace(
        *(str(path), format, origin_ns + start_ns, end_ns - start_ns, device, stream, renumbered[launch]),
        launches=list(distinct),
        is_unix_time=origin_ns + int(start_ns[0]) > _YEAR_2010_NS,
        marks=sorted((x for x in moved if x.start_ns <= x.end_ns), key=lambda x: (x.start_ns, -x.end_ns)),
        gpus={index: gpus.get(index, Gpu(vendor=vendor)) for index in np.unique(device).tolist()},
        queued_ns=queued_ns,
        notes=list(notes),
        **facts,
    )


def summary(path: Path, format: str, launches: list[Launch], totals: list[Total], notes: Iterable[str]) -> Trace:
    none = np.empty(0, np.int64)
    return Trace(
        str(path), format, none, none, none, none, none, [*map(_by_name, launches)], totals=totals, notes=list(notes)
    )
