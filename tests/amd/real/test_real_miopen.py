"""Debian's MIOpen and MIOpenDriver, which come without Composable Kernel, assembly kernels or system databases."""

import json
import os
import shlex
from pathlib import Path

import pytest

from commands import as_json, experiment, gemmscope
from gemmscope.external import tool_files
from gemmscope.external.miopen import miopen_db, miopen_key
from gemmscope.jobs.benches.bench import DEFAULT, Call
from gemmscope.jobs.benches.miopen_driver import MiopenDriver, convolution

on_gfx90a = pytest.mark.parametrize("architecture", ["gfx90a"])  # the others have no tunable solver left

KEY = "64-14-14-1x1-64-14-14-16-0x0-1x1-1x1-0-NCHW-FP16-F"
PERF_KEY = miopen_key.parse(KEY).perf_key()
FLAGS = shlex.split("convfp16 -n 16 -c 64 -H 14 -W 14 -k 64 -y 1 -x 1 -F 1 -t 1 -V 0")
TUNABLE, GEMM, CK = "ConvHipImplicitGemmForwardV4R4Xdlops", "GemmFwd1x1_0_1", "ConvHipImplicitGemmGroupFwdXdlops"
VALID, INVALID, OBSOLETE = "64,64,8,64,32,8,0,1,8", "256,256,8,128,128,8,0,1,8", "64,64"
LOGGING = {"MIOPEN_ENABLE_LOGGING_CMD": "1", "MIOPEN_LOG_LEVEL": "5"}
STORE_ALWAYS = {"MIOPEN_FIND_CONV_INSUFFICIENT_WORKSPACE_ALLOW_FINDDB_UPDATE": "1"}  # or dilated 3D gets no entry


@pytest.fixture
def miopen(machine, tmp_path):
    machine.need("rocblas")
    machine.variables |= {
        "PATH": f"{machine.programs}{os.pathsep}{os.environ['PATH']}",
        "MIOPEN_DEBUG_GCN_ASM_KERNELS": "0",
        "MIOPEN_DISABLE_CACHE": "1",
        "MIOPEN_USER_DB_PATH": str(tmp_path / "own"),
        "TMPDIR": str(tmp_path),  # for its locks
    }
    return machine


def drive(machine, *flags, **variables):
    machine.variables |= {name: str(value) for name, value in variables.items()}
    return machine.bench("MIOpenDriver", *flags)


def records(output):
    return tool_files.scan(output.splitlines()).records


@pytest.fixture
def databases(miopen, tmp_path):
    """Writes a user's two databases into a folder, under the names that this MIOpen uses. Returns the find-db."""
    drive(miopen, *FLAGS)
    (name,) = (path.name for path in (tmp_path / "own").glob("*.ufdb.txt"))

    def write(folder, config, winner=TUNABLE):
        path = tmp_path / folder / name
        path.parent.mkdir(exist_ok=True)
        items = f"{winner}:0.01,0,miopenConvolutionFwdAlgoImplicitGEMM;{GEMM}:2,0,miopenConvolutionFwdAlgoGEMM"
        path.write_text(f"{KEY}={items}\n")
        rows = f"{PERF_KEY}={winner}:{config};ConvOclDirectFwd1x1:1,64,1,1,0,1,4,4,0\n"
        path.with_name(name.replace("ufdb", "udb")).write_text(rows)
        return path

    return write


@pytest.mark.parametrize(
    "key",
    [
        "16-14-12-3x1-32-7-6-2-1x0-2x2-1x1-0-NCHW-FP32-F",
        "32-7-6-3x1-16-14-12-2-1x0-2x2-1x1-0-NHWC-NHWC-NHWC-FP16-B_g4",
        "16-4-7-5-1x2x3-8-4-6-5-2-0x1x2-1x1x1-1x1x2-0-NCDHW-FP32-B",
        "16-4-7-7-1x2x3-8-4-6-7-2-0x1x2-1x1x1-1x1x2-0-NDHWC-NDHWC-NDHWC-BF16-W_g2",
    ],
)
def test_our_flags_give_the_convolution_of_the_key(miopen, tmp_path, key):
    tool, problem = MiopenDriver(), convolution(key)
    call = Call(problem, tool.fills(problem)[DEFAULT], DEFAULT, 2, check=True)
    found = records(drive(miopen, *tool.arguments(call), **LOGGING, **STORE_ALWAYS))
    (written,) = (tmp_path / "own").glob("*.ufdb.txt")
    times = miopen_db.read_find_db(written, pytest.fail)
    assert list(times) == [key]
    # The driver's own line and the library's log name one problem.
    assert {(x.key, x.details["db_key"]) for x in found} == {(found[0].key, key)}
    (result,) = tool.results(found, call)
    assert (result.solution in times[key], result.time_us > 0, result.correct) == (True, True, True)


@on_gfx90a
def test_run_pins_solvers_and_sees_a_refused_row(miopen, databases):
    databases("own", INVALID)
    text = f"convolution: {KEY}\nbudget: 1ms\ntrial_time: 100ms\n"
    text += f"vary: {{tool: miopendriver, data: zeros, kernel: [default, {GEMM}, 85]}}\n"
    summary = as_json("run", experiment(miopen.folder, text), "--device", "0", "--no-probe", env=miopen.environment)
    assert [arm["solution"] for arm in summary["arms"]] == [f"{TUNABLE} (untuned)", GEMM, "ConvDirectNaiveConvFwd"]
    assert any(f"refused its tuned entry for {TUNABLE}" in note for note in summary["notes"])


@on_gfx90a
@pytest.mark.parametrize("pin", [(), ("-S", TUNABLE)], ids=["search", "immediate"])
@pytest.mark.parametrize("config", [INVALID, OBSOLETE])
def test_the_library_stops_complaining_of_a_cleaned_database(miopen, databases, tmp_path, config, pin):
    stale, log = databases("own", config), tmp_path / "log"
    log.write_text(drive(miopen, *FLAGS, *pin, **LOGGING))
    (refusal,) = (x for x in records(log.read_text()) if x.fallback)
    assert (refusal.details["db_key"], refusal.solution) == (KEY, TUNABLE)

    find_db, perf_db = as_json("miopen", "audit", stale, "--log", log, "--write-clean", tmp_path / "clean")["written"]
    assert [(x["key"], x["solver"], x["values"]) for x in perf_db["left_out"]] == [(PERF_KEY, TUNABLE, config)]
    output = drive(miopen, *FLAGS, *pin, **{find_db["variable"]: tmp_path / "clean"})
    assert f"{PERF_KEY}={TUNABLE}:<values not found>" in output  # so it read the rest of that line
    assert ("may degrade" in output, {x.solution for x in records(output)}) == (False, {TUNABLE})

    drive(miopen, *FLAGS, MIOPEN_FIND_MODE="NORMAL")  # as the report advises
    assert miopen_db.read_find_db(Path(find_db["path"]), pytest.fail)[KEY][TUNABLE] != 0.01


@on_gfx90a
def test_launches_tell_a_stale_database_from_a_sound_one(miopen, databases, tmp_path):
    databases("0", VALID)
    databases("1", "Instance<64>", winner=CK)
    count = tmp_path / "count"
    script = f"echo >>{count}; MIOPEN_USER_DB_PATH={tmp_path}/$(($(wc -l <{count}) % 2)) "
    script += shlex.join(["MIOpenDriver", *FLAGS, "-i", "300"])
    done = gemmscope("launches", "-n", "12", "--no-probe", "--json", "sh", "-c", script, env=miopen.environment)
    summary = json.loads(done.stdout)
    assert summary["comparisons"][0]["verdict"] == "kernel_selection"
    ran = [(arm["name"], x["solution"]) for arm in summary["arms"] for x in arm["logged"] if x["library"] == "miopen"]
    assert ran == [("fast", TUNABLE), ("slow", GEMM)]


@on_gfx90a
def test_case_4s_key_runs_the_solver_that_audit_names(miopen, databases, tmp_path):
    key, gemm = "64-222-222-3x3-3-224-224-512-0x0-1x1-1x1-0-NCHW-FP16-W", "GemmWrwUniversal"
    stale, algorithm = databases("own", VALID), "miopenConvolutionBwdWeightsAlgo"
    items = f"ConvHipImplicitGemmGroupWrwXdlops:50.69,0,{algorithm}ImplicitGEMM;{gemm}:93.5055,2661336,{algorithm}GEMM"
    stale.write_text(f"{key}={items}\n")
    found = as_json("miopen", "audit", stale, "--write-clean", tmp_path / "clean")
    assert found["size_gap"][0]["fallback"] == gemm
    flags = shlex.split("convfp16 -n 512 -c 3 -H 224 -W 224 -k 64 -F 4 -t 1 -i 1 -V 0 -G 1")
    output = drive(miopen, *flags, **LOGGING, MIOPEN_USER_DB_PATH=tmp_path / "clean", NULLHIP_GEMM_US=10)
    assert f"Chosen Algorithm: {gemm} , 2661336, 93.5055" in output
    assert {(x.details["db_key"], x.solution) for x in records(output)} == {(key, gemm)}
