"""Checks one function's result against another's."""

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arguments import float_type, is_tensor, leaves, on_gpu
from .arrays import Array

# Of the relative error. Each leaves room for sums in another order, and for a few roundings between the steps.
_TOLERANCES = {"fp64": 1e-9, "fp32": 1e-4, "fp16": 5e-3, "bf16": 2e-2, "fp8": 0.15}
_TF32_TOLERANCE = 3e-3  # Triton and cuDNN multiply fp32 in TF32 unless told otherwise
_CHUNK_ELEMENTS = 2**24


def values_in(returned: Any) -> list[Array]:
    """Return copies of the arrays, numbers and texts in it. Other objects, as a compiled kernel, are no result."""
    found = [
        x
        for x in leaves(returned)
        if is_tensor(x) or isinstance(x, np.ndarray | np.generic | numbers.Number | str | bytes)
    ]
    if len(found) > 1 and all(isinstance(x, numbers.Number) for x in found):
        return [np.array(found)]
    return [x.detach().to_dense().clone() if is_tensor(x) else np.array(x) for x in found]


def shapes(values: Sequence[Array]) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in values]


def spoil_freed_memory(values: Sequence[Array]) -> None:
    """Allocators hand out what was last freed, so a kernel that writes nothing could return an earlier right result."""
    makers = (sys.modules["torch"] if is_tensor(x) else np for x in values)
    _ = [
        maker.full_like(x, math.nan) for maker, x in zip(makers, values, strict=True) if float_type(x) for _ in range(2)
    ]


def usual_tolerance(arrays: Sequence[Array]) -> float:
    """Return that of the coarsest type among them."""
    types = [(float_type(x), on_gpu(x)) for x in arrays]
    return max(
        [_TOLERANCES["fp64"], *(_TF32_TOLERANCE if x == ("fp32", True) else _TOLERANCES[x[0]] for x in types if x[0])]
    )


def _is_inexact(array: Array) -> bool:
    return bool(float_type(array)) or "complex" in str(array.dtype)


def _precise(chunk: Array, like: Array) -> Array:
    """Return it in double precision, as the same kind of array as `like` and in the same place."""
    wide = "complex128" if "complex" in str(chunk.dtype) else "float64"
    if not is_tensor(chunk):
        chunk = chunk.astype(wide)
        return sys.modules["torch"].from_numpy(chunk).to(like.device) if is_tensor(like) else chunk
    chunk = chunk.to(getattr(sys.modules["torch"], wide))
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
        if finite.any():
            sizes = abs(ours[finite] - theirs[finite]), abs(theirs[finite])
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
