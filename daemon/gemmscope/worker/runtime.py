"""The calls below PyTorch that CUDA and HIP have in common."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_uint, c_void_p
from typing import Any

_OUT_OF_MEMORY = 2
NOT_SHARED = "the GPU's compute mode allows only one process"


class DriverError(Exception):
    pass


class Library:
    """A C library whose functions return 0 for success."""

    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise DriverError(str(error)) from None

    def function(self, name: str) -> Any:
        try:
            return getattr(self._library, name)
        except AttributeError:
            raise DriverError(f"the library has no {name}") from None

    def call(self, name: str, *arguments: Any) -> None:
        check(name, self.function(name)(*arguments))

    def create(self, name: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made

    def number(self, name: str, *arguments: Any) -> int:
        value = ctypes.c_int()
        self.call(name, byref(value), *arguments)
        return value.value

    def free_bytes(self, name: str) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call(name, byref(free), byref(total))
        return free.value

    def text(self, name: str, *arguments: Any) -> str:
        """Return the text from a function that takes a buffer and its size first."""
        buffer = ctypes.create_string_buffer(256)
        self.call(name, buffer, ctypes.c_size_t(len(buffer)), *arguments)
        return buffer.value.decode()


def check(name: str, status: int) -> None:
    if status:
        short = (
            " (out of memory)" if status == _OUT_OF_MEMORY and name.startswith(("cuCtx", "cuMem", "hipHost")) else ""
        )
        raise DriverError(f"{name} gave status {status}{short}")


def stamp_launcher(
    library: Library, prefix: str, launch: str, image: bytes, stream: int, blocks: int, slots: int
) -> Callable[[int], None]:
    """Load the stamp kernel, and return a function that queues one stamp into the row at a device address."""
    module = library.create(f"{prefix}ModuleLoadData", image)
    function = library.create(f"{prefix}ModuleGetFunction", module, b"gemmscope_stamp")
    row, count = c_void_p(), c_uint(slots)

    def queue(address: int) -> None:
        row.value = address
        parameters = (c_void_p * 2)(ctypes.addressof(row), ctypes.addressof(count))
        library.call(launch, function, blocks, 1, 1, 1, 1, 1, 0, c_void_p(stream), parameters, None)

    return queue
