"""`gemmscope.bench` and `do_bench`, on the CPU."""

import asyncio
import math
import threading
import time
from collections import namedtuple
from dataclasses import make_dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import gemmscope
from commands import in_process, json_in_process, shown_on, unpacked
from gemmscope import notebook
from gemmscope.analysis.measure.sustained import call_times_ns
from gemmscope.analysis.summarize import summarize
from gemmscope.model.recording import Batch, Batches
from gemmscope.worker import results
from gemmscope.worker.arguments import Arguments
from gemmscope.workflows import stored
from simulated import Load, record

bench = partial(gemmscope.bench, trial_time="5ms", precision="50%", budget="0.3s", progress=False)
A, B = np.random.default_rng(9).normal(size=(2, 48, 48))


def correct(analysis):
    return dict(zip(analysis.tables["arms"]["name"], analysis.tables["arms"]["correct"], strict=True))


def notes(analysis):
    return " ".join(analysis.summary["notes"])


def test_functions_are_compared_in_turns_and_the_run_is_stored(tmp_path, capsys):
    functions = {"<b>quick": lambda: time.sleep(0.001), "slow": lambda: time.sleep(0.03)}
    analysis = bench(functions, budget="5s", progress=True)
    (found,) = analysis.summary["comparisons"]
    assert (found["baseline"], found["candidate"], found["verdict"]) == ("<b>quick", "slow", "inconclusive")
    assert found["time_ratio"]["value"] > 2
    assert "Timing, round 4" in capsys.readouterr().err
    assert sorted(notebook.load().tables["trials"]["arm"][:2]) == list(functions)
    assert json_in_process("analyze", "last") == analysis.summary
    assert "slow is" in repr(analysis)
    assert "&amp;lt;b&amp;gt;quick" in analysis._repr_html_()
    assert "gemmscope.bench made this run" in in_process("report", "last").stdout


def test_each_result_is_checked_against_the_baselines():
    def one_wrong_element(a, b):
        c = a @ b
        c[-1, -1] += 1e-6
        return c

    functions = {
        "matmul": np.matmul,
        "einsum": partial(np.einsum, "ik,kj"),
        "in a list": lambda a, b: [a @ b],
        "transposed": lambda a, b: a @ b.T,
        "one element": one_wrong_element,
        "other shape": lambda a, b: (a @ b)[1:],
        "unwritten": lambda a, b: np.empty_like(a),
        "nothing": lambda a, b: None,
    }
    assert list(correct(bench(functions, (A, B))).values()) == [True] * 3 + [False] * 4 + [None]
    assert correct(bench([np.matmul, one_wrong_element], (A, B), tolerance=1e-3))["one_wrong_element"]


def test_a_function_without_a_result_is_checked_by_what_it_writes():
    def into(a, b, out):
        np.matmul(a, b, out=out)
        return SimpleNamespace()  # as Triton returns its kernel

    functions = {"out": np.matmul, "into": into, "new": lambda a, b, out: a @ b, "idle": lambda a, b, out: None}
    found = correct(bench(functions, (A, B), {"out": np.zeros_like(A)}))
    assert found == {"out": True, "into": True, "new": True, "idle": False}


def into(a, b, out):
    np.matmul(a, b, out=out)
    return 0


def half_into(a, b, out):
    out[:24] = a[:24] @ b
    return out


def masked(scores):
    return np.where(np.tri(48), scores, -1e9)


Result = make_dataclass("Result", ["c"])


@pytest.mark.parametrize(
    ("args", "baseline", "right", "wrong"),
    [
        ((A, B, 0 * A), into, lambda a, b, out: a @ b, lambda a, b, out: out.fill(7) or 0),
        ((A, B, 0 * A), into, into, lambda a, b, out: into(a, b, out) - 1),
        ((A, B, A @ B), np.matmul, into, half_into),
        ((A, B, A @ B), into, np.matmul, lambda a, b, out: None),
        ((A,), lambda a: int(a.argmax()), lambda a: [int(a.argmax()), a.fill(0)][0], lambda a: int(a.argmin())),
        ((A, B), lambda a, b: {"a": a, "b": b}, lambda a, b: {"b": b, "a": a}, lambda a, b: {"b": a, "a": b}),
        ((A,), masked, lambda a: masked(a + 1e-12), lambda a: masked(a + 1e-3)),
        ((), lambda: (1e12, 0.5), lambda: (1e12, 0.5000001), lambda: (1e12, 0.9)),
        ((A,), lambda a: (Result(a), 8), lambda a: (a, 8), lambda a: (Result(a.T), 8)),
        ((A,), lambda a: a.argmax(1), lambda a: a.argsort()[:, -1], lambda a: np.empty(48, np.int64)),
        ((A.astype(np.complex64),), lambda z: z @ z, lambda z: z @ z * (1 + 1e-6), lambda z: z @ z.T),
    ],
)
def test_a_wrong_result_is_marked_however_it_is_handed_back(args, baseline, right, wrong):
    found = correct(bench({"baseline": baseline, "right": right, "wrong": wrong}, args))
    assert found == {"baseline": True, "right": True, "wrong": False}


def test_a_baseline_that_overflows_checks_nothing():
    assert "a gives no finite value" in notes(bench(dict.fromkeys("ab", lambda: np.full(3, np.inf))))


def test_arguments_that_refer_to_each_other_still_do():
    model = SimpleNamespace(weights=A)
    (weights, own_model, optimizer), _ = Arguments((A, model, SimpleNamespace(model=model)), {}, 0).fresh()
    assert optimizer.model is own_model is not model
    assert own_model.weights is weights is not A


def test_a_random_baseline_checks_nothing():
    analysis = bench({"a": np.random.default_rng(0).random, "b": np.random.default_rng(1).random}, (9,))
    assert correct(analysis) == {"a": None, "b": None}
    assert "a gives another result each time" in notes(analysis)


@pytest.mark.parametrize(
    ("result", "reference", "error"),
    [
        ([math.nan, math.inf, 1], [math.nan, math.inf, 1], 0),
        ([math.nan, 1], [1.0, 1], math.inf),
        ([1.0, 1], [math.inf, 1], math.inf),
        ([1e-9], [0.0], math.inf),
        ([2**60 + 1], [2**60], math.inf),
        ([2 + 2j], [2 + 0j], 1),
        ([3e200, 3e200], [2e200, 2e200], 0.5),
        ([1.5e-200], [1e-200], 0.5),
        (["a"], [1.0], math.inf),
        ([], [], 0),
    ],
)
def test_the_error_of_unusual_results(result, reference, error):
    assert results.relative_error([np.array(result)], [np.array(reference)]) == pytest.approx(error)


def test_the_callers_arguments_stay_as_they_were():
    a, listed, lock = A.copy(), [3, 1, 2], threading.Lock()
    held = SimpleNamespace(calls=0)

    def meddle(a, listed, held, lock):
        a.fill(7)
        listed.sort()
        held.calls += 1

    assert "got your own: lock." in notes(bench(meddle, (a, listed, held, lock), data=["ones", "given"]))
    assert (np.array_equal(a, A), listed, held.calls) == (True, [3, 1, 2], 0)


@pytest.mark.parametrize("given", [A.T, A[1:, 3:9], A[::-2], np.broadcast_to(A[0], (5, 48)), np.array(2.0)])
def test_a_copy_keeps_the_layout(given):
    (arguments := Arguments((given, namedtuple("Both", "same none")(given, None)), {}, 0)).load("given")
    (copy, both), _ = arguments.fresh()
    assert (copy.strides, copy.ctypes.data % 256) == (given.strides, given.ctypes.data % 256)
    assert np.array_equal(copy, given)
    assert both.same is copy
    assert not np.shares_memory(copy, given)


def test_data_fills_the_floats_and_leaves_the_indices():
    seen = set()

    def look(a, b, rows):
        seen.add((bool((a == 1).all()), np.array_equal(a, A), np.array_equal(a, b), tuple(rows)))

    analysis = bench({"look": look}, (A, B, np.array([5, 7])), data="ones,normal,given")
    assert analysis.tables["arms"]["name"] == ["look-ones", "look-normal", "look-given"]
    assert seen == {(True, False, True, (5, 7)), (False, False, False, (5, 7)), (False, True, False, (5, 7))}


def test_a_rotated_cache_takes_turns_among_copies():
    addresses = set()
    bench(lambda a: addresses.add(a.ctypes.data), (np.zeros(2**22),), cache="rotated")
    assert len(addresses) == 4


@pytest.mark.parametrize("good_calls", [0, 1, 2, 40])
def test_a_function_that_raises_is_reported_and_the_others_run(good_calls):
    calls = iter(range(good_calls))

    def breaks():
        time.sleep(0.001)
        return next(calls) * 0

    analysis = bench({"breaks": breaks, "one": lambda: 0, "other": lambda: 0}, budget="2s", trial_time="50ms")
    assert "breaks raised StopIteration. It was left out." in notes(analysis)
    assert analysis.summary["status"] == "done"
    assert correct(analysis).items() >= {"one": True, "other": True}.items()


def test_ctrl_c_keeps_the_finished_trials():
    began_s = []

    def interrupted():
        began_s.append(time.monotonic())
        time.sleep(0.005)
        if len(began_s) > 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench(interrupted, budget="60s", precision=1e-9, trial_time="1ms")
    summary = notebook.load().analyze().summary
    assert (summary["status"], summary["arms"][0]["trials"]) == ("interrupted", 2)


async def test_it_runs_on_the_callers_thread_beside_a_notebooks_event_loop():
    loops = set()
    bench(lambda: loops.add(asyncio.get_running_loop()))
    assert loops == {asyncio.get_running_loop()}


@pytest.mark.parametrize(
    ("functions", "options", "message"),
    [
        ({}, {}, "functions: there is none"),
        ({"a": A}, {}, "a is a ndarray; give the function"),
        (asyncio.sleep, {}, "calling sleep only starts it"),
        (np.sum, {"kwargs": 3}, "kwargs: must be a dict"),
        (np.sum, {"args": A}, r"args: must be a tuple"),
        (np.sum, {"args": (A,), "data": "gaussian"}, "data.*not a data pattern"),
        (np.sum, {"args": (A.astype(np.float16),), "data": "constant:1e9"}, "data: constant:1e.09 does not fit fp16"),
        (time.time, {"data": "ones"}, "data: there is no array"),
        (time.time, {"launch": "graph"}, "launch: a graph needs"),
        (time.time, {"budget": "soon"}, "budget: 'soon' is not a time"),
        (dict.fromkeys(map(str, range(300)), time.time), {}, "300 arms, and the limit is 256"),
        (np.sum, {}, "no function ran: sum raised TypeError"),
    ],
)
def test_bad_input_is_named(functions, options, message):
    with pytest.raises(notebook.InputError, match=message):
        bench(functions, **options)


@pytest.mark.parametrize(
    ("slow", "verdict", "part", "said"),
    [
        ({}, "other_work", "added_work", "and 1 more kernel (copy)"),
        ({"kernel": "gemm ×2", "solution": "grid=1"}, "other_work", "added_work", "and 1 more kernel (gemm)"),
        ({"solution": "- | grid=2"}, "kernel_selection", "kernel_selection", "Another kernel ran"),
        ({"launch": "blocking"}, "inconclusive", "unexplained", "waits for the GPU within a call"),
        ({"other_factors": "result=9"}, "inconclusive", "unexplained", "They differ in: result"),
    ],
)
def test_further_kernels_are_added_work_unless_something_else_may_explain_the_gap(slow, verdict, part, said):
    usual = {"kernel": "gemm", "solution": "grid=1", "launch": "eager", "other_factors": "result=8"}
    more = usual | {"kernel": "copy | gemm", "solution": "- | grid=1"} | slow
    (found,) = summarize(record({"a": Load(trial=usual), "b": Load(work=1.9, trial=more)})).comparisons
    assert (found.verdict, found.parts[0].part) == (verdict, part)
    assert said in " ".join(found.evidence)


def test_each_kernel_that_took_anothers_place_is_named():
    names = [f"{word}_of_a_rather_long_name" for word in ("widen", "clamp", "narrow")]
    few = {"kernel": "gemm | relu", "solution": "grid=1 | -", "launch": "eager"}
    many = few | {"kernel": " | ".join(["gemm", *names]), "solution": "grid=1 | - | - | -"}
    (found,) = summarize(record({"a": Load(trial=few), "b": Load(work=1.5, trial=many)})).comparisons
    assert found.account[0].text == f"another kernel: {', '.join(names)} in place of relu"


def test_on_an_h200_the_kernel_is_told_from_the_data_after_two_rounds(tmp_path):
    recording = stored.load(unpacked("h200/functions", tmp_path), pytest.fail)
    printed = in_process("analyze", tmp_path / "functions.sqlite").stdout
    assert all(part in printed for part in shown_on("functions.md").split("[...]\n"))
    right = {"triton-integers": "kernel_selection", "torch-normal": "power_management", "triton-normal": "both"}
    for trials in (16, 8):
        summary = summarize(replace(recording, trials=recording.trials[:trials]))
        assert {x.candidate: x.verdict for x in summary.comparisons} == right


def test_do_bench_has_tritons_arguments_and_results():
    timed = partial(gemmscope.do_bench, lambda: time.sleep(0.002), 5, 20)
    assert type(timed()) is type(timed(quantiles=[0.5])) is type(timed(return_mode="median")) is float
    middle, low, high = timed(quantiles=(0.5, 0.2, 0.8))
    assert 2 <= low <= middle <= high
    assert min(timed(return_mode="all")) >= 2
    with pytest.raises(ValueError, match="return_mode"):
        timed(return_mode="best")


def test_do_bench_clears_the_gradients_and_lets_an_error_through():
    weight, seen = SimpleNamespace(grad=1), set()

    def backward():
        seen.add(weight.grad)
        weight.grad = 1

    gemmscope.do_bench(backward, 0, 1, grad_to_none=[weight])
    assert seen == {None}
    with pytest.raises(ZeroDivisionError):  # Triton's autotuner catches those of a configuration that does not fit
        gemmscope.do_bench(lambda: 1 / 0)


@pytest.mark.parametrize(("mhz", "expected_us"), [(1350, 1000), (1420, 1000), (1500, 1000), (1200, 1125)])
def test_a_draw_above_the_limit_is_scaled_back_to_it(mhz, expected_us):
    batches = Batches(Batch(step * 10**7, 10**7, 10 * mhz / 1350, mhz * 10**4) for step in range(28))
    power_w = 700 * (mhz / 1350) ** (1 / 0.46)
    energy = [(polled_ms * 10**6, power_w * 0.1 * step) for step, polled_ms in enumerate((46, 137, 244))]
    assert call_times_ns(batches, energy, 700).mean() / 1e3 == pytest.approx(expected_us, rel=1e-3)
    assert call_times_ns(batches, [], None).mean() / 1e3 == pytest.approx(1000 * 1350 / mhz)
