"""Turns on-chip stamps into each batch's duration and cycles."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_LEAST_GHZ, _MOST_GHZ = 0.11, 5.0  # a counter of up to 100 MHz is a timer; an idle MI300X runs at 132
_EVENT_TOLERANCE = 0.02
_EVENT_SLACK_NS = 50_000
# Chiplets differ by a few percent. Counters that differ by more stop while their unit idles, and so are no clock.
_SPREAD = 1.25


@dataclass(frozen=True)
class Stamper:
    launch: Callable[[int], None]  # queues a stamp into the row at a device address
    tick_ns: float
    slots: int


def intervals(stamps: NDArray[np.int64], tick_ns: float, event_total_ns: float) -> list[tuple[int, int]] | None:
    """Return (duration_ns, cycles) between successive rows of [row, slot, (cycles, ticks)].

    Counters of different multiprocessors have different origins, so only differences within one slot count.
    None means that the stamps are not to be trusted: they disagree with the events, or imply an impossible clock.
    """
    spans = []
    for before, after in itertools.pairwise(stamps):
        cycles, ticks = (after - before)[(before[:, 1] != 0) & (after[:, 1] > before[:, 1])].T
        if not len(ticks):
            return None
        duration_ns = float(np.median(ticks)) * tick_ns
        clocks_ghz = cycles / (ticks * tick_ns)
        slowest_ghz, fastest_ghz = clocks_ghz.min(), clocks_ghz.max()
        if not (slowest_ghz > _LEAST_GHZ and fastest_ghz < min(_MOST_GHZ, _SPREAD * slowest_ghz)):
            return None
        spans.append((round(duration_ns), round(float(clocks_ghz.mean()) * duration_ns)))
    # Only the totals must agree: a neighbour's time slice can fall between a stamp and its event.
    total_ns = sum(duration_ns for duration_ns, _ in spans)
    return spans if abs(total_ns - event_total_ns) <= _EVENT_TOLERANCE * total_ns + _EVENT_SLACK_NS else None
