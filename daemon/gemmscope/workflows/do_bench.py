"""`gemmscope.do_bench`, which takes the place of Triton's."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from gemmscope.analysis.measure.sustained import call_times_ns
from gemmscope.analysis.thresholds import NVIDIA_ENERGY_STEP_S
from gemmscope.model.recording import Batches
from gemmscope.telemetry.meter import EnergyLog, EnergyMeter
from gemmscope.worker.cpu import CpuTimer
from gemmscope.worker.functions import gpu_in_use, quick_collections

# In multiples of Triton's time, which is too short for the clock to come down. The rest keeps the mean draw of calls
# in a row under the limit, so that the power controller has nothing to make up for in the next one.
_REST, _RUN = 0.4, 2.2
_LEAST_RUN_S = 2.3 * NVIDIA_ENERGY_STEP_S  # with under two steps of the counter, a burst would pass for sustained use
_LEAST_GPU_NS = 500  # a function that launches nothing still takes its time on the host
_MODES: dict[str, Callable[[Any], Any]] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "median": np.median,
    "all": np.array,
}
_meter = cache(EnergyMeter)


def _on_gpu(call: Callable[[], object], seconds: float) -> tuple[Batches, EnergyLog]:
    from gemmscope.worker.program_gpu import ProgramGpu

    gpu = ProgramGpu()
    timer, meter = gpu.timer([call]), _meter(gpu.address)
    seconds = max(seconds, _LEAST_RUN_S / _RUN) if meter.counts else seconds
    time.sleep(_REST * seconds)
    with meter.reading() as energy:
        batches = timer.run(_RUN * seconds, lambda _: None)
    if batches[-1].gpu_busy_ns is not None and batches[-1].gpu_busy_ns < _LEAST_GPU_NS * batches[-1].gemms:
        batches = [batch._replace(gpu_busy_ns=None) for batch in batches]
    return Batches(batches), energy


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Return the milliseconds that `fn` takes in sustained use. Arguments and results are those of Triton's do_bench.

    `warmup` and `rep` are in milliseconds, and this takes about three times their sum; on a GPU that counts energy, at
    least 0.3 s. Nothing is stored.
    """
    if return_mode not in _MODES:
        raise ValueError(f"return_mode: {return_mode!r} is none of {', '.join(_MODES)}")
    if not (0 <= warmup < math.inf and 0 <= rep < math.inf):
        raise ValueError(f"warmup and rep must be milliseconds, 0 or more (got {warmup!r} and {rep!r})")
    if quantiles is not None and not all(0 <= x <= 1 for x in quantiles):
        raise ValueError(f"quantiles: must lie between 0 and 1 (got {quantiles!r})")
    seconds, tensors = max(1.0, warmup + rep) / 1e3, [] if grad_to_none is None else list(grad_to_none)

    def without_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None
        fn()

    call = without_gradients if tensors else fn
    call()  # it may compile, or be the first to use the GPU
    with quick_collections():
        if gpu_in_use():
            batches, energy = _on_gpu(call, seconds)
        else:
            batches, energy = Batches(CpuTimer([call]).run(seconds, lambda _: None)), EnergyLog()
    times_ms = call_times_ns(batches, energy.steps, energy.limit_w) / 1e6
    if quantiles is None:
        return _MODES[return_mode](times_ms).tolist()
    found = np.quantile(times_ms, quantiles).tolist()
    return found[0] if len(found) == 1 else found
