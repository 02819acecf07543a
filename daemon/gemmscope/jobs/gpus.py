"""This machine's GPUs: whether it has any, how they are counted, and how to get PyTorch for them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gemmscope.formats import shell
from gemmscope.model.errors import InputError
from gemmscope.telemetry.amd import kfd
from gemmscope.telemetry.source import Device, read_int, read_text, sysfs_root
from gemmscope.worker import machine

NVIDIA, AMD = "NVIDIA", "AMD"
_VENDORS = {0x10DE: NVIDIA, 0x1002: AMD}
_GPU_CLASSES = (0x03, 0x12)  # PCI classes: display controllers, and accelerators such as Instinct cards
MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
NONE_VISIBLE = dict.fromkeys(MASKS) | {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
_TORCH_PAGES = {
    NVIDIA: "https://pytorch.org/get-started/locally/",
    AMD: "https://rocm.docs.amd.com/projects/radeon-ryzen/",
}


def vendors() -> set[str]:
    cards = [card / "device" for card in (sysfs_root() / "class/drm").glob("card*")]
    slots = (sysfs_root() / "bus/pci/devices").glob("*")
    cards += [slot for slot in slots if (read_int(slot / "class", 16) or 0) >> 16 in _GPU_CLASSES]
    makers = (read_int(card / "vendor", 16) for card in cards)
    return machine.gpu_drivers() | {_VENDORS[maker] for maker in makers if maker in _VENDORS}


def by_address(gpus: Sequence[Device]) -> list[str]:
    return sorted(gpu.address for gpu in gpus)


def by_runtime(gpus: Sequence[Device], variables: Mapping[str, str]) -> list[str] | None:
    """Return the GPUs' addresses in HIP's or CUDA's order, or None if only the runtime can tell that order."""
    cuda_mask = variables.get("CUDA_VISIBLE_DEVICES")
    if {gpu.vendor for gpu in gpus} == {"amd"}:
        order = kfd.in_runtime_order(sysfs_root(), by_address(gpus))
        masks = [variables.get("ROCR_VISIBLE_DEVICES"), variables.get("HIP_VISIBLE_DEVICES") or cuda_mask]
    else:  # CUDA puts the fastest first, and equal ones by address
        alike = len({gpu.name for gpu in gpus}) == 1 or variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        order, masks = by_address(gpus) if alike else [], [cuda_mask]
    for mask in filter(None, masks):
        places = {str(place): address for place, address in enumerate(order)}
        if not places.keys() >= set(chosen := mask.split(",")):  # such as a UUID
            return None
        order = [places[place] for place in chosen]
    return order or None


def only_visible(gpu: Device, gpus: Sequence[Device], address: str) -> dict[str, str | None]:
    """Return the variables that make only `gpu`, or its partition at `address`, visible. A value of None unsets."""
    unset: dict[str, str | None] = dict.fromkeys(MASKS)
    order = by_address([x for x in gpus if x.vendor == gpu.vendor])
    if gpu.vendor != "amd":
        return unset | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(order.index(gpu.address))}
    order = kfd.in_runtime_order(sysfs_root(), order)
    if not (known := [x for x in (address, gpu.address) if x in order]):
        raise InputError(f"device: ROCm's driver has no GPU at {gpu.address}")
    return unset | {"ROCR_VISIBLE_DEVICES": str(order.index(known[0]))}


def index_warning(index: int, address: str, other_order: Sequence[str] | None, others_count: str) -> str | None:
    """Return a warning if the other commands' numbering gives `index` to a different GPU, or might."""
    if other_order is None:
        there = "it may be another GPU"
    elif (other := next(iter(other_order[index:]), "no GPU")) != address:
        there = f"it is {other}"
    else:
        return None
    return f"Device {index} is {address} here. {others_count}, where {there}. A PCI address means one GPU to all."


def _torch_index() -> str:
    if vendors() != {AMD}:
        return ""
    release = re.match(r"\d+\.\d+", read_text(Path(os.environ.get("ROCM_PATH") or "/opt/rocm", ".info/version")) or "")
    return f" --index-url https://download.pytorch.org/whl/rocm{release[0] if release else '<X.Y of your ROCm>'}"


def torch_install_line(python: str) -> str:
    """Return the command that installs PyTorch. On Windows the URL varies by release, so link to the vendors' pages."""
    if os.name != "nt":
        return shell.Shell.SH.command([python, "-m", "pip", "install", "torch"]) + _torch_index()
    makers = sorted(vendors() & _TORCH_PAGES.keys() or _TORCH_PAGES)
    pages = (f"For {maker}, follow {_TORCH_PAGES[maker]}" for maker in makers)
    return "\n  ".join(["On Windows, a plain `pip install torch` gives a build with no GPU support.", *pages])
