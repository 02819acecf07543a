"""`watch`, `compare` and `launches` on real child processes."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from amd_machine import Machine

from commands import ROOT, gemmscope, start, wait_for
from gemmscope import region
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.targets.command import LaunchOptions
from gemmscope.experiment.targets.stopwatch import TimePattern
from gemmscope.external.records import Record
from gemmscope.external.tools import hipblaslt_override
from gemmscope.model.errors import InputError
from gemmscope.telemetry.neighbours import Neighbours, OwnProgram
from gemmscope.workflows import compare as comparing
from gemmscope.workflows import launches, stored
from gemmscope.workflows import watch as watching
from gemmscope.workflows.export import export

PYTHON = [sys.executable, "-S"]
REVISION = "4d62e135-dirty"
LIBRARY = f"""
#include <string.h>
#include <unistd.h>
int hipblasLtCreate(void **handle) {{ *handle = handle; return 0; }}
int hipblasLtGetVersion(void *handle, int *version) {{ *version = 100200; return 0; }}
int hipblasLtGetGitRevision(void *handle, char *text) {{ strcpy(text, "{REVISION}"); return 0; }}
void linger(void) {{ if (access("first", F_OK) == 0) unlink("first"), usleep(700000); }}
"""


@pytest.fixture(autouse=True)
def own_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def session():
    return RunSession(SimpleNamespace(step=lambda text: None), sources=())


def settings(pattern=None, unit=None, warm_ups=0, **timing):
    return LaunchOptions(pattern and TimePattern.parse(pattern, unit), warm_ups=warm_ups, **timing)


def watch(script, **options):
    argv = script if isinstance(script, list) else ["sh", "-c", script]
    return asyncio.run(watching.watch(session(), argv, settings(**options), len))


def encoder(cause):
    return [*PYTHON, str(ROOT / "tests/programs/encoder.py"), "1", cause, "count"]


def launched(argv, count=12, revision=REVISION):
    work = launches.launches(session(), argv, count, launches.Forcing(revision), settings(r"in ([\d.]+)"))
    return summarize(asyncio.run(work))


def test_case_2_from_launch_to_forced_confirmation(tmp_path):
    Path("library.c").write_text(LIBRARY)
    subprocess.run(["cc", "-shared", "-fPIC", "library.c", "-o", "libhipblaslt.so.1"], check=True)
    Path("first").touch()
    env = os.environ | {"STAND_IN_LIBRARY": str(tmp_path / "libhipblaslt.so.1"), "HIPBLASLT_LOG_LEVEL": "1"}
    flags = ("--json", "-n", 12, "--pattern", r"in ([\d.]+)", "--override-file", "fast.txt")
    summary = json.loads(gemmscope("launches", *flags, "--", *encoder("solution"), env=env).stdout)
    assert [(x["candidate"], x["verdict"]) for x in summary["comparisons"]] == [
        ("slow", "kernel_selection"),
        ("forced-slow", "kernel_selection"),
    ]
    assert [x["time_ratio"]["value"] for x in summary["comparisons"]] == pytest.approx([2, 2], rel=0.03)
    found = summary["launches"]
    assert [(x["fast"], x["slow"]) for x in found["choices"] if x["tracks"]] == [(["140215"], ["140220"])] * 4
    assert {x["problem"] for x in found["choices"] if not x["tracks"]} == {
        "fp32 1152×4096×1152 T,N",
        "fp32 512×77×768 T,N",
    }
    assert (found["confirmed"], found["override_file"]) == (True, str(tmp_path / "fast.txt"))
    assert "the override file that this run wrote" in summary["comparisons"][0]["next_steps"][0]
    assert summary["environment"]["workers"][0]["libraries"] == ["libhipblaslt.so.1"]
    pinned = os.environ | {"HIPBLASLT_TUNING_OVERRIDE_FILE": "fast.txt"}
    assert all(float(subprocess.check_output(encoder("solution"), env=pinned).split()[2]) < 45 for _ in range(6))
    export("last", tmp_path / "out", pytest.fail)
    assert summarize(stored.load("out", pytest.fail)) == summarize(stored.load("last", pytest.fail))


def test_a_choice_that_only_goes_with_the_cause_is_cleared_by_forcing():
    summary = launched(encoder("marker"))
    assert (summary.launches.confirmed, summary.launches.override_file) == (False, None)
    assert summary.launches.chance < 0.04
    assert not any(choice.tracks for choice in summary.launches.choices)
    assert {x.verdict for x in summary.comparisons} == {"inconclusive"}


def test_forcing_keeps_the_users_own_pins_and_outlasts_a_failure(monkeypatch):
    own = Record("hipblaslt", 512, 77, 768, "fp32", "T", "N", types="/".join(["f32_r"] * 4), solution="903")
    Path("own.txt").write_text(hipblaslt_override.text(REVISION, [own]))
    monkeypatch.setenv("HIPBLASLT_TUNING_OVERRIDE_FILE", "own.txt")
    once = f"echo >> all; [ $(wc -l < all) != 15 ] && exec {shlex.join(encoder('solution'))}"
    summary = launched(["sh", "-c", once])
    assert (summary.launches.confirmed, sum(arm.trials for arm in summary.arms)) == (True, 19)
    assert all([x.solution for x in arm.logged if "512×77" in x.problem] == ["903"] for arm in summary.arms)
    assert ",903," in Path(summary.launches.override_file).read_text()


def test_what_miopen_only_tried_is_no_choice():
    found = watch("""
        echo 'MIOpen(HIP): Command [LogCmdFindConvolution] ./bin/MIOpenDriver convfp16 -n 32 -c 64 -F 1'
        echo 'MIOpen(HIP): Info [EvaluateInvokers] Selected: GemmFwdRest: : 2.5, workspace_sz = 0'
        echo 'MIOpen(HIP): Info [FindConvFwdAlgorithm] FW Chosen Algorithm: Winograd , 0, 0.5'
    """)
    assert [choice.solution for choice in found.choices] == ["Winograd"]


def test_an_override_that_the_library_ignores_confirms_nothing():
    summary = launched(encoder("solution"), revision="another")
    assert (summary.launches.confirmed, summary.launches.override_file) == (None, None)
    assert "did not obey" in " ".join(summary.notes)
    assert summary.comparisons[0].verdict == "kernel_selection"


def test_a_launch_that_fails_is_left_out_and_many_end_the_run():
    script = 'echo >> count; [ $(wc -l < count) {} 3 ] && echo "in 1 ms" && echo crash && exit 7; echo "in 40.0 ms"'
    summary = launched(["sh", "-c", script.format("-eq")], 6)
    assert [(arm.trials, arm.time_us) for arm in summary.arms] == [(5, 40_000)]
    assert "Launch 3 of 6 is left out" in summary.notes[1]
    summary = launched(["sh", "-c", script.format("-ge")], 6)
    assert (summary.status, summary.arms) == ("failed", [])


def test_a_failing_command_is_never_timed_as_fast():
    done = gemmscope("compare", "--json", "--warmup", 0, "sleep 0.01", "(echo out of memory; exit 3) | cat", status=1)
    assert json.loads(done.stdout)["comparisons"] == []
    assert "ended with status 3\n  out of memory" in done.stderr


@pytest.mark.parametrize(
    ("script", "options", "error"),
    [
        ("kill -SEGV $$", {}, "was killed (Segmentation fault)"),
        ("sleep 30", {"limit_s": 0.1}, "its time limit"),
        ("echo nothing", {"pattern": r"took (\S+)"}, "nothing in the output matches"),
        ("echo took 1.2e+03 ms", {"pattern": r"([\d.]+) ms"}, "only a part of the number"),
        ("echo took 12.5 ms", {"pattern": r"took (\d+)", "unit": "ms"}, "only a part of the number"),
        ("echo 'error: NO solution found!'", {}, "ran no GEMM"),
        ("echo took 0 ms", {"pattern": r"took (\S+)"}, "not a time or rate above zero"),
        ("echo took nan ms", {"pattern": r"took (\S+)"}, "not a time or rate above zero"),
        ("echo took 1,336 ms", {"pattern": r"took (\S+)"}, "not a time or rate above zero"),
    ],
)
def test_no_time_comes_from_a_bad_launch(script, options, error):
    found = watch(script, **options)
    assert (found.meta.status, found.trials) == ("failed", [])
    assert error in found.meta.error


@pytest.mark.parametrize(
    ("output", "unit", "time_us"),
    [
        ("took 1.5 ms", None, 1500),
        ("took 2.5e-3seconds", None, 2500),
        ("took 1,250.5 µs", None, 1250.5),
        ("took 0.0125", "us", 0.0125),
        ("took 400 it/s", None, 2500),
        ("took 1.200 s", "ms", 1.2e6),  # what is printed beats --unit
        ("took 900 milliseconds", "s", 9e5),
        ("took 2.0s/it", "/s", 2e6),
        ("took 400 it/s", "ms", 2500),
        ("took 1.2 [s]", "ms", 1.2e6),
        ("took 1.2 (s)", "ms", 1.2e6),
        ("took 12.5 min: 11.9", "us", 12.5),  # but not the name of the next number
        ("took 12.5 s=4096", "us", 12.5),
        ("took 12.5 GFLOPS 300", "us", 12.5),
        ("took \\033[1m3\\033[0m ms\\r", None, 3000),
        ("took 900 ms\\ntook 2 ms\\ntook 4 ms", None, 3000),  # the first third is warm-up
    ],
)
def test_a_time_is_read_from_the_output(output, unit, time_us):
    found = watch(f"printf '{output}'", pattern=r"took ([\d.,e-]+)", unit=unit)
    assert summarize(found).arms[0].time_us == pytest.approx(time_us)


@pytest.mark.parametrize("form", ["{} {}", "time ({1}): {0}", "time_{1}={0}", '{{"time_{1}": {0}}}'])
def test_a_unit_that_changes_between_commands_is_followed(form):
    arms = comparing.arms_of([f"echo '{form.format(*x)}'" for x in (("1.200", "s"), ("900.0", "ms"))], [], [])
    recording = asyncio.run(comparing.compare(session(), arms, 2, settings(r"([\d.]+)", "ms")))
    assert summarize(recording).comparisons[0].time_ratio.value == pytest.approx(0.75)


@pytest.mark.parametrize("units", [("TFLOPS", "GFLOP/s"), ("GB/s", "MB/s")])
def test_rates_in_two_scales_are_refused(units):
    with pytest.raises(InputError, match=f"both {units[0].lower()} and {units[1].lower()}"):
        watch("echo 1.2 {}; echo 900 {}".format(*units), pattern=r"([\d.]+)")


def test_one_step_of_a_printed_digit_is_no_gap():
    arms = comparing.arms_of(["echo 1.3 ms", "echo 1.4 ms"], [], [])
    (found,) = summarize(asyncio.run(comparing.compare(session(), arms, 2, settings(r"([\d.]+)")))).comparisons
    assert found.time_ratio.high - found.time_ratio.low > 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("watch", "--", "no-such-program", "--json"), "cannot start no-such-program"),
        (("watch", "--pattern", r"(\d)", "--", "echo", "1"), "give --unit"),
        (("compare", "true"), "needs 2 to 16 commands"),
    ],
)
def test_bad_input(arguments, message):
    done = gemmscope(*arguments, status=2)
    assert (message in done.stderr, done.stdout) == (True, "")


@pytest.mark.parametrize(("pattern", "unit"), [("(", None), ("no group", None), ("(a)(b)", None), ("(a)", "h")])
def test_a_bad_pattern_is_refused(pattern, unit):
    with pytest.raises(InputError, match=r"--pattern|--unit"):
        TimePattern.parse(pattern, unit)


def test_watch_shows_the_output_without_our_logs_and_knows_a_miopen_fallback():
    script = """echo "result $(cat)"; [ "$MIOPEN_ENABLE_LOGGING_CMD" ] || exit 1
        echo 'MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 512 -c 3 -H 224 -W 224 -k 64 -F 4'
        echo 'MIOpen(HIP): Warning [FindSolutionImpl] Invalid config loaded from Perf Db: ConvWrw: a. Performance may degrade.'
    """  # noqa: E501
    done = gemmscope("watch", "--json", "sh", "-c", script, input="42")
    assert ("result 42" in done.stderr, "Invalid config" in done.stderr, "Command [" in done.stderr) == (
        True,
        True,
        False,
    )
    assert (
        "Kernel selection: in sh, MIOpen refused its tuned entry for ConvWrw" in json.loads(done.stdout)["findings"][1]
    )


def test_nothing_outlives_a_launch_or_an_interruption():
    watch("timeout 60 sleep 60 & echo $! > left; sleep 0.1")  # timeout makes a group of its own
    process = start("watch", "--json", "--", "sh", "-c", "trap '' INT; echo $$ > pid; mv pid running; exec sleep 60")
    wait_for(Path("running").exists)
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate(timeout=60)[0])["status"] == "interrupted"
    for pid in (int(Path(name).read_text()) for name in ("left", "running")):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_secrets_in_a_command_are_not_stored(home, monkeypatch):
    script = "HF_TOKEN=hf_abcdefghijkl sh -c true --api-key sk-12345678 "
    done = gemmscope("compare", "-n", 1, script + "a", script + "b")
    kept = done.stdout + done.stderr + next(home.glob("runs/*.sqlite")).read_text("latin-1")
    assert "hf_abc" not in kept
    assert "sk-123" not in kept
    monkeypatch.setenv("MY_TOKEN", "abcdefghij")
    error = watch("API_KEY=0123456789 env | grep 'MY_TOKEN\\|API_KEY'; false").meta.error
    assert ("MY_TOKEN=(hidden)" in error, "API_KEY=(hidden)" in error, "0123" in error) == (True, True, False)
    arms = comparing.arms_of(["python keypoints.py --max-tokens 8", "python forward_pass.py --max-tokens 16"], [], [])
    assert [arm.arm for arm in arms] == ["keypoints.py+8", "forward_pass.py+16"]


REGIONS = """
import os, time, gemmscope
log = open(os.environ["CUBLASLT_LOG_FILE"].replace("%i", str(os.getpid())), "w", buffering=1)
def gemm(size):
    matrix = f"[type=R_16BF rows={size} cols={size} ld={size}]"
    print(f"[2026-01-01 00:00:00][cublasLt][1][Trace][cublasLtMatmul] A=0X1 Adesc={matrix} B=0X2 Bdesc={matrix} C=0X3",
          f"Cdesc={matrix} D=0X3 Ddesc={matrix} computeDesc=[computeType=COMPUTE_32F scaleType=R_32F]",
          f"algo=[algoId={size}] workSpace=0X0 workSpaceSizeInBytes=0 beta=0 outOfPlace=0 stream=0X0", file=log)
gemm(16)
for _ in range(3):
    with gemmscope.region("outer"):
        gemm(32)
        with gemmscope.region("inner", repeats=10):
            gemm(64), time.sleep(0.01)
try:
    with gemmscope.region("raises"):
        raise KeyError
except KeyError:
    pass
"""


@pytest.mark.parametrize("python", [sys.executable, ROOT / ".tools/python3.10/bin/python"], ids=["own", "3.10"])
def test_regions_need_no_install_and_have_their_own_kernels(python):
    if not Path(python).exists():
        pytest.skip("needs Python 3.10, which scripts/test sets up")
    inner, outer = summarize(watch([str(python), "-S", "-c", REGIONS])).arms
    assert (inner.problem, [(x.solution, x.calls) for x in inner.logged]) == ("inner", [("algoId=64", 3)])
    assert (outer.problem, [x.solution for x in outer.logged]) == ("outer", ["algoId=64", "algoId=32"])
    assert 1000 <= inner.time_us <= outer.time_us / 10


def test_a_region_does_nothing_unwatched(tmp_path):
    assert region("a")(lambda: 7)() == 7
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="repeats"), region(repeats=0):
        pass


def test_a_region_on_an_amd_gpu_is_timed_by_its_events(tmp_path):
    machine = Machine(tmp_path)
    machine.tree.mi300("0000:01:00.0")
    machine.tree.mi300(*machine.visible)
    code = "import torch, gemmscope\nfor _ in range(4):\n with gemmscope.region(): torch.cuda._sleep(2.1e8)"
    env = machine.environment | {"GEMMSCOPE_HELD": "0000:01:00.0 0000:05:00.0"}
    (arm,) = json.loads(gemmscope("watch", "--json", "--", sys.executable, "-c", code, env=env).stdout)["arms"]
    assert (arm["device"], arm["timing"]) == ("0000:05:00.0", "region")
    assert arm["time_us"] == pytest.approx(100_000, rel=0.01)


def test_a_programs_own_processes_are_no_neighbours():
    with subprocess.Popen(shlex.split("sleep 30"), start_new_session=True) as child:
        neighbours, program, unseen = Neighbours(), OwnProgram(child.pid), 2**22 + 1
        neighbours.count([unseen])
        neighbours.program_runs(program)
        assert (neighbours.count([unseen], "a"), program.opened) == (1, set())
        # Until an id proves to be the program's, a newcomer may be its container.
        assert neighbours.count([unseen, os.getpid()], "a") == 1
        assert neighbours.count([unseen, os.getpid(), child.pid], "a") == 2
        assert (neighbours.count([child.pid], "a"), program.opened) == (0, {"a"})
        child.kill()
