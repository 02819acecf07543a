"""rocm-smi's table, its lines of text, --json and --csv: one snapshot, or those of a shell loop."""

import re
from collections.abc import Sequence

from gemmscope.external.monitors.layouts import column_format, csv_format, has_json_key, json_objects, name_of
from gemmscope.external.monitors.log import TIMESTAMP, Cells, LogFormat, LogText, Reading, Row, Rows
from gemmscope.external.timestamps import is_timestamp
from gemmscope.formats.text import ends_like

_CARD = r"card\d+"
_SENSOR = re.compile(r"temperature_sensor|sclk_clock|gpu_use|\w+_graphics_package_power")
_ENTRY = re.compile(r"\s*GPU\[(\d{1,4})\]\s*:([^:]*):(.*)", re.IGNORECASE)
_KEPT = re.compile(rf"{_SENSOR.pattern}|mclk_clock|pci_bus$|card_series|device_name")
_BANNER = "rocm system management interface"
_ROW = re.compile(r"\s*\d{1,4}\s.*(mhz|n/a|none|unsupported)", re.IGNORECASE)


def _is_header(names: list[str]) -> bool:
    return "device" in names and any(map(_SENSOR.match, names))


def _clock_mhz(row: Row, clock: str) -> float | None:
    # A clock is printed in brackets, alone or after its level.
    texts = " ".join(row.cells.get(f"{clock}_clock_{form}", "") for form in ("speed", "level"))
    if match := re.search(r"(?<![\d.,])\d[\d.,]*\s*mhz", texts, re.IGNORECASE):
        row.cells[clock] = match[0]
    return row.number("mhz", clock)


def _json_rows(source: LogText) -> Rows:
    for line, snapshot in json_objects(source):
        for card, content in snapshot.items():
            if re.fullmatch(_CARD, card) and isinstance(content, dict):
                entries = {TIMESTAMP: snapshot.get(TIMESTAMP), **content, "device": card}
                yield line, {name_of(x): y.strip() for x, y in entries.items() if isinstance(y, str)}


def _reading(row: Row) -> Reading | None:
    if not re.fullmatch(_CARD, card := row.cells["device"].lower()):  # with -a, a table about the system comes first
        return None
    average = row.number("w", "average_graphics_package_power_w")
    return {
        "device": row.address("pci_bus") or card,
        "name": row.text("card_series", "device_name"),
        "core_mhz": _clock_mhz(row, "sclk"),
        "mem_mhz": _clock_mhz(row, "mclk"),
        "power_w": row.number("w", "current_socket_graphics_package_power_w") or average,
        "power_avg_w": average,
        "power_limit_w": row.number("w", "max_graphics_package_power_w"),
        "temp_c": row.number("c", "temperature_sensor_junction_c", "temperature_sensor_edge_c"),
        "busy_share": row.share("gpu_use"),
    }


def _entry(text: str) -> tuple[str, str, str] | None:
    """Return the card, name and value of a line, or None if it has no field that we use."""
    if (entry := _ENTRY.fullmatch(text)) and _KEPT.match(name := name_of(entry[2])):
        return f"card{int(entry[1])}", name, entry[3].strip()
    return None


def _is_text(head: Sequence[str]) -> bool:
    return any(map(_entry, head))


def _text_rows(source: LogText) -> Rows:
    *ended, last = source.lines
    is_cut = bool(_entry(last)) and not (re.search(r"(\)|\.\d+)\s*$", last) or ends_like(last, ended[-200:]))
    blocks: list[tuple[int, Cells]] = []
    current: dict[str, tuple[int, Cells]] = {}  # by card, with the number of the call that last added to it
    calls = 0
    for line, text in enumerate(ended if is_cut else source.lines, 1):
        if entry := _entry(text):
            card, name, value = entry
            # One call may print a value twice, and a loop may make several calls for one reading.
            call, cells = current.get(card, (0, {}))
            if not cells or (name in cells and (not calls or calls > call)):
                cells = {"device": card}
                blocks.append((line, cells))
            current[card] = calls, cells
            cells.setdefault(name, value)
        elif _BANNER in text.lower():
            calls += 1
        elif len(text) < 40 and is_timestamp(text.strip()):
            current = {}
    # Drop a truncated last reading: it could give the edge temperature as the junction's, or lack the address.
    sizes = {cells["device"]: len(cells) for _, cells in reversed(blocks)}
    while blocks and len(blocks[-1][1]) < sizes[blocks[-1][1]["device"]]:
        blocks.pop()
        is_cut = True
    if is_cut:
        source.warn(f"{source.path}: the last reading is cut short, and was left out.")
    return [(line, cells) for line, cells in blocks if any(_SENSOR.match(name) or "clk" in name for name in cells)]


def _is_table_header(names: list[str]) -> bool:
    return names[:1] in (["gpu"], ["device"]) and {"sclk", "mclk", "perf"} <= set(names)


def _titles(line: str) -> list[str]:
    """Split the table's header into titles. Some have several words, and GPU% must be kept apart from GPU."""
    line = re.sub(r"\([^()]*\)", "", line.lower()).replace("[model : revision]", "model")
    return line.replace("clk od", "clk_od").replace("gpu%", "use").split()


def _table_cells(line: str) -> list[str]:
    # The IDs, the partitions and the model each have several words under one title, so join those.
    return re.sub(r",\s+| : ", ",", line).split() if _ROW.match(line) else []


def _table_reading(row: Row) -> Reading:
    index = row.index("device" if "device" in row.cells else "gpu")
    return {
        "device": index and index.replace("gpu", "card"),
        "core_mhz": row.number("mhz", "sclk"),
        "mem_mhz": row.number("mhz", "mclk"),
        "power_w": row.number("w", "power", "avgpwr"),
        "power_avg_w": row.number("w", "avgpwr"),
        "power_limit_w": row.number("w", "pwrcap"),
        "temp_c": row.number("c", "temp"),
        "busy_share": row.share("use"),
    }


FORMATS = [
    LogFormat("rocm-smi", has_json_key(_CARD), _json_rows, _reading),
    csv_format("rocm-smi", _is_header, _reading),
    column_format("rocm-smi", _is_table_header, _table_reading, _table_cells, _titles),
    LogFormat("rocm-smi", _is_text, _text_rows, _reading),
]
