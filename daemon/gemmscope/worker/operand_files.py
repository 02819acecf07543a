"""The user's own operands, from .npy files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .problem import TYPES, Gemm
from .protocol import RefusedError


def load(path: str, operand: str, gemm: Gemm) -> NDArray[Any]:
    """Return op(A) as [batch, m, k] or op(B) as [batch, k, n], mapped rather than read."""
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise RefusedError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy's header parser lets several kinds through
        raise RefusedError(f"{path}: not a .npy file of numbers ({error})") from None
    sides, shape = ("m × k", (gemm.m, gemm.k)) if operand == "a" else ("k × n", (gemm.k, gemm.n))
    if values.dtype.kind not in "fiub":
        raise RefusedError(f"{path}: holds {values.dtype}, not real numbers")
    if values.shape not in (shape, (gemm.batch, *shape)):
        raise RefusedError(f"{path}: has shape {values.shape}, but operand {operand} must be {sides} = {shape}")
    largest = TYPES[gemm.dtype].largest
    if not -largest <= float(values.min()) <= float(values.max()) <= largest:
        raise RefusedError(f"{path}: holds NaN, or values beyond ±{largest:g}, where {gemm.dtype} ends")
    return np.broadcast_to(values, (gemm.batch, *shape))
