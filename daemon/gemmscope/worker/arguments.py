"""Working copies of a function's arguments, which keep the layout of the user's and can take other data."""

import copy
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import patterns
from .arrays import Array, Arrays
from .operands import CHUNK_ELEMENTS

GIVEN = "given"  # the level of `data` that keeps the user's values
_ALIGNMENT = 256  # bytes; libraries choose kernels by an address's remainder
_TYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float8": "fp8"}


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def on_gpu(value: Any) -> bool:
    return is_tensor(value) and value.is_cuda


def float_type(array: Array) -> str | None:
    """Return our name for its type, if that holds real numbers."""
    return _TYPES.get(str(array.dtype).removeprefix("torch.").partition("_")[0])


def leaves(value: Any) -> Iterator[Any]:
    """Yield the values inside nested lists, tuples and dictionaries."""
    if isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from leaves(entry)
    else:
        yield value


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return the same structure with each of its `leaves` changed."""
    if isinstance(value, dict):
        same_kind = copy.copy(value)
        for key, entry in value.items():
            same_kind[key] = mapped(entry, change)
        return same_kind
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([mapped(entry, change) for entry in value])
    return change(value)


def _is_plain(value: Any) -> bool:
    """Return whether it is an array whose values lie in one strided buffer."""
    if is_tensor(value):
        torch = sys.modules["torch"]
        usual = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
        return usual and not (value.is_nested or value.is_quantized or value.is_conj()) and value.numel() > 0
    if type(value) not in (np.ndarray, np.memmap) or value.dtype.kind not in "biufc":
        return False
    return bool(value.size) and all(step % value.itemsize == 0 for step in value.strides)


class _Buffer(NamedTuple):
    view: Array  # what the function gets
    flat: Array  # its memory, with the gaps
    restore: Callable[[], object]
    reset: Callable[[], object] = lambda: None  # what a function may change besides the values


def _tensor_buffer(given: Any) -> _Buffer:
    span = 1 + sum((size - 1) * step for size, step in zip(given.shape, given.stride(), strict=True))
    source, offset = given.detach().as_strided((span,), (1,)), given.data_ptr() % _ALIGNMENT // given.element_size()
    flat = source.new_empty(offset + span, pin_memory=given.is_pinned())[offset:]
    view = flat.as_strided(given.shape, given.stride()).detach().requires_grad_(given.requires_grad)
    as_given = view.data

    def reset() -> None:
        view.grad, view.data = None, as_given

    return _Buffer(view, flat, lambda: flat.copy_(source), reset)


def _array_buffer(given: Any) -> _Buffer:
    reaches = [(size - 1) * step for size, step in zip(given.shape, given.strides, strict=True)]
    before, size_bytes = -sum(min(0, x) for x in reaches), sum(map(abs, reaches)) + given.itemsize
    memory = np.zeros(size_bytes + _ALIGNMENT, np.uint8)
    memory = memory[(given.ctypes.data - before - memory.ctypes.data) % _ALIGNMENT :][:size_bytes]
    view = np.ndarray(given.shape, given.dtype, memory, before, given.strides)
    return _Buffer(view, memory.view(given.dtype), lambda: np.copyto(view, given))


def _raw(flat: Array) -> Array:
    return flat.view(sys.modules["torch"].uint8 if is_tensor(flat) else np.uint8)


def _arrays_for(flat: Array) -> Arrays:
    if not is_tensor(flat):
        return Arrays()
    from .torch_arrays import TorchArrays

    return TorchArrays(flat.device)


class Arguments:
    """One set. An array that was given twice is one array here too."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], seed: int) -> None:
        self._given, self._seed = (args, kwargs), seed
        plain = {id(x): x for x in leaves(self._given) if _is_plain(x)}
        self._buffers = {key: (_tensor_buffer if is_tensor(x) else _array_buffer)(x) for key, x in plain.items()}
        self.arrays: list[Array] = [buffer.view for buffer in self._buffers.values()]
        self.uncopied: set[str] = set()  # the types of those that were passed as they are
        self.size_bytes: int = sum(len(_raw(buffer.flat)) for buffer in self._buffers.values())

    def load(self, data: str) -> None:
        """Put the user's values back. A pattern takes the place of those of floating type; indices and masks stay."""
        for place, (_, flat, restore, reset) in enumerate(self._buffers.values()):
            reset()
            if data == GIVEN or not (dtype := float_type(flat)):
                restore()
                continue
            arrays = _arrays_for(flat)
            arrays.seed(self._seed + place)
            values = patterns.generator(patterns.parse(data), dtype, arrays)
            for chunk in range(math.ceil(len(flat) / CHUNK_ELEMENTS)):
                part = flat[chunk * CHUNK_ELEMENTS :][:CHUNK_ELEMENTS]
                part[...] = values(chunk * CHUNK_ELEMENTS, len(part))

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments, with our arrays and with new copies of all else."""
        # One memo for all, so that an optimizer still holds its model's parameters.
        memo: dict[int, Any] = {key: buffer.view for key, buffer in self._buffers.items()}

        def copied(value: Any) -> Any:
            before = dict(memo)
            try:
                return copy.deepcopy(value, memo)
            except Exception:  # such as a file, a lock or a module
                for half_made in memo.keys() - before.keys():
                    del memo[half_made]
                self.uncopied.add(type(value).__name__)
                return value

        args, kwargs = mapped(self._given, copied)
        return args, kwargs

    def changed_by(self, call: Callable[[], Any]) -> tuple[Any, list[int]]:
        """Return what it returns, and the places in `arrays` of those that it wrote to."""
        now = [_raw(buffer.flat) for buffer in self._buffers.values()]
        before = [x.clone() if is_tensor(x) else x.copy() for x in now]
        returned = call()
        return returned, [place for place, (a, b) in enumerate(zip(before, now, strict=True)) if (a != b).any()]
