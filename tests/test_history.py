"""`history`, on nights that are built from real recordings."""

import json
import random
from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pytest

from commands import gemmscope
from gemmscope.analysis.runs import history
from gemmscope.analysis.runs.change_points import Levels
from gemmscope.model.errors import InputError
from gemmscope.report import history as report
from gemmscope.store import home, run_file
from gemmscope.workflows import history as workflow
from nights import DAY_NS, FIRST_NS, altered, cut, keep, night, wandering

KINDS = {
    "usual": {},
    "warm": {"warmer_c": 14},
    "fast": {"source": "hungry/a"},
    "hungry": {"source": "hungry/b"},  # as many cycles as `fast`, at a lower clock
    "warm fast": {"source": "hungry/a", "warmer_c": 14},
    "warm hungry": {"source": "hungry/b", "warmer_c": 14},
    "work": {"work": 1.05},
    "cap": {"clock": 0.9, "sample": {"power_limit_w": 600, "power_w": 600}},
    "idle cap": {"clock": 0.9, "sample": {"power_limit_w": 650, "power_w": 500, "limiters": ("thermal",)}},
    "locked": {"clock": 0.8, "sample": {"power_limit_w": 600, "power_w": 590, "limiters": ("clock_setting",)}},
    "shared": {"work": 2, "sample": {"other_processes": 1}},
}


@cache
def measured(kind, variant):
    run = night(0, random.Random(f"{kind}{variant}"), **KINDS[kind])
    return history.points(run)[0], *history.arms_by_series(run).values()


def series(kinds, seed=0, versions=(), **fields):
    """One night of each kind, or a gap for None. The library's version rises on each night in `versions`."""
    chance, points, arms = random.Random(seed), [], {}
    for day, kind in ((day, kind) for day, kind in enumerate(kinds) if kind):
        point, arms[str(day)] = measured(kind, chance.randrange(8 if kind in ("usual", "fast") else 3))
        facts = point.facts | {"library": {"cublaslt": str(sum(day >= x for x in versions))}}
        own = {name: values[day] for name, values in fields.items()}
        points.append(replace(point, run_id=str(day), started_ns=FIRST_NS + day * DAY_NS, facts=facts, **own))
    found = history.History("nightly", 0.01, list(history.series(points, 0.01, lambda x: arms[x.run_id])), [])
    json.dumps(asdict(found), allow_nan=False)
    assert all(len(line) <= 80 for line in report.lines(found))
    return found


def steps(found):
    return [(int(step.run_id), step.cause) for step in found.series[0].steps]


@pytest.mark.parametrize("seed", range(6))
def test_sixty_nights_with_a_new_kernel_and_a_warm_week(seed):
    chance = random.Random(seed)
    warm, changed = chance.randrange(5, 25), chance.randrange(35, 57)
    if seed % 2:
        warm, changed = warm + 25, changed - 30
    kinds = ["warm " * (warm <= day < warm + 7) + ("hungry" if day >= changed else "fast") for day in range(60)]
    kinds[2] = kinds[58] = None
    harmless = warm + chance.choice((0, 0, 3))
    found = series(kinds, seed, versions=(harmless, changed))
    assert steps(found) == sorted([(warm, "heat"), (warm + 7, "heat"), (changed, "kernel")])
    blamed = next(step for step in found.series[0].steps if step.cause == "kernel")
    assert {change.kind for change in blamed.changes} == {"kernel", "library"}
    assert blamed.time_ratio.value == pytest.approx(1.039, abs=0.01)
    assert [int(x.run_id) for x in found.series[0].runs if x.changes] == sorted((harmless, changed))


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["usual"] * 9 + ["work"] * 3, [(9, "work")]),
        (["usual"] * 9 + ["cap"] * 3, [(9, "cap")]),
        (["usual"] * 9 + ["idle cap"] * 3, [(9, "heat")]),
        (["usual"] * 9 + ["locked"] * 3, [(9, "clock")]),
        (["fast"] * 9 + ["warm fast"] * 7 + ["warm hungry"] * 7, [(9, "heat"), (16, "kernel")]),
        (["fast"] * 9 + ["warm hungry"] * 4, [(9, "unknown")]),  # all of it is clock, and either may have moved it
        (["usual"] * 9 + ["hungry"] * 9, [(9, "kernel")]),  # fewer cycles at a lower clock: the time hardly moves
        (["usual"] * 5 + ["work"] + ["usual"] * 5, []),
        (["work"] + ["usual"] * 9, []),
        (["fast"] * 30 + ["hungry"] + ["fast"], []),
        (["usual"] * 6 + ["shared"] * 3, []),
        (["usual"], []),
    ],
)
def test_causes_and_odd_nights(kinds, expected):
    found = series(kinds)
    assert steps(found) == expected
    if not expected:
        assert [x.state == "counted" for x in found.series[0].runs] == [x in ("usual", "fast") for x in kinds]


def test_last_night_is_told_at_once_but_confirmed_only_by_another_kernel():
    for last, cause, confirmed in (("warm fast", "heat", False), ("hungry", "kernel", True)):
        (step,) = series(["fast"] * 30 + [last]).series[0].steps
        assert (step.run_id, step.cause, step.confirmed) == ("30", cause, confirmed)


def test_devices_are_kept_apart_and_wrong_results_stand_out():
    found = series(["usual", "work"] * 6, device=["a", "b"] * 6, correct=[True] * 11 + [False])
    assert [(x.device, x.steps, x.runs[-1].state) for x in found.series] == [
        ("a", [], "counted"),
        ("b", [], "wrong_result"),
    ]
    assert "failed its result check" in report.answer(found)


def test_nights_without_cycles_make_no_step():
    assert steps(series(["usual"] * 12, cycles=[None, None, 2.2e6] * 4, core_mhz=[1500, 1500, 1356] * 4)) == []


@pytest.mark.parametrize("count", [8, 60, 365])
def test_a_steady_series_seldom_shows_a_step(count):
    """Even with a scatter far beyond the margin."""
    chance = np.random.default_rng(count)
    trials = [Levels(chance.normal(0, 0.05, (count, 2)), [0] * count, np.zeros(2), 0.01) for _ in range(40)]
    assert sum(len(levels.stretches()) > 1 for levels in trials) <= 2


def test_wander_makes_no_step_and_hides_neither_a_step_nor_a_creep():
    def starts(seed, added=0.0):
        return [x[0] for x in wandering(np.random.default_rng(seed), 0.01, 0.9, added).stretches()[1:]]

    assert sum(bool(starts(seed)) for seed in range(20)) <= 1
    assert all(starts(seed, 0.04 * (np.arange(365) >= 200)) == [200] for seed in range(3))
    assert all(starts(seed, np.linspace(0, 0.12, 365)) for seed in range(3))


def test_stored_runs_are_analysed_once(monkeypatch):
    with pytest.raises(InputError, match="no runs"):
        workflow.of_name(None, None, print)
    chance = random.Random(0)
    keep(altered(cut("kernel/a"), name="other", run_id="other", day=-1))
    for day in range(8):
        keep(night(day, chance, "hungry/b" if day > 5 else "hungry/a", status="failed" if day == 3 else "done"))
    said = " ".join(gemmscope("history").stdout.split())
    assert said.startswith("nightly, 7 finished runs: the latest change is in normal on bf16")
    assert "(run day-006). Cause: another kernel." in said
    assert "ran other GPU code" in said and "kcycles: thousands of GPU clock cycles" in said
    assert "not interleaved" not in said
    assert "not interleaved" in " ".join(gemmscope("history", "--verbose").stdout.split())

    (home.home() / "history/day-001.json").write_text('{"of": ')
    home.path_of("damaged").write_text("no database")
    read, warnings, real = [], [], run_file.read
    monkeypatch.setattr(run_file, "read", lambda path: read.append(path.stem) or real(path))
    found = workflow.of_name("nightly", None, warnings.append)
    assert (len(found.series[0].runs), found.unfinished, len(warnings)) == (7, ["day-003"], 1)
    assert read == [
        "day-001",
        found.series[0].steps[0].comparison.baseline,
        found.series[0].steps[0].comparison.candidate,
    ]

    (told,) = workflow.event("day-007", "nightly", 0.01, print)["series"]
    assert ([x["run_id"] for x in told["runs"]], [x["run_id"] for x in told["steps"]]) == (["day-007"], ["day-006"])
    with pytest.raises(InputError, match="'nightly', 'other'"):
        workflow.of_name("nihgtly", None, print)
