"""torch.profiler's Chrome trace, as Kineto has written it since PyTorch 1.8, on CUDA and on ROCm."""

import functools
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from gemmscope.external.traces import assemble, host, json_pieces
from gemmscope.external.traces.host import NONE, Column, Rows
from gemmscope.external.traces.operators import TorchOperator, operator
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import group_by
from gemmscope.model.trace import Gpu, Kind, Launch, Mark, Trace, Vendor

_KINDS: dict[str | None, Kind] = {
    # The second name of each pair is from before PyTorch 1.13.
    **dict.fromkeys(("kernel", "Kernel"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), "copy"),
    **dict.fromkeys(("gpu_memset", "Memset"), "memset"),
}
_VERSIONS = (
    *("cuda_driver_version", "cuda_runtime_version", "cupti_version"),
    *("hip_driver_version", "hip_runtime_version", "roctracer_version"),
)
_STEP = "ProfilerStep#"
_LATEST_US = 4e15  # the year 2096; twice that still fits 64 bits as nanoseconds
_NULL = Raw(b"null")
_join = b"\0".join

_Id = int | str | None


# Raw fields are parsed once for each distinct value, and only if a GPU event needs them.
class _Args(Struct, frozen=True, gc=False):
    external_id: _Id = field(name="External id", default=None)
    correlation: _Id = None
    device: _Id = None
    stream: _Id = None
    grid: Raw = _NULL
    block: Raw = _NULL
    registers: Raw = field(name="registers per thread", default=_NULL)
    shared: Raw = field(name="shared memory", default=_NULL)
    dims: Raw = field(name="Input Dims", default=_NULL)
    old_dims: Raw = field(name="Input dims", default=_NULL)
    types: Raw = field(name="Input type", default=_NULL)
    strides: Raw = field(name="Input Strides", default=_NULL)


class _Event(Struct, gc=False):
    cat: str | None = None
    name: Raw = _NULL
    pid: _Id = None
    tid: _Id = None
    ts: float | None = None
    dur: float | None = None
    args: _Args = _Args()


class _Device(Struct):
    id: int = NONE
    name: str | None = None
    sms: int | None = field(name="numSms", default=None)


class _Distributed(Struct):
    rank: int | None = None


class _Document(Struct, rename={"events": "traceEvents", "devices": "deviceProperties"}):
    events: list[_Event | None] = []
    devices: list[_Device | None] = []
    base_ns: int | None = field(name="baseTimeNanoseconds", default=None)
    distributed: _Distributed | None = field(name="distributedInfo", default=None)
    host_name: str | None = None
    cuda_driver_version: Any = None
    cuda_runtime_version: Any = None
    cupti_version: Any = None
    hip_driver_version: Any = None
    hip_runtime_version: Any = None
    roctracer_version: Any = None


_DECODER: "msgspec.json.Decoder[_Document | list[_Event | None]]" = msgspec.json.Decoder(
    _Document | list[_Event | None]
)


def _parsed(path: Path, key: bytes) -> list[Any]:
    """Return a key's name and its other values. Kineto copies names without checking their encoding."""
    with bad_input(f"{path}: a name or a size is unreadable", ValueError):
        name, *rest = (msgspec.json.decode(x.decode(errors="replace")) for x in key.split(b"\0"))
    return [str(name or "unnamed"), *rest]


def _ids(values: Iterable[_Id]) -> list[int]:
    return [x if type(x) is int else NONE for x in values]


def _spans_ns(events: Sequence[_Event]) -> tuple[Column, Column]:
    """Return the events' starts and ends. An event with a missing or absurd time gets an end before its start."""
    start_us, duration_us = np.array([x.ts for x in events], float), np.array([x.dur for x in events], float)
    known = (np.abs(start_us) < _LATEST_US) & (np.abs(duration_us) < _LATEST_US)
    fraction, whole = np.modf(np.where(known, start_us, 0))  # split, as Unix ns exceed a float's precision
    start_ns = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return start_ns, start_ns + np.rint(np.where(known, duration_us, -1) * 1000).astype(np.int64)


class _Gathered:
    """The file's events as rows of numbers. They come in any order, so they are joined at the end.

    A key is several pieces of raw JSON, joined by NUL bytes. Each column is built in one pass, which halves the time.
    """

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}
        self.devices: dict[int, _Device] = {}
        self.event_count = 0
        self._thread_keys = assemble.numbering()
        self.work, self.work_keys = Rows(7), assemble.numbering()
        self.calls, self.call_keys = Rows(4), assemble.numbering()
        self.operators, self.operator_keys = Rows(5), assemble.numbering()
        self.ranges, self.gpu_ranges, self.range_names = Rows(4), Rows(4), assemble.numbering()

    def add(self, piece: _Document) -> None:
        self.facts |= {name: x for name, x in msgspec.structs.asdict(piece).items() if not isinstance(x, list | None)}
        self.devices |= {x.id: x for x in piece.devices if x}
        for category, events in group_by(attrgetter("cat"), filter(None, piece.events)).items():
            self.event_count += len(events)
            if category in _KINDS:
                self._add_work(events, _KINDS[category])
            elif category in ("cuda_runtime", "cuda_driver", "Runtime"):
                self._add_calls(events)
            elif category in ("cpu_op", "Operator"):
                self._add_operators(events)
            elif category == "user_annotation":
                self.ranges.add_columns(*_spans_ns(events), self._threads(events), self._names(events))
            elif category == "gpu_user_annotation":
                self.gpu_ranges.add_columns(self._names(events), _ids(x.pid for x in events), *_spans_ns(events))

    def _threads(self, events: Sequence[_Event]) -> list[int]:
        return [self._thread_keys[x.pid, x.tid] for x in events]

    def _names(self, events: Sequence[_Event]) -> list[int]:
        return [self.range_names[bytes(x.name)] for x in events]

    def _add_work(self, events: Sequence[_Event], kind: Kind) -> None:
        self.work.add_columns(
            *_spans_ns(events),
            _ids(x.pid if x.args.device is None else x.args.device for x in events),
            _ids(x.tid if x.args.stream is None else x.args.stream for x in events),
            [
                self.work_keys[kind, _join((x.name, x.args.grid, x.args.block, x.args.registers, x.args.shared))]
                for x in events
            ],
            _ids(x.args.correlation for x in events),
            _ids(x.args.external_id or None for x in events),
        )

    def _add_calls(self, events: Sequence[_Event]) -> None:
        keys = [self.call_keys[_join((x.name, x.args.grid, x.args.block))] for x in events]
        ids = _ids(x.args.correlation for x in events)
        self.calls.add_columns(_spans_ns(events)[0], self._threads(events), keys, ids)

    def _add_operators(self, events: Sequence[_Event]) -> None:
        keys = [
            self.operator_keys[_join((x.name, x.args.dims, x.args.old_dims, x.args.types, x.args.strides))]
            for x in events
        ]
        ids = _ids(x.args.external_id for x in events)
        self.operators.add_columns(*_spans_ns(events), self._threads(events), keys, ids)


def _gather(path: Path) -> _Gathered:
    gathered = _Gathered()
    for piece in json_pieces.pieces(path, _DECODER, list_depth=2):
        gathered.add(_Document(piece) if isinstance(piece, list) else piece)
        assemble.check_counts(path, len(gathered.work), len(gathered.work_keys))
    if not gathered.event_count:
        raise InputError(
            f"{path}: the trace has no events; the profiler's schedule may not have reached an active step"
        )
    if not len(gathered.work):
        raise InputError(
            f"{path}: a CPU-only trace: none of its {gathered.event_count:,} events ran on a GPU; "
            "record it with ProfilerActivity.CUDA among the activities, on ROCm too"
        )
    return gathered


def _operator_keys(operators: Column, calls: host.Calls, correlation: Column, external_id: Column) -> Column:
    """Return each event's operator: the one that its external id names, or else the one that it was launched in."""
    ranges, ids = host.Ranges(*operators[:4]), operators[4]
    # Some releases repeat the correlation id as the external id, which would then match an unrelated operator.
    keys = host.take(ranges.label, host.find(ids, np.where(external_id == correlation, NONE, external_id)))
    unnamed = keys == NONE
    keys[unnamed] = host.innermost(ranges, host.Calls(calls.at_ns[unnamed], calls.thread[unnamed]))
    return keys


def _launch(kind: Kind, work: list[Any], call: list[Any]) -> Launch:
    grid, block = map(assemble.size, work[1:3])
    if not grid:  # ROCm 6.2 puts the grid on the launch call
        grid, block = map(assemble.size, call[1:])
    if call[0] in ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"):
        grid = assemble.in_blocks(grid, block)
    registers, shared = (x if type(x) is int and 0 <= x < 2**31 else None for x in work[3:])
    in_graph = "GraphLaunch" in call[0]
    return Launch(work[0], kind, grid, block, in_graph=in_graph, registers=registers or None, shared_bytes=shared)


def _operator(name: str, dims: object, old_dims: object, types: object, strides: object) -> TorchOperator:
    return TorchOperator() if name.startswith(_STEP) else operator(name, dims or old_dims, types, strides)


def _launches(path: Path, gathered: _Gathered, *keys: Column) -> tuple[Column, list[Launch]]:
    """Return each event's launch index and the distinct launches, given its work, call and operator keys."""
    distinct, launch = host.distinct_rows(*keys)
    assemble.check_counts(path, len(launch), len(distinct))
    work, calls = list(gathered.work_keys), [*gathered.call_keys, _join([_NULL] * 3)]  # NONE (-1) selects the last
    operators = list(gathered.operator_keys)

    @functools.cache
    def described(key: int) -> TorchOperator:
        return TorchOperator() if key == NONE else _operator(*_parsed(path, operators[key]))

    @functools.cache
    def launched(own: int, call: int) -> Launch:
        return _launch(work[own][0], _parsed(path, work[own][1]), _parsed(path, calls[call]))

    return launch, [assemble.within(launched(own, call), described(by)) for own, call, by in distinct]


def _ranges(path: Path, gathered: _Gathered) -> tuple[host.Ranges, list[str]]:
    """Return the annotations and their names. Older files have their steps among the operators."""
    steps = {at: key for at, key in enumerate(gathered.operator_keys) if key.startswith(f'"{_STEP}'.encode())}
    labels = np.full(len(gathered.operator_keys), NONE)
    labels[list(steps)] = [gathered.range_names[key] for key in steps.values()]
    operators = gathered.operators.columns()
    *spans, keys, _ = operators[:, labels[operators[3]] != NONE]
    columns = np.hstack((gathered.ranges.columns(), [*spans, labels[keys]]))
    return host.Ranges(*columns), [_parsed(path, key)[0] for key in gathered.range_names]


def _vendor(gathered: _Gathered) -> Vendor | None:
    words = [name for name in _VERSIONS if name in gathered.facts]
    words += [key[1:4].decode(errors="replace") for key in gathered.call_keys]
    words += [(device.name or "").lower() for device in gathered.devices.values()]
    if any(word.startswith(("hip", "amd")) for word in words):
        return "amd"
    return "nvidia" if any(word.startswith(("cu", "nvidia")) for word in words) else None


def _gpus(gathered: _Gathered, used: list[int]) -> dict[int, Gpu]:
    vendor = _vendor(gathered)
    listed = {index: Gpu(x.name, vendor, compute_units=x.sms) for index, x in gathered.devices.items()}
    # On ROCm, the events' device numbers also count the CPUs, but the device list does not. So a GPU's name is certain
    # only if all GPUs share it.
    common = next(iter(listed.values())) if len(set(listed.values())) == 1 else Gpu(vendor=vendor)
    return {index: common if vendor == "amd" else listed.get(index, common) for index in used}


def read(path: Path, format: str) -> Trace:
    gathered = _gather(path)
    facts = gathered.facts
    start_ns, end_ns, device, stream, work_key, correlation, external_id = gathered.work.columns()
    assemble.check_gpus(path, device)

    *call_columns, call_ids = gathered.calls.columns()
    call = host.find(call_ids, correlation)
    at_ns, thread, call_key = (host.take(column, call) for column in call_columns)
    calls = host.Calls(at_ns, thread)
    operator_key = _operator_keys(gathered.operators.columns(), calls, correlation, external_id)
    launch, launches = _launches(path, gathered, work_key, call_key, operator_key)

    # Kineto's own GPU spans leave out what inner ranges and other threads launch, so they are only a fallback.
    ranges, names = _ranges(path, gathered)
    marks = list(host.marks(ranges, names, calls, device, start_ns, end_ns)) or [
        Mark(names[name], *place) for name, *place in gathered.gpu_ranges.columns().T.tolist()
    ]
    return assemble.timeline(
        *(path, format, assemble.Events(start_ns, end_ns, device, stream, launch, calls.queued_ns(start_ns)), launches),
        gpus=_gpus(gathered, np.unique(device).tolist()),
        marks=marks,
        origin_ns=facts.get("base_ns", 0),
        rank=facts.get("distributed", _Distributed()).rank,
        host=facts.get("host_name"),
        versions={name.removesuffix("_version"): str(facts[name]) for name in _VERSIONS if name in facts},
    )
