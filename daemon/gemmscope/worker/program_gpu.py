"""A GPU that the user's own process has opened. Its streams and settings stay as they are."""

import contextlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from . import environment
from .backend import Call
from .gpu_timer import GpuTimer, stamps_work
from .protocol import NoGpuError
from .runtime import DriverError
from .stamps import Stamper
from .vendors import Amd, Nvidia


def _vendor() -> Amd | Nvidia:
    return Amd() if torch.version.hip else Nvidia()


@cache
def address_and_stamper(index: int, stream: int) -> tuple[str | None, Stamper | None]:
    """Return the GPU's address and stamps for that stream, or None: the user's program must run all the same."""
    address = None
    try:
        vendor = _vendor()
        address = vendor.pci_address(index)
        torch.cuda.synchronize()  # binds the context to this thread
        stamper = vendor.stamper(index, torch.cuda.get_device_properties(index), stream)
        return address, stamper if stamps_work(stamper) else None
    except (DriverError, NoGpuError):
        return address, None


class ProgramGpu:
    """The current GPU, on its current stream."""

    def __init__(self) -> None:
        index = torch.cuda.current_device()
        self._properties = torch.cuda.get_device_properties(index)
        self.name: str = self._properties.name
        address, self.stamper = address_and_stamper(index, torch.cuda.current_stream().cuda_stream)
        self.address = address or f"gpu{index}"

    @property
    def cache_bytes(self) -> int:
        return _vendor().traits(self._properties).cache_bytes

    def timer(self, calls: Sequence[Call], graph: bool = False) -> GpuTimer:
        return GpuTimer(list(calls), graph, self.stamper, may_wait=True)

    @staticmethod
    def description() -> dict[str, Any]:
        versions = {"torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip}
        settings = {}
        with contextlib.suppress(RuntimeError):  # it refuses to say, once the newer way to set it was used
            settings["allow_tf32"] = str(torch.backends.cuda.matmul.allow_tf32)
        return {
            "versions": {name: str(version) for name, version in versions.items() if version},
            "libraries": [path.name for path in environment.loaded_libraries()],
            "settings": settings,
        }
