"""Flags and labels as people type them: repeated, spelled two ways, in Latin-1, or cut short by Ctrl-C."""

import gc
import json
import os
import shutil
import subprocess
import sys

import pytest

from commands import ROOT, experiment
from gemmscope.cli.main import main
from gemmscope.formats import recording_folder
from gemmscope.formats.text import legible
from gemmscope.workflows.flags import Request

LOGS = [ROOT / f"tests/stretch_files/two-jobs-merged-{side}.csv" for side in "ab"]
TIMES = ("--time", "5us", "--time", "6us", "--stretch", "1")
CAFE = os.fsdecode(b"caf\xe9")


@pytest.fixture
def command(monkeypatch, capfd):
    def call(name, *arguments, status=0):
        """Return its document, and what it wrote to stderr."""
        monkeypatch.setattr(sys, "argv", ["gemmscope", name, "--json", *map(str, arguments)])
        ended, (out, err) = main(), capfd.readouterr()
        gc.enable()  # `analyze` turns it off
        assert ended == status, err
        return json.loads(out), err

    return call


def sizes(request):
    return [(x.m, x.n, x.k, x.dtype) for x in request.experiments()[1].problem]


def test_each_problem_runs_once_in_each_shape(tmp_path):
    assert sizes(Request(shapes=["120", "8x16x24", "120"])) == [(120, 120, 120, "fp32"), (8, 16, 24, "fp32")]
    path = experiment(tmp_path, "problem: [{m: 1, n: 1, k: 1, dtype: fp32}, {m: 2, n: 2, k: 2, dtype: fp64}]")
    assert [x[2:] for x in sizes(Request(path, shapes=["8", "9"]))] == [
        (k, x) for x in ("fp32", "fp64") for k in (8, 9)
    ]


@pytest.mark.parametrize("name", ["run", "tune", "kernels"])
def test_a_repeated_shape_runs_both_and_commas_make_one_with_a_note(command, name):
    quick = {"run": ("--data", "ones", "--budget", "1s"), "tune": ("--budget", "2s"), "kernels": ()}[name]
    flags = ("--device", "cpu", "--python", sys.executable, *quick)
    document, err = command(name, "--shape", "24,25,26", "--shape", "32", *flags)
    assert {x["problem"].split()[1] for x in document.get("arms") or document["kernels"]} == {"24×25×26", "32×32×32"}
    assert "--shape 24,25,26 is one GEMM, 24×25×26" in " ".join([err, *document.get("notes", [])])


def test_an_import_has_one_shape_and_one_table(command):
    assert "--shape: an import takes one" in command("import", *LOGS, *TIMES, "--shape=8", "--shape=9", status=2)[1]
    assert "--timings: an import takes one" in command("import", LOGS[0], "--timings=a", "--timings=b", status=2)[1]
    summary, _ = command("import", *LOGS, *TIMES, "--shape", "248,256,264")
    assert summary["arms"][0]["problem"] == "248×256×264"
    assert any("is one GEMM" in note for note in summary["notes"])


def test_no_flag_drops_a_value_silently(command):
    summary, err = command("import", *LOGS, *TIMES, "--dtype", "fp32", "--dtype=fp16", "--json")
    assert summary["arms"][0]["problem"] == "fp16"
    assert err == "gemmscope: --dtype was given 2 times; only the last counts: fp16\n"
    assert "was given" not in command("watch", "true", "--name", "a", "--name", "b")[1]  # those are the program's


@pytest.mark.parametrize(
    ("one", "other"), [("ones", "ONES"), ("café", "cafe\u0301"), ("all ones", "all\u00a0 ones"), ("ab", "a\u200bb")]
)
def test_arms_that_look_alike_get_a_warning(command, tmp_path, one, other):
    rows = (f"{arm},12:00:{at:02},12:00:{at + 2:02},5.5\n" for arm, at in ((one, 3), ("normal", 6), (other, 9)))
    (tmp_path / "t.csv").write_text("".join(["arm,start,end,us\n", *rows]), encoding="utf-8")
    assert f"arm has {one!a} and {other!a}" in command("import", LOGS[0], "--timings", tmp_path / "t.csv")[1]
    assert f"arm has {one!a} and {other!a}" in command("import", *LOGS, *TIMES, "--arm", one, "--arm", other)[1]


@pytest.mark.parametrize("column", ["arm", "data", "device_name", "kernel"])
def test_a_recording_keeps_such_labels_apart_and_warns(tmp_path, column):
    extra = "" if column == "arm" else "a,"
    header = ",".join(dict.fromkeys(("trial", "start_ns", "end_ns", "arm", column)))
    (tmp_path / "trials.csv").write_text(f"{header}\n0,1,2,{extra}ones\n1,3,4,{extra}Ones\n")
    (tmp_path / "batches.csv").write_text("trial,start_ns,duration_ns\n0,1,1\n1,3,1\n")
    warnings = []
    assert [getattr(x, column) for x in recording_folder.read(tmp_path, warnings.append).trials] == ["ones", "Ones"]
    assert len(warnings) == 1 and f"{column} has 'ones' and 'Ones'" in warnings[0]


def test_stray_bytes_are_read_as_in_a_file():
    assert legible(os.fsdecode("µ ".encode() + b"caf\xe9") + "\ud800") == "µ café\ufffd"


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("watch", "--", "sh", "-c", f"test {CAFE} = $(printf 'caf\\351')"), "watch sh -c 'test café = "),
        (("watch", "--name", CAFE, "--pattern", rf"{CAFE} (\d)", "--", "printf", "caf\\351 5 ms"), "café"),
        (("compare", "-n2", "--warmup=0", f"true {CAFE}", "true", "--data", CAFE), "compare true café | true"),
        (("compare", "-n2", "--warmup=0", "true", "true", "--names", f"{CAFE},b"), "compare true | true"),
        (("launches", "-n2", "--warmup=0", "--", "true", CAFE), "launches true 'café'"),
        (("import", *LOGS, *TIMES, "--arm", CAFE, "--arm", "b", "--name", CAFE), "café"),
    ],
    ids=["watch", "pattern", "compare", "names", "launches", "import"],
)
def test_an_argument_in_latin_1_gives_a_stored_run(command, arguments, name):
    summary, _ = command(*arguments)
    assert summary["status"] == "done" and summary["name"].replace("'", "").startswith(name.replace("'", ""))
    assert command("analyze", "last")[0] == summary


def test_a_file_s_name_in_latin_1(command, tmp_path):
    summary, _ = command("import", shutil.copy(LOGS[0], tmp_path / f"{CAFE}.csv"), LOGS[1], *TIMES)
    assert summary["arms"][0]["name"] == "café"
    assert command("analyze", "last", "--baseline", CAFE)[0] == summary


def test_an_experiment_s_name_and_a_region_s_in_latin_1(command, tmp_path):
    path = experiment(tmp_path, "problem: {m: 8, n: 8, k: 8, dtype: fp32}").rename(tmp_path / f"{CAFE}.yaml")
    assert Request(path).experiments()[0].name == "café"
    program = "import gemmscope, sys\nwith gemmscope.region(sys.argv[1]): pass"
    summary, _ = command("watch", "--region", CAFE, "--", sys.executable, "-c", program, CAFE)
    assert summary["arms"][0]["problem"] == "café"


# The signal comes as a certain module is looked for, so the machine's speed does not matter.
CTRL_C_AT = """
import signal, sys
class Keyboard:
    def find_spec(self, name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Keyboard())
from gemmscope.cli.main import main
assert [x for x in sorted(sys.modules) if "gemmscope" in x] == ["gemmscope", "gemmscope.cli", "gemmscope.cli.main"]
sys.exit(main())
"""


@pytest.mark.parametrize("module", ["typer", "gemmscope.cli.run", "numpy"])
def test_ctrl_c_during_the_start_ends_it_quietly(module):
    argv = [sys.executable, "-c", CTRL_C_AT.format(module=module), "analyze", "example", "--json"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (1, "gemmscope: interrupted\n")
    assert json.loads(done.stdout) == {"error": "interrupted"}
