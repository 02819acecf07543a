"""Checks one function's result against another's."""

import dataclasses
import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .arguments import float_type, is_tensor, on_gpu
from .arrays import Array

# Of the relative error. Each leaves room for sums in another order, and for a few roundings between the steps.
_TOLERANCES = {"fp64": 1e-9, "fp32": 1e-4, "fp16": 5e-3, "bf16": 2e-2, "fp8": 0.15}
_PARTS = {"complex128": "fp64", "complex64": "fp32"}
_TF32_TOLERANCE = 3e-3  # Triton and cuDNN multiply fp32 in TF32 unless told otherwise
_MASK_BELOW = -9900  # masks of attention use -1e4 and less, which bf16 rounds to -9984
_CHUNK_ELEMENTS = 2**24


def values_in(returned: Any) -> list[Array]:
    """Return copies of the arrays, numbers and texts in it. Other objects, as a compiled kernel, are no result."""
    if is_tensor(returned):
        return [returned.detach().to_dense().clone()]
    numbers_only = isinstance(returned, list) and returned and all(isinstance(x, numbers.Number) for x in returned)
    if numbers_only or isinstance(returned, np.ndarray | np.generic | numbers.Number | str | bytes):
        return [np.array(returned)]
    if dataclasses.is_dataclass(returned):
        returned = [getattr(returned, x.name, None) for x in dataclasses.fields(returned)]
    elif isinstance(returned, Mapping):
        returned = [returned[key] for key in sorted(returned, key=str)]
    return [x for entry in returned for x in values_in(entry)] if isinstance(returned, list | tuple) else []


def is_status(values: Sequence[Array]) -> bool:
    """Return whether they hold no more than whole numbers, as the wrapper of a C function returns."""
    return all(not is_tensor(x) and not x.ndim and x.dtype.kind in "biu" for x in values)


def any_finite(values: Sequence[Array]) -> bool:
    return any(not _is_inexact(x) or not math.prod(x.shape) or (abs(_wider(x)) < math.inf).any() for x in values)


def shapes(values: Sequence[Array]) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in values]


def _spoiled(like: Array) -> Array | None:
    maker = sys.modules["torch"] if is_tensor(like) else np
    if _is_inexact(like):
        return maker.full_like(like, math.nan)
    return maker.full_like(like, 123) if "int" in str(like.dtype) else None


def spoil_freed_memory(values: Sequence[Array]) -> None:
    """Overwrite freed memory.

    Allocators hand out what was last freed, so a kernel that writes nothing could return an earlier right result.
    """
    _ = [_spoiled(x) for x in values for _ in range(2)]


def usual_tolerance(arrays: Sequence[Array]) -> float:
    """Return the tolerance of the coarsest type among the values. A plain number does not show its type."""
    typed = [x for x in arrays if is_tensor(x) or x.ndim or x.dtype != np.float64]
    types = [(_PARTS.get(str(x.dtype).removeprefix("torch."), float_type(x)), on_gpu(x)) for x in typed]
    each = (_TF32_TOLERANCE if x == ("fp32", True) else _TOLERANCES[x[0]] for x in types if x[0])
    return max(each, default=_TOLERANCES["fp32"])


def _is_inexact(array: Array) -> bool:
    return bool(float_type(array)) or "complex" in str(array.dtype)


def _wider(array: Array) -> Array:
    return array.float() if float_type(array) == "fp8" and is_tensor(array) else array  # it has no comparisons


def _precise(chunk: Array, like: Array) -> Array:
    """Return it in double precision, as the same kind of array as `like` and in the same place."""
    wide = "complex128" if "complex" in str(chunk.dtype) else "float64"
    if not is_tensor(chunk):
        chunk = chunk.astype(wide)
        return sys.modules["torch"].from_numpy(chunk).to(like.device) if is_tensor(like) else chunk
    chunk = chunk.detach().to(getattr(sys.modules["torch"], wide))
    return chunk.to(like.device) if is_tensor(like) else chunk.cpu().numpy()


def _error(result: Array, reference: Array) -> float:
    if not (_is_inexact(result) or _is_inexact(reference)):
        return (
            0.0 if np.array_equal(*(x.cpu().numpy() if is_tensor(x) else x for x in (result, reference))) else math.inf
        )
    results, references = result.reshape(-1), reference.reshape(-1)
    squares, largest = np.zeros(2), np.zeros(2)
    for first in range(0, len(references), _CHUNK_ELEMENTS):
        ours, theirs = (_precise(x[first : first + _CHUNK_ELEMENTS], reference) for x in (results, references))
        finite = abs(theirs) < math.inf
        if not (finite | (ours == theirs) | ((ours != ours) & (theirs != theirs))).all():
            return math.inf
        # A mask's huge value would make every other error look small.
        if (counts := finite & ((ours != theirs) | (theirs.real > _MASK_BELOW))).any():
            sizes = abs(ours[counts] - theirs[counts]), abs(theirs[counts])
            squares += [float((x * x).sum()) for x in sizes]
            largest = np.maximum(largest, [float(x.max()) for x in sizes])
    if not largest[0]:
        return 0.0
    # The largest difference shows one wrong row, which the norm of a large result hides.
    error = np.fmax(largest[0] / largest[1], np.sqrt(squares[0] / squares[1]))
    return float(error) if math.isfinite(error) else math.inf


def relative_error(result: Sequence[Array], reference: Sequence[Array]) -> float:
    """Return the largest error among them; infinite for other shapes, other integers, or a NaN of its own."""
    if shapes(result) != shapes(reference):
        return math.inf
    try:
        with np.errstate(all="ignore"):
            return max(map(_error, result, reference), default=0.0)
    except (TypeError, ValueError):  # as text against numbers
        return math.inf
