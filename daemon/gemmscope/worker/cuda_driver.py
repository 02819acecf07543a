"""The CUDA driver calls that PyTorch does not expose."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

_CAPTURE_RELAXED = 2
_KERNEL_NODE = 0

# One thread a block leaves its multiprocessor's cycle counter and the chip's timer in that multiprocessor's slot.
# The pair is one 16-byte store, so blocks that share a multiprocessor cannot mix their readings.
_STAMP_PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry gemmscope_stamp(.param .u64 row, .param .u32 slots)
{
    .reg .pred beyond;
    .reg .u32 sm, count;
    .reg .u64 slot, cycles, nanoseconds;
    ld.param.u64 slot, [row];
    ld.param.u32 count, [slots];
    mov.u32 sm, %smid;
    setp.ge.u32 beyond, sm, count;
    @beyond ret;
    cvta.to.global.u64 slot, slot;
    mad.wide.u32 slot, sm, 16, slot;
    mov.u64 cycles, %clock64;
    mov.u64 nanoseconds, %globaltimer;
    st.global.v2.u64 [slot], {cycles, nanoseconds};
    ret;
}
"""


class DriverError(Exception):
    pass


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", c_void_p),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


class CudaDriver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def _call(self, name: str, *arguments: Any) -> None:
        try:
            status = getattr(self._library, name)(*arguments)
        except AttributeError:
            raise DriverError(f"this driver has no {name}") from None
        if status:
            raise DriverError(f"{name} gave CUDA error {status}")

    def pci_address(self, index: int) -> str:
        device, text = c_int(), ctypes.create_string_buffer(32)
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), index)
        self._call("cuDeviceGetPCIBusId", text, len(text), device)
        return text.value.decode().lower()

    def stamp_launcher(self, stream: int, blocks: int, slots: int) -> Callable[[int], None]:
        """Return a function that queues one stamp into the row at a device address."""
        module, function = c_void_p(), c_void_p()
        self._call("cuModuleLoadData", byref(module), _STAMP_PTX)
        self._call("cuModuleGetFunction", byref(function), module, b"gemmscope_stamp")
        row, count = c_void_p(), c_uint(slots)

        def launch(address: int) -> None:
            row.value = address
            parameters = (c_void_p * 2)(ctypes.addressof(row), ctypes.addressof(count))
            self._call("cuLaunchKernel", function, blocks, 1, 1, 1, 1, 1, 0, c_void_p(stream), parameters, None)

        return launch

    def kernel_names(self, stream: int, call: Callable[[], object]) -> list[str]:
        """The kernels that `call` launches. A capture shows them at once; a profiler takes seconds to start."""
        graph = c_void_p()
        self._call("cuStreamBeginCapture_v2", c_void_p(stream), _CAPTURE_RELAXED)
        try:
            call()
        finally:
            self._call("cuStreamEndCapture", c_void_p(stream), byref(graph))
        try:
            count = c_size_t()
            self._call("cuGraphGetNodes", graph, POINTER(c_void_p)(), byref(count))
            nodes = (c_void_p * count.value)()
            self._call("cuGraphGetNodes", graph, nodes, byref(count))
            return [name for node in nodes if (name := self._node_name(c_void_p(node)))]
        finally:
            self._call("cuGraphDestroy", graph)

    def _node_name(self, node: c_void_p) -> str | None:
        kind, parameters, name = c_int(), _KernelNode(), c_char_p()
        self._call("cuGraphNodeGetType", node, byref(kind))
        if kind.value != _KERNEL_NODE:
            return None
        self._call("cuGraphKernelNodeGetParams_v2", node, byref(parameters))
        if parameters.function:
            self._call("cuFuncGetName", byref(name), c_void_p(parameters.function))
        else:
            self._call("cuKernelGetName", byref(name), c_void_p(parameters.kernel))
        return (name.value or b"").decode()
