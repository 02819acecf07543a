"""The analysis of users' programs: real H100 recordings, and simulated ones for what those do not hold."""

from dataclasses import replace

import numpy as np
import pytest

from commands import ROOT, shown_on
from gemmscope.analysis.kernels import launches
from gemmscope.analysis.kernels.launches import LaunchStudy
from gemmscope.analysis.measure.busy import busy_window
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.pins import forced
from gemmscope.model.recording import Batch, Batches, Choice, Recording, Sample, Trial
from gemmscope.model.run_meta import RunMeta
from gemmscope.report import terminal
from gemmscope.workflows import stored
from simulated import Load, record

SECOND_NS = 10**9
LARGE, SMALL = (8192, 8192, 8192), (128, 128, 128)


def real(name):
    return stored.load(str(ROOT / "tests/programs/recordings" / name), pytest.fail)


@pytest.mark.parametrize(
    ("name", "verdict", "ratio", "source", "timing"),
    [
        ("data", "power_management", 1.22, "driver", "busy_window"),
        ("region", "power_management", 1.20, "on_chip", "region"),
        ("tf32", "kernel_selection", 1.73, "driver", "process"),
        ("builds", "other_work", 4.4, "driver", "busy_window"),
        ("launches", "kernel_selection", 1.06, "driver", "reported"),
    ],
)
def test_real_programs(name, verdict, ratio, source, timing):
    summary = summarize(real(name))
    (found,) = summary.comparisons
    assert (found.verdict, found.clock_source, summary.arms[0].timing) == (verdict, source, timing)
    assert found.time_ratio.value == pytest.approx(ratio, rel=0.025)
    assert max(map(len, terminal.render(summary).plain.splitlines())) <= 80


def test_the_harmless_choice_of_a_real_program_is_set_aside():
    found = summarize(real("launches")).launches
    assert {x.problem: x.tracks for x in found.choices} == {
        "bf16 8192×8192×8192 T,N": True,
        "bf16 256×256×256 T,N": False,
    }


@pytest.mark.parametrize(
    ("page", "name"),
    [("same-program-other-launch", "launches"), ("same-name-other-binary", "builds")],
)
def test_the_manual_shows_real_output(page, name):
    shown = shown_on(f"{page}.md")
    printed = terminal.render(summarize(real(name))).plain
    assert all(part in printed for part in shown.split("[...]\n"))


@pytest.mark.parametrize("lacks", [{}, {"busy_share": None}, {"power_w": None, "power_avg_w": None}])
def test_the_busy_window_is_found_by_either_sensor(lacks):
    recording = real("data")  # 2000 GEMMs, of 1.34 ms on ones and of 1.62 ms on normal
    samples = [replace(sample, **lacks) for sample in recording.samples]
    for trial in recording.trials:
        start_ns, end_ns = busy_window(samples, trial.start_ns, trial.end_ns)
        assert (end_ns - start_ns) / 1e9 == pytest.approx({"ones": 2.68, "normal": 3.24}[trial.arm], abs=0.3)
        assert busy_window(samples, trial.start_ns, start_ns - SECOND_NS // 5) is None


def launch(arm, busy_s=4.0, idle_s=3.0, mhz=1650, power_w=700, picks=(), calls=1000, share=1.0, time_s=None, first_s=0):
    return locals()


def recorded(launched, kind, sensors):
    found, now_ns, noise = Recording(meta=RunMeta(run_id="simulated", kind=kind)), 0, np.random.default_rng(0)
    for number, x in enumerate(launched):
        idle_ns, busy_ns = (round(x[key] * noise.normal(1e9, 3e6)) for key in ("idle_s", "busy_s"))
        trial, timing = str(number), "reported" if x["time_s"] else "process"
        data = "own" if kind == "launches" else None
        end_ns = now_ns + idle_ns + busy_ns
        found.trials.append(Trial(trial, x["arm"], now_ns, end_ns, data=data, setup=x["arm"], timing=timing))
        found.batches[trial] = Batches([Batch(now_ns, round(x["time_s"] * 1e9) if x["time_s"] else end_ns - now_ns)])
        for shape, solution in dict(x["picks"]).items():
            for index, _, name in (text.partition(":") for text in str(solution).split()):
                facts = {"solution": index or None, "kernel": name or None, "types": "f/f/f/f", "calls": x["calls"]}
                found.choices.append(Choice(trial, "hipblaslt", *shape, **facts))
        for t_ns in range(now_ns, end_ns, SECOND_NS // 20) if sensors else ():
            busy = t_ns >= now_ns + idle_ns or t_ns < now_ns + x["first_s"] * SECOND_NS
            reading = {"power_w": x["power_w"] if busy else 100, "busy_share": x["share"] * busy, "power_limit_w": 700}
            found.samples.append(Sample(t_ns, core_mhz=x["mhz"], **reading))
        now_ns = end_ns
    return found


def simulated(launched, kind="compare", sensors=True):
    return summarize(recorded(launched, kind, sensors))


ONE = {LARGE: 1, SMALL: 1}


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {"busy_s": 5, "mhz": 1320}, "clock"),
        ({"power_w": 700}, {"busy_s": 5, "mhz": 1320}, "clock_unproven"),  # no other sensor bears the clock out
        ({}, {"idle_s": 6}, "gpu_idle"),
        ({}, {"idle_s": 6, "mhz": 1320, "busy_s": 5}, "gpu_idle"),
        ({"share": 0.9, "time_s": 1}, {"share": 0.45, "time_s": 2}, "host_unclear"),
        ({}, {"busy_s": 8, "picks": {LARGE: 2, SMALL: 1}}, "kernel_work"),
        ({}, {"busy_s": 8, "picks": {LARGE: 1, SMALL: 2}}, "kernel_minor"),
        ({}, {"busy_s": 5, "mhz": 1320, "picks": {LARGE: 2, SMALL: 1}}, "confounded"),
        ({}, {"busy_s": 8, "calls": 2000, "picks": {LARGE: 2, SMALL: 1}}, "confounded"),
        ({}, {"busy_s": 5, "mhz": 1320, "calls": 1250}, "clock_unproven"),
        ({"picks": {}}, {"busy_s": 5, "mhz": 1320, "picks": {}}, "clock_unproven"),
        ({}, {"busy_s": 8}, "work"),
        ({"picks": {LARGE: "1:a"}}, {"busy_s": 8, "picks": {LARGE: "1"}}, "work"),  # it logged no names
        ({"picks": {LARGE: ":a"}}, {"busy_s": 8, "picks": {LARGE: ":"}}, "work"),
        ({"picks": {LARGE: "1:a"}}, {"busy_s": 8, "picks": {LARGE: "2:a"}}, "work"),  # another build's index
        ({"picks": {LARGE: "1:a"}}, {"busy_s": 8, "picks": {LARGE: "1:b"}}, "kernel_work"),
        # Work in a second stretch is no waiting.
        ({"idle_s": 5.5, "first_s": 0.5, "power_w": 700}, {"idle_s": 6.5, "first_s": 1.5}, "clock_unproven"),
        (
            {"time_s": 1, "idle_s": 9, "first_s": 3},
            {"time_s": 1.25, "idle_s": 9, "first_s": 3, "mhz": 1320},
            "no_clock",
        ),
        # An idle GPU's clock explains nothing.
        ({"busy_s": 0}, {"busy_s": 0, "idle_s": 6, "mhz": 825}, "no_clock"),
        ({"share": 0.15}, {"share": 0.15, "busy_s": 5, "mhz": 1320}, "clock_unproven"),
    ],
)
def test_two_commands(first, second, reason):
    arms = [launch("a", **{"picks": ONE, "power_w": 500} | first), launch("b", **{"picks": ONE} | second)]
    assert simulated(arms * 4).comparisons[0].reason == reason


@pytest.mark.parametrize(("time_s", "verdict"), [(1.3, "inconclusive"), (2, "kernel_selection")])
def test_without_a_clock_a_kernel_is_blamed_only_for_more_than_data_can_do(time_s, verdict):
    arms = [launch("a", time_s=1, picks={LARGE: 1}), launch("b", time_s=time_s, picks={LARGE: 2})]
    assert simulated(arms * 4, sensors=False).comparisons[0].verdict == verdict


def test_one_of_many_random_choices_that_parts_two_commands_is_no_cause():
    chance = np.random.default_rng(0)
    shapes = [(8192, 8192, k) for k in range(1000, 1200)]
    arms = [launch("ab"[at % 2], 4 + 4 * (at % 2), picks={x: chance.integers(2) for x in shapes}) for at in range(8)]
    assert any(len({(x["arm"], x["picks"][shape]) for x in arms}) == 2 for shape in shapes)
    assert simulated(arms).comparisons[0].reason == "mixed_kernels"


def sorted_launches(times_s, picks):
    arms = [
        launch("launch", time_s=t * (1 + 0.002 * (at * 7 % 5)), picks=x)
        for at, (t, x) in enumerate(zip(times_s, picks, strict=True))
    ]
    return simulated(arms, "launches", sensors=False)


def tracking(summary):
    return [(x.problem, sorted(x.fast), sorted(x.slow)) for x in summary.launches.choices if x.tracks]


def test_two_fast_solutions_and_two_slow_ones():
    summary = sorted_launches([1, 1, 2, 2] * 4, [{LARGE: at % 4} for at in range(16)])
    assert tracking(summary) == [("8192×8192×8192", ["0", "1"], ["2", "3"])]


def test_a_second_choice_is_found_in_what_the_first_leaves():
    picks = [{LARGE: at % 2, (4096, 4096, 4096): at // 2 % 2, SMALL: at // 4 % 2} for at in range(16)]
    summary = sorted_launches([1, 1.6, 1.3, 1.9] * 4, picks)
    assert tracking(summary) == [("8192×8192×8192", ["0"], ["1"]), ("4096×4096×4096", ["0"], ["1"])]


def test_launches_with_other_shapes_made_no_other_choice():
    summary = sorted_launches([1, 2] * 8, [{(8192, 512 << at % 2, 5120): 1} for at in range(16)])
    assert (summary.launches.choices, summary.comparisons[0].verdict) == ([], "inconclusive")
    assert "the GEMMs that they ask for" in " ".join(summary.comparisons[0].evidence)


def test_one_slow_launch_is_named_with_its_choice_and_accuses_nothing():
    summary = sorted_launches([1] * 11 + [2], [{LARGE: at // 11} for at in range(12)])
    assert tracking(summary) == []
    assert (
        "Trial 11 stands out as slow, and only it made its choice of kernel for 8192×8192×8192" in summary.findings[0]
    )


@pytest.mark.parametrize(("beside", "pinned"), [("", 2), (" 77", 0)])
def test_a_trifle_is_not_forced_in_place_of_the_shape_that_cannot_be(beside, pinned):
    arms = [launch("launch", time_s=1 + at % 2, picks={LARGE: f"{at % 2}{beside}", SMALL: at % 2}) for at in range(12)]
    sorting = LaunchStudy.of(recorded(arms, "launches", False), 0.01).sorting
    assert len(forced.pins(sorting).get("slow", [])) == pinned


def test_an_index_of_another_build_is_no_other_kernel():
    loads = {x: Load(work=work, trial={"setup": x, "solution": x}) for x, work in (("1001", 1), ("2417", 1.3))}
    assert summarize(record(loads)).comparisons[0].verdict == "other_work"


def random_program(chance, count, effect):
    """Its time is one or two groups, or has stray launches, whatever its many choices are; but for `effect`."""
    times_s = np.exp(chance.normal(0, 0.01, count) + np.log(2) * (chance.random(count) < chance.choice([0, 0.1, 0.5])))
    shapes = [(4096, 4096, 4096 + at) for at in range(chance.choice([1, 2, 10, 30]))]
    picks = chance.random((count, len(shapes))) < chance.uniform(0.3, 0.7, len(shapes))
    if effect:
        times_s = np.exp(chance.normal(0, 0.01, count) + effect * picks[:, 0])
    arms = [
        launch("launch", time_s=t, picks=zip(shapes, row, strict=True)) for t, row in zip(times_s, picks, strict=True)
    ]
    return simulated(arms, "launches", sensors=False)


def test_launches_accuses_a_choice_in_at_most_5_percent_of_programs_where_none_matters():
    chance = np.random.default_rng(1)
    summaries = [random_program(chance, chance.choice([6, 8, 12, 16]), 0) for _ in range(200)]
    accusing = [
        x
        for x in summaries
        if any(c.tracks for c in x.launches.choices) or any(c.verdict == "kernel_selection" for c in x.comparisons)
    ]
    assert len(accusing) <= 0.05 * len(summaries)
    assert sum(bool(x.launches.slow) for x in summaries) > 40  # so there were groups to misattribute


def test_launches_finds_a_choice_that_matters_among_many():
    chance = np.random.default_rng(2)
    found = [random_program(chance, 16, 0.1).launches.choices for _ in range(20)]
    assert sum([x.problem for x in choices if x.tracks] == ["4096×4096×4096"] for choices in found) >= 17


@pytest.mark.parametrize("count", [4, 6, 8, 16, 50])
def test_one_scattered_group_is_seldom_taken_for_two(count):
    chance = np.random.default_rng(3)
    assert sum(launches.slow_group(chance.normal(0, 0.1, count), 0.01) is not None for _ in range(300)) <= 15
    assert launches.slow_group(chance.normal(0, 0.01, count) + np.arange(count) % 2, 0.01).sum() == count // 2


@pytest.mark.parametrize("source", ["driver", "on_chip"])
def test_start_up_is_not_taken_for_a_kernel_that_ignores_the_clock(source):
    run = real("tf32")
    if source == "on_chip":
        run = replace(run, samples=[replace(x, chip_mhz=x.core_mhz) for x in run.samples])
    (found,) = summarize(run).comparisons
    assert found.clock_source == source
    assert "The clock counts only while the GPU works, which in fp32 was 49% of the time." in found.evidence
