"""How a tool's process is started: where the program is, what it inherits, and which GPU it sees."""

import os
import shutil
from collections.abc import Mapping

from gemmscope.jobs.setup import Setup, Variables
from gemmscope.model.errors import InputError
from gemmscope.telemetry.amd import kfd
from gemmscope.telemetry.source import sysfs_root

# If this is set, hipblaslt-bench ignores a pinned index, changes its defaults, and writes to the user's file.
TUNING_FILE = "HIPBLASLT_TUNING_FILE"


def _locate(program: str, own: Mapping[str, str]) -> str:
    variables = {**os.environ, **own}
    folders = [variables.get("PATH", os.defpath), f"{variables.get('ROCM_PATH') or '/opt/rocm'}/bin"]
    # An arm that sets ROCM_PATH must not get the tool from another ROCm install.
    path = folders[1] if own.get("ROCM_PATH") and "PATH" not in own else os.pathsep.join(folders)
    if not (file := shutil.which(program, path=path)):
        where = f"in {path}" if path == folders[1] else f"on the PATH or in {folders[1]}"
        raise InputError(f"tool: there is no {program} {where}; ROCM_PATH says where ROCm is")
    return file


def prefix(program: str, setup: Setup) -> list[str]:
    """Return the start of the tool's command line. With a launcher, a shell inside it has to find the tool."""
    if not setup.launcher:
        return [_locate(program, dict(setup.env))]
    own = dict(setup.env)
    folders = "$ROCM_PATH/bin" if own.get("ROCM_PATH") and "PATH" not in own else "$PATH:${ROCM_PATH:-/opt/rocm}/bin"
    return ["sh", "-c", f'PATH="{folders}" exec "$0" "$@"', program]


def showing(device: str, setup: Setup) -> Variables:
    """Return the variables that make `device` the tool's first GPU, since ckProfiler has no flag to choose one."""
    if device == "auto":
        return {}
    if device.isdigit():
        visible = {**os.environ, **dict(setup.env)}
        listed = visible.get("HIP_VISIBLE_DEVICES") or visible.get("CUDA_VISIBLE_DEVICES")
        if not (chosen := listed.split(",")[int(device) :] if listed else [device]):
            raise InputError(f"device: there is no GPU {device} among the visible ones ({listed})")
        return {"HIP_VISIBLE_DEVICES": chosen[0], "CUDA_VISIBLE_DEVICES": None}
    if device not in (order := kfd.in_runtime_order(sysfs_root(), [device])):
        raise InputError(f"device: the vendors' tools need an AMD GPU, and ROCm's driver has none at {device}")
    return {"ROCR_VISIBLE_DEVICES": str(order.index(device)), "HIP_VISIBLE_DEVICES": None, "CUDA_VISIBLE_DEVICES": None}
