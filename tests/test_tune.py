"""`tune` from end to end: the real worker over stand-in ROCm libraries, and on the CPU."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from amd_machine import Machine
from rocm.choosing import BEST, FIRST, HUNGRY, SECOND, TWIN, WRONG, Call, solution

from commands import experiment, gemmscope, in_process, workers
from gemmscope.analysis.kernels.tune import tunings
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import RunSession
from gemmscope.model.errors import InputError
from gemmscope.report import tune as report
from gemmscope.workflows import run, stored
from gemmscope.workflows.flags import Request
from gemmscope.workflows.tune import tune

SILENT = SimpleNamespace(step=lambda text: None, live=lambda state: None)
AMPLE = "5min"  # a budget that never binds, so the machine's speed cannot change which kernels are tried
PROBLEM = "{m: 24, n: 16, k: 32, dtype: fp32, trans_a: T}"
PADDED = "{m: 9, n: 7, k: 5, dtype: fp32, trans_b: T, batch: 3, lda: 11, ldb: 12, ldc: 13}"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    found = Machine(tmp_path_factory.mktemp("rocm"))
    found.tree.mi300(power_w=700)
    found.add_libraries()
    return found


@pytest.fixture
def machine(built, home, monkeypatch):
    for name, value in (built.environment | {"FAKE_INSTANT": "1"}).items():
        monkeypatch.setenv(name, value)
    (built.folder / "profiled").write_text("")
    return built


def request(tmp_path, text=f"problem: {PROBLEM}", budget=AMPLE, **vary):
    # Whole periods of the simulated clock's swing.
    settings = {"python": sys.executable, "device": "0", "trial_time": "1.5s", "budget": budget}
    return Request(experiment(tmp_path, text), vary=vary, settings=settings)


def shown(result):
    lines = report.lines(result.problems, summarize(result.recording), [*map(asdict, result.pins)], result.notes)
    return " ".join(" ".join(lines).split())


def statuses(result):
    return {pin.format: pin.status for pin in result.pins}


def test_the_command_finds_pins_and_verifies_the_best_kernel(machine, tmp_path, monkeypatch):
    summary = machine.command(
        "tune", "--shape", "24x16x32", "--dtype", "fp32", "--budget", AMPLE, "--pin", tmp_path / "my pins"
    )
    (found,), pins = summary["tuning"]["problems"], summary["tuning"]["pins"]
    assert (found["outcome"], found["pick"], found["left_out"]) == ("faster", str(BEST), 0)
    assert found["gain"]["low"] <= 1 / 0.85 <= found["gain"]["high"] < 1.2
    assert found["burst_pick"] == str(HUNGRY)
    assert found["burst_cost"]["value"] == pytest.approx(0.8 * 1.12 / 0.85, abs=0.015)

    by_id = {entry["id"]: entry for entry in found["kernels"]}
    assert len(by_id) == 1 + 39
    assert [entry["id"] for entry in found["kernels"][:2]] == [str(BEST), str(HUNGRY)]
    assert (by_id[str(WRONG)]["correct"], by_id[str(WRONG)]["stage"]) == (False, "screen")
    assert by_id[str(SECOND)]["stage"] == "race"
    assert by_id[str(BEST)]["energy_pj_per_flop"] > 0 < by_id[str(BEST)]["error"]
    assert not (machine.folder / "profiled").read_text()

    assert [(pin["format"], pin["status"]) for pin in pins] == [
        ("hipblaslt-override", "verified"),
        ("tunableop", "verified"),
    ]
    assert pins[0]["variables"] == {"HIPBLASLT_TUNING_OVERRIDE_FILE": str(tmp_path / "my pins/hipblaslt-override.txt")}
    (cost,) = pins[0]["costs"]
    assert cost["host_us"] > 0 < cost["default_host_us"] and cost["gpu_us"] == by_id[str(BEST)]["time_us"]
    assert Path(pins[1]["file"]).name == "tunableop_results0.csv"
    for name, value in (pins[0]["variables"] | {"FAKE_ROCM_6": "1"}).items():  # the older parser takes it too
        monkeypatch.setenv(name, value)
    assert solution("hipblaslt", Call("TN", 24, 16, 32, 1, ())) == ("hipblaslt", BEST)

    recording = stored.load("last", print)
    assert json.loads(json.dumps(asdict(tunings(recording)[0]))) == found
    final = [x for x in summary["comparisons"] if (x["problem"], x["candidate"]) == (found["problem"], f"kernel{BEST}")]
    assert [x["verdict"] for x in final] == ["kernel_selection"]
    assert final[0]["time_ratio"]["value"] == pytest.approx(1 / found["gain"]["value"], abs=1e-5)
    assert not workers()


async def test_rocblas_solutions_for_several_problems(machine, tmp_path):
    result = await tune(
        RunSession(SILENT), request(tmp_path, f"problem: [{PROBLEM}, {PADDED}]", library="rocblas"), tmp_path
    )
    assert [found.pick for found in result.problems] == ["rocblas:4"] * 2
    assert [[x.id for x in found.kernels if not x.correct] for found in result.problems] == [["rocblas:2"]] * 2
    assert statuses(result) == {"rocblas-override": "verified", "tunableop": "verified"}
    assert "Pick kernel rocblas:4: 25." in shown(result)
    assert "export ROCBLAS_USE_HIPBLASLT=0" in shown(result)

    text = f"problem: {PROBLEM}\nvary: {{library: rocblas, kernel: 'rocblas:4'}}"
    assert {
        x.kernel for x in (await run.run(RunSession(SILENT), *request(tmp_path, text, "0.01s").experiments())).trials
    } == {"Cijk_rocblas_3"}


def test_the_candidates_are_a_fresh_processes_and_a_twin_of_the_default_is_none(machine):
    default, *listed = machine.command("kernels", "--shape", "24x16x32", "--dtype", "fp32")["kernels"]
    assert [int(x["id"]) - FIRST for x in listed] == [0, 1, *range(3, 16)]
    twins = [(int(x["solution"]), x["is_default"], x["split_k"]) for x in listed if x["kernel"] == default["kernel"]]
    assert (default["solution"], twins) == (str(FIRST), [(FIRST, True, 4), (TWIN, False, 3)])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dtype fp64 --library hipblaslt", "PyTorch hands this to rocblas, and not to hipblaslt"),
        ("--dtype tf32 --library rocblas", "would run it as plain fp32"),
        ("--dtype fp32 --library rocblas --kernel first", "rocBLAS's are given as rocblas:N, and not as 'first'"),
        ("--dtype fp32 --library rocblas --kernel 140215", "are given as rocblas:N"),
        ("--dtype fp32 --kernel rocblas:1", "needs `--library rocblas`"),
    ],
)
def test_an_arm_that_would_run_in_another_library_is_refused(machine, flags, message):
    arguments = ("run", "--shape", "16", "--device", "0", "--python", sys.executable, *flags.split())
    assert message in in_process(*arguments, status=2).stderr


async def test_a_negative_index_holds_and_a_file_that_is_dropped_is_reported(machine, tmp_path, monkeypatch):
    monkeypatch.setattr("gemmscope.external.tools.tunableop.text", lambda *_: "")
    monkeypatch.setenv("FAKE_NEW_ROCBLAS", "1")
    result = await tune(RunSession(SILENT), request(tmp_path, library="rocblas"), tmp_path)
    assert result.problems[0].pick == "rocblas:-14"
    assert statuses(result) == {"rocblas-override": "verified", "tunableop": "ignored"}
    assert (tmp_path / "rocblas-override.csv").read_text().endswith(",4\n")
    assert "PyTorch ran Cijk_from_rocblas" in result.pins[1].detail


async def test_a_default_that_is_as_good_is_kept(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_DEFAULT_COST", "0.85")
    result = await tune(RunSession(SILENT), request(tmp_path), tmp_path / "pins")
    assert (result.problems[0].outcome, result.problems[0].pick) == ("default_as_good", "default")
    assert "Keep the default: none beats it by more than the 1% margin" in shown(result)
    assert f"all-ones data would have picked kernel {HUNGRY}, which takes 5." in shown(result)
    assert not (tmp_path / "pins").exists()


async def test_a_screen_that_runs_out_of_time_says_how_many_it_left_out(machine, tmp_path):
    result = await tune(RunSession(SILENT), request(tmp_path, budget="1ms"), None)
    (found,) = result.problems
    assert found.left_out + len(found.kernels) == 1 + 39 > found.left_out > 30
    assert f"{found.left_out} kernels untried" in shown(result)


def test_on_the_cpu(tmp_path):
    # At this size the other kernels take twice as long or more. A gap near the margin would use the whole budget.
    text = "problem: {m: 16, n: 16, k: 16, dtype: fp64}\nvary: {data: [ones, uniform]}\ntrial_time: 20ms\n"
    text += "budget: 60s\nprecision: 50%\nmargin: 5%"
    out = " ".join(gemmscope("tune", experiment(tmp_path, text), "--device", "cpu").stdout.split())
    assert "Screened: the default and 3 candidates. Failed their check: 0." in out
    assert "it ignored the levels of: data" in out
    assert {(x.data, x.part) for x in stored.load("last", print).trials} == {
        ("ones", "burst"),
        ("normal", "race"),
        ("normal", None),
    }


@pytest.mark.parametrize(
    ("existing", "folder", "cause"),
    [
        ("hipblaslt-override.txt", ".", "exists already"),
        ("tunableop_results3.csv", ".", "exists already"),
        ("file", "file/pins", "is not a folder"),
    ],
)
async def test_nothing_is_overwritten(tmp_path, home, existing, folder, cause):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(InputError, match=cause):
        await tune(RunSession(SILENT), Request(), tmp_path / folder)
    assert (tmp_path / existing).read_text() == "mine"
    assert not home.exists()
