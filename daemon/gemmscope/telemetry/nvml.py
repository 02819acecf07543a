"""NVIDIA GPUs, through NVML."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from gemmscope.model.errors import Warn
from gemmscope.telemetry import nvidia_reasons
from gemmscope.telemetry.source import PIDS, Device, Probe, Reading, UnavailableError

_POWER_AVERAGE, _POWER_INSTANT = 185, 186  # field ids, in mW
_NO_HARDWARE = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_NO_DATA = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_TCC, _MCDM = 1, 2  # Windows' driver models for a GPU that only computes
_DESKTOP = "Other processes are not counted: under Windows' display driver, NVML lists the whole desktop among them."


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _NO_DATA:
            return None
        raise


def _thousandths(value: int | None) -> float | None:
    return None if value is None else value / 1000


class _Gpu:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._violations: dict[str, Any] = {}

    def probes(self) -> list[Probe]:
        # Cheap fields are read several times per driver refresh, and costly ones seldom.
        return [
            Probe("core clock", 0.02, self._core_clock),
            Probe("memory clock", 0.02, self._memory_clock, 1.0),
            Probe("power", 0.02, self._power),
            Probe("limiters", 0.02, self._limiters),
            Probe("temperature", 0.1, self._temperature, 1.0),
            Probe("utilization", 0.1, self._utilization, 0.5),
            Probe("processes", 0.1, self._processes, 1.0),
            # These two are counters, so reading them seldom loses nothing of their total. Each read costs milliseconds.
            Probe("limited shares", 0.25, self._limited_shares, 10.0),
            Probe("energy", 0.5, self._energy, 10.0),
            Probe("power limit", 1.0, self._limit, 2.0),
        ]

    def _core_clock(self) -> Reading:
        return {"core_mhz": _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM)}

    def _memory_clock(self) -> Reading:
        return {"mem_mhz": _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_MEM)}

    def _power(self) -> Reading:
        fields = _ask(pynvml.nvmlDeviceGetFieldValues, self._handle, [_POWER_INSTANT, _POWER_AVERAGE])
        instant, average = [None if x.nvmlReturn else x.value.uiVal for x in fields] if fields else (None, None)
        if instant is None:
            instant = _ask(pynvml.nvmlDeviceGetPowerUsage, self._handle)
        return {"power_w": _thousandths(instant), "power_avg_w": _thousandths(average)}

    def _limiters(self) -> Reading:
        bits = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if bits is None:  # drivers before 535 know only the older name
            bits = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle)
        return {} if bits is None else {"limiters": nvidia_reasons.limiters(bits)}

    def _temperature(self) -> Reading:
        return {"temp_c": _ask(pynvml.nvmlDeviceGetTemperature, self._handle, pynvml.NVML_TEMPERATURE_GPU)}

    def _utilization(self) -> Reading:
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._handle)  # a GPU in MIG mode has none
        return {} if rates is None else {"busy_share": rates.gpu / 100}

    def _processes(self) -> Reading:
        compute = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        if compute is None:
            return {}
        pids = [process.pid for process in compute]
        graphics = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, self._handle) or []
        return {PIDS: pids + [process.pid for process in graphics if process.pid not in pids]}

    def _limited_shares(self) -> Reading:
        reading = {}
        for column, policy in (
            ("power_limited_share", pynvml.NVML_PERF_POLICY_POWER),
            ("thermal_limited_share", pynvml.NVML_PERF_POLICY_THERMAL),
        ):
            before, now = self._violations.get(column), _ask(pynvml.nvmlDeviceGetViolationStatus, self._handle, policy)
            self._violations[column] = now
            if before and now and now.referenceTime > before.referenceTime:
                elapsed_ns = (now.referenceTime - before.referenceTime) * 1000  # the reference is in µs
                reading[column] = min(1.0, max(0.0, (now.violationTime - before.violationTime) / elapsed_ns))
        return reading

    def _energy(self) -> Reading:
        return {"energy_j": _thousandths(_ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle))}

    def _limit(self) -> Reading:
        return {"power_limit_w": _thousandths(_ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._handle))}


def _ratings(handle: Any) -> dict[str, Any]:
    try:
        default_mw = _ask(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, handle)
        max_mhz = _ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM)
        mig_modes = _ask(pynvml.nvmlDeviceGetMigMode, handle)  # the current mode, and the mode after the next reset
    except pynvml.NVMLError:
        return {}  # the sensors are still useful without ratings
    partition = "MIG" if mig_modes and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE else None
    return {"default_power_limit_w": _thousandths(default_mw), "max_core_mhz": max_mhz, "partition": partition}


def _lists_the_desktop(handle: Any) -> bool:
    """Return whether the GPU is under WDDM, where NVML lists every program with a window as a compute process."""
    if sys.platform != "win32":
        return False
    try:
        return pynvml.nvmlDeviceGetCurrentDriverModel(handle) not in (_TCC, _MCDM)
    except pynvml.NVMLError:
        return True


def _device(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    name, driver = _ask(pynvml.nvmlDeviceGetName, handle), _ask(pynvml.nvmlSystemGetDriverVersion)
    probes, remarks = _Gpu(handle).probes(), []
    if _lists_the_desktop(handle):
        probes, remarks = [probe for probe in probes if probe.name != "processes"], [_DESKTOP]
    return Device(address, name, driver, "nvml", address, probes, remarks, ratings=_ratings(handle), vendor="nvidia")


class NvmlSource:
    def __init__(self, warn: Warn) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise UnavailableError("" if error.value in _NO_HARDWARE else f"NVML does not start: {error}") from None
        devices = []
        for index in range(count):
            try:
                devices.append(_device(index))
            except pynvml.NVMLError as error:
                warn(f"NVML cannot read GPU {index}: {error}")
        self.devices: Sequence[Device] = devices

    def close(self) -> None:
        pynvml.nvmlShutdown()
