"""Each GPU's clock, power and temperature over the last hour, day or week. No NumPy: the resident service draws it."""

import time
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from gemmscope.analysis.measure.workload import Range
from gemmscope.model.episode import Episode
from gemmscope.report.html import plot
from gemmscope.report.html.plot import Panel, Scale, Stroke

_QUARTER_S = 900  # every time zone is off by whole quarters of an hour
# column: title, class, and whether its scale starts at zero
_PANELS = {
    "core_mhz": ("Clock, MHz", "c4", True),
    "power_w": ("Power, W", "c0", True),
    "temp_c": ("Temperature, °C", "c3", False),
}
_LIMIT = "power_limit_w"


@dataclass(frozen=True)
class Period:
    minutes: int
    step_minutes: int
    tick_minutes: int
    tick_format: str


PERIODS = {
    "hour": Period(60, 1, 15, "%H:%M"),
    "day": Period(1440, 10, 360, "%H:%M"),
    "week": Period(10080, 60, 1440, "%a"),
}


class Charts:
    """All GPUs share their scales, so that the odd one stands out."""

    def __init__(self, period: Period, now_s: float) -> None:
        self.period, step = period, period.step_minutes
        end = (int(now_s) // 60 // step + 1) * step
        self.first_minutes = range(end - period.minutes, end, step)
        self.across = Scale(60 * (end - period.minutes), 60 * end)
        self._read: dict[tuple[str, str], array[float]] = {}  # step, low, mean and high, again and again

    def add(self, first_minute: int, sums: Mapping[str, Mapping[str, Range]]) -> None:
        """Take the next step's sums, by device and column."""
        step = self.first_minutes.index(first_minute)
        for device, ranges in sums.items():
            for column, x in ranges.items():
                self._read.setdefault((device, column), array("d")).extend((step, x.low, x.total / x.readings, x.high))

    @property
    def devices(self) -> set[str]:
        return {device for device, _ in self._read}

    @cached_property
    def ticks(self) -> list[tuple[float, str]]:
        low_s, high_s = int(self.across.low), int(self.across.high)
        moments = ((t_s, time.localtime(t_s)) for t_s in range(-low_s % _QUARTER_S + low_s, high_s, _QUARTER_S))
        return [
            (self.across.percent(t_s), time.strftime(self.period.tick_format, local))
            for t_s, local in moments
            if (60 * local.tm_hour + local.tm_min) % self.period.tick_minutes == 0
        ]

    def backdrop(self, abnormal: Sequence[Episode]) -> list[Stroke]:
        spans = sorted((max(x.start_ns / 1e9, self.across.low), x.end_ns / 1e9) for x in abnormal)
        uprights = "".join(f"M{round(plot.SIDE * at / 100)} 0V{plot.SIDE}" for at, _ in self.ticks)
        return [Stroke(uprights, "line edge"), *([Stroke(plot.bands(spans, self.across), "abnormal")] if spans else [])]

    def _scale(self, columns: Sequence[str], from_zero: bool) -> Scale:
        every = [numbers for (_, column), numbers in self._read.items() if column in columns]
        low, high = min(min(x[1::4]) for x in every), max(max(x[3::4]) for x in every)
        return Scale(0, 1.06 * high) if from_zero and high > 0 else Scale.spanning(low, high, 0.3)

    def _strokes(self, device: str, column: str, up: Scale) -> tuple[str, str]:
        """Return the paths of the means, and of the area from lowest to highest. A step without readings is a gap."""
        steps = Scale(0, len(self.first_minutes))
        numbers, means, areas = self._read[device, column], [], []
        rows = zip(*(numbers[place::4] for place in range(4)), strict=True)
        for part, run in groupby(enumerate(rows), lambda x: int(x[1][0]) - x[0]):
            points = [(steps.unit(step + 0.5), *map(up.unit, values)) for _, (step, *values) in run]
            if len(points) == 1:  # too short to see, unless drawn across its step
                x, *values = points[0]
                points = [(x + side * steps.unit(0.5), *values) for side in (-1, 1)]
            means += [(x, mean, part) for x, _, mean, _ in points]
            areas += [(x, low, part) for x, low, _, _ in points] + [(x, high, part) for x, _, _, high in points[::-1]]
        return plot.path(means), plot.path(areas)

    def panels(self, device: str) -> Iterator[Panel]:
        """Yield all three, so that they line up. One without readings has no marks."""
        for column, (title, hue, from_zero) in _PANELS.items():
            if (device, column) not in self._read:
                yield Panel(title, [], [], [])
                continue
            up = self._scale([column, _LIMIT] if column == "power_w" else [column], from_zero)
            mean, area = self._strokes(device, column, up)
            marks, keys = [Stroke(area, f"spread {hue}"), Stroke(mean, f"line {hue}")], []
            if column == "power_w" and (device, _LIMIT) in self._read:
                marks.append(Stroke(self._strokes(device, _LIMIT, up)[0], "line limit"))
                keys.append(("limit", "limit"))
            yield Panel(title, keys, up.ticks(5), marks)
