"""The timeline, and speed against the clock."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gemmscope.analysis.measure.arm import DRIVER, Arm
from gemmscope.analysis.measure.interval import Floats
from gemmscope.analysis.measure.sensors import LIMITERS
from gemmscope.analysis.thresholds import LIMITER_SHARE
from gemmscope.model.recording import group_by
from gemmscope.model.summary import ArmSummary
from gemmscope.report.html import plot
from gemmscope.report.html.plot import Panel, Scale, Stroke
from gemmscope.report.html.series import Curve, DeviceSeries, against_clock, joined
from gemmscope.report.text import fixed, time_unit

_MOST_MARKED_TRIALS = 200  # more would be no wider than their marks
_GREY = "rest"
Colours = Mapping[str, str]  # a class for each arm that has a colour of its own


@dataclass(frozen=True)
class Speed:
    """Throughput where the number of operations is known, and time otherwise."""

    flop: int | None
    unit: str
    unit_us: float

    @classmethod
    def of(cls, arms: Sequence[Arm]) -> "Speed":
        return cls(arms[0].trials[0].problem.flop, *time_unit(arm.time_ns / 1e3 for arm in arms))

    @property
    def title(self) -> str:
        return "Throughput, TFLOP/s" if self.flop else f"Time, {self.unit}"

    def values(self, time_us: Floats) -> Floats:
        return self.flop / 1e6 / time_us if self.flop else time_us / self.unit_us


@dataclass(frozen=True)
class TimelineChart:
    device: str | None
    arms: list[str]
    trials: list[Stroke]
    backdrop: list[Stroke]
    panels: list[Panel]
    flags: list[tuple[str, Stroke]]
    ticks: list[tuple[float, str]]
    remarks: list[str]


@dataclass(frozen=True)
class ScatterChart:
    panel: Panel
    ticks: list[tuple[float, str]]
    arms: list[str]
    fits: dict[str, list[str]]  # columns, with a row for each of those arms


def _coloured(by_arm: Mapping[str, Curve], colours: Colours) -> dict[str, Curve]:
    names = group_by(lambda name: colours.get(name, _GREY), sorted(by_arm, key=lambda name: name in colours))
    return {style: joined([by_arm[name] for name in own]) for style, own in names.items()}


def _panels(trace: DeviceSeries, speed: Speed, colours: Colours, x_scale: Scale) -> Iterator[Panel]:
    sensed = trace.sensed
    speeds = {style: x._replace(y=speed.values(x.y)) for style, x in _coloured(trace.time_us, colours).items()}
    power = {"limit": sensed.get("power_limit_w"), "sensor": sensed.get("power_w", sensed.get("power_avg_w"))}
    wanted: list[tuple[str, Mapping[str, Curve | None], dict[str, str]]] = [
        (speed.title, speeds, {}),
        ("Clock, MHz", {"driver": sensed.get("core_mhz"), **_coloured(trace.chip_mhz, colours)}, {"driver": "driver"}),
        ("Power, W", power if power["sensor"] else {}, {"limit": "limit"}),
        ("Temperature, °C", {"sensor": sensed.get("temp_c")}, {}),
    ]
    for title, every, meanings in wanted:
        if known := {style: series for style, series in every.items() if series}:
            up = Scale.around(series.y for series in known.values())
            keys = [(style, meaning) for style, meaning in meanings.items() if style in known]
            if title.startswith("Clock") and trace.chip_mhz:
                keys.insert(0, ("chip", "on the chip"))
            marks = [Stroke(plot.line(series, x_scale, up), f"line {style}") for style, series in known.items()]
            yield Panel(title, keys, up.ticks(5), marks)


def _flags(trace: DeviceSeries, x_scale: Scale) -> Iterator[tuple[str, Stroke]]:
    for name in (*LIMITERS, "other_processes"):
        if (series := trace.sensed.get(name)) and (active := series.y >= LIMITER_SHARE).any():
            until = np.append(np.where(np.diff(series.part) == 0, series.x[1:], series.x[:-1]), series.x[-1])
            label = f"Limiter: {name.replace('_', ' ')}" if name in LIMITERS else "Another process had the GPU open"
            spans = zip(series.x[active].tolist(), until[active].tolist(), strict=True)
            yield label, Stroke(plot.bands(spans, x_scale), "band clock")


def _remarks(trace: DeviceSeries) -> Iterator[str]:
    limiters = [trace.sensed[name] for name in LIMITERS if name in trace.sensed]
    if not trace.sensed:
        yield "No telemetry was recorded during these trials."
    elif not limiters:
        yield "Limiters were not recorded."
    elif all(series.y.max() < LIMITER_SHARE for series in limiters):
        yield "No limiter was reported."
    else:
        yield "A limiter’s flag alone does not show that time was lost."
    if trace.cuts_s:
        yield "Long pauses are cut out at the dashed lines."
    if len(trace.trials) > _MOST_MARKED_TRIALS:
        yield f"The {len(trace.trials)} trials are too many to mark their edges and warm-ups."


def timeline(trace: DeviceSeries, speed: Speed, colours: Colours) -> TimelineChart:
    x_scale = Scale(0, trace.length_s or 1)
    spans = group_by(lambda span: colours.get(span.arm, _GREY), trace.trials)
    marked = trace.trials if len(trace.trials) <= _MOST_MARKED_TRIALS else []
    wide = [span for span in marked if span.to_s - span.from_s > x_scale.high / _MOST_MARKED_TRIALS]

    def uprights(at_s: list[float]) -> str:
        return "".join(f"M{x} 0V{plot.SIDE}" for x in x_scale.units(np.array(at_s)))

    backdrop = [
        Stroke(
            plot.bands(((x.from_s, x.counted_from_s) for x in marked if x.counted_from_s > x.from_s), x_scale), "lead"
        ),
        Stroke(uprights([span.from_s for span in wide]), "line edge"),
        Stroke(uprights(trace.cuts_s), "line cut"),
    ]
    return TimelineChart(
        trace.device,
        list(trace.time_us),
        [
            Stroke(plot.bands(((x.from_s, x.to_s) for x in own), x_scale), f"band {style}")
            for style, own in spans.items()
        ],
        [mark for mark in backdrop if mark.path],
        list(_panels(trace, speed, colours, x_scale)),
        list(_flags(trace, x_scale)),
        x_scale.ticks(7),
        list(_remarks(trace)),
    )


def scatter(arms: Sequence[Arm], figures: Sequence[ArmSummary], speed: Speed, colours: Colours) -> ScatterChart | None:
    """Plot speed against the clock. Each fit is the summary's sensitivity, through the arm's mean."""
    clouds, lines, means, named = {}, [], [], []
    for arm, figure in zip(arms, figures, strict=True):
        mhz, time_us = against_clock(arm)
        if not len(mhz) or not figure.core_mhz:
            continue
        clouds[arm.name] = Curve(mhz, speed.values(time_us), np.zeros(len(mhz), np.int64))
        if style := colours.get(arm.name):
            means.append((style, np.array([figure.core_mhz]), speed.values(np.array([figure.time_us]))))
            if (slope := figure.clock_sensitivity) is not None:
                x = np.linspace(mhz.min(), mhz.max(), 9)
                y = speed.values(figure.time_us * (figure.core_mhz / x) ** slope)
                lines.append((style, Curve(x, y, np.zeros(len(x), np.int64))))
            named.append(figure)
    if not clouds:
        return None
    every = [*clouds.values(), *(series for _, series in lines)]
    x_scale = Scale.around([*(series.x for series in every), *(x for _, x, _ in means)])
    up = Scale.around([*(series.y for series in every), *(y for _, _, y in means)])
    marks = [
        *(Stroke(plot.dots(x.x, x.y, x_scale, up), f"dots {style}") for style, x in _coloured(clouds, colours).items()),
        *(Stroke(plot.line(series, x_scale, up), f"line {style}") for style, series in lines),
        *(Stroke(plot.dots(x, y, x_scale, up), kind) for style, x, y in means for kind in ("halo", f"mean {style}")),
    ]
    fits = {
        "clock": ["driver" if figure.clock_source == DRIVER else "chip" for figure in named],
        "sensitivity": [fixed(figure.clock_sensitivity, ".2f") for figure in named],
        "r": [fixed(figure.throughput_clock_correlation, ".2f") for figure in named],
    }
    return ScatterChart(Panel(speed.title, [], up.ticks(6), marks), x_scale.ticks(6), [x.name for x in named], fits)
