"""Whether this machine has a GPU, even one that no library can reach, and how to get PyTorch for it."""

import os
import re
import shlex
from pathlib import Path

from gemmscope.telemetry.source import sysfs_root

NVIDIA, AMD = "NVIDIA", "AMD"
_VENDORS = {"0x10de": NVIDIA, "0x1002": AMD}
_GPU_CLASSES = ("0x03", "0x12")  # display controllers; accelerators, as Instinct cards are
_NODES = {"/dev/nvidiactl": NVIDIA, "/dev/kfd": AMD, "/dev/dxg": "WSL"}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def vendors() -> set[str]:
    # WSL shows its GPUs through one node, whoever made them.
    found = {vendor for node, vendor in _NODES.items() if Path(node).exists()}
    cards = [card / "device" for card in (sysfs_root() / "class/drm").glob("card*")]
    slots = [slot for slot in (sysfs_root() / "bus/pci/devices").glob("*") if _text(slot / "class")[:4] in _GPU_CLASSES]
    return found | {_VENDORS[vendor] for slot in cards + slots if (vendor := _text(slot / "vendor")) in _VENDORS}


def torch_install_line(python: str) -> str:
    line = f"{shlex.quote(python)} -m pip install torch"
    if vendors() != {AMD}:
        return line
    release = re.match(r"\d+\.\d+", _text(Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / ".info/version"))
    return f"{line} --index-url https://download.pytorch.org/whl/rocm{release[0] if release else '<X.Y of your ROCm>'}"
