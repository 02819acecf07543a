"""The compute processes on a GPU, from the files of KFD, the driver's compute half."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from gemmscope.telemetry.source import read_int, read_text

# The first is a symlink to the second. ROCm needs only the second, so a container may hide the first.
_FOLDERS = ("class/kfd/kfd", "devices/virtual/kfd/kfd")
_SAVED = ("location_id", "domain", "simd_count", "gfx_target_version", "num_xcc")  # other properties identify the card


def _folder(root: Path) -> Path:
    return next((root / name for name in _FOLDERS if os.access(root / name, os.X_OK)), root / _FOLDERS[0])


def _nodes(root: Path) -> Iterator[tuple[int, dict[str, int]]]:
    """Yield the id and properties of each GPU or partition in KFD's order, except those that a device cgroup denies."""
    for node in sorted((_folder(root) / "topology/nodes").glob("*"), key=lambda path: (len(path.name), path.name)):
        lines = re.findall(r"^(\w+) (\d+)$", read_text(node / "properties") or "", re.MULTILINE)
        properties = {name: int(value) for name, value in lines}
        if (gpu_id := read_int(node / "gpu_id")) and "location_id" in properties:
            yield gpu_id, properties


def gpu_ids(root: Path, address: str, addresses: Collection[str]) -> set[int]:
    """Return KFD's id for each partition of the GPU at `address`."""
    return {gpu_id for gpu_id, properties in _nodes(root) if _address(properties, addresses) == address}


def in_runtime_order(root: Path, addresses: Collection[str]) -> list[str]:
    """Return the address of each GPU or partition, in ROCm's order before any *_VISIBLE_DEVICES is applied."""
    return [_address(properties, addresses) for _, properties in _nodes(root)]


def _address(properties: dict[str, int], addresses: Collection[str]) -> str:
    location = properties["location_id"]
    slot = f"{properties.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}"
    own = f"{slot}.{location & 7}"  # a partition has its number in place of the function
    return own if own in addresses else f"{slot}.0"


def pids(root: Path, ids: Collection[int]) -> list[int] | None:
    """Return the processes that have a queue on the GPU. These are the host's pids, even inside a container.

    Only the queues show use: a process's other KFD files exist for every GPU that it can see.
    """
    queues = _queues(root)
    return None if queues is None else sorted(pid for pid, used in queues.items() if not used.isdisjoint(ids))


def _queues(root: Path) -> dict[int, set[int]] | None:
    """Return the GPUs on which each process has a queue."""
    try:
        return {int(x.name): _used_gpus(x) for x in (_folder(root) / "proc").iterdir() if x.name.isdigit()}
    except OSError:
        return None


def _used_gpus(process: Path) -> set[int]:
    try:
        contexts = [process, *(entry for entry in process.iterdir() if entry.name.startswith("context_"))]
        queues = [queue for context in contexts for queue in (context / "queues").iterdir()]
    except FileNotFoundError:  # the process has just ended
        return set()
    return {gpu_id for queue in queues if (gpu_id := read_int(queue / "gpuid"))}


def raw_readings(root: Path, whole: bool) -> dict[str, Any]:
    queues = _queues(root)
    raw: dict[str, Any] = {"queues": None if queues is None else {pid: sorted(used) for pid, used in queues.items()}}
    if whole:
        raw["nodes"] = {gpu_id: {name: x[name] for name in _SAVED if name in x} for gpu_id, x in _nodes(root)}
    return raw
