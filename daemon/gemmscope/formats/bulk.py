"""Parses a table's plain rows in blocks, without a Python object for each cell. Any other row raises ValueError.

np.loadtxt takes twice as long, and nine times as long on integer columns that may have empty cells.
"""

import csv
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

_BLOCK_BYTES = 2**19
_WIDEST = 64  # the most bytes in a cell of a wanted column
_DIGITS = 19  # any number with this many digits fits in 64 bits
_RETURN, _NEWLINE, _QUOTE, _ZERO = b'\r\n"0'


class Block:
    """Whole lines, each with one cell for each column."""

    def __init__(self, lines: bytes, delimiter: str, width: int) -> None:
        raw = bytes(_WIDEST) + lines
        self._bytes = data = np.frombuffer(raw, np.uint8)
        line_ends = data == _NEWLINE
        self._ends = np.flatnonzero((data == ord(delimiter)) | line_ends).reshape(-1, width)
        self._lengths = np.diff(self._ends.ravel(), prepend=_WIDEST - 1).reshape(-1, width) - 1
        self.rows = len(self._ends)
        if np.count_nonzero(line_ends) != self.rows or not line_ends[self._ends[:, -1]].all():
            raise ValueError("rows of another width")
        returns = data[self._ends[:, -1] - 1] == _RETURN
        if np.count_nonzero(data == _RETURN) != returns.sum() or 0 in lines:
            raise ValueError("mixed line ends, or no text")
        if self._lengths.max() > csv.field_size_limit():
            raise ValueError("a cell that the csv module refuses")
        self._ends[:, -1] -= returns
        self._lengths[:, -1] -= returns
        if b'"' in raw:
            first, last = data[self._ends - self._lengths], data[self._ends - 1]
            quoted = (self._lengths > 1) & (first == _QUOTE) & (last == _QUOTE)
            if raw.count(b'"') != 2 * quoted.sum():
                raise ValueError("quotes that do more than enclose a cell")
            self._ends, self._lengths = self._ends - quoted, self._lengths - 2 * quoted

    def _cells(self, column: int, less: int = 0) -> NDArray[np.uint8]:
        """Return a row of bytes for each cell, aligned to the right and padded with 0."""
        lengths = self._lengths[:, column]
        if (widest := max(1, lengths.max())) > _WIDEST:
            raise ValueError("a long cell")
        windows = np.ndarray(len(self._bytes) - widest, f"V{widest}", self._bytes.data, strides=1)
        cells = windows[self._ends[:, column] - widest].view(np.uint8).reshape(-1, widest) - np.uint8(less)
        if lengths.min() < widest:
            cells *= np.tri(widest + 1, widest, -1, np.uint8)[:, ::-1].take(lengths, axis=0)
        return cells

    def integers(self, column: int) -> NDArray[np.int64] | None:
        """Return the column's values, or None unless all are plain digits and below 2**63."""
        digits = self._cells(column, less=_ZERO)
        if not self._lengths[:, column].all() or digits.shape[1] > _DIGITS or digits.max() > 9:
            return None
        values = (digits @ 10 ** np.arange(digits.shape[1], dtype=np.uint64)[::-1]).view(np.int64)
        return values if values.min() >= 0 else None

    def converted(self, column: int, convert: Callable[[str], Any]) -> list[Any]:
        # Readings repeat, so each distinct cell is converted once, and its rows share the value.
        padded = self._cells(column)
        cells = padded.view(f"S{padded.shape[1]}").ravel()
        changes = np.concatenate(([True], cells[1:] != cells[:-1]))
        texts = cells[changes].tolist()
        values = {text: convert(text.lstrip(b"\0").decode()) for text in set(texts)}
        if len(texts) == 1:
            return [values[texts[0]]] * self.rows
        return cast("list[Any]", np.fromiter(map(values.__getitem__, texts), object)[np.cumsum(changes) - 1].tolist())


def blocks(data: bytes, start: int, delimiter: str, width: int) -> Iterator[Block]:
    while start < len(data):
        end = data.rindex(b"\n", start, start + _BLOCK_BYTES) + 1
        yield Block(data[start:end], delimiter, width)
        start = end
