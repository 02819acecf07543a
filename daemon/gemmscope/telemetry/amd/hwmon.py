"""A card's hwmon files. They give every GPU's power cap, and all sensors of a GPU with no usable metrics table."""

from pathlib import Path

from gemmscope.telemetry.amd.card import Card
from gemmscope.telemetry.amd.metrics import MAX_C, MAX_MHZ, MAX_W, Metrics, plausible, share
from gemmscope.telemetry.source import read_int, read_text


class Hwmon:
    # Create and read this only while the card is awake.
    def __init__(self, card: Card) -> None:
        self._busy = card.folder / "gpu_busy_percent"
        self._folder: Path | None = min(card.folder.glob("hwmon/hwmon*"), default=None)
        labels = self._folder.glob("temp*_label") if self._folder else ()
        hotspots = [path.name.removesuffix("_label") for path in labels if read_text(path) == "junction"]
        self._hotspot = min(hotspots, default=None)

    def cap_w(self) -> float | None:
        return self._value("power1_cap", 1e6, MAX_W)

    def default_cap_w(self) -> float | None:
        return self._value("power1_cap_default", 1e6, MAX_W)

    def hotspot_limit_c(self) -> float | None:
        return self._value(f"{self._hotspot}_crit", 1e3, MAX_C) if self._hotspot else None

    def metrics(self) -> Metrics:
        core_mhz = self._value("freq1_input", 1e6, MAX_MHZ)
        return Metrics(
            core_mhz=(core_mhz,) if core_mhz else (),
            mem_mhz=self._value("freq2_input", 1e6, MAX_MHZ),
            power_w=self._value("power1_input", 1e6, MAX_W),
            power_avg_w=self._value("power1_average", 1e6, MAX_W),
            temp_c=self._value(f"{self._hotspot or 'temp1'}_input", 1e3, MAX_C),
            busy_share=share(read_int(self._busy)),
        )

    def _value(self, name: str, per_unit: float, ceiling: float) -> float | None:
        number = read_int(self._folder / name) if self._folder else None
        # All ones in 32 bits would pass for 4295 MHz or 4295 W.
        return None if number is None or number == 2**32 - 1 else plausible(number / per_unit, ceiling)
