"""The readings of one metrics table, from sysfs or amdsmi, with unset and implausible values removed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

# All ones means "not set". amdsmi widens 32-bit counters and lets that value through.
_UNSET_COUNTERS = (2**32 - 1, 2**64 - 1)
RESIDENCIES = (  # in the tables' order
    "accumulation_counter",
    "prochot_residency_acc",
    "ppt_residency_acc",
    "socket_thm_residency_acc",
    "vr_thm_residency_acc",
    "hbm_thm_residency_acc",
)
MAX_MHZ, MAX_W, MAX_C = 10_000, 5_000, 200


def plausible(value: object, ceiling: float) -> float | None:
    # No running chip has a clock, power or temperature of 0, and every sentinel lies above the ceiling.
    return float(value) if isinstance(value, int | float) and 0 < value < ceiling else None


def share(percent: object) -> float | None:
    return percent / 100 if isinstance(percent, int) and 0 <= percent <= 100 else None


def _counter(value: object) -> int | None:
    # Reject bools: amdsmi turns the limiter mask into one, which does not say which limiter is active.
    return value if type(value) is int and value >= 0 and value not in _UNSET_COUNTERS else None


class Residency(NamedTuple):
    """The firmware's control steps since it started: all of them, and those in which a limit held the clock."""

    steps: int
    power: int | None
    thermal: tuple[int | None, ...]


@dataclass(frozen=True)
class Metrics:
    core_mhz: tuple[float, ...] = ()  # one for each chiplet
    mem_mhz: float | None = None
    power_w: float | None = None
    power_avg_w: float | None = None
    temp_c: float | None = None
    busy_share: float | None = None
    energy_ticks: int | None = None
    limiter_bits: int | None = None
    residency: Residency | None = None

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        # Fields have amdsmi's names, and the table's units: MHz, W, °C and %.
        chiplets = _clocks_mhz(fields.get("current_gfxclks")) or _clocks_mhz(fields.get("current_gfxclk"))
        steps, prochot, power, *thermal = (_counter(fields.get(name)) for name in RESIDENCIES)
        return cls(
            core_mhz=chiplets,
            mem_mhz=min(_clocks_mhz(fields.get("current_uclk")), default=None),  # some chips have one for each die
            power_w=plausible(fields.get("current_socket_power"), MAX_W),
            power_avg_w=plausible(fields.get("average_socket_power"), MAX_W),
            temp_c=plausible(fields.get("temperature_hotspot"), MAX_C),
            busy_share=share(fields.get("average_gfx_activity")),  # APU tables (unused) may count in 0.01%
            energy_ticks=_counter(fields.get("energy_accumulator")) or None,
            limiter_bits=_counter(fields.get("indep_throttle_status")),
            residency=None if steps is None else Residency(steps, power, (prochot, *thermal)),
        )

    @property
    def blank(self) -> bool:
        return not (self.core_mhz or self.mem_mhz or self.power_w or self.power_avg_w or self.temp_c)

    @property
    def present(self) -> set[str]:
        return {name for name, value in vars(self).items() if value not in (None, ())}


def _clocks_mhz(values: object) -> tuple[float, ...]:
    listed = values if isinstance(values, list | tuple) else [values]
    return tuple(mhz for value in listed if (mhz := plausible(value, MAX_MHZ)))
