"""Replays one GPU of a `doctor --bundle`: its raw readings go through today's reader, and are judged again."""

import itertools
import json
import lzma
import shutil
from pathlib import Path

from amd_rig import Rig

from gemmscope.model.checkup import CLOSED, IDLE, Checkup, Phase
from gemmscope.model.recording import Batch, Sample
from gemmscope.telemetry.neighbours import Neighbours
from gemmscope.telemetry.source import PIDS


def read(path):
    data = Path(path).read_bytes()
    return json.loads(lzma.decompress(data) if str(path).endswith(".xz") else data)


def recorded(gpu):
    """What doctor judged, with the samples as they were read then. Schema 1 has no phases and nothing of the worker."""
    samples = [
        Sample(**x | {"limiters": None if x.get("limiters") is None else tuple(x["limiters"])}) for x in gpu["samples"]
    ]
    phases = gpu.get("phases") or {IDLE: {"start_ns": gpu["raw"][0]["t_ns"], "end_ns": gpu["raw"][-1]["t_ns"]}}
    return Checkup(
        phases={
            name: Phase(**x | {"batches": [Batch(*row) for row in x.get("batches", ())]}) for name, x in phases.items()
        },
        samples=samples,
        **{key: gpu[key] for key in ("vendor", "ratings", "kernels", "faults", "remote") if key in gpu},
    )


def _show(rig, address, raw):
    """Put one raw reading into the tree. Files that it lacks stand as they were."""
    rig.captured(raw["files"], raw["gpu_metrics"] and bytes.fromhex(raw["gpu_metrics"]), address)
    if first := raw.get("first_die"):
        _show(rig, first["address"], first)
    if "kfd" in raw:
        processes = rig.root / "class/kfd/kfd/proc"
        shutil.rmtree(processes, ignore_errors=True)
        if (queues := raw["kfd"]["queues"]) is not None:
            processes.mkdir()
            for pid, gpu_ids in queues.items():
                for gpu_id in gpu_ids:
                    rig.add_queue(pid, gpu_id)


def replayed(gpu, folder, monkeypatch):
    """The same, with the samples and the process lists read afresh from the raw readings."""
    seen, rig, address = recorded(gpu), Rig(folder, monkeypatch), gpu["device"]
    for gpu_id, properties in gpu["raw"][0].get("kfd", {}).get("nodes", {}).items():
        rig.add_node(gpu_id, properties)
    _show(rig, address, gpu["raw"][0])
    index = [device.address for device in rig.open()].index(address)
    seen.samples, seen.ratings, neighbours, listed = [], rig.source.devices[index].ratings, Neighbours(), {}
    opening_ns = (seen.phases[CLOSED].end_ns, seen.phases[IDLE].start_ns) if CLOSED in seen.phases else ()
    for raw, later in itertools.zip_longest(gpu["raw"], gpu["raw"][1:]):
        rig.clock_s = (raw["t_ns"] - gpu["raw"][0]["t_ns"]) / 1e9
        _show(rig, address, raw)
        reading = rig.read(index=index)
        if (pids := rig.read(index=index, probe="processes").get(PIDS)) is not None:
            reading["other_processes"] = neighbours.count(pids)
            listed |= {name: len(pids) for name, x in seen.phases.items() if raw["t_ns"] <= x.end_ns}
        seen.samples.append(Sample(raw["t_ns"], address, **reading))
        if opening_ns and later and raw["t_ns"] <= opening_ns[0] < later["t_ns"]:
            neighbours.worker_opens()
        if opening_ns and raw["t_ns"] > opening_ns[1]:
            neighbours.worker_opened(())
            opening_ns = ()
    seen.phases = {name: Phase(x.start_ns, x.end_ns, listed.get(name), x.batches) for name, x in seen.phases.items()}
    return seen
