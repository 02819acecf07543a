"""Per-minute sums of the background samples, so that a week can be plotted without reading the samples."""

import math
import sqlite3
from collections.abc import Iterator, Sequence

from gemmscope.analysis.measure.workload import Range, SampleSums
from gemmscope.model.recording import Sample, group_by

MINUTE_NS = 60 * 10**9
_SUMMED = ("core_mhz", "power_w", "power_limit_w", "temp_c")
TABLE = """
CREATE TABLE minutes (
    minute INTEGER NOT NULL, device TEXT NOT NULL,
    core_mhz_low REAL, core_mhz_high REAL, core_mhz_total REAL, core_mhz_readings INTEGER,
    power_w_low REAL, power_w_high REAL, power_w_total REAL, power_w_readings INTEGER,
    power_limit_w_low REAL, power_limit_w_high REAL, power_limit_w_total REAL, power_limit_w_readings INTEGER,
    temp_c_low REAL, temp_c_high REAL, temp_c_total REAL, temp_c_readings INTEGER,
    PRIMARY KEY (minute, device)
) WITHOUT ROWID;
"""
_MERGE = """
    {0}_low = coalesce(min({0}_low, excluded.{0}_low), {0}_low, excluded.{0}_low),
    {0}_high = coalesce(max({0}_high, excluded.{0}_high), {0}_high, excluded.{0}_high),
    {0}_total = {0}_total + excluded.{0}_total, {0}_readings = {0}_readings + excluded.{0}_readings
"""
ADD = (
    f"INSERT INTO minutes VALUES (?, ?{', ?, ?, ?, ?' * len(_SUMMED)})"
    f" ON CONFLICT DO UPDATE SET {','.join(map(_MERGE.format, _SUMMED))}"
)
_SUMS = ", ".join(map("min({0}_low), max({0}_high), total({0}_total), total({0}_readings)".format, _SUMMED))
_UNREAD = (None, None, 0, 0)

Row = tuple[object, ...]


def rows(samples: Sequence[Sample]) -> Iterator[Row]:
    """Yield the parameters of the `ADD` statement for one device's samples, one row for each minute."""
    for minute, own in group_by(lambda sample: sample.t_ns // MINUTE_NS, samples).items():
        ranges = SampleSums.of(own, None).ranges
        yield minute, own[0].device or "", *(value for name in _SUMMED for value in ranges.get(name, _UNREAD))


def _is_sound(values: Sequence[object]) -> bool:
    return all(isinstance(x, float) and math.isfinite(x) for x in values) and bool(values[-1])


def summed(database: sqlite3.Connection, first: int, count: int) -> dict[str, dict[str, Range]]:
    """Return each device's readings over `count` minutes from minute `first`, by column."""
    query = f"SELECT device, {_SUMS} FROM minutes WHERE minute >= ? AND minute < ? GROUP BY device"
    return {
        str(device): {
            name: Range(*values)
            for place, name in enumerate(_SUMMED)
            if _is_sound(values := sums[4 * place : 4 * place + 4])
        }
        for device, *sums in database.execute(query, (first, first + count)).fetchall()
    }
