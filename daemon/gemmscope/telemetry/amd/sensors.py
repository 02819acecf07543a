"""Turns one card's tables into readings."""

import math
import statistics
from collections.abc import Callable

from gemmscope.model.errors import Warn
from gemmscope.telemetry.amd import limiters, table
from gemmscope.telemetry.amd.card import MI200_CHIPS, Card
from gemmscope.telemetry.amd.energy import Energy
from gemmscope.telemetry.amd.hwmon import Hwmon
from gemmscope.telemetry.amd.library import LibraryError, Smi
from gemmscope.telemetry.amd.metrics import Metrics
from gemmscope.telemetry.source import Reading

_SETTINGS_PERIOD_S = 0.5
_AT_CAP = 0.98
AFTER_WAKE_S = 15.0  # for up to this long, a Radeon's firmware can report a clock that is stuck high
_IDLE_CHIPLET = 0.25  # of the fastest one's clock; an idle MI300X shows 132 MHz


class CardSensors:
    def __init__(self, card: Card, smi: Smi | None, warn: Warn, clock_s: Callable[[], float]) -> None:
        self._card, self._smi, self._warn, self._clock_s = card, smi, warn, clock_s
        self._faults: set[str] = set()
        self._has_table = False
        self._slept_s = -math.inf
        self._hwmon: Hwmon | None = None
        self._settings_s = -math.inf
        self._cap_w: float | None = None
        self._hotspot_limit_c: float | None = None
        self._partitioned = False
        self._energy: Energy | None = None
        self._window = limiters.ShareWindow()

    def read(self) -> Reading:
        # Read every field in one probe, so that no stale value remains once the card is suspended.
        if self._card.asleep():
            self._slept_s = self._clock_s()
            return {}
        hwmon = self._hwmon = self._hwmon or Hwmon(self._card)
        if self._clock_s() - self._settings_s >= _SETTINGS_PERIOD_S or self._cap_w is None:
            self._read_settings(hwmon)
        metrics = self._metrics(hwmon)
        now_s = self._clock_s()
        power_w = metrics.power_w or metrics.power_avg_w
        return {
            **self._clocks(metrics, now_s),
            "mem_mhz": metrics.mem_mhz,
            "power_w": power_w,
            "power_avg_w": metrics.power_avg_w,
            "power_limit_w": self._cap_w,
            "energy_j": self._energy_j(metrics, power_w, now_s),
            "temp_c": metrics.temp_c,
            "busy_share": metrics.busy_share,
            **self._limiters(metrics, power_w, now_s),
        }

    def _read_settings(self, hwmon: Hwmon) -> None:
        self._settings_s = self._clock_s()
        self._cap_w, self._hotspot_limit_c = hwmon.cap_w(), hwmon.hotspot_limit_c()
        self._partitioned = self._card.partition_mode() is not None

    def _metrics(self, hwmon: Hwmon) -> Metrics:
        refusal = None
        if self._smi:
            try:
                metrics, self._has_table = self._smi.metrics(self._card.address), True
                return metrics
            except LibraryError as error:
                refusal = error
        data, expected = b"", False
        try:
            data = self._card.table()
            metrics, self._has_table = table.decode(data), True
            if refusal:
                self._fault("amdsmi", f"{refusal}. Reading gpu_metrics directly.")
            return metrics
        except table.TableError as error:
            fault, expected = str(error), table.is_apu(table.version_of(data))
        except OSError as error:
            if self._card.asleep():  # it was suspended after the check in `read`
                return Metrics()
            fault, expected = f"cannot be read ({error.strerror})", isinstance(error, FileNotFoundError)
        # hwmon's clock is another quantity (one chiplet, or an average), so it never fills a gap between tables.
        metrics = Metrics() if self._has_table else hwmon.metrics()
        if metrics.blank or not expected:
            outcome = "clocks, power and temperature are missing" if metrics.blank else "only hwmon is read"
            self._fault(fault, f"gpu_metrics {fault}; {outcome}.")
        return metrics

    def _fault(self, kind: str, message: str) -> None:
        if kind not in self._faults:
            self._faults.add(kind)
            self._warn(f"{self._card.address}: {message}")

    def _clocks(self, metrics: Metrics, now_s: float) -> Reading:
        if now_s - self._slept_s < AFTER_WAKE_S:
            self._fault("wake", f"the card has just woken, so its clock is left out for {AFTER_WAKE_S:.0f} s.")
            return {}
        clocks_mhz = metrics.core_mhz
        if self._partitioned and len(clocks_mhz) == 1:
            return {}  # hwmon reports only the first chiplet, and the job may be on another
        if self._partitioned:  # other partitions' idle chiplets would dilute any change in the job's clock
            clocks_mhz = tuple(mhz for mhz in clocks_mhz if mhz >= _IDLE_CHIPLET * max(clocks_mhz))
        return {
            "core_mhz": statistics.fmean(clocks_mhz) if clocks_mhz else None,
            "core_min_mhz": min(clocks_mhz) if len(metrics.core_mhz) > 1 else None,
        }

    def _energy_j(self, metrics: Metrics, power_w: float | None, now_s: float) -> float | None:
        if metrics.energy_ticks is None:
            return None
        # Only the tables of MI300 and its successors have the current power.
        documented = self._card.chip_id in MI200_CHIPS or metrics.power_w is not None
        self._energy = self._energy or Energy(documented)
        return self._energy.joules(metrics.energy_ticks, power_w, now_s)

    def _limiters(self, metrics: Metrics, power_w: float | None, now_s: float) -> Reading:
        if metrics.limiter_bits is not None:
            return {"limiters": limiters.from_bits(metrics.limiter_bits, metrics.temp_c, self._hotspot_limit_c)}
        if (residency := metrics.residency) is None:
            return {}
        shares = self._window.shares(residency, now_s)
        never_limited = not residency.power and not any(residency.thermal)
        if never_limited and power_w and self._cap_w and power_w >= _AT_CAP * self._cap_w:
            return {}  # the counters may be dead: the driver copies them even if this firmware does not update them
        return {
            "limiters": shares.limiters,
            "power_limited_share": shares.power,
            "thermal_limited_share": shares.thermal,
        }
