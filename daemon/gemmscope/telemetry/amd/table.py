"""Decodes the driver's `gpu_metrics` file, versions 1.3 to 1.9."""

import struct
from typing import Any

from gemmscope.telemetry.amd.metrics import RESIDENCIES, Metrics

Version = tuple[int, int]
_Layout = dict[str, tuple[int, str]]  # field: offset, struct format

_HEADER = struct.Struct("<HBB")


class TableError(Exception):
    """A table cannot be decoded. The message is the same for every table with the same fault."""


def _instinct(energy: int, clocks: int, residencies: int | None = None) -> _Layout:
    layout = {
        "temperature_hotspot": (4, "H"),
        "current_socket_power": (10, "H"),
        "average_gfx_activity": (12, "H"),
        "energy_accumulator": (energy, "Q"),
        "current_gfxclks": (clocks, "8H"),
        "current_uclk": (clocks + 40, "H"),
    }
    if residencies is not None:
        layout |= {name: (residencies + 4 * index, "I") for index, name in enumerate(RESIDENCIES)}
    return layout


_SINGLE_DIE: _Layout = {
    "temperature_hotspot": (6, "H"),
    "average_gfx_activity": (16, "H"),
    "average_socket_power": (22, "H"),
    "energy_accumulator": (24, "Q"),
    "current_gfxclk": (54, "H"),
    "current_uclk": (58, "H"),
    "indep_throttle_status": (112, "Q"),
}
# Size and layout. The `throttle_status` of 1.4 and 1.5 is left out: the driver always writes 0 there.
_FIXED: dict[Version, tuple[int, _Layout]] = {
    (1, 3): (120, _SINGLE_DIE),
    (1, 4): (288, _instinct(energy=24, clocks=240)),
    (1, 5): (360, _instinct(energy=88, clocks=312)),
    (1, 6): (1664, _instinct(energy=16, clocks=264, residencies=32)),
    (1, 7): (2208, _instinct(energy=24, clocks=296, residencies=40)),
    (1, 8): (3872, _instinct(energy=24, clocks=296, residencies=40)),
}
_TAGGED: Version = (1, 9)
_TAG_TYPES = "BbHhIiQq"
_COUNT, _MHZ, _CELSIUS, _WATTS, _PERCENT = 0, 1, 2, 3, 10
# Keyed by id and unit, so that an entry whose unit has changed is ignored.
_TAG_NAMES = {
    (0, _CELSIUS): "temperature_hotspot",
    (3, _WATTS): "current_socket_power",
    (4, _PERCENT): "average_gfx_activity",
    (7, _COUNT): "energy_accumulator",
    **{(entry_id, _COUNT): name for entry_id, name in enumerate(RESIDENCIES, start=9)},
    (33, _MHZ): "current_gfxclks",
    (37, _MHZ): "current_uclk",
}


def version_of(data: bytes) -> Version | None:
    return (data[2], data[3]) if len(data) >= _HEADER.size else None


def is_apu(version: Version | None) -> bool:
    return version is not None and version[0] in (2, 3)


def declared_part(data: bytes) -> bytes:
    # A copy of the file can be padded to a page.
    return data[: max(_HEADER.size, int.from_bytes(data[:2], "little"))]


def decode(data: bytes) -> Metrics:
    if not data:
        raise TableError("is empty")
    if (version := version_of(data)) is None:
        raise TableError("is cut short")
    if version == (0xFF, 0xFF):
        raise TableError("holds no values")
    if version != _TAGGED and version not in _FIXED:
        raise TableError(f"has version {version[0]}.{version[1]}, which gemmscope does not know")
    size = _HEADER.unpack_from(data)[0]
    if len(data) < size:
        raise TableError("is cut short")
    metrics = Metrics.from_fields(_tagged(data[:size]) if version == _TAGGED else _fixed(data[:size], version))
    if metrics.blank:
        raise TableError("holds no values")
    return metrics


def _fixed(data: bytes, version: Version) -> dict[str, Any]:
    size, layout = _FIXED[version]
    if len(data) != size:  # a driver that changed the layout and kept the version
        raise TableError(f"does not have the size of version {version[0]}.{version[1]}")
    return {name: _unpack(code, data, offset) for name, (offset, code) in layout.items()}


def _tagged(data: bytes) -> dict[str, Any]:
    # After the header come a count and that many entries, unpadded. Each is a 64-bit tag and its values.
    fields, offset = {}, _HEADER.size + 4
    try:
        for _ in range(_unpack("I", data, _HEADER.size)):
            tag = _unpack("Q", data, offset)
            code = f"{tag & 0x3FF}{_TAG_TYPES[tag >> 20 & 0xF]}"
            values = _unpack(code, data, offset + 8)
            offset += 8 + struct.calcsize("<" + code)
            if name := _TAG_NAMES.get((tag >> 10 & 0x3FF, tag >> 24 & 0xFF)):
                fields[name] = values
    except (struct.error, IndexError):
        raise TableError("has entries that do not fit it") from None
    return fields


def _unpack(code: str, data: bytes, offset: int) -> Any:
    values = struct.unpack_from("<" + code, data, offset)
    return values[0] if len(values) == 1 else values
