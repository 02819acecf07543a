"""The vendors' tools as jobs, through stand-in executables."""

import json
import os
import re
import time
from types import SimpleNamespace

import pytest
import stand_in_tools

from amd_tree import AmdTree
from commands import ROOT, gemmscope, shown_on
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import Experiment, from_flags
from gemmscope.experiment.targets import tool_run
from gemmscope.external import tool_files
from gemmscope.external.records import Record
from gemmscope.formats import settings
from gemmscope.jobs.benches import BENCHES, start
from gemmscope.jobs.benches.bench import judged
from gemmscope.jobs.setup import Setup
from gemmscope.model import clock
from gemmscope.model.errors import InputError
from gemmscope.service import admission, runner
from gemmscope.service.config import Config
from gemmscope.store import home, run_file
from gemmscope.telemetry.source import Device, Probe
from gemmscope.worker.problem import Gemm
from gemmscope.workflows.flags import Request

GPU = "0000:05:00.0"
THIN = {"m": 512, "n": 32, "k": 7168, "dtype": "bf16", "trans_a": "T"}
SQUARE = {"m": 8192, "n": 8192, "k": 8192, "dtype": "bf16"}
KEY = "64-222-222-3x3-3-224-224-512-0x0-1x1-1x1-0-NCHW-FP16-W"
ONE_ROUND = {"budget": "1ms"}
TICK_S = 0.1


@pytest.fixture(autouse=True)
def rocm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("ROCM_PATH", str(stand_in_tools.install(tmp_path / "rocm")))
    monkeypatch.setenv("FAKE_CALLS", str(tmp_path / "calls"))
    monkeypatch.setenv("GEMMSCOPE_SYSFS_ROOT", str(tmp_path / "sys"))


@pytest.fixture
def calls(tmp_path):
    return lambda: [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]


@pytest.fixture
def sensed(tmp_path, monkeypatch):
    """A GPU that does the stand-ins' work in simulated time, which advances with each reading of its sensors."""
    monkeypatch.setenv("FAKE_LOAD", str(load := tmp_path / "load"))
    now = SimpleNamespace(ns=time.monotonic_ns())
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter_ns=lambda: now.ns))

    def readings():
        idle = {"core_mhz": 130, "busy_share": 0, "power_w": 130}
        while True:
            if load.exists():
                mhz, seconds = json.loads(load.read_text())
                busy = {"core_mhz": mhz, "busy_share": 1, "power_w": {1400: 750, 2100: 500}[mhz]}
                idle["core_mhz"] = mhz  # a clock lingers after its load
                for reading in [*(busy for _ in range(round(seconds / TICK_S))), idle]:
                    now.ns += round(TICK_S * 1e9)
                    yield reading
                load.unlink()
            now.ns += 1
            yield idle

    stream = readings()
    gpu = Device(GPU, "MI300X", None, "test", GPU, [Probe("all", 0.02, lambda: next(stream) | {"power_limit_w": 750})])
    return [lambda warn: SimpleNamespace(devices=[gpu], close=lambda: None)]


def content(vary, problem=THIN, **rest):
    return {"convolution" if isinstance(problem, str) else "problem": problem, "vary": vary, **rest}


async def run(vary, problem=THIN, sources=(), **rest):
    # Precision ends a run, since a budget would buy fewer trials on a busy machine.
    found = settings.from_content(Experiment, content(vary, problem, **{"budget": "2min"} | rest))
    return summarize(await tool_run.run(RunSession(SimpleNamespace(step=print), sources), found))


def stored(run_id):
    return run_file.read(home.path_of(run_id))


def by_name(summary):
    return {arm.name: arm for arm in summary.arms}


def test_case_3_never_picks_a_wrong_kernel(calls):
    done = gemmscope("run", ROOT / "config/experiments/other-kernel-family.yaml", "--budget", "2min", "--json")
    summary = json.loads(done.stdout)
    assert "Warning: The tools' default data are only similar" in done.stderr
    assert any("only similar" in note for note in summary["notes"])
    assert {x["name"]: (round(x["time_us"]), x["correct"], x["error"]) for x in summary["arms"]} == {
        "ck-gemm": (63, True, None),
        "ck-gemm-universal": (21, True, None),
        "ck-gemm-universal+split-k": (13, True, None),
        "ck-gemm-universal+failed": (6, False, 0.384),
        "rocblas-bench": (9, True, 0.0017),
    }
    winner, listed, split_k = summary["findings"]
    assert winner.startswith("rocblas-bench is the fastest that passed its check")
    assert "lead over ck-gemm-universal+split-k may come from their data" in winner
    assert "lead over ck-gemm-universal and ck-gemm is more than different data" in winner
    assert "Do not use ck-gemm-universal+failed" in winner
    assert re.search(r"rocblas-bench 9\.0\d+ µs \(passed, error 0.0017\)", listed)
    assert re.search(r"2 ways it is 1\.68 .*\(passed\).* 32 ways it is 3\.5\d .*\(FAILED, error 0.38\)", split_k)
    texts = shown_on("other-kernel-family.md"), " ".join(summary["findings"])
    shown, found = (re.sub(r"[\d.]+", "", text).split() for text in texts)
    assert shown == found  # but for the figures, whose last digits vary
    assert {x["verdict"] for x in summary["comparisons"]} == {"kernel_selection"}
    assert len({x["factors"]["data"] for x in summary["arms"]}) == 3
    lines = [call["line"] for call in calls()]
    assert [line for line in lines if re.match(r"gemm\w* 2 1 1 ", line)] == [
        "gemm 2 1 1 2 0 1 32 512 7168 7168 7168 512 1 1",
        "gemm_universal 2 1 1 2 0 1 32 512 7168 7168 7168 512 -1 1 1 0",
    ]
    assert [" -v 1" in call["line"] for call in calls() if "TENSILE_DB" in call["env"]] == [True]


async def test_data_by_kernel_through_hipblaslt_bench(calls):
    summary = await run({"tool": "hipblaslt-bench", "data": ["hpl", "zeros"], "kernel": ["default", "alternative"]})
    # 103 is the fastest alternative, but wrong.
    assert [(x.solution, x.correct) for x in summary.arms] == [("101", True), ("104", True)] * 2
    assert summary.comparisons[0].verdict == "kernel_selection"
    assert (summary.effects.kernel.value, summary.effects.data.value) == pytest.approx((1.1, 1400 / 2100), rel=0.01)
    checks = [call["line"] for call in calls() if "--verify" in call["line"]]
    assert len(checks) == 2 and all("--initialization hpl" in line for line in checks)
    last = calls()[-1]["line"]
    arm = next(x for x in summary.arms if ("zero" in last, "104" in last) == ("zero" in x.name, "alt" in x.name))
    assert int(re.search(r"-i (\d+)", last)[1]) * arm.time_us == pytest.approx(2e6, rel=0.02)


async def test_the_clock_explains_other_data(sensed):
    vary = {"tool": "hipblaslt-bench", "data": ["zeros", "normal"]}
    summary = await run(vary, SQUARE, sensed, trial_time="0.8s", precision="5%")
    assert [arm.core_mhz for arm in summary.arms] == pytest.approx([2100, 1400], rel=0.05)
    assert (summary.comparisons[0].verdict, summary.comparisons[0].limiter) == ("power_management", "power")


async def test_no_clock_is_claimed_for_a_sweep(sensed):
    summary = await run({"tool": "ck-gemm"}, THIN, sensed, trial_time="0.5s", **ONE_ROUND)
    assert [(arm.device, arm.clock_source, arm.power_w) for arm in summary.arms] == [(GPU, "none", None)]
    assert summary.arms[0].solution.endswith("v2 #2")


async def test_ck_kernels_by_split_and_name(monkeypatch):
    summary = await run({"tool": "ck-gemm-universal", "kernel": ["KBatch 1", "split-k:2", "split-k:8"]}, **ONE_ROUND)
    assert [(x.name, x.solution.rpartition(", ")[2], x.correct) for x in summary.arms] == [
        ("KBatch 1", "KBatch 1", True),
        ("split-k:2", "KBatch 2", True),
        ("split-k:8+failed", "KBatch 8", False),
    ]
    monkeypatch.setenv("FAKE_FAULT", "wrong")  # here the errors follow their instance's line
    arms = by_name(await run({"tool": "ck-gemm"}, **ONE_ROUND))
    assert [(round(x.time_us), x.error) for x in arms.values()] == [(63, None), (30, 7.5)]


async def test_miopen_driver(calls):
    faults = [{"FAKE_FAULT": x} for x in ("inapplicable", "stale", "unnamed")]
    summary = await run({"tool": "MIOpenDriver", "env": [{}, *faults]}, KEY, **ONE_ROUND)
    assert [(x.solution, x.error) for x in summary.arms] == [
        ("ConvHipImplicitGemmGroupWrwXdlops", 0.0003),
        ("GemmWrwUniversal", 0.0003),
        ("ConvHipImplicitGemmGroupWrwXdlops (untuned)", 0.0003),
        (None, 0.0003),
    ]
    assert summary.arms[1].time_us / summary.arms[0].time_us == pytest.approx(1.845, abs=0.01)
    assert any("refused its tuned entry" in note for note in summary.notes)
    assert calls()[0]["line"].startswith("convfp16 -n 512 -c 3 -k 64 --in_h 224 --in_w 224 --fil_h 3 --fil_w 3 ")


@pytest.mark.parametrize(
    ("tool", "problem", "fault", "correct"),
    [
        ("rocblas-bench", THIN | {"batch": 3}, "wrong", False),
        ("miopendriver", KEY, "wrong", False),
        ("hipblaslt-bench", THIN, "fickle", None),
    ],
)
async def test_only_a_checked_kernel_is_correct(tool, problem, fault, correct):
    summary = await run({"tool": tool}, problem, env={"FAKE_FAULT": fault}, **ONE_ROUND)
    assert (summary.status, summary.arms[0].correct) == ("done", correct)


@pytest.mark.parametrize(
    ("name", "gemm", "correct"),
    [
        ("real-rocblas-bench-batch.txt", Gemm(64, 64, 64, "bf16", batch=128), True),
        ("real-rocblas-bench-fp64.txt", Gemm(64, 64, 64, "fp64"), True),
        ("real-rocblas-bench-fp64.txt", Gemm(64, 64, 64, "fp64", lda=601), False),  # there the reference is in fp64
        ("real-hipblaslt-bench-wrong.txt", Gemm(64, 48, 128, "fp16", "T", batch=16), False),
    ],
)
def test_the_real_benches_checks(name, gemm, correct):
    (record,) = tool_files.read(ROOT / "tests/tool_files" / name, pytest.fail).records
    assert judged(record, gemm).correct is correct


def test_a_large_batch_does_not_hide_a_matrix_that_is_all_wrong():
    mean = (127 * 0.0023 + 1) / 128
    assert judged(Record(error=mean), Gemm(64, 64, 64, "bf16", batch=128)).correct is None


@pytest.mark.parametrize(
    ("tool", "fault", "cause"),
    [("hipblaslt-bench", "nothing", "NO solution found"), ("ck-gemm-universal", "crash", "illegal memory access")],
)
async def test_a_launch_without_a_result_fails_the_run(tool, fault, cause):
    summary = await run({"tool": tool}, env={"FAKE_FAULT": fault})
    assert (summary.status, summary.arms) == ("failed", [])
    assert cause in summary.error


@pytest.mark.parametrize(
    ("vary", "problem", "message"),
    [
        ({"tool": "hipblaslt-bench", "kernel": 999}, THIN, "(?s)999 did not run.*NO solution"),
        ({"tool": "hipblaslt-bench", "kernel": 102, "env": {"FAKE_FAULT": "unpinned"}}, THIN, "102 did not run"),
        ({"tool": "rocblas-bench", "kernel": 999}, SQUARE, "999 did not run.*no such GPU reaches"),
        ({"tool": "rocblas-bench", "kernel": 999}, THIN, "(?s)999 did not run.*invalid_value"),
        ({"tool": "rocblas-bench", "kernel": -20, "env": {"FAKE_RELEASE": "old"}}, THIN, "runs its default in place"),
        ({"tool": "miopendriver", "kernel": "NoSuchSolver"}, KEY, "NoSuchSolver did not run"),
        ({"tool": "hipblaslt-bench", "data": "normal", "env": {"FAKE_RELEASE": "old"}}, THIN, "nearest is default"),
    ],
)
async def test_what_did_not_run_is_not_timed(vary, problem, message):
    with pytest.raises(InputError, match=message):
        await run(vary, problem)


@pytest.mark.parametrize("launcher", [[], ["env", "LAUNCHED=1"]])
async def test_each_arm_has_its_rocm_and_no_tuning_file(tmp_path, monkeypatch, calls, launcher):
    monkeypatch.setenv("HIPBLASLT_TUNING_FILE", str(tmp_path / "tuned"))
    monkeypatch.setenv("PATH", f"{tmp_path}/rocm/bin:{os.defpath}")
    other = stand_in_tools.install(tmp_path / "other rocm")
    vary = {"tool": "hipblaslt-bench", "kernel": 102, "env": [{}, {"ROCM_PATH": str(other)}]}
    summary = await run(vary, launcher=launcher, device=1, **ONE_ROUND)
    assert [arm.solution for arm in summary.arms] == ["102", "102"]
    assert [x["program"] for x in calls()[:2]] == [f"{x}/bin/hipblaslt-bench" for x in (tmp_path / "rocm", other)]
    assert calls()[0]["env"]["HIP_VISIBLE_DEVICES"] == "1"


async def test_data_that_depends_on_the_release_is_unknown_between_setups():
    summary = await run({"tool": "rocblas-bench", "data": "rand_int", "env": [{}, {"A": "1"}]}, **ONE_ROUND)
    assert {trial.data for trial in stored(summary.run_id).trials} == {None}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (content({"tool": "hipblaslt-bench", "data": "ones"}), "cannot make ones .* nearest that it can is special"),
        (content({"tool": "hipblaslt-bench", "data": "integers"}, THIN | {"dtype": "fp32"}), "can is rand_int"),
        (content({"tool": "rocblas-bench", "data": "normal"}), r"can is default \(uniform in ±0.5\)"),
        (content({"tool": "rocblas-bench", "data": "sine"}), "can is trig_float"),
        (content({"tool": "ck-gemm", "data": "ones"}), "cannot make ones"),
        (content({"tool": "ck-gemm", "data": "zeros"}, THIN | {"dtype": "fp16"}), "can is ones"),
        (content({"tool": "ck-gemm-universal", "data": "integers:5"}), "can is integers:1"),
        (content({"tool": "ck-gemm-universal"}, THIN | {"m": 510}), "would swap m and n"),
        (content({"tool": "ck-gemm-universal"}, THIN | {"dtype": "fp32"}), "runs only fp16, bf16"),
        (content({"tool": "ck-gemm", "kernel": "split-k:4"}), "takes default, or a part"),
        (content({"tool": "rocblas-bench", "kernel": "0"}), "above 0 or below -10"),
        (content({"tool": "rocblas-bench", "kernel": str(2**31)}), "above 0 or below -10"),
        (content({"tool": "hipblaslt-bench", "kernel": "1 --yaml x"}), "takes default, alternative or a solution"),
        (content({"tool": "miopendriver", "kernel": "-o"}, KEY), "a solver's name or id"),
        (content({"tool": "/bin/sh"}), "is not a tool; there are hipblaslt-bench"),
        (content({"tool": ["ck-gemm", None]}), "cannot share a run with our own worker"),
        (content({"tool": "ck-gemm", "regime": "burst"}), "regime is a factor of our own worker"),
        (content({"tool": "ck-gemm"}, device="cpu"), "do not run on the CPU"),
        (content({"tool": "ck-gemm"}, env={"PATH": "/tmp"}), "env: only the service's own user"),
        (content({"data": "rand_int"}), "made only by the vendors' tools"),
        (content({"tool": "miopendriver"}), "runs no GEMM"),
        (content({}, KEY), "needs the tool miopendriver"),
        (content({"tool": "miopendriver"}, KEY.replace("222-222", "221-222")), "sizes do not fit"),
        (content({"tool": "miopendriver"}, KEY + "_ciFP8"), "without bias or casts"),
        (content({"tool": "miopendriver"}, KEY.replace("512", "4096")), "its matrices take"),
    ],
)
def test_refused_before_anything_runs(given, message):
    with pytest.raises(InputError, match=message):
        admission.job(given, Config.model_validate({}), "mqtt", trusted=False)


def test_flags_and_other_commands(tmp_path, monkeypatch):
    found, _ = Request(settings={"convolution": [KEY]}).experiments()
    assert [(arm.name, arm.data_label) for arm in plan.all_arms(found)] == [("miopendriver", "default")]
    with pytest.raises(InputError, match="this command uses our own worker"):
        plan.arms(found)
    with pytest.raises(InputError, match="would tune"):
        from_flags(content({"tool": "hipblaslt-bench"}, env={"HIPBLASLT_TUNING_FILE": "x"}))
    with pytest.raises(InputError, match="no ckProfiler in /nowhere/bin"):
        start.prefix("ckProfiler", Setup(env=(("ROCM_PATH", "/nowhere"),)))
    assert BENCHES["ck-gemm"].admit(Gemm(8, 8, 8, "fp16"), "constant:1", "default").holds == "ones"


@pytest.mark.parametrize(("kernel", "status", "trials"), [("-1140851892", "done", 1), ("999", "failed", 0)])
async def test_a_job_from_mqtt_runs_on_the_gpu_that_it_was_given(tmp_path, calls, kernel, status, trials):
    tree = AmdTree(tmp_path / "sys")
    tree.mi300("0000:85:00.0")
    tree.mi300(GPU)
    given = content({"tool": "rocblas-bench", "kernel": kernel}, **ONE_ROUND)
    job = admission.job(given, Config.model_validate({}), "mqtt", trusted=False)
    order = {"run_id": job.run_id, "name": "x", "tolerated_processes": 0}
    summary = summarize(await runner._run(order | {"experiment": job.experiment | {"device": GPU}}))
    assert (summary.status, [(x.device, x.solution) for x in summary.arms]) == (status, [(GPU, kernel)] * trials)
    assert calls()[0]["env"] == {"ROCR_VISIBLE_DEVICES": "1"}
    assert stored(job.run_id).meta.experiment["vary"]["tool"] == ["rocblas-bench"]


async def test_a_pinned_instance_is_paced_by_the_whole_sweep(calls):
    async def iterations(kernel):
        await run({"tool": "ck-gemm-universal", "kernel": kernel})
        return int(calls()[-1]["line"].split()[-2])

    name = (await run({"tool": "ck-gemm-universal"})).arms[0].kernel
    assert await iterations(name) == pytest.approx(await iterations("default"), rel=0.1)
