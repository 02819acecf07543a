"""The HTML report, in a real browser."""

import re

import numpy as np
import pytest

import awkward
from awkward import AWKWARD, NAMES
from browser import new_tab
from commands import ROOT
from gemmscope import notebook
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.summarize import summarize
from gemmscope.report.html import bars, charts, plot, series
from gemmscope.report.text import printable
from gemmscope.workflows import stored
from gemmscope.workflows.report import Report, of_run
from gemmscope.workflows.traces import TraceTelemetry, as_one
from simulated_traces import Kernel, recording, trace

PHONE, DESKTOP = {"width": 360, "height": 640}, {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def tab():
    with new_tab() as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page from a file. Any message, dialog or other request fails the test."""
    file, events = tmp_path / "report.html", []

    def heard(event):
        events.append(getattr(event, "url", event))

    def opened(text, size=PHONE):
        file.write_text(text, encoding="utf-8")
        tab.set_viewport_size(size)
        tab.goto(file.as_uri())
        return tab

    kinds = ("console", "pageerror", "dialog", "request")
    for kind in kinds:
        tab.on(kind, heard)
    yield opened
    for kind in kinds:
        tab.remove_listener(kind, heard)
    assert set(events) == {file.as_uri()}


def real(name):
    return Report(stored.load(str(ROOT / "tests/recordings" / name), pytest.fail), name)


def first_screen(tab):
    script = "all => all.filter(x => x.getBoundingClientRect().bottom <= innerHeight).map(x => x.innerText).join(' ')"
    return tab.eval_on_selector_all("h2, p", script)


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("data", ["21.4% slower", "power management", "draws more power", "power limit", "Benchmark with the data"]),
        ("both", ["38.1% slower", "different GPU code", "“b-normal”, the GPU lowered its clock", "Choose between"]),
        ("hungry", ["3.9% slower", "kernel selection", "draws more power for the same work", "Use the kernel of a"]),
    ],
)
def test_the_first_screen_gives_size_cause_and_remedy(show, name, phrases):
    tab = show(real(name).html())
    for size in (PHONE, DESKTOP):
        tab.set_viewport_size(size)
        seen = first_screen(tab)
        assert [phrase for phrase in phrases if phrase not in seen] == []


def test_a_kernel_that_needs_more_cycles_is_not_called_hungry():
    assert "draws more power" not in real("kernel").html()


def test_the_example_has_every_part_in_light_and_dark(show):
    tab = show(Report(stored.load("example", pytest.fail), "example").html(), DESKTOP)
    parts = ["Timeline", "Throughput against the clock", "Data × kernel", "Arms", "Kernels", "Environment", "Repeat it"]
    assert tab.locator("section > h2").all_inner_texts() == parts
    drawn = tab.eval_on_selector_all("svg[role=img]", "all => all.filter(x => x.getBBox().width).map(x => x.ariaLabel)")
    assert drawn[:5] == ["Throughput, TFLOP/s", "Clock, MHz", "Power, W", "Temperature, °C", "Limiter: power"]
    assert "580.178.04" in tab.inner_text("dl")
    assert tab.locator("script").count() == 0
    for scheme, is_dark in (("dark", True), ("light", False)):
        tab.emulate_media(color_scheme=scheme)
        red = int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red < 128) == is_dark


SAYS = {
    "no telemetry": "No telemetry was recorded",
    "no cycles": "driver",
    "times alone": "Inconclusive",
    "one arm": "a took",
    "one trial": "no interval",
    "no trials": "This run failed: out of memory.",
    "interrupted": "was interrupted",
    "wrong result": "b failed its result check",
    "odd run.json": "gemmscope analyze",
    "long names": "矩阵" * 50,
    "problems": "4 problems",
    "many arms": "More comparisons",
    "processes": "Time, s",
    "reported, a day apart": "Long pauses are cut out",
    "region": "gemmscope compare './a 1' ./b",
    "launches": "Kernels that the libraries logged",
}


@pytest.mark.parametrize("name", SAYS)
def test_an_awkward_run_fits_a_phone_and_loses_no_sentence(show, name):
    recording = AWKWARD[name]()
    text, summary = Report(recording, "x").html(), summarize(recording)
    seen, width = show(text).evaluate("[document.body.textContent, document.documentElement.scrollWidth]")
    assert width == PHONE["width"]
    assert not re.search(r"\b(nan|inf|None)\b", text)
    sentences = [line for x in summary.comparisons for line in (*x.evidence, *x.next_steps)]
    said = (SAYS[name], *summary.notes, *summary.findings, *sentences)
    assert all(line.replace("`", "") in seen.replace("`", "") for line in said)  # commands become code
    assert all(seen.index(finding) < seen.index(line) for finding in summary.findings for line in sentences)


def test_names_stay_text(show):
    tab = show(Report(awkward.named(NAMES), "x").html())
    assert tab.locator("script, img, a").count() == 0
    assert set(tab.locator(".arm").all_text_contents()) == set(map(printable, NAMES))
    assert set(tab.locator("td code").all_text_contents()) == set(map(printable, NAMES))


def test_a_notebook_keeps_its_styles(show):
    shown = notebook.load(ROOT / "tests/recordings/launch").analyze()._repr_html_()
    tab = show(f"<!DOCTYPE html><meta charset=utf-8><h2>Mine</h2>{shown}")
    assert tab.evaluate("[document.styleSheets.length, getComputedStyle(document.body).margin]") == [0, "8px"]
    assert "slower than" in tab.frame_locator("iframe").locator("article h2").inner_text()


def test_thinning_keeps_every_steps_extremes():
    x = np.arange(100_000.0)
    y = np.random.default_rng(0).normal(size=len(x))
    kept = series.thinned(series.Curve(x, y, np.zeros(len(x), np.int64)), 1000)
    assert (np.diff(kept.x) > 0).all()
    steps = y.reshape(100, -1)
    assert np.array_equal(np.sort(kept.y.reshape(100, 2)), np.column_stack((steps.min(axis=1), steps.max(axis=1))))


def test_a_long_run_is_drawn_small_and_with_its_peaks():
    recording = awkward.long()
    (arms,) = arm_groups(recording)
    ((trace,),) = series.traces(recording, [arms])
    speed, _, power, _ = charts.timeline(trace, charts.Speed.of(arms), {}).panels

    def heights(mark):
        strokes = [np.array(re.findall(r"-?\d+", x), int).reshape(-1, 2) for x in mark.path.split("M")[1:]]
        return np.concatenate([stroke[:, 1].cumsum() for stroke in strokes]) / plot.SIDE

    def value(panel, share):
        (low, bottom), *_, (high, top) = panel.ticks
        return float(bottom) + (float(top) - float(bottom)) * (100 * share - low) / (high - low)

    slowest = min((x.gemms / x.duration_ns).min() for x in recording.batches.values()) * 2 * 8192**3 / 1e3
    assert len(heights(speed.marks[0])) < 2.1 * plot.STEPS < len(recording.samples) / 4
    assert value(speed, heights(speed.marks[0]).min()) == pytest.approx(slowest, rel=0.01)
    assert value(power, heights(power.marks[-1]).max()) == pytest.approx(990, rel=0.01)


def test_bars_run_from_zero_to_their_value():
    (found,) = summarize(real("data").recording, "normal").comparisons
    chart = bars.chart(bars.gap_rows(found), 0.01, plot.Scale(-20, 0))
    time = chart.rows[0]
    assert (chart.zero, time.value) == (100, "-17.6%")
    assert time.bar == pytest.approx((12, 88), abs=0.3)
    assert time.whisker[0] < time.bar[0] < sum(time.whisker)


@pytest.mark.parametrize(
    ("case", "phrases"),
    [
        ("attention", ["5.2% slower", "another kernel", "in place of flash_fwd_kernel", "+2.2 ms", "-0.7 ms"]),
        ("stall", ["9.7% slower", "waits for the host", "GPU idle", "+5.0 ms", "clock: 7.3% higher"]),
        ("quiet", ["19.4% less time", "a higher clock", "power limit", "-6.0 ms", "Compare their data"]),
    ],
)
def test_the_first_screen_of_two_traces_has_the_waterfall(show, case, phrases):
    folder = ROOT / "tests/decoder_traces"
    logs = TraceTelemetry(pytest.fail, [folder / "nvidia-smi.csv"], "UTC")
    tab = show(of_run(str(folder / case), str(folder / "base"), None, None, logs).html())
    for size in (PHONE, DESKTOP):
        tab.set_viewport_size(size)
        assert [phrase for phrase in phrases if phrase not in first_screen(tab)] == []
        assert tab.evaluate("document.documentElement.scrollWidth") <= size["width"]
    # Each bar begins where the one above it ends, and the last change ends at the candidate's step.
    script = "all => all.map(x => x.getBoundingClientRect()).map(x => [x.left, x.right])"
    first, *changes, last = tab.eval_on_selector_all(".waterfall .bar", script)
    level = first[1]
    for left, right in changes:
        assert min(abs(left - level), abs(right - level)) < 3
        level = right if abs(left - level) < abs(right - level) else left
    assert level == pytest.approx(last[1], abs=6)


def test_the_names_in_traces_stay_text(show):
    old = [Kernel(name, 100) for name in NAMES]
    new = [*(Kernel(f"{name}2", 300) for name in NAMES), Kernel("x" * 3000, 50)]
    sides = [recording(name, trace(step, steps=5)) for name, step in zip(NAMES, (old, new), strict=False)]
    for made in (as_one(sides), sides[1]):
        tab = show(Report(made, "traces").html())
        assert tab.locator("script, img").count() == 0
        assert {printable(f"{name}2") for name in NAMES} <= set(tab.locator(".kernels code").all_text_contents())
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
