"""What a call costs in sustained use, from a stretch that is too short for the power controller to settle."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gemmscope.analysis.thresholds import NVIDIA_ENERGY_STEP_S, NVIDIA_TIME_PER_POWER
from gemmscope.model.recording import Batches

_LEAD_IN = 0.3  # of the stretch; after a rest, the clock falls within 0.1 s
_FIRST_STEP = 0.03  # of it; the energy counter's steps are too few to give up more


def _at_the_limit_ns(batches: Batches, energy: Sequence[tuple[int, float]], limit_w: float) -> float | None:
    """Return the time of a call at the power limit, if it drew more than that."""
    edges_ns = np.append(0, np.cumsum(batches.duration_ns))
    steps_ns, energy_j = np.array([(t_ns - batches.start_ns[0], joules) for t_ns, joules in energy]).reshape(-1, 2).T
    within = (steps_ns >= _FIRST_STEP * edges_ns[-1]) & (steps_ns <= edges_ns[-1])
    if within.sum() < 2:
        return None
    ends_ns = steps_ns[within][[0, -1]]
    span_s, steps = np.ptp(ends_ns) / 1e9, within.sum() - 1
    # A counter that moves in even steps tells their length better than our polls do.
    exact_s = steps * NVIDIA_ENERGY_STEP_S if abs(span_s / steps / NVIDIA_ENERGY_STEP_S - 1) < 0.25 else span_s
    if (load := np.ptp(energy_j[within]) / exact_s / limit_w) <= 1:
        return None
    calls = np.ptp(np.interp(ends_ns, edges_ns, np.append(0, np.cumsum(batches.gemms))))
    return float(span_s * 1e9 / calls * load**NVIDIA_TIME_PER_POWER)


def call_times_ns(batches: Batches, energy: Sequence[tuple[int, float]], limit_w: float | None) -> NDArray[np.float64]:
    """Return a time for each batch after the lead-in. They differ by their cycles, and not by the clock.

    The GPU's waiting for the host is left out, where it is known. `energy` holds the counter's steps.
    """
    busy_ns = np.where(batches.gpu_busy_ns > 0, batches.gpu_busy_ns, batches.duration_ns)
    ends_ns = np.cumsum(batches.duration_ns)
    later = ends_ns > _LEAD_IN * ends_ns[-1]
    times_ns: NDArray[np.float64] = (busy_ns / batches.gemms)[later]
    if (busy_ns < batches.duration_ns)[later].mean() > 0.5:
        return times_ns
    calls, cycles = batches.gemms[later], (batches.cycles / batches.gemms)[later]
    mean_ns = (limit_w and _at_the_limit_ns(batches, energy, limit_w)) or np.average(times_ns, weights=calls)
    work = cycles if np.isfinite(cycles).all() else times_ns
    return np.asarray(work * mean_ns / np.average(work, weights=calls))
