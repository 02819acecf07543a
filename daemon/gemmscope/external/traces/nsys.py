"""The SQLite file of Nsight Systems' `nsys export --type sqlite`. It has a table only for what was recorded."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import msgspec

from gemmscope.external.traces import assemble, database
from gemmscope.external.traces.database import integers, text
from gemmscope.external.traces.gathering import Gathering, call_id
from gemmscope.external.traces.operators import TorchOperator, operator
from gemmscope.model.recording import pci_address
from gemmscope.model.trace import Gpu, Launch, Trace

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_SIZES = [f"{name}{axis}" for name in ("grid", "block") for axis in "XYZ"]
# The columns that tell one launch from another, in each table of the GPU's work.
_WORK = {"KERNEL": ["demangledName", *_SIZES], "MEMCPY": ["copyKind"], "MEMSET": [], "GRAPH_TRACE": []}
_FROM_HOST, _TO_HOST = (1, 3, 9, 11), (2, 4, 9, 12)  # copyKind values: with device, array, host and unified memory
_GRAPH = "CUDA graph"
# Matches what PyTorch's emit_nvtx appends to a name. It is removed, or every range would have a different name.
_PYTORCH = re.compile(r", (?:seq|op_id|sizes|stashed seq) = ")
_INPUT_SIZES = re.compile(r", sizes = (\[[][\d, ]{0,4000}\])")


def _process(global_id: int) -> int:
    return global_id >> 24 & 0xFFFFFF


@functools.lru_cache(maxsize=4096)
def _operator(name: str, sizes: str) -> TorchOperator:
    try:
        return operator(name, msgspec.json.decode(sizes), None, None)
    except (msgspec.DecodeError, RecursionError):
        return TorchOperator(name)


class _Export:
    def __init__(self, db: Connection, gathering: Gathering) -> None:
        self._db, self._gathering, self._tables = db, gathering, database.tables(db)
        self.origin_ns = next(iter(self._rows("TARGET_INFO_SESSION_START_TIME", integers("utcEpochNs"))), [0])[0]
        # Map each process's CUDA index of a GPU, which CUDA_VISIBLE_DEVICES changes, to the machine's index.
        rows = self._rows("TARGET_INFO_CUDA_DEVICE", integers("pid", "cudaId", "gpuId"))
        self._devices = {(process, own): index for process, own, index in rows}

    def _rows(self, table: str, values: str, rest: str = "") -> Iterable[Any]:
        return self._db.execute(f"SELECT {values} FROM {table} {rest}") if table in self._tables else ()

    def _column(self, table: str, name: str) -> str:
        """Return the column's name for a query, or NULL if this export is too old to have it."""
        return name if name in database.columns(self._db, table) else "NULL"

    def add_work(self) -> None:
        for kind, own in _WORK.items():
            table = _ACTIVITY + kind
            owner, node = self._column(table, "globalPid"), self._column(table, "graphNodeId")
            values = integers("start", "end", "deviceId", "streamId", owner, "correlationId", f"{node} > 0", *own)
            for start_ns, end_ns, device, stream, global_id, correlation, *key in self._rows(table, values):
                process = _process(global_id)
                place, call = (self._devices.get((process, device), device), stream), call_id(process, correlation)
                self._gathering.event(start_ns, end_ns, *place, (kind, *key), call)

    def add_host(self) -> None:
        gathering = self._gathering
        calls = self._rows(_ACTIVITY + "RUNTIME", integers("start", "globalTid", "correlationId"))
        for at_ns, thread, correlation in calls:
            gathering.call(at_ns, thread, call_id(_process(thread), correlation))
        label = text(
            f"coalesce(text, (SELECT value FROM StringIds WHERE id = {self._column('NVTX_EVENTS', 'textId')}))"
        )
        ranges = self._rows("NVTX_EVENTS", f"{integers('start', 'end', 'globalTid')}, {label}", "WHERE end > start")
        for start_ns, end_ns, thread, whole in ranges:
            name, *suffix = _PYTORCH.split(whole, 1)
            if suffix and "::" in name:
                by = _operator(name, sizes[1]) if (sizes := _INPUT_SIZES.search(whole)) else TorchOperator(name)
                gathering.operator(start_ns, end_ns, thread, by)
            else:
                gathering.range(start_ns, end_ns, thread, name or "unnamed")

    def launch(self, kind: str, in_graph: int, *own: int) -> Launch:
        if kind == "KERNEL":
            (name,) = next(iter(self._rows("StringIds", text("value"), f"WHERE id = {own[0]}")), [""])
            launch = Launch(name or "unnamed", "kernel", assemble.size(own[1:4]), assemble.size(own[4:]))
        elif kind == "MEMCPY":
            launch = assemble.copy(own[0] in _FROM_HOST, own[0] in _TO_HOST)
        else:
            launch = Launch("Memset (Device)", "memset") if kind == "MEMSET" else Launch(_GRAPH, in_graph=True)
        return launch._replace(in_graph=True) if in_graph else launch

    def gpus(self) -> dict[int, Gpu]:
        if not self._devices:  # without the mapping, the events' numbers may mean other GPUs
            return {}
        name, address, sms = (self._column("TARGET_INFO_GPU", x) for x in ("name", "busLocation", "smCount"))
        rows = self._rows("TARGET_INFO_GPU", f"{integers('id', sms)}, {text(name)}, {text(address)}")
        return {index: Gpu(name or None, "nvidia", pci_address(bus), sms or None) for index, sms, name, bus in rows}


def read(path: Path, format: str) -> Trace:
    gathering = Gathering(path)
    with database.opened(path) as db:
        export = _Export(db, gathering)
        export.add_work()
        export.add_host()
        launches, gpus = [export.launch(*key) for key in gathering.launch_keys], export.gpus()
    hint = "Each graph is one event here. To see its kernels, record with --cuda-graph-trace=node."
    return gathering.trace(
        *(format, launches, list(gathering.range_keys), gpus),
        vendor="nvidia",
        how_to_record="nsys profile --trace=cuda,nvtx",
        notes=[hint] if any(launch.name == _GRAPH for launch in launches) else [],
        origin_ns=export.origin_ns,
    )
