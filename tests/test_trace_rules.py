"""Steps, pairing and verdicts, on made-up traces with planted causes."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from gemmscope.analysis.measure import overlap
from gemmscope.analysis.measure.steps import FoundBy, find_steps
from gemmscope.analysis.summarize import summarize
from gemmscope.model.kernel_times import KernelTimes
from gemmscope.report.check import check_lines
from simulated_traces import (
    ALL_REDUCE,
    CONV,
    GEMM,
    LOSS,
    MODEL,
    NORM,
    RELU,
    SMALL_GEMM,
    Kernel,
    changed,
    changes,
    checked,
    parts_us,
    recording,
    trace,
)

STEP_US = sum(kernel.us + kernel.wait_us for kernel in MODEL)
OLD_GEMM = "cutlass_75_tensorop_f16_s1688gemm_f16_64x64_32x2_nt_align1"
COPY = Kernel("Memcpy HtoD (Pageable -> Device)", 800, kind="copy")
AT_LIMIT = {"power_w": 400.0, "limiters": ("power",)}


def compared(before, after, old=None, new=None, **both):
    """`old` and `new` are one side's settings: of its trace, and from `read_mhz` on of its telemetry."""
    sides = []
    for seed, (step, own) in enumerate(((before, old), (after, new))):
        settings = {"seed": seed} | both | (own or {})
        readings = {key: settings.pop(key) for key in list(settings) if key.endswith(("_mhz", "_w", "ers", "esses"))}
        sides.append(recording("ab"[seed], trace(step, **settings), **readings))
    return checked(*sides)


def gap(*arguments, **settings):
    return compared(*arguments, **settings).comparisons[0]


def steps_of(*arguments, **settings):
    return find_steps(KernelTimes.of(trace(*arguments, **settings), 0))


@pytest.mark.parametrize("marked", [False, True])
def test_warm_up_and_cut_steps_are_left_out(marked):
    def step(number):
        return changed(MODEL, LOSS, wait_us=5000) if number < 4 else MODEL

    start_up = [Kernel(f"fill_{number}", 2000) for number in range(30)]
    steps = steps_of(step, steps=20, marked=marked, warm_up=start_up, cut=(0, 6))
    assert steps.found_by is (FoundBy.MARKS if marked else FoundBy.REPEATS)
    assert len(steps) in (14, 15) and set(np.diff(steps.edges)) == {len(MODEL)}
    assert steps.duration_ns.mean() / 1e3 == approx(STEP_US, rel=0.002)


def test_the_step_is_the_model_and_not_one_of_its_layers():
    deep = [*[CONV, NORM, RELU, GEMM] * 40, GEMM]  # whose head has no kernel of its own
    assert set(np.diff(steps_of(deep, steps=5, cut=(37, 20)).edges)) == {161}


def test_steps_may_differ_in_their_kernels():
    random = np.random.default_rng(1)
    steps = steps_of(lambda _: [*MODEL * 3, *[RELU] * random.integers(3), Kernel("router", 10)], steps=30)
    assert steps.found_by is FoundBy.REPEATS and len(steps) >= 26
    assert set(np.diff(steps.edges)) == {52, 53, 54}


def test_where_nothing_repeats_the_whole_is_compared():
    once = [*MODEL, *(Kernel(f"phase_{number}", 100) for number in range(40))]
    result = compared(once, changed(once, GEMM, name=OLD_GEMM, us=2400), steps=1)
    (comparison,) = result.comparisons
    assert (comparison.reason, comparison.likely, comparison.time_ratio.low) == ("one_step", "kernel_selection", None)
    assert comparison.kernels[0].us == approx(3000, rel=0.02)
    assert "the whole trace is used for a" in result.notes[0] and result.outcome == "undecided"


def test_a_step_that_is_several_of_the_others_is_not_more_work():
    layer = [CONV, NORM, GEMM]
    comparison = gap(layer * 4, [*layer * 4, COPY])
    assert changes(comparison) == [("added", COPY.name)] and comparison.reason == "added_work"
    assert comparison.time_ratio.value == approx(1 + 802 / (4 * 2606), abs=0.002)


def test_one_layer_of_many_may_be_swapped_but_more_layers_are_more_work():
    layer = [CONV, NORM, GEMM]
    comparison = gap(layer * 4, [*layer * 3, CONV, NORM, replace(GEMM, name=OLD_GEMM, us=2400)])
    assert (comparison.verdict, changes(comparison)) == ("kernel_selection", [("swapped", OLD_GEMM)])
    deeper = gap([*layer * 4, GEMM], [*layer * 8, GEMM])
    assert (deeper.reason, parts_us(deeper)["added_work"]) == ("added_work", approx(4 * 2600, rel=0.01))


def every(count):
    return lambda number: [*MODEL, Kernel("log_metrics", 3)] if number % count == 0 else MODEL


def test_a_kernel_in_every_fourth_step_does_not_lengthen_the_step_that_another_trace_marks():
    assert gap(every(4), every(4), {"marked": True}).verdict == "no_difference"
    assert gap(MODEL, every(4), {"marked": True}).verdict == "no_difference"
    mixed = recording("a", trace(every(4), marked=True), trace(every(4), seed=1))
    assert summarize(mixed).arms[0].time_us == approx(STEP_US, rel=0.005)


def test_unmarked_steps_of_unlike_length_get_no_cause():
    comparison = gap(every(4), every(10), steps=100)
    assert (comparison.reason, comparison.likely) == ("step_unclear", None)
    assert "Mark the steps" in comparison.next_steps[0]


def test_a_longer_kernel_is_not_blamed_where_the_host_sets_the_pace():
    def paced(every_us, longer_us):
        kernels = [replace(NORM, us=10), replace(RELU, name=f"k{longer_us}", us=longer_us)] * 20 + [LOSS]
        return [replace(x, wait_us=every_us - x.us) if x != LOSS else x for x in kernels]

    comparison = gap(paced(60, 10), paced(70, 40))
    assert comparison.parts[0].part == "kernel_selection"
    assert (comparison.reason, comparison.likely) == ("host_bound", None)


@pytest.mark.parametrize(("queued_ms", "reason"), [(0.01, "gpu_idle"), (20, "idle_though_queued")])
def test_idle_time_is_the_hosts_only_if_no_work_was_queued(queued_ms, reason):
    traces = trace(MODEL), trace(changed(MODEL, LOSS, wait_us=2000), seed=1)
    sides = (replace(x, queued_ns=np.full(len(x), round(queued_ms * 1e6))) for x in traces)
    assert checked(*map(recording, "ab", sides)).comparisons[0].reason == reason


def test_gemms_that_may_wait_for_memory_do_not_exclude_the_clock():
    step = [replace(x, sensitivity=float(x in (NORM, RELU))) for x in MODEL]
    comparison = gap(step, step, new={"mhz": 1275})
    assert (comparison.verdict, comparison.likely) == ("inconclusive", None)


def test_overlapping_spans_add_up_to_their_union():
    start_ns, end_ns = np.array([0.0, 2, 3, 12, 13]), np.array([5.0, 8, 10, 14, 20])
    assert overlap.exposed_ns(start_ns, end_ns, np.array([1, 0, 1, 0, 0])).tolist() == [2, 6, 2, 2, 6]
    assert overlap.alone_ns(start_ns, end_ns).tolist() == [2, 0, 2, 1, 6]
    assert overlap.idle_before_ns(start_ns, end_ns).tolist() == [0, 0, 0, 2, 0]


PLANTED = {
    "swap": (changed(MODEL, GEMM, name=OLD_GEMM, us=1900), "kernel_selection", 1500, [("swapped", OLD_GEMM)]),
    "tile": (changed(MODEL, CONV, block=128, us=1200), "kernel_selection", 900, [("swapped", CONV.name)]),
    "slower": (changed(MODEL, NORM, us=600), "other_work", 900, [("slower", NORM.name)]),
    "copy": ([COPY, *MODEL], "added_work", 800, [("added", COPY.name)]),
    "calls": ([*MODEL, RELU, RELU, RELU, RELU], "added_work", 600, [("calls", RELU.name)]),
    "stall": (changed(MODEL, LOSS, wait_us=902), "idle", 900, []),
}
VERDICTS = {"added_work": "other_work", "idle": "launch_overhead"}


@pytest.mark.parametrize("cause", PLANTED)
@pytest.mark.parametrize(
    "settings",
    [{}, {"marked": True, "shapes": True}, {"swing": 0.04, "steps": 110, "new": {"mhz": 1740, "cut": (9, 3)}}],
    ids=["plain", "marked", "swinging"],
)
def test_a_planted_cause_is_found_with_its_size(cause, settings):
    step, part, size_us, rows = PLANTED[cause]
    result = compared(MODEL, step, **settings)
    (comparison,) = result.comparisons
    assert (comparison.verdict, result.outcome) == (VERDICTS.get(part, part), "regression")
    assert (comparison.parts[0].part, comparison.parts[0].us.value) == (part, approx(size_us, rel=0.05))
    assert comparison.parts[0].us.low < size_us < comparison.parts[0].us.high
    assert changes(comparison) == rows and len(list(check_lines(result))) < 25


@pytest.mark.parametrize("cause", PLANTED)
def test_taking_a_cause_away_passes(cause):
    step, part, size_us, _ = PLANTED[cause]
    result = compared(step, MODEL)
    assert (result.comparisons[0].verdict, result.outcome) == (VERDICTS.get(part, part), "pass")
    assert parts_us(result.comparisons[0])[part] == approx(-size_us, rel=0.05)


@pytest.mark.parametrize("seed", range(2, 12))
def test_a_program_against_itself_gets_no_cause(seed):
    comparison = gap(MODEL, MODEL, {"seed": seed}, {"seed": seed + 50}, swing=0.04, steps=10 * seed, read_mhz=1750)
    assert comparison.verdict in ("no_difference", "inconclusive") and comparison.likely in (None, "no_difference")
    assert changes(comparison) == []


def test_one_of_a_kernels_calls_is_swapped_by_its_place():
    head = replace(GEMM, us=3000)
    comparison = gap([*MODEL, head], [*MODEL, replace(head, name=OLD_GEMM, us=5000)], new={"cut": (4, 0)})
    row = comparison.kernels[0]
    assert (row.change, row.baseline_calls, row.baseline_us) == ("swapped", 1, approx(3000, rel=0.01))
    assert "alignment 8 -> 1" in row.differences and "tile 256×128 -> 64×64" in row.differences


def test_kernels_that_only_change_places_are_the_same():
    comparison = gap(MODEL, [LOSS, *MODEL[:-3], SMALL_GEMM, RELU], marked=True)
    assert (comparison.verdict, changes(comparison)) == ("no_difference", [])


@pytest.mark.parametrize("shapes", [False, True])
def test_a_larger_batch_is_not_kernel_selection(shapes):
    larger = [replace(x, us=2 * x.us, grid=2 * x.grid, shape=x.shape and (2 * x.shape[0], *x.shape[1:])) for x in MODEL]
    larger = [replace(x, name=OLD_GEMM) if x.name in (GEMM.name, CONV.name) else x for x in larger]
    comparison = gap(MODEL, larger, shapes=shapes)
    assert (comparison.likely or comparison.verdict) == "other_work"
    assert not {"kernel_selection", "clock"} & parts_us(comparison).keys()


def test_the_heaviest_kernel_is_no_gauge_of_its_own_slowdown():
    heavy = changed(MODEL, GEMM, us=20_000)
    slower = changed(MODEL, GEMM, us=23_000)
    comparison = gap(heavy, slower, shapes=True, steps=20, read_mhz=1700)
    assert (comparison.verdict, changes(comparison)) == ("other_work", [("slower", GEMM.name)])
    # With nothing to show that the others follow the clock, it may be the only one that does.
    unproven = gap(heavy, slower, steps=20)
    assert (unproven.verdict, unproven.likely) == ("inconclusive", "other_work")


LOWER = {"mhz": 1400}
CLOCK_US = sum(x.us * ((1700 / 1400) ** x.sensitivity - 1) for x in MODEL)


@pytest.mark.parametrize(
    ("readings", "verdict", "likely"),
    [
        ({"read_mhz": 1500, **AT_LIMIT}, "power_management", None),
        ({}, "inconclusive", "power_management"),
        ({"read_mhz": 1750, **AT_LIMIT}, "inconclusive", "power_management"),  # a driver that does not look
        ({"read_mhz": 1750}, "inconclusive", None),  # a stuck log, or no fall at all
        ({"read_mhz": 1980}, "inconclusive", None),  # the readings of some other time
    ],
)
def test_only_a_reading_that_agrees_proves_the_clock(readings, verdict, likely):
    result = compared(MODEL, MODEL, {"read_mhz": 1750} if readings else {}, LOWER | readings)
    (comparison,) = result.comparisons
    assert (comparison.verdict, comparison.likely, changes(comparison)) == (verdict, likely, [])
    assert result.outcome == ("warning" if verdict == "power_management" else "undecided")
    part = "clock" if likely or verdict != "inconclusive" else "unexplained"
    assert parts_us(comparison)[part] == approx(CLOCK_US, rel=0.02)
    assert (comparison.clock_source == "none") == (comparison.clock_factor is None)


def test_a_gemm_that_holds_still_speaks_against_the_clock():
    slower = [replace(x, us=1.25 * x.us) if x.shape else x for x in MODEL]
    # Without a reading, it must be shown to follow the clock.
    assert gap(MODEL, slower).likely == "power_management"
    for read_mhz, expected in ((1700, ("other_work", None)), (None, ("inconclusive", "other_work"))):
        comparison = gap(MODEL, slower, read_mhz=read_mhz, swing=0.04, steps=200)
        assert (comparison.verdict, comparison.likely) == expected
        assert changes(comparison) == [("slower", GEMM.name), ("slower", SMALL_GEMM.name)]


def test_a_reading_alone_does_not_blame_the_clock():
    slower = changed(MODEL, NORM, us=800)
    for shapes in (False, True):
        comparison = gap(MODEL, slower, {"read_mhz": 1750}, {"read_mhz": 1450, **AT_LIMIT}, shapes=shapes)
        assert (comparison.verdict, changes(comparison)) == ("other_work", [("slower", NORM.name)])


def test_heat_is_named_and_a_swap_beside_it():
    hot = LOWER | {"read_mhz": 1420, "limiters": ("thermal",)}
    comparison = gap(MODEL, PLANTED["swap"][0], {"read_mhz": 1720}, hot, shapes=True)
    assert (comparison.verdict, comparison.limiter, comparison.clock_cause) == ("both", "thermal", "heat")
    assert parts_us(comparison)["kernel_selection"] == approx(1500, rel=0.1)
    assert "cooling" in comparison.next_steps[0]
    assert comparison.next_steps[-1].endswith("`gemmscope tune --shape 4096x4096x4096 --dtype fp16 --trans NT`")


def test_work_that_a_higher_clock_hides_fails_the_check():
    result = compared(MODEL, [COPY, *MODEL], {"mhz": 1550, "read_mhz": 1560, **AT_LIMIT}, {"read_mhz": 1710})
    assert abs(result.comparisons[0].time_ratio.value - 1) < 0.01 and result.outcome == "regression"


def test_one_kernel_alone_needs_the_sensors():
    unlogged = gap([GEMM], [GEMM], new=LOWER)
    assert (unlogged.verdict, unlogged.likely, unlogged.parts[0].part) == ("inconclusive", None, "unexplained")
    logged = gap([GEMM], [GEMM], {"read_mhz": 1750}, LOWER | {"read_mhz": 1460, **AT_LIMIT}, steps=400)
    assert (logged.verdict, logged.limiter) == ("power_management", "power")
    swapped = gap([GEMM], [replace(GEMM, name=OLD_GEMM, us=1700)])
    assert (swapped.verdict, swapped.likely) == ("inconclusive", "kernel_selection")


def test_a_neighbour_is_not_taken_for_the_clock():
    sliced = [replace(x, us=1.8 * x.us) for x in MODEL]
    comparison = gap(MODEL, sliced, {"other_processes": 0}, {"other_processes": 1}, read_mhz=1700)
    assert (comparison.verdict, comparison.parts[0].part) == ("contention", "contention")


def test_another_card_explains_nothing():
    comparison = gap(MODEL, changed(MODEL, GEMM, name=OLD_GEMM, us=3000), new={"card": "NVIDIA A10"})
    assert (comparison.reason, comparison.likely) == ("other_card", None) and "clock" not in parts_us(comparison)


def test_idle_time_that_the_tracer_may_have_made_is_no_cause():
    launch_bound = [replace(x, wait_us=80) for x in MODEL]
    assert gap(MODEL, launch_bound, new={"shapes": True}).reason == "host_unclear"
    assert gap(MODEL, launch_bound, shapes=True).reason == "gpu_idle"


def test_streams_count_by_their_union():
    def with_side(us, stream=9):
        return [*MODEL[:4], replace(COPY, us=us, stream=stream), *MODEL[4:]]

    hidden = gap(with_side(600), with_side(1200))
    assert hidden.verdict == "no_difference" and abs(hidden.kernels[0].us) < 20
    in_series = gap(with_side(1200), with_side(1200, stream=7))
    assert (in_series.verdict, changes(in_series)) == ("other_work", [])
    assert (in_series.account[0].text, in_series.account[0].us) == ("the streams overlapped less", approx(1200, abs=20))


def ranks(name, seed, *steps):
    """Each rank waits in its collective for the slowest."""
    work_us = [sum(x.us + x.wait_us for x in step) for step in steps]
    waited = [[*step, replace(ALL_REDUCE, us=400 + max(work_us) - us)] for step, us in zip(steps, work_us, strict=True)]
    made = [trace(step, seed=seed, rank=rank) for rank, step in enumerate(waited)]
    return recording(name, *(replace(x, start_ns=x.start_ns + rank) for rank, x in enumerate(made)))


@pytest.mark.parametrize("cause", ["swap", "stall"])
def test_the_gpu_that_others_wait_for_is_the_one_explained(cause):
    step, part, size_us, rows = PLANTED[cause]
    result = checked(ranks("a", 0, MODEL, MODEL, MODEL), ranks("b", 1, MODEL, step, MODEL))
    (comparison,) = result.comparisons
    assert (comparison.verdict, changes(comparison)) == (VERDICTS.get(part, part), rows)
    assert parts_us(comparison)[part] == approx(size_us, rel=0.05)
    assert [(arm.device, arm.trials) for arm in result.arms] == [("gpu0 of rank 1", 1)] * 2


def test_waiting_for_a_gpu_that_was_not_traced_is_no_work():
    comparison = gap([*MODEL, ALL_REDUCE], [*MODEL, replace(ALL_REDUCE, us=3000)])
    assert (comparison.reason, comparison.likely, changes(comparison)) == ("collectives", None, [])
    assert parts_us(comparison)["unexplained"] == approx(2600, rel=0.02)


def test_a_copy_of_a_trace_is_no_second_trial():
    assert len(recording("a", trace(MODEL), trace(MODEL), trace(MODEL, seed=1)).trials) == 2


def test_one_trace_gives_its_kernels_throughput_and_idle_time():
    summary = summarize(recording("a", trace(changed(MODEL, LOSS, wait_us=1002), shapes=True)))
    (arm,) = summary.arms
    top = arm.kernels[0]
    assert (top.kernel, top.problem, top.calls) == (GEMM.name, "fp16 4096×4096×4096 N,T", 3)
    assert (top.us, top.tflops) == (approx(4200, rel=0.01), approx(2 * 4096**3 / 1400e6, rel=0.01))
    assert (arm.steps, arm.gpu_idle_share) == (59, approx(1034 / (STEP_US + 1000), rel=0.01))
    assert f"mostly before {LOSS.name}" in summary.findings[0]
    assert summary.findings[1].endswith("`gemmscope tune --shape 4096x4096x4096 --dtype fp16 --trans NT`")
