"""The few calls of ADL, the display library of AMD's Windows driver, that list the cards and log their sensors.

Structures and constants have the names of AMD's headers, against which a test checks them.
"""

import ctypes
import itertools
import sys
from ctypes import Structure, byref, c_char, c_int, c_uint32, c_uint64, c_ushort, c_void_p
from enum import IntEnum
from typing import Any, NamedTuple

ADL_MAX_PATH = 256
ADL_PMLOG_MAX_SUPPORTED_SENSORS = 256
_AMD = 1002  # the digits of 0x1002, read as decimal; AMD's sample code also accepts -1002
_CONNECTED_ONLY = 1
_SEARCH_SYSTEM32 = 0x800  # LOAD_LIBRARY_SEARCH_SYSTEM32, which applies to the library's dependencies too
_COPIES = 4

_Text = c_char * ADL_MAX_PATH
_SensorList = c_ushort * ADL_PMLOG_MAX_SUPPORTED_SENSORS  # it ends at the first 0


class AdlSensor(IntEnum):
    """ADL's sensor ids, without their ADL_PMLOG_ prefix. Values are in MHz, °C, % and W."""

    CLK_GFXCLK = 1
    CLK_MEMCLK = 2
    TEMPERATURE_EDGE = 8
    INFO_ACTIVITY_GFX = 19
    ASIC_POWER = 23
    TEMPERATURE_HOTSPOT = 27
    TEMPERATURE_GFX = 28
    BOARD_POWER = 73


class AdapterInfo(Structure):
    _fields_ = (
        ("iSize", c_int),
        ("iAdapterIndex", c_int),
        ("strUDID", _Text),
        ("iBusNumber", c_int),
        ("iDeviceNumber", c_int),
        ("iFunctionNumber", c_int),
        ("iVendorID", c_int),
        ("strAdapterName", _Text),
        ("strDisplayName", _Text),
        ("iPresent", c_int),
        ("iExist", c_int),
        ("strDriverPath", _Text),
        ("strDriverPathExt", _Text),
        ("strPNPString", _Text),
        ("iOSDisplayIndex", c_int),
    )


class ADLVersionsInfoX2(Structure):
    _fields_ = (
        ("strDriverVer", _Text),
        ("strCatalystVersion", _Text),
        ("strCrimsonVersion", _Text),
        ("strCatalystWebLink", _Text),
    )


class ADLPMLogSupportInfo(Structure):
    _fields_ = (("usSensors", _SensorList), ("ulReserved", c_int * 16))


class ADLPMLogStartInput(Structure):
    _fields_ = (("usSensors", _SensorList), ("ulSampleRate", c_uint32), ("ulReserved", c_int * 15))


class ADLPMLogStartOutput(Structure):
    _fields_ = (("ptr_LoggingAddress", c_uint64), ("ulReserved", c_int * 14))


class ADLPMLogData(Structure):
    _fields_ = (
        ("ulVersion", c_uint32),
        ("ulActiveSampleRate", c_uint32),
        ("ulLastUpdated", c_uint64),
        ("ulValues", c_uint32 * 2 * ADL_PMLOG_MAX_SUPPORTED_SENSORS),  # pairs of a sensor and its value
        ("ulReserved", c_uint32 * 256),
    )


class AdlError(Exception):
    """A call that failed, or that this driver lacks."""


class Adapter(NamedTuple):
    """An entry in ADL's list of adapters. A card has several, one for each display output."""

    number: int
    address: str
    name: str | None


class LogEntry(NamedTuple):
    stamp: int  # it changes with each refresh; AMD gives no unit
    period_ms: int  # as the driver states it
    values: dict[int, int]  # by sensor


if sys.platform == "win32":
    _Allocator = ctypes.WINFUNCTYPE(c_void_p, c_int)  # this callback is stdcall, and the functions are cdecl
else:
    _Allocator = ctypes.CFUNCTYPE(c_void_p, c_int)

_allocated: list[Any] = []


def _allocate(size: int) -> int:
    # A context needs an allocator, though none of our calls returns memory from it.
    _allocated.append(buffer := ctypes.create_string_buffer(size))
    return ctypes.addressof(buffer)


_ALLOCATOR = _Allocator(_allocate)  # it must outlive every context


def load() -> ctypes.CDLL | None:
    """Return the driver's library, or None if there is none. Only System32 is searched."""
    if sys.platform != "win32":
        return None
    try:
        return ctypes.CDLL("atiadlxx.dll", winmode=_SEARCH_SYSTEM32)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise AdlError(f"atiadlxx.dll does not load: {error}") from None


def _text(raw: bytes) -> str | None:
    return raw.decode(errors="replace").strip() or None


class Adl:
    """A context of our own, so that other users of ADL in this process are not disturbed."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self._context = library, c_void_p()
        self._checked("ADL2_Main_Control_Create", _ALLOCATOR, _CONNECTED_ONLY, byref(self._context))

    def _checked(self, name: str, *arguments: Any) -> None:
        try:
            status = getattr(self._library, name)(*arguments)
        except AttributeError:
            raise AdlError(f"the driver has no {name}") from None
        except OSError as error:  # how ctypes reports a crash in the call
            raise AdlError(f"{name} failed: {error}") from None
        if status < 0:  # a positive status is success with a warning
            raise AdlError(f"{name} gave error {status}")

    def call(self, name: str, *arguments: Any) -> None:
        self._checked(name, self._context, *arguments)

    def adapters(self) -> list[Adapter]:
        """Return the AMD adapters. ADL lists every vendor's."""
        count = c_int()
        self.call("ADL2_Adapter_NumberOfAdapters_Get", byref(count))
        if count.value <= 0:
            return []
        infos = (AdapterInfo * count.value)()
        self.call("ADL2_Adapter_AdapterInfo_Get", infos, ctypes.sizeof(infos))
        # ADL has no PCI domain.
        return [
            Adapter(x.iAdapterIndex, f"0000:{x.iBusNumber:02x}:{x.iDeviceNumber:02x}.0", _text(x.strAdapterName))
            for x in infos
            if abs(x.iVendorID) == _AMD and 0 <= x.iBusNumber <= 0xFF and 0 <= x.iDeviceNumber <= 0x1F
        ]

    def driver(self) -> str | None:
        versions = ADLVersionsInfoX2()
        try:
            self.call("ADL2_Graphics_VersionsX2_Get", byref(versions))
        except AdlError:
            return None
        return _text(versions.strDriverVer)

    def close(self) -> None:
        self.call("ADL2_Main_Control_Destroy")


class SensorLog:
    """The memory in which the driver refreshes a card's sensors. Unlike ADL's one-call query, it has a timestamp."""

    def __init__(self, adl: Adl, adapter: int, period_ms: int) -> None:
        self._adl, self._adapter, self._device = adl, adapter, c_uint32()
        adl.call("ADL2_Device_PMLog_Device_Create", adapter, byref(self._device))
        try:
            support, started = ADLPMLogSupportInfo(), ADLPMLogStartOutput()
            adl.call("ADL2_Adapter_PMLog_Support_Get", adapter, byref(support))
            self.sensors: list[int] = list(itertools.takewhile(bool, support.usSensors[:-1]))
            if not self.sensors:
                raise AdlError("the driver lists no sensor")
            asked = ADLPMLogStartInput(_SensorList(*self.sensors), period_ms)
            adl.call("ADL2_Adapter_PMLog_Start", adapter, byref(asked), byref(started), self._device)
        except AdlError:
            adl.call("ADL2_Device_PMLog_Device_Destroy", self._device)
            raise
        self._at: int = started.ptr_LoggingAddress

    def entry(self) -> LogEntry | None:
        """Return the latest entry, or None. The driver writes without a lock, so two successive copies must match."""
        if not self._at:
            return None
        copies = (ctypes.string_at(self._at, ctypes.sizeof(ADLPMLogData)) for _ in range(_COPIES))
        if (whole := next((one for one, other in itertools.pairwise(copies) if one == other), None)) is None:
            return None
        data = ADLPMLogData.from_buffer_copy(whole)
        pairs = itertools.takewhile(lambda pair: pair[0], data.ulValues)  # stale data can follow the 0
        return LogEntry(data.ulLastUpdated, data.ulActiveSampleRate, dict(pairs))

    def close(self) -> None:
        self._at = 0  # the driver takes the memory back
        try:
            self._adl.call("ADL2_Adapter_PMLog_Stop", self._adapter, self._device)
        finally:
            self._adl.call("ADL2_Device_PMLog_Device_Destroy", self._device)
