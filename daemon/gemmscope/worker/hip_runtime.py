"""The HIP calls that PyTorch does not expose."""

import contextlib
import ctypes
import ctypes.util
import os
import re
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t
from pathlib import Path
from typing import Any

from .environment import library_name
from .runtime import NOT_SHARED, DriverError, Library, stamp_launcher
from .stamps import Stamper

WALL_CLOCK_RATE = 10017  # hipDeviceAttributeWallClockRate, in kHz
COMPUTE_MODE, MULTIPROCESSORS = 6, 63  # attributes too
BLOCKING_SYNC, HOST_COHERENT = 4, 0x40000000
_PROPERTIES_BYTES = 8192  # several times its size so far
_SLOTS = 2048
# Those whose units the kernel tells apart. The chiplets of gfx1250 would share slots, with counters of other origins.
_KNOWN = ("gfx90", "gfx94", "gfx950", "gfx10", "gfx120")

# As on NVIDIA: one thread a block stores its unit's cycle counter and the constant-rate timer, in one 16-byte store.
# HIP's own __smid does not tell the chiplets of gfx950 apart, and reads the wrong register on gfx12.
# Register 4 is HW_ID (unit 8-11, array 12, engine 13-15), and 20 is XCC_ID. Register 23 is HW_ID1 (SIMD 8-9,
# processor 10-13, array 16, engine from 18). Message 0x87 returns the engine.
STAMP_SOURCE = b"""
#define FIELD(reg, first, bits) __builtin_amdgcn_s_getreg(((bits) - 1) << 11 | (first) << 6 | (reg))

typedef unsigned long long Pair __attribute__((ext_vector_type(2)));

extern "C" __global__ void gemmscope_stamp(Pair *row, unsigned slots) {
#if defined(__GFX12__)
    unsigned engine = __builtin_amdgcn_s_sendmsg_rtn(0x87) & 15;
    unsigned unit = engine << 7 | FIELD(23, 16, 1) << 6 | FIELD(23, 8, 6);
#elif defined(__GFX10__)
    unsigned unit = FIELD(23, 18, 3) << 7 | FIELD(23, 16, 1) << 6 | FIELD(23, 8, 6);
#elif defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
    unsigned unit = FIELD(20, 0, 4) << 8 | FIELD(4, 8, 8);
#else
    unsigned unit = FIELD(4, 8, 8);
#endif
    if (unit < slots) row[unit] = Pair{(unsigned long long)clock64(), (unsigned long long)wall_clock64()};
}
"""


def compile_stamp(compiler: Library, architecture: str) -> bytes:
    if architecture.startswith("gfx11"):
        raise DriverError(f"{architecture} has no cycle counter that is wide enough")
    if not architecture.startswith(_KNOWN):
        raise DriverError(f"the registers of {architecture} are not known")
    program = compiler.create("hiprtcCreateProgram", STAMP_SOURCE, b"stamp.hip", 0, None, None)
    try:
        options = (c_char_p * 2)(f"--offload-arch={architecture}".encode(), b"-O2")
        compiler.call("hiprtcCompileProgram", program, len(options), options)
        size = c_size_t()
        compiler.call("hiprtcGetCodeSize", program, byref(size))
        image = ctypes.create_string_buffer(size.value)
        compiler.call("hiprtcGetCode", program, image)
        return image.raw
    finally:
        compiler.call("hiprtcDestroyProgram", byref(program))


def _libraries_in(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{name}*") if library_name(path.name) == name)


class HipRuntime:
    def __init__(self, path: Path) -> None:
        """Bind that copy. Beside PyTorch it must be the loaded one, since another has streams of its own."""
        self._path = path
        self.library = Library(str(path))

    def pci_address(self, index: int) -> str:
        return self.library.text("hipDeviceGetPCIBusId", index).lower()

    def stamper(self, index: int, gpu: Any, stream: int) -> Stamper:
        return self.stamper_for(index, gpu.multi_processor_count, gpu.gcnArchName, stream)

    def stamper_for(self, index: int, processors: int, architecture: str, stream: int) -> Stamper:
        blocks = 4 * processors  # RDNA has a counter in each of a processor's four SIMDs
        beside = _libraries_in(self._path.parent, "hiprtc")
        self._image = compile_stamp(Library(str(beside[0]) if beside else "libhiprtc.so"), architecture)
        if (rate_khz := self.library.number("hipDeviceGetAttribute", WALL_CLOCK_RATE, index)) <= 0:
            raise DriverError("HIP does not know the rate of this GPU's timer")
        launch = stamp_launcher(self.library, "hip", "hipModuleLaunchKernel", self._image, stream, blocks, _SLOTS)
        return Stamper(launch, 1e6 / rate_khz, _SLOTS)


def _installed(paths: Sequence[str]) -> HipRuntime:
    """Return the first runtime that loads: of those given, of ROCm's folder, or of the system."""
    folder = Path(os.environ.get("ROCM_PATH") or os.environ.get("HIP_PATH") or "/opt/rocm")
    rocm = _libraries_in(folder / ("bin" if sys.platform == "win32" else "lib"), "amdhip")
    for path in filter(None, (*paths, *rocm, ctypes.util.find_library("amdhip64"))):
        with contextlib.suppress(DriverError):
            return HipRuntime(Path(path))
    raise DriverError("no HIP runtime was found; ROCM_PATH says where one is")


class HipContext:
    """The clock probe's use of one GPU."""

    def __init__(self, address: str, libraries: Sequence[str]) -> None:
        runtime = _installed(libraries)
        self._library = library = runtime.library
        index = library.number("hipDeviceGetByPCIBusId", address.encode())
        if library.number("hipDeviceGetAttribute", COMPUTE_MODE, index):
            raise DriverError(NOT_SHARED)
        library.call("hipSetDevice", index)
        library.function("hipSetDeviceFlags")(BLOCKING_SYNC)
        # The structure differs between releases, and no attribute gives the architecture.
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        library.call("hipGetDeviceProperties", properties, index)
        named = re.findall(rb"gfx[\w:+-]+", properties.raw)
        processors = library.number("hipDeviceGetAttribute", MULTIPROCESSORS, index)
        self._runtime = runtime  # it holds the kernel's code
        self.stamper = runtime.stamper_for(index, processors, named[-1].decode() if named else "this GPU", 0)

    def host_memory(self, size_bytes: int) -> int:
        return self._library.create("hipHostMalloc", c_size_t(size_bytes), HOST_COHERENT).value or 0

    def synchronize(self) -> None:
        self._library.call("hipDeviceSynchronize")

    def free_bytes(self) -> int:
        return self._library.free_bytes("hipMemGetInfo")
