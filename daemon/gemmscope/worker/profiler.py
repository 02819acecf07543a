"""The kernels of one call, as PyTorch's profiler sees them."""

import json
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from .backend import Call

_ON_GPU = ("kernel", "gpu_memcpy")  # not the memsets, with which a library clears its counters for some sizes
_EDGE_S = 0.005  # the profiler drops a kernel whose time, on the GPU's clock, seems to lie outside its own


class SeenKernel(NamedTuple):
    name: str
    grid: list[int] | None
    block: list[int] | None
    shared_bytes: int | None
    registers: int | None


def profiled(call: Call) -> list[SeenKernel]:
    """Return the kernels and copies in their order; none in a build without a profiler, or if one is attached."""
    if getattr(getattr(torch.autograd, "profiler", None), "_is_profiler_enabled", False):
        return []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        path = Path(folder, "trace.json")
        try:
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                time.sleep(_EDGE_S)
                call()
                torch.cuda.synchronize()
                time.sleep(_EDGE_S)
            profile.export_chrome_trace(str(path))
            events = json.loads(path.read_bytes(), strict=False)["traceEvents"]
        except (AssertionError, RuntimeError, OSError, ValueError):
            return []
    return [
        SeenKernel(x["name"], *map(x.get("args", {}).get, ("grid", "block", "shared memory", "registers per thread")))
        for x in sorted((x for x in events if x.get("cat", "").lower() in _ON_GPU), key=lambda x: x["ts"])
    ]
