"""A card's raw readings, from which a test can rebuild its folder. They identify no card, host or user."""

import contextlib
import re
from typing import Any

from gemmscope.telemetry.amd import table
from gemmscope.telemetry.amd.card import Card
from gemmscope.telemetry.amd.library import LibraryError, Smi
from gemmscope.telemetry.source import read_int, read_text

# Only the files listed here are saved. The PCI files can be read without waking the card.
_PCI_FILES = ("vendor", "device", "revision", "power/runtime_status")
_SENSOR_FILES = (
    "product_name",
    "current_compute_partition",
    "current_memory_partition",
    "gpu_busy_percent",
    "power_dpm_force_performance_level",
    "pp_dpm_*",
    "hwmon/hwmon*/name",
    *(f"hwmon/hwmon*/{kind}[0-9]*_*" for kind in ("freq", "power", "temp", "energy", "in")),
)
# These are saved when the metrics table cannot be decoded.
_HWMON_READINGS = ("gpu_busy_percent", "hwmon/hwmon*/[fpt]*_input", "hwmon/hwmon*/power1_average")
_IDENTIFYING = re.compile(r"serial|uid|unique", re.IGNORECASE)


def _sensor_files(data: bytes, whole: bool) -> tuple[str, ...]:
    if whole:
        return _SENSOR_FILES
    try:
        table.decode(data)
    except table.TableError:
        return _HWMON_READINGS
    return ()


def raw_readings(card: Card, smi: Smi | None, whole: bool) -> dict[str, Any]:
    asleep, data = card.asleep(), card.first_table()
    files = {
        str(path.relative_to(card.folder)): text
        for pattern in _PCI_FILES + (() if asleep else _sensor_files(data, whole))
        for path in sorted(card.folder.glob(pattern))
        if (text := read_text(path)) is not None
    }
    library: dict[str, Any] | None = None
    if smi and whole:
        library = {"version": smi.version, "metrics": None}
        with contextlib.suppress(LibraryError):
            fields = {} if asleep else smi.fields(card.address)
            library["metrics"] = {name: value for name, value in fields.items() if not _IDENTIFYING.search(name)}
    return {"files": files, "gpu_metrics": _anonymous(card, data).hex() if data else None, "amdsmi": library}


def _anonymous(card: Card, data: bytes) -> bytes:
    # No known table holds the card's identity, but the tables most worth sending to us are the unknown ones.
    data = table.declared_part(data)
    secrets = [(read_text(card.folder / name) or "").encode() for name in ("serial_number", "unique_id")]
    if unique_id := read_int(card.folder / "unique_id", 16):
        halves = [(unique_id >> shift & 0xFFFFFFFF).to_bytes(4, "little") for shift in (0, 32)]
        secrets += [spelling for half in halves if any(half) for spelling in (half, half[::-1])]
    for secret in secrets:
        if len(secret) >= 4:
            data = data.replace(secret, b"\xff" * len(secret))
    return data
