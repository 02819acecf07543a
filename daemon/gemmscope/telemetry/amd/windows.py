"""Radeons on Windows, through ADL."""

import contextlib
import ctypes
import math
import time
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from gemmscope.model.errors import Warn
from gemmscope.model.recording import group_by
from gemmscope.telemetry.amd import adl
from gemmscope.telemetry.amd.adl import Adapter, Adl, AdlError, AdlSensor, SensorLog
from gemmscope.telemetry.amd.metrics import MAX_C, MAX_MHZ, MAX_W, plausible, share
from gemmscope.telemetry.source import Device, Probe, Reading, UnavailableError

ADL = "adl"
_REFRESH_MS, _PERIOD_S = 50, 0.02
# How long a reading stays valid. The driver may refresh less often than we ask, and a reading kept until the next
# refresh could be credited to the wrong trial.
_STANDS_S = 0.15
_DEAD_S = 3.0
# In order of preference. A card's first available sensor is always used, since the others measure something else.
_POWERS = {
    AdlSensor.BOARD_POWER: "Power is that of the whole board.",
    AdlSensor.ASIC_POWER: "Power is the chip's, which is less than the board's. On an APU it may include the CPU's.",
}
_TEMPERATURES = {
    AdlSensor.TEMPERATURE_HOTSPOT: "The temperature is the hotspot's.",
    AdlSensor.TEMPERATURE_EDGE: "The temperature is that of the chip's edge, which is cooler than its hotspot.",
    AdlSensor.TEMPERATURE_GFX: "The temperature is that of the graphics block.",
}
# Users report clear throttle bits on throttled cards, and AMD does not define its throttle percentages.
_UNREAD = "On Windows, the power limit, energy, limiters and other processes are not read, with any driver."


class _Radeon:
    def __init__(self, log: SensorLog, warn: Warn, clock_s: Callable[[], float]) -> None:
        self._log, self._warn, self._clock_s = log, warn, clock_s
        self._power, self._temperature = (
            next((sensor for sensor in choices if sensor in log.sensors), 0) for choices in (_POWERS, _TEMPERATURES)
        )
        self.remarks = [text for x, text in (_POWERS | _TEMPERATURES).items() if x in (self._power, self._temperature)]
        # The log may hold no real readings before its first refresh, so wait for the stamp to change.
        self._stamp = entry.stamp if (entry := log.entry()) else 0
        self._opened_s, self._refreshed_s = clock_s(), -math.inf

    def read(self) -> Reading:
        entry, now_s = self._log.entry(), self._clock_s()
        if entry and entry.stamp and entry.stamp != self._stamp:
            self._stamp, self._refreshed_s = entry.stamp, now_s
        elif now_s - max(self._refreshed_s, self._opened_s) > _DEAD_S:
            self._warn(f"the driver did not refresh its sensors for {_DEAD_S:.0f} s, so readings are missing.")
        if not entry or now_s - self._refreshed_s > _STANDS_S:
            return {}
        values = entry.values
        return {
            "core_mhz": plausible(values.get(AdlSensor.CLK_GFXCLK), MAX_MHZ),
            "mem_mhz": plausible(values.get(AdlSensor.CLK_MEMCLK), MAX_MHZ),
            "power_w": plausible(values.get(self._power), MAX_W),
            "temp_c": plausible(values.get(self._temperature), MAX_C),
            "busy_share": share(values.get(AdlSensor.INFO_ACTIVITY_GFX)),
        }

    def raw(self, whole: bool) -> dict[str, Any]:
        entry = self._log.entry()
        return {ADL: entry and entry._asdict()}


class AdlSource:
    # Tests can pass `library` to replace the driver's, and `clock_s` to replace the monotonic clock.
    def __init__(
        self, warn: Warn, library: ctypes.CDLL | None = None, clock_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._warn, self._clock_s = warn, clock_s
        with contextlib.ExitStack() as opened:
            try:
                if not (library := library or adl.load()):
                    raise UnavailableError
                self._adl = Adl(library)
                opened.callback(_quietly, self._adl.close)
                cards = group_by(attrgetter("address"), self._adl.adapters())
            except AdlError as error:
                raise UnavailableError(f"AMD's display library does not start: {error}") from None
            if not cards:
                raise UnavailableError
            self.devices: Sequence[Device] = [self._device(cards[address], opened) for address in sorted(cards)]
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def _log(self, adapters: Sequence[Adapter]) -> SensorLog:
        """Return the sensor log of the first adapter that has one. Not all of a card's adapters do."""
        for adapter in adapters[:-1]:
            with contextlib.suppress(AdlError):
                return SensorLog(self._adl, adapter.number, _REFRESH_MS)
        return SensorLog(self._adl, adapters[-1].number, _REFRESH_MS)

    def _device(self, adapters: Sequence[Adapter], opened: contextlib.ExitStack) -> Device:
        _, address, name = adapters[0]
        read: Callable[[], Reading]
        try:
            log = self._log(adapters)
        except AdlError as error:  # list the card anyway, or another card would appear to be the only one
            read, raw, remarks = dict, None, [f"No sensor can be read, because {error}. Update the driver."]
        else:
            opened.callback(_quietly, log.close)
            card = _Radeon(log, lambda message: self._warn(f"{address}: {message}"), self._clock_s)
            read, raw, remarks = card.read, card.raw, [*card.remarks, _UNREAD]
        probes = [Probe("sensors", _PERIOD_S, read)]
        return Device(address, name or "AMD GPU", self._adl.driver(), ADL, address, probes, remarks, raw, vendor="amd")


def _quietly(close: Callable[[], None]) -> None:
    with contextlib.suppress(AdlError):  # closing fails after a driver reset, for example
        close()
