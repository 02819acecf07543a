"""rocpd, the SQLite file that rocprofv3 writes by default from ROCm 7. Its views change less than its tables."""

from pathlib import Path
from sqlite3 import Connection

from gemmscope.external.traces import assemble, database
from gemmscope.external.traces.database import integers, text
from gemmscope.external.traces.gathering import Gathering, call_id
from gemmscope.model.trace import Gpu, Launch, Trace

_EVENT = integers("start", "end", "stream_id", "pid", "stack_id")  # stack_id is the other formats' correlation id


def _add_kernels(db: Connection, gathering: Gathering, agent: str) -> None:
    sizes = integers(*(f"{name}_{axis}" for name in ("grid", "workgroup") for axis in "xyz"))
    rows = db.execute(f"SELECT {_EVENT}, {integers(agent)}, {text('name')}, {sizes} FROM kernels")
    for start_ns, end_ns, stream, process, correlation, device, *key in rows:
        gathering.event(start_ns, end_ns, device, stream, tuple(key), call_id(process, correlation))


def _add_copies(db: Connection, gathering: Gathering, agent: str) -> None:
    ends = integers(f"src_{agent}", f"dst_{agent}", "src_agent_type = 'CPU'", "dst_agent_type = 'CPU'")
    rows = db.execute(f"SELECT {_EVENT}, {ends} FROM memory_copies")
    for start_ns, end_ns, stream, process, correlation, source, target, from_host, to_host in rows:
        if not (from_host and to_host):
            copy, call = assemble.copy(from_host, to_host), call_id(process, correlation)
            gathering.event(start_ns, end_ns, source if to_host else target, stream, copy, call)


def _add_regions(db: Connection, gathering: Gathering) -> None:
    message = text("coalesce(json_extract(extdata, '$.message'), name)")
    marker = f"CASE WHEN category LIKE 'MARKER%' THEN {message} END"
    rows = db.execute(f"SELECT {integers('start', 'end', 'pid', 'tid', 'stack_id')}, {marker} FROM regions")
    for start_ns, end_ns, process, thread, correlation, name in rows:
        gathering.call(start_ns, thread, call_id(process, correlation))
        if name:
            gathering.range(start_ns, end_ns, thread, name)


def _gpus(db: Connection) -> dict[int, Gpu]:
    details = integers(*(f"json_extract(extdata, '$.{name}')" for name in ("domain", "location_id", "cu_count")))
    rows = db.execute(f"SELECT {integers('absolute_index')}, {text('product_name')}, {details} FROM rocpd_info_agent")
    return {index: assemble.amd_gpu(*facts) for index, *facts in rows}


def read(path: Path, format: str) -> Trace:
    gathering = Gathering(path)
    with database.opened(path) as db:
        # Version 4 of the schema renamed agent_abs_index.
        agent = "agent_abs_index" if "agent_abs_index" in database.columns(db, "kernels") else "agent_absolute_index"
        _add_kernels(db, gathering, agent)
        present = database.tables(db)
        if "memory_copies" in present:
            _add_copies(db, gathering, agent)
        if "regions" in present:
            _add_regions(db, gathering)
        gpus = _gpus(db) if "rocpd_info_agent" in present else {}
    keys = gathering.launch_keys
    return gathering.trace(
        *(
            format,
            [x if isinstance(x, Launch) else assemble.amd_kernel(x[0] or "unnamed", x[1:4], x[4:]) for x in keys],
        ),
        range_names=list(gathering.range_keys),
        gpus=gpus,
        vendor="amd",
        how_to_record="rocprofv3 --kernel-trace",
    )
