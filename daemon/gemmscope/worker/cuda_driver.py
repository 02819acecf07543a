"""The CUDA driver calls that PyTorch does not expose."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from .runtime import NOT_SHARED, DriverError, Library, stamp_launcher
from .stamps import Stamper

_SLOTS = 512  # more than any chip has multiprocessors
_CAPTURE_RELAXED = 2
_KERNEL_NODE = 0
_MULTIPROCESSORS, _COMPUTE_MODE = 16, 20  # attributes
_BLOCKING_SYNC, _DEVICE_MAP = 4, 2
_STACK_PRINTF_HEAP = range(3)  # limits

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


class CudaDriver(Library):
    def __init__(self) -> None:
        super().__init__("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def pci_address(self, index: int) -> str:
        device = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), index)
        return self.text("cuDeviceGetPCIBusId", device).lower()

    def stamper(self, index: int, gpu: Any, stream: int) -> Stamper:
        return self.stamper_for(gpu.multi_processor_count, stream)

    def stamper_for(self, multiprocessors: int, stream: int) -> Stamper:
        blocks = 2 * multiprocessors  # so that the scheduler leaves none out
        return Stamper(stamp_launcher(self, "cu", "cuLaunchKernel", _STAMP_PTX, stream, blocks, _SLOTS), 1.0, _SLOTS)

    def kernel_names(self, stream: int, call: Callable[[], object]) -> list[str]:
        """Name the kernels that `call` launches. A capture shows them at once; a profiler takes seconds to start."""
        graph = c_void_p()
        self.call("cuStreamBeginCapture_v2", c_void_p(stream), _CAPTURE_RELAXED)
        try:
            call()
        finally:
            self.call("cuStreamEndCapture", c_void_p(stream), byref(graph))
        try:
            count = c_size_t()
            self.call("cuGraphGetNodes", graph, None, byref(count))
            nodes = (c_void_p * count.value)()
            self.call("cuGraphGetNodes", graph, nodes, byref(count))
            return [name for node in nodes if (name := self._node_name(c_void_p(node)))]
        finally:
            self.call("cuGraphDestroy", graph)

    def _node_name(self, node: c_void_p) -> str | None:
        kind, parameters, name = c_int(), _KernelNode(), c_char_p()
        self.call("cuGraphNodeGetType", node, byref(kind))
        if kind.value != _KERNEL_NODE:
            return None
        self.call("cuGraphKernelNodeGetParams_v2", node, byref(parameters))
        if parameters.function:
            self.call("cuFuncGetName", byref(name), c_void_p(parameters.function))
        else:
            self.call("cuKernelGetName", byref(name), c_void_p(parameters.kernel))
        return (name.value or b"").decode()


class CudaContext:
    """A small context of the clock probe's own."""

    def __init__(self, address: str) -> None:
        self._driver = driver = CudaDriver()
        driver.call("cuInit", 0)
        device = driver.number("cuDeviceGetByPCIBusId", address.encode())
        if driver.number("cuDeviceGetAttribute", _COMPUTE_MODE, device):
            raise DriverError(NOT_SHARED)
        driver.create("cuCtxCreate_v2", _BLOCKING_SYNC, device)
        for limit in _STACK_PRINTF_HEAP:  # half of a context's memory
            driver.function("cuCtxSetLimit")(limit, c_size_t(0))
        self.stamper = driver.stamper_for(driver.number("cuDeviceGetAttribute", _MULTIPROCESSORS, device), 0)

    def host_memory(self, size_bytes: int) -> int:
        return self._driver.create("cuMemHostAlloc", c_size_t(size_bytes), _DEVICE_MAP).value or 0

    def synchronize(self) -> None:
        self._driver.call("cuCtxSynchronize")

    def free_bytes(self) -> int:
        return self._driver.free_bytes("cuMemGetInfo_v2")
