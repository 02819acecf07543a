"""The clock probe: a process that stamps one GPU a few times a second, whatever else runs on it.

Its arguments are the vendor and the PCI address. It prints lines of JSON, and ends when its input is closed.
"""

import ctypes
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from . import machine
from .cuda_driver import CudaContext
from .hip_runtime import HipContext
from .runtime import DriverError
from .stamps import Stamper, intervals

PERIOD_S = 0.2  # each stamp costs the load a switch of contexts
LEAST_FREE_BYTES = 2**30  # with less, the program may need what our context holds


class Context(Protocol):
    stamper: Stamper

    def host_memory(self, size_bytes: int) -> int: ...
    def synchronize(self) -> None: ...
    def free_bytes(self) -> int: ...


def readings(context: Context) -> Iterator[dict[str, Any]]:
    """Yield the mean clock since the last stamp. It is None for the first, and where the stamps fail their check."""
    stamper = context.stamper
    # The kernel writes straight to the host, since each copy would need a turn on the GPU too.
    address = context.host_memory(16 * stamper.slots)
    row = np.ctypeslib.as_array((ctypes.c_int64 * (2 * stamper.slots)).from_address(address)).reshape(-1, 2)
    before, before_ns = np.zeros_like(row), 0
    while (free_bytes := context.free_bytes()) >= LEAST_FREE_BYTES:
        row[:] = 0
        stamper.launch(address)
        context.synchronize()
        now_ns = time.perf_counter_ns()
        spans = intervals(np.stack((before, row)), stamper.tick_ns, now_ns - before_ns)
        yield {"t_ns": now_ns, "mhz": round(1e3 * spans[0][1] / spans[0][0], 2) if spans else None}
        before, before_ns = row.copy(), now_ns
        time.sleep(PERIOD_S)
    raise DriverError(f"only {free_bytes / 2**20:.0f} MiB of the GPU's memory were free")


def _end_with_input(descriptor: int) -> None:
    os.read(descriptor, 1)
    os._exit(0)  # even while the other thread waits in the driver


def main(vendor: str, address: str, *libraries: str) -> None:
    threading.Thread(target=_end_with_input, args=(machine.take_input(),), daemon=True).start()
    try:
        for reading in readings(CudaContext(address) if vendor == "nvidia" else HipContext(address, libraries)):
            print(json.dumps(reading), flush=True)
    except DriverError as error:
        print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[2:])  # the first names this process, for whoever counts the processes on a GPU
