"""nvidia-smi --query-gpu=... --format=csv, with or without units."""

import re

from gemmscope.external.monitors.layouts import csv_format
from gemmscope.external.monitors.log import Reading, Row, limiters
from gemmscope.telemetry import nvidia_reasons

_SENSOR = re.compile(r"power_draw(_instant|_average)?|clocks_(current_)?(sm|gr|graphics)|(utilization|temperature)_gpu")
_FLAGS = {
    "power": ("sw_power_cap",),
    "thermal": ("sw_thermal_slowdown", "hw_thermal_slowdown"),
    "clock_setting": ("applications_clocks_setting",),
    "hardware": ("hw_slowdown", "hw_power_brake_slowdown"),
}
_STATES = {"active": True, "not active": False}


def _is_header(names: list[str]) -> bool:
    # Skip an echo of the command.
    return any(map(_SENSOR.fullmatch, names)) and not any("query_gpu" in name for name in names)


def _reason(row: Row, name: str) -> str | None:
    return row.text(f"clocks_event_reasons_{name}", f"clocks_throttle_reasons_{name}")  # renamed in driver 535


def _flag(row: Row, names: tuple[str, ...]) -> bool | None:
    cells = [cell.lower() for name in names if (cell := _reason(row, name))]
    if odd := [cell for cell in cells if cell not in _STATES]:
        raise ValueError(f"{odd[0]!r} is neither Active nor Not Active")
    return any(_STATES[cell] for cell in cells) if cells else None


def _limiters(row: Row) -> tuple[str, ...] | None:
    if (mask := _reason(row, "active")) is None:
        return limiters(**{limiter: _flag(row, names) for limiter, names in _FLAGS.items()})
    if not re.fullmatch(r"0x[0-9a-f]{16}", mask.lower()):
        raise ValueError(f"{mask!r} is not a mask of reasons, such as 0x0000000000000004")
    return nvidia_reasons.limiters(int(mask, 16))


def _reading(row: Row) -> Reading:
    uuid = row.text("uuid")
    # power.draw is the instant value on some cards and a mean over 1 s on others.
    instant, either = row.number("w", "power_draw_instant"), row.number("w", "power_draw")
    average = row.number("w", "power_draw_average") or (either if instant else None)
    return {
        "device": row.address("pci_bus_id") or row.index("index") or (uuid and uuid.lower()[:12]),
        "name": row.text("name"),
        "default_power_limit_w": row.number("w", "power_default_limit"),
        "max_core_mhz": row.number("mhz", "clocks_max_sm", "clocks_max_graphics", "clocks_max_gr"),
        "partition": "MIG" if row.text("mig_mode_current") == "Enabled" else None,
        "core_mhz": row.number("mhz", "clocks_current_sm", "clocks_sm", "clocks_current_graphics", "clocks_gr"),
        "mem_mhz": row.number("mhz", "clocks_current_memory", "clocks_mem"),
        "power_w": instant or either or average,
        "power_avg_w": average,
        "power_limit_w": row.number("w", "enforced_power_limit", "power_limit"),
        "temp_c": row.number("c", "temperature_gpu"),
        "limiters": _limiters(row),
        "busy_share": row.share("utilization_gpu"),
    }


FORMATS = [csv_format("nvidia-smi-query", _is_header, _reading)]
