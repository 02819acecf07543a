"""Scales and SVG paths. Every plot is a square of SIDE units, which the page stretches.

The resident service draws with these too, so NumPy is imported only by what takes arrays.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gemmscope.analysis.measure.interval import Floats
    from gemmscope.report.html.series import Curve

SIDE = 2000
STEPS = 600  # across a plot; each keeps its lowest and its highest point
_DOT_UNITS = 10


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable["Floats"], least_share: float = 0.06) -> "Scale":
        import numpy as np

        every = np.concatenate(list(values))
        return cls.spanning(float(every.min()), float(every.max()), least_share)

    @classmethod
    def spanning(cls, low: float, high: float, least_share: float) -> "Scale":
        """Return a scale no narrower than that share of the values' size, or noise would look like a swing."""
        middle = (low + high) / 2
        half = max(0.56 * (high - low), abs(middle) * least_share / 2) or 1.0
        return cls(middle - half, middle + half)

    def percent(self, value: float) -> float:
        return round(min(100.0, max(0.0, 100 * (value - self.low) / (self.high - self.low))), 2)

    def unit(self, value: float) -> int:
        return round(SIDE * (value - self.low) / (self.high - self.low))

    def units(self, values: "Floats") -> list[int]:
        return list(map(round, (SIDE * (values - self.low) / (self.high - self.low)).tolist()))

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Return round values, each as its place in percent and its label."""
        rough = (self.high - self.low) / most
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        digits = max(0, -math.floor(math.log10(step) + 1e-9))
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.percent(count * step), f"{count * step:.{digits}f}") for count in steps]


@dataclass(frozen=True)
class Stroke:
    path: str
    style: str  # classes of the style sheet


@dataclass(frozen=True)
class Panel:
    title: str
    keys: list[tuple[str, str]]  # class and meaning
    ticks: list[tuple[float, str]]
    marks: list[Stroke]


def line(series: "Curve", x_scale: Scale, up: Scale) -> str:
    from gemmscope.report.html.series import thinned

    series = thinned(series, (x_scale.high - x_scale.low) / STEPS)
    return path(zip(x_scale.units(series.x), up.units(series.y), series.part.tolist(), strict=True))


def path(points: Iterable[tuple[int, int, int]]) -> str:
    """Take x and y in units, and a part. Neighbours are joined only if they are of one part."""
    words, before = [], (0, 0, -1)
    for here in points:
        x, y, part = here
        words.append(f" {x - before[0]} {y - before[1]}" if part == before[2] else f"M{x} {y}l0 0")
        before = here
    return "".join(words).replace(" -", "-")


def dots(x: "Floats", y: "Floats", x_scale: Scale, up: Scale) -> str:
    """Return the path of the dots. Of those that would cover each other, one is drawn."""
    places = zip(x_scale.units(x), up.units(y), strict=True)
    apart = {(a // _DOT_UNITS, b // _DOT_UNITS): (a, b) for a, b in places}
    return "".join(f"M{a} {b}h0" for a, b in apart.values())


def bands(spans: Iterable[tuple[float, float]], x_scale: Scale) -> str:
    """Return the path of full-height bands for spans in order. Those that touch merge, and none is too thin."""
    merged: list[list[int]] = []
    for span in spans:
        left, right = map(x_scale.unit, span)
        if merged and left <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], right)
        else:
            merged.append([left, max(right, left + 2)])
    return "".join(f"M{left} 0H{right}V{SIDE}H{left}z" for left, right in merged)
