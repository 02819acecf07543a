"""A PyTorch operator's inputs, as text and as the GEMM that the library is asked for."""

from typing import NamedTuple

from gemmscope.model.recording import Problem

_TYPES = {
    "double": "fp64",
    "float": "fp32",
    "c10::Half": "fp16",
    "c10::BFloat16": "bf16",
    "c10::Float8_e4m3fn": "fp8",
    "c10::Float8_e4m3fnuz": "fp8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "int": "int32",
    "long int": "int64",
    "long": "int64",
}
# The index of the first of the two matrices among each operator's inputs.
_GEMMS = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"), 0),
    **dict.fromkeys(("aten::addmm", "aten::addmm_", "aten::_addmm_activation", "aten::baddbmm", "aten::baddbmm_"), 1),
}


class Tensor(NamedTuple):
    sizes: list[int]
    dtype: str | None
    strides: list[int] | None


class TorchOperator(NamedTuple):
    name: str | None = None
    shapes: str | None = None
    types: str | None = None
    problem: Problem | None = None


def _integers(values: object) -> list[int] | None:
    return values if isinstance(values, list) and values and all(type(x) is int and x >= 0 for x in values) else None


def _item(values: object, at: int) -> object:
    return values[at] if isinstance(values, list) and at < len(values) else None


def _tensor(at: int, dims: object, types: object, strides: object) -> Tensor | None:
    """Return the input at index `at`, or None if it is a scalar or a list."""
    if not (sizes := _integers(_item(dims, at))):
        return None
    dtype, steps = _item(types, at), _integers(_item(strides, at))
    name = _TYPES.get(dtype, dtype.removeprefix("c10::")) if isinstance(dtype, str) and dtype else None
    return Tensor(sizes, name, steps if steps and len(steps) == len(sizes) else None)


def _layout(matrix: Tensor) -> tuple[str | None, int | None]:
    """Return the transpose that BLAS is given for the matrix, and its leading dimension if that is padded."""
    if not matrix.strides:
        return None, None
    (rows, columns), (row_step, column_step) = matrix.sizes[-2:], matrix.strides[-2:]
    if row_step == 1 and column_step >= rows:  # PyTorch tests this first, which matters for a single row or column
        return "T", column_step if column_step > rows else None
    if column_step == 1 and row_step >= columns:
        return "N", row_step if row_step > columns else None
    return "N", None  # PyTorch makes a contiguous copy


def _problem(left: Tensor | None, right: Tensor | None) -> Problem | None:
    """Return the GEMM. BLAS is column-major, so it gets the transposed product: its A is PyTorch's right matrix."""
    if not (left and right and len(left.sizes) == len(right.sizes) in (2, 3) and left.sizes[-1] == right.sizes[-2]):
        return None
    (trans_a, lda), (trans_b, ldb) = _layout(right), _layout(left)
    dtype = right.dtype if left.dtype == right.dtype else f"{right.dtype}/{left.dtype}"
    batch = left.sizes[0] if len(left.sizes) == 3 else 1
    return Problem(right.sizes[-1], left.sizes[-2], left.sizes[-1], dtype, trans_a, trans_b, batch, lda, ldb, None)


def operator(name: str, dims: object, types: object, strides: object) -> TorchOperator:
    """Describe an operator from the profiler's Input Dims, Input type and Input Strides, which may be missing."""
    inputs = [_tensor(at, dims, types, strides) for at in range(len(dims) if isinstance(dims, list) else 0)]
    tensors = [x for x in inputs if x]
    at = _GEMMS.get(name, len(inputs))
    return TorchOperator(
        name,
        ", ".join("×".join(map(str, x.sizes)) for x in tensors) or None,
        ", ".join(x.dtype or "?" for x in tensors) if any(x.dtype for x in tensors) else None,
        _problem(inputs[at], inputs[at + 1]) if at + 1 < len(inputs) else None,
    )
