"""nvidia-smi dmon, with or without its columns for date and time."""

from gemmscope.external.monitors.layouts import column_format, csv_format
from gemmscope.external.monitors.log import TIMESTAMP, Reading, Row, is_active, limiters

_PAIRS = ({"pwr", "gtemp"}, {"pwr", "temp"}, {"sm", "enc"}, {"mclk", "pclk"})  # dmon prints each pair together


def _is_header(names: list[str]) -> bool:
    is_other = "pid" in names or "sclk" in names  # pmon, or rocm-smi
    return "gpu" in names and not is_other and any(pair <= set(names) for pair in _PAIRS)


def _reading(row: Row) -> Reading | None:
    if row.cells["gpu"].lstrip("# ").lower() == "idx":  # the row of units
        return None
    power, thermal = row.share("pviol"), row.share("tviol")  # tviol is 0 or 1
    return {
        TIMESTAMP: row.text("time") and f"{row.cells.get('date', '')} {row.cells['time']}",
        "device": row.index("gpu"),
        "core_mhz": row.number("mhz", "pclk"),
        "mem_mhz": row.number("mhz", "mclk"),
        "power_w": row.number("w", "pwr"),
        "temp_c": row.number("c", "gtemp", "temp"),
        "limiters": limiters(power=is_active(power), thermal=None if thermal is None else thermal > 0),
        "power_limited_share": power,
        "busy_share": row.share("sm"),
    }


FORMATS = [layout("nvidia-smi-dmon", _is_header, _reading) for layout in (csv_format, column_format)]
