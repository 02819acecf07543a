"""amd-smi metric and monitor, as text, CSV or JSON. Columns have the names of the CSV form, from ROCm 6.0 on."""

import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from gemmscope.external.monitors.layouts import column_format, csv_format, has_json_key, json_objects, name_of
from gemmscope.external.monitors.log import Cells, LogFormat, LogText, Reading, Row, Rows, is_active, limiters
from gemmscope.formats.numbers import split_unit

_METRIC = "gfx_activity|gfx_usage|socket_power|current_power|gfx_0|gfx_0_clk|cur_clk|hotspot|ppt_accumulated"
_MONITOR = "power_usage|hotspot_temperature|gfx_clk|gfx_clock|pviol"
_CHIPLETS = [f"gfx_{number}_clk" for number in range(8)]
_THERMAL = {"socket_thermal": "tviol", "prochot": "phot_tviol", "vr_thermal": "vr_tviol", "hbm_thermal": "hbm_tviol"}
_GPU = re.compile(r"\s*GPU:\s*\d+\s*", re.IGNORECASE)
_SECTION = re.compile(r"\s*(USAGE|POWER|CLOCK|TEMPERATURE|THROTTLE):", re.IGNORECASE)
_ENTRY = re.compile(r"\s*([A-Za-z]\w*):(.*)")
_MONITOR_SENSORS = {"gfx_clk", "gfx_clock", "gpu_t", "gpu_temp", "pwr_cap", "pviol"}


def _flat_name(section: str, key: str) -> str:
    return f"{section}_{key}" if key in ("clk", "cur_clk") and section != "gfx" else key


def _violation(row: Row, kind: str, in_monitor: str) -> float | None:
    return row.share(f"{kind}_violation_activity", f"{kind}_violation_percent", in_monitor)


def _reading(row: Row) -> Reading:
    # THROTTLE_STATUS is left out: it names no limiter, and is stuck one way or the other on several cards.
    chiplets = [mhz for name in _CHIPLETS if (mhz := row.number("mhz", name))]
    power = _violation(row, "ppt", "pviol")
    thermal = max((x for names in _THERMAL.items() if (x := _violation(row, *names)) is not None), default=None)
    return {
        "device": row.index("gpu"),
        "core_mhz": statistics.fmean(chiplets) if chiplets else row.number("mhz", "gfx_clk", "gfx_clock", "cur_clk"),
        "core_min_mhz": min(chiplets) if len(chiplets) > 1 else None,
        "max_core_mhz": row.number("mhz", "gfx_0_max_clk") if len(chiplets) > 1 else None,  # Radeons exceed theirs
        "mem_mhz": row.number("mhz", "mem_0_clk", "mem_clock", "mem_cur_clk"),
        "power_w": row.number("w", "socket_power", "current_power", "power_usage", "power"),
        "power_limit_w": row.number("w", "max_power", "pwr_cap", "power_limit"),
        "energy_j": row.number("j", "total_energy_consumption"),
        "temp_c": row.number("c", "hotspot", "hotspot_temperature", "gpu_t", "gpu_temp", "edge"),
        "limiters": limiters(power=is_active(power), thermal=is_active(thermal)),
        "power_limited_share": power,
        "thermal_limited_share": thermal,
        "busy_share": row.share("gfx_activity", "gfx_usage", "gfx", "gfx_util"),
    }


def _flattened(section: str, content: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for title, value in content.items():
        key = name_of(title)
        if isinstance(value, dict) and "value" not in value:
            yield from _flattened(key, value)
        elif isinstance(text := value["value"] if isinstance(value, dict) else value, str):
            yield _flat_name(section, key), f"{text} {value.get('unit', '')}".strip() if text is not value else text


def _json_rows(source: LogText) -> Rows:
    for line, content in json_objects(source):
        records = content.get("gpu_data", [content])
        for record in records if isinstance(records, list) else []:
            if isinstance(record, dict) and "gpu" in record:
                yield line, dict(_flattened("", {"timestamp": content.get("timestamp")} | record))


def _is_metric_text(head: Sequence[str]) -> bool:
    return any(map(_GPU.fullmatch, head)) and any(map(_SECTION.match, head))


def _is_cut(last: Cells, before: Cells, within_a_line: bool) -> bool:
    units = [split_unit([*cells.values()][-1])[1] for cells in (last, before)]
    return len(last) < len(before) or (within_a_line and units[0] != units[1])


def _metric_text_rows(source: LogText) -> Rows:
    blocks: list[tuple[int, Cells]] = []
    section = ""
    for line, text in enumerate(source.lines, 1):
        if _GPU.fullmatch(text):
            blocks.append((line, {}))
        if blocks and (entry := _ENTRY.fullmatch(text)):
            key, value = name_of(entry[1]), entry[2].strip()
            section = section if value else key
            blocks[-1][1].setdefault(_flat_name(section, key), value)
    # Drop a truncated last block, which could give the mean clock of only some chiplets.
    earlier = [cells for _, cells in blocks[:-1] if cells["gpu"] == blocks[-1][1]["gpu"]]
    if earlier and _is_cut(blocks[-1][1], earlier[-1], bool(source.lines[-1])):
        source.warn(f"{source.path}: the last reading is cut short, and was left out.")
        blocks.pop()
    return blocks


def _is_monitor_header(names: list[str]) -> bool:
    return "gpu" in names[:2] and (bool(_MONITOR_SENSORS & set(names)) or names[-2:] == ["gpu", "power"])


def _formats(name: str, sensors: str) -> list[LogFormat]:
    def is_header(names: list[str]) -> bool:
        return "gpu" in names and any(re.fullmatch(sensors, name) for name in names)

    return [csv_format(name, is_header, _reading), LogFormat(name, has_json_key(sensors), _json_rows, _reading)]


FORMATS = [
    *_formats("amd-smi-metric", _METRIC),
    *_formats("amd-smi-monitor", _MONITOR),
    LogFormat("amd-smi-metric", _is_metric_text, _metric_text_rows, _reading),
    column_format("amd-smi-monitor", _is_monitor_header, _reading),
]
