"""dcgmi dmon, whose columns are the short names of the fields that were asked for."""

import re

from gemmscope.external.monitors.layouts import column_format
from gemmscope.external.monitors.log import Reading, Row
from gemmscope.telemetry import nvidia_reasons

_SENSORS = {"smclk", "mmclk", "tmptr", "power", "powinst", "totec", "gputl", "dvcctr", "gract", "smact"}
_ENTITY = re.compile(r"\s*GPU\s+(?=\d+\s+(?!LINK))", re.IGNORECASE)  # MIG instances and links are other entities


def _is_header(names: list[str]) -> bool:
    return names[:1] == ["entity"] and bool(_SENSORS & set(names))


def _cells(line: str) -> list[str]:
    if not (entity := _ENTITY.match(line)):
        return []
    # Columns are two spaces apart, and a GPU's name holds single ones.
    rest = line[entity.end() :].strip()
    cells = re.split(r"\s{2,}|\t", rest) if "  " in rest else rest.split()
    return ["N/A" if re.fullmatch(r"[\d.]*\.\.\.", cell) else cell for cell in cells]  # ... marks a truncated value


def _limiters(row: Row) -> tuple[str, ...] | None:
    if (mask := row.text("dvcctr")) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,19}", mask):
        raise ValueError(f"column dvcctr: {mask!r} is not a mask of reasons, such as 4")
    return nvidia_reasons.limiters(int(mask))


def _reading(row: Row) -> Reading:
    # POWER is the instant value on some cards and a mean over 1 s on others.
    instant, either = row.number("w", "powinst"), row.number("w", "power")
    energy_mj, busy_share = row.number("j", "totec"), row.share("gputl")
    active_share = row.number("percent", "gract")  # a ratio from 0 to 1, read as "percent" only for the range check
    return {
        "device": row.address("pcbid") or row.index("entity"),
        "name": row.text("dvnam"),
        "core_mhz": row.number("mhz", "smclk"),
        "mem_mhz": row.number("mhz", "mmclk"),
        "power_w": instant or either,
        "power_avg_w": instant and either,
        "power_limit_w": row.number("w", "eplmt", "pmlmt"),
        "energy_j": energy_mj and energy_mj / 1e3,
        "temp_c": row.number("c", "tmptr"),
        "limiters": _limiters(row),
        "busy_share": min(active_share, 1) if busy_share is None and active_share is not None else busy_share,
    }


FORMATS = [column_format("dcgmi-dmon", _is_header, _reading, _cells)]
