"""The JSON of `rocprofv3 --output-format json`."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from gemmscope.external.traces import assemble, json_pieces
from gemmscope.external.traces.gathering import Gathering, call_id
from gemmscope.model.errors import InputError
from gemmscope.model.trace import Launch, Trace

_CPU = 1  # an agent's type


class _Handle(Struct, frozen=True, gc=False):
    handle: int = 0


class _Correlation(Struct, frozen=True, gc=False):
    internal: int = 0


class _Dim3(Struct, frozen=True, gc=False):
    x: int = 0
    y: int = 0
    z: int = 0


class _DispatchInfo(Struct, frozen=True, gc=False):
    kernel_id: int = 0
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    grid_size: _Dim3 = _Dim3()
    workgroup_size: _Dim3 = _Dim3()


class _Entry(Struct, gc=False):
    """A dispatch, a copy, a call or a range."""

    start_timestamp: int = 0
    end_timestamp: int = 0
    thread_id: int = 0
    correlation_id: _Correlation = _Correlation()
    stream_id: _Handle | None = None
    dispatch_info: _DispatchInfo = _DispatchInfo()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()


class _Buffers(Struct, frozen=True):
    kernel_dispatch: list[_Entry | None] = []
    memory_copy: list[_Entry | None] = []
    hip_api: list[_Entry | None] = []
    marker_api: list[_Entry | None] = []


class _Agent(Struct):
    id: _Handle = _Handle()
    type: int = 0
    logical_node_id: int | None = None
    product_name: str | None = None
    domain: int | None = None
    location_id: int | None = None
    cu_count: int | None = None


class _Symbol(Struct):
    kernel_id: int = 0
    kernel_name: str = ""
    formatted_kernel_name: str = ""


class _RangeName(Struct):
    key: int
    value: str


class _Strings(Struct, frozen=True):
    marker_api: list[_RangeName | None] = []


class _Machine(Struct, frozen=True):
    hostname: str | None = None


class _Metadata(Struct):
    node: _Machine = _Machine()


class _Process(Struct):
    metadata: _Metadata | None = None
    agents: list[_Agent | None] = []
    kernel_symbols: list[_Symbol | None] = []
    strings: _Strings = field(default_factory=_Strings)
    buffer_records: _Buffers = field(default_factory=_Buffers)


class _Results(Struct):
    processes: list[_Process | None] = field(name="rocprofiler-sdk-tool", default_factory=list)


_DECODER = msgspec.json.Decoder(_Results)


class _Tables:
    """The tables that the records refer to. rocprofv3 writes the agents first, but the names anywhere in the file."""

    def __init__(self) -> None:
        self.agents: dict[int, _Agent] = {}
        self.kernels: dict[int, str] = {}
        self.messages: dict[int, str] = {}
        self.hosts: list[str | None] = []

    def add(self, process: _Process) -> None:
        self.agents |= {x.id.handle: x for x in process.agents if x}
        self.kernels |= {x.kernel_id: x.formatted_kernel_name or x.kernel_name for x in process.kernel_symbols if x}
        self.messages |= {x.key: x.value for x in process.strings.marker_api if x}
        self.hosts += [process.metadata.node.hostname] if process.metadata else []

    def device(self, agent: _Handle) -> int:
        """Return the agent's number, as the CSV and rocpd formats give it."""
        known = self.agents.get(agent.handle)
        return agent.handle if not known or known.logical_node_id is None else known.logical_node_id

    def is_host(self, agent: _Handle) -> bool:
        return agent.handle in self.agents and self.agents[agent.handle].type == _CPU

    def launch(self, key: Launch | tuple[int, _Dim3, _Dim3]) -> Launch:
        if isinstance(key, Launch):
            return key
        kernel, *sizes = key
        return assemble.amd_kernel(self.kernels.get(kernel) or f"kernel {kernel}", *map(msgspec.structs.astuple, sizes))


def _add(gathering: Gathering, tables: _Tables, buffers: _Buffers) -> None:
    for x in filter(None, buffers.kernel_dispatch):
        info, call = x.dispatch_info, call_id(0, x.correlation_id.internal)
        place = tables.device(info.agent_id), (x.stream_id or info.queue_id).handle
        key = info.kernel_id, info.grid_size, info.workgroup_size
        gathering.event(x.start_timestamp, x.end_timestamp, *place, key, call)
    for x in filter(None, buffers.memory_copy):
        from_host, to_host = tables.is_host(x.src_agent_id), tables.is_host(x.dst_agent_id)
        if not (from_host and to_host):
            place = tables.device(x.src_agent_id if to_host else x.dst_agent_id), (x.stream_id or _Handle()).handle
            copy, call = assemble.copy(from_host, to_host), call_id(0, x.correlation_id.internal)
            gathering.event(x.start_timestamp, x.end_timestamp, *place, copy, call)
    # Where HIP's calls are not traced, a kernel bears the id of the range around its launch.
    for x in filter(None, buffers.hip_api + buffers.marker_api):
        gathering.call(x.start_timestamp, x.thread_id, call_id(0, x.correlation_id.internal))
    for x in filter(None, buffers.marker_api):
        gathering.range(x.start_timestamp, x.end_timestamp, x.thread_id, x.correlation_id.internal)


def read(path: Path, format: str) -> Trace:
    gathering, tables = Gathering(path), _Tables()
    for piece in json_pieces.pieces(path, _DECODER, list_depth=5):
        for process in filter(None, piece.processes):
            tables.add(process)
            _add(gathering, tables, process.buffer_records)
    if len(tables.hosts) > 1:
        raise InputError(f"{path}: holds {len(tables.hosts)} processes, whose ids clash; give the file of one")
    gpus = {
        tables.device(x.id): assemble.amd_gpu(x.product_name, x.domain, x.location_id, x.cu_count)
        for x in tables.agents.values()
    }
    return gathering.trace(
        *(format, list(map(tables.launch, gathering.launch_keys))),
        range_names=[tables.messages.get(key, "unnamed") for key in gathering.range_keys],
        gpus=gpus,
        vendor="amd",
        how_to_record="rocprofv3 --kernel-trace",
        host=next(iter(tables.hosts), None),
    )
