"""Joins the GPU's events to what the host was doing when it launched them."""

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmscope.model.trace import Mark

Column = NDArray[np.int64]
NONE = -1  # a missing value in a column of ids or indices
LATEST_NS = 2**62  # so that no sum of two times overflows
_FAR_FROM_ZERO_NS = 10**9


class Rows:
    """Rows of integers, at eight bytes a value."""

    def __init__(self, width: int) -> None:
        self._values, self._width = array("q"), width
        self.add = self._values.extend

    def __len__(self) -> int:
        return len(self._values) // self._width

    def add_columns(self, *columns: Column | list[int]) -> None:
        self._values.frombytes(np.array(columns, np.int64).T.tobytes())

    def columns(self) -> Column:
        return np.frombuffer(self._values, np.int64).reshape(-1, self._width).T


class Ranges(NamedTuple):
    """Stretches of the host's time, such as operators and annotations."""

    start_ns: Column
    end_ns: Column
    thread: Column
    label: Column  # an index into the reader's own list


class Calls(NamedTuple):
    """For each event of the GPU, the call that launched it. The thread is NONE where the trace lacks that call."""

    at_ns: Column
    thread: Column

    def queued_ns(self, start_ns: Column) -> Column:
        """Return how long before its start each event was launched; 0 where that is not known."""
        return np.where(self.thread == NONE, 0, (start_ns - self.at_ns).clip(0, LATEST_NS - 1))


def are_timed(start_ns: Column, end_ns: Column) -> NDArray[np.bool_]:
    """Return which events have usable times. A start of 0 means a missing time, unless the trace starts near 0."""
    sound = (start_ns > -LATEST_NS) & (start_ns <= end_ns) & (end_ns < LATEST_NS)
    if start_ns[sound & (start_ns != 0)].min(initial=LATEST_NS) > _FAR_FROM_ZERO_NS and start_ns.any():
        sound &= start_ns != 0
    return sound


def find(ids: Column, wanted: Column) -> Column:
    """Return the first index of each wanted id, or NONE."""
    if not len(ids):
        return np.full(len(wanted), NONE)
    order = np.argsort(ids, kind="stable")
    at = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    return np.where((ids[at] == wanted) & (wanted != NONE), at, NONE)


def take(values: Column, at: Column) -> Column:
    """Return the values at those indices, and NONE for NONE."""
    return np.append(values, NONE)[at]


def distinct_rows(first: Column, *others: Column) -> tuple[list[list[int]], Column]:
    """Return the distinct rows of these index columns, and each row's index. np.unique(axis=0) is far slower."""
    which = first
    for column in others:
        _, rows, which = np.unique(which * (column.max() + 2) + column, return_index=True, return_inverse=True)
    return np.column_stack([column[rows] for column in (first, *others)]).tolist(), which


def innermost(ranges: Ranges, calls: Calls) -> Column:
    """Return for each call the label of the innermost range around it on its thread, or NONE."""
    labels = np.full(len(calls.thread), NONE)
    for thread in np.intersect1d(calls.thread, ranges.thread):
        own, asked = np.flatnonzero(ranges.thread == thread), np.flatnonzero(calls.thread == thread)
        own = own[np.lexsort((-ranges.end_ns[own], ranges.start_ns[own]))]
        asked = asked[np.argsort(calls.at_ns[asked])]
        begun = np.searchsorted(ranges.start_ns[own], calls.at_ns[asked], "right")
        end_ns, stack, pushed = ranges.end_ns[own], array("q"), 0
        for call, at_ns, count in zip(asked, calls.at_ns[asked], begun, strict=True):
            stack.extend(range(pushed, count))
            pushed = count
            while stack and end_ns[stack[-1]] <= at_ns:
                stack.pop()
            if stack:
                labels[call] = ranges.label[own[stack[-1]]]
    return labels


def marks(
    ranges: Ranges, names: Sequence[str], calls: Calls, device: Column, start_ns: Column, end_ns: Column
) -> Iterator[Mark]:
    """Yield each host range as a span on each GPU that its thread uses.

    Launches from other threads during the range count too, since a backward pass runs on a thread of its own.
    """
    placed = are_timed(start_ns, end_ns) & (calls.thread != NONE)
    for gpu in np.unique(device).tolist():
        events = np.flatnonzero(placed & (device == gpu))
        events = events[np.argsort(calls.at_ns[events])]
        own = np.flatnonzero(np.isin(ranges.thread, calls.thread[events]))
        own = own[np.argsort(ranges.start_ns[own])]
        bounds = np.searchsorted(calls.at_ns[events], np.column_stack((ranges.start_ns[own], ranges.end_ns[own])))
        launched = bounds[:, 0] < bounds[:, 1]
        edges = bounds[launched].ravel()
        first_ns = np.minimum.reduceat(np.append(start_ns[events], 0), edges)[::2]
        last_ns = np.maximum.reduceat(np.append(end_ns[events], 0), edges)[::2]
        for label, *span in zip(ranges.label[own[launched]].tolist(), first_ns.tolist(), last_ns.tolist(), strict=True):
            yield Mark(names[label], gpu, *span)
