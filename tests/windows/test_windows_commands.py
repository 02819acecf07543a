"""The commands on Windows, in pipes of the system's code page. scripts/check-windows runs these under Wine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from commands import COMMAND, wait_for
from gemmscope import system

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows: run scripts/check-windows")

HERE = Path(__file__).parent
TIMED = ("--pattern", r"in ([\d.]+) seconds")
SMALL = ("--shape", "128", "--data", "ones,normal", "--kernel", "default", "--budget", "2s")
# It starts a process that leaves its console, its group and its parent, and says when both run.
TREE = """import contextlib, subprocess, sys, time
sleeper = 'import os, sys, time; open(sys.argv[1], "w").write(str(os.getpid())); time.sleep(120)'
starter = 'import subprocess, sys; subprocess.Popen([sys.executable, "-c", *sys.argv[1:]], creationflags=0x208)'
with contextlib.suppress(KeyboardInterrupt):
    subprocess.run([sys.executable, "-c", starter, sleeper, sys.argv[1]])
    time.sleep(120)
"""


@pytest.fixture(autouse=True)
def as_a_user(monkeypatch, tmp_path):
    (temporary := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TEMP", str(temporary))
    monkeypatch.setenv("TMP", str(temporary))
    for name in ("PYTHONIOENCODING", "PYTHONUNBUFFERED", "TMPDIR", "GEMMSCOPE_HELD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


def start(*arguments, **options):
    argv = [*COMMAND, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, encoding="mbcs", errors="replace", **pipes, **system.NEW_SESSION | options)


def ended(process, status=0):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return out, errors


def as_json(command, *arguments):
    return json.loads(ended(start(command, "--json", *arguments))[0])


def stored():
    return as_json("runs")["runs"]


def test_run_ends_on_the_cpu():
    out, _ = ended(start("run"))
    assert "µs" in out and "This ran on the CPU" in out
    (run,) = stored()
    assert run["status"] == "done"
    ended(start("report", "last", "-o", "page ü.html"))
    assert "µs" in Path("page ü.html").read_text("utf-8")


def test_runs_are_swapped_with_linux(home):
    """scripts/check-windows stores a run on Linux first, and afterwards reads the one that is stored here."""
    folder = Path(os.environ["CHECK_WINDOWS_RUNS"])
    (theirs,) = folder.glob("runs/*.sqlite")
    assert as_json("analyze", theirs)["arms"] == json.loads((folder / "linux.json").read_bytes())["arms"]
    ours = as_json("run", *SMALL)
    (folder / "windows.json").write_text(json.dumps(ours))
    (folder / "windows.sqlite").write_bytes((home / f"runs/{ours['run_id']}.sqlite").read_bytes())


def test_runs_are_stored_and_read_on_a_share(monkeypatch):
    monkeypatch.setenv("GEMMSCOPE_HOME", str(home := Path(os.environ["CHECK_WINDOWS_SHARE"], "home #1")))
    run_id = as_json("watch", "--", sys.executable, "-c", "")["run_id"]
    assert as_json("analyze", home / f"runs/{run_id}.sqlite")["status"] == "done"


def test_case_2_goes_from_a_server_that_never_exits_to_a_confirmed_override_file(tmp_path):
    (folder := tmp_path / "Comfy & Co").mkdir()
    (folder / "run gpu.bat").write_text(f'@"{sys.executable}" "{HERE / "server.py"}" %1\npause\n')
    program = (folder / "run gpu.bat", folder / "count")
    found = as_json("launches", "-n", 10, "--for", "3s", *TIMED, "--override-file", "fast.txt", "--", *program)
    study = found["launches"]
    assert {x["verdict"] for x in found["comparisons"]} == {"kernel_selection"}, found
    assert study["confirmed"] and Path(study["override_file"]).samefile("fast.txt")
    version, *rows = Path("fast.txt").read_bytes().decode("ascii").split("\n")
    assert version == "Git Version: 4d62e135-dirty"
    assert [row.split(",")[34] for row in rows[1::2]] == ["140215"] * 3
    assert not [x for x in psutil.process_iter(["cmdline"]) if str(folder / "count") in (x.info["cmdline"] or ())]
    assert not list(Path("temp").iterdir())


def test_for_interrupts_a_program_even_if_we_were_started_deaf_to_ctrl_c():
    program = sys.executable, "-c", "import time; print('in 2 seconds'); time.sleep(120)"  # flushed only at its exit
    as_start_b = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    ours = start("watch", "--json", "--for", "3s", *TIMED, "--", *program, creationflags=as_start_b)
    assert [arm["time_us"] for arm in json.loads(ours.communicate(timeout=600)[0])["arms"]] == [2e6]


def test_the_lines_that_inspect_prints_name_each_sides_file_in_cmd():
    log = (HERE.parent / "tool_files/hipblaslt.log").read_text()
    Path("fast.log").write_text(log, "utf-16")  # as PowerShell saves it
    Path("slow.log").write_text(log.replace("140215", "140220"), "utf-16")
    out, _ = ended(start("inspect", "fast.log", "slow.log", "--pin", "pins ü & co"))
    assert out.count("$env:HIPBLASLT_TUNING_OVERRIDE_FILE = ") == 2
    settings = [line.strip() for line in out.splitlines() if line.lstrip().startswith("set ")]
    Path("show.py").write_text("import os; print(open(os.environ['HIPBLASLT_TUNING_OVERRIDE_FILE']).read())")
    for setting, solution in zip(settings, (b",140215,", b",140220,"), strict=True):
        script = f'{setting} && "{sys.executable}" show.py'
        assert solution in subprocess.check_output(script, shell=True, stdin=subprocess.DEVNULL, **system.NEW_SESSION)


def test_a_folder_and_a_script_are_refused_in_plain_words():
    assert "temp: is a folder" in ended(start("inspect", "temp"), 2)[1]
    Path("main.py").write_text("pass")
    _, errors = ended(start("watch", "--", "main.py"), 2)
    assert "cannot start main.py" in errors and "%1" not in errors


def test_compare_gives_its_commands_to_cmd(monkeypatch):
    Path("nap.py").write_text("import os; print('took', os.environ['MS'], 'µs')", "utf-8")
    scripts = [f'set "MS={ms}" && "{sys.executable}" nap.py' for ms in (10, 20)]
    found = as_json("compare", *scripts, "-n", 3, "--pattern", r"took (\d+)")
    assert [arm["time_us"] for arm in found["arms"]] == [10, 20]


def test_a_watched_program_is_found_on_the_path_and_can_mark_a_region(tmp_path, monkeypatch):
    marks = "import gemmscope, time\nwith gemmscope.region('nap'): time.sleep(0.003)\nprint(gemmscope.__file__)"
    Path("marks.py").write_text(marks)
    Path("bin").mkdir()
    Path("bin/python.cmd").write_text(f'@echo the one on the PATH\n@"{sys.executable}" -S %*')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'};{os.environ['PATH']}")
    out, errors = ended(start("watch", "--json", "--", "python", "marks.py"))
    (arm,) = json.loads(out)["arms"]
    assert "the one on the PATH" in errors
    assert arm["timing"] == "region" and arm["time_us"] > 2000


def test_wildcards_name_files_and_a_commands_words_stay_text():
    for name in ("a[1].log", "b.log"):
        Path(name).write_text("hipblaslt-bench -m 8 -n 8 -k 8 --solution_index 7")
    assert len(as_json("inspect", "*.log")["files"]) == 2
    words = ["*.log", "%OS%", "~", 'a "b" c\\']
    _, errors = ended(start("watch", "--", sys.executable, "-c", "import sys; print(sys.argv[1:])", *words))
    assert str(words) in errors


@pytest.mark.parametrize("command", ["analyze example", "runs --json", "--help"])
def test_a_reader_that_has_gone_ends_us_quietly(command):
    with start(*command.split()) as ours:
        ours.stdout.close()
        assert (ours.stderr.read(), ours.wait()) == ("", 1)


def press_ctrl_c(process):
    system.interrupt_session(process.pid)


@pytest.mark.parametrize("stop", [press_ctrl_c, subprocess.Popen.kill])
def test_no_process_of_a_command_outlives_us(stop):
    Path("tree.py").write_text(TREE)
    ours = start("watch", "--", sys.executable, "tree.py", "pid")
    stray = psutil.Process(int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text())))
    family = [stray, *psutil.Process(ours.pid).children(recursive=True)]
    stop(ours)
    ended(ours, 1)
    assert not psutil.wait_procs(family, 20)[1]
    assert [x["status"] for x in stored()] == ["interrupted"]
    assert not list(Path("temp").iterdir())


@pytest.mark.parametrize("stop", [press_ctrl_c, subprocess.Popen.kill])
def test_no_worker_outlives_us_and_the_next_run_waits_for_the_device(stop):
    first = start("run", *SMALL[:-1], "2min", "--precision", "0.0001%")
    wait_for(lambda: any(x["trials"] for x in stored()))
    family, second = psutil.Process(first.pid).children(recursive=True), start("run", *SMALL)
    assert family and any("Waiting for cpu" in line for line in second.stderr)
    stop(first)
    ended(first, 1)
    assert not psutil.wait_procs(family, 20)[1]
    ended(second)
    assert [x["status"] for x in stored()] == ["done", "interrupted"]


def test_tune_sweep_and_bench_end_on_the_cpu():
    assert as_json("tune", "--shape", "128", "--budget", "4s")["tuning"]["problems"]
    assert "TFLOP/s" in ended(start("sweep", "--shape", "60:70:2"))[0]
    script = "import gemmscope, numpy as n\nprint(gemmscope.bench([n.dot, n.matmul], [n.ones((99, 99))] * 2, budget=2))"
    done = subprocess.run([sys.executable, "-c", script], stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0 and b"matmul" in done.stdout, done.stderr


@pytest.mark.parametrize(("vendor", "page"), [("0x1002", "rocm.docs.amd.com"), ("0x10de", "pytorch.org")])
def test_a_gpu_without_pytorch_gets_its_makers_page(vendor, page, tmp_path, monkeypatch):
    (card := tmp_path / "class/drm/card0/device").mkdir(parents=True)
    (card / "vendor").write_text(vendor)
    monkeypatch.setenv("GEMMSCOPE_SYSFS_ROOT", str(tmp_path))
    _, errors = ended(start("run", "--python", sys.executable), 1)
    assert page in errors and errors.count("https://") == 1 and "--device cpu" in errors


@pytest.mark.parametrize("command", ["doctor", "sample --seconds 0.5", "kernels --shape 64", "fleet runs"])
def test_the_other_commands_work(command):
    ended(start(*command.split()))


@pytest.mark.parametrize("command", ["serve", "explain", "mark", "fleet nodes"])
def test_the_service_and_its_clients_say_that_they_need_linux(command):
    out, errors = ended(start(*command.split()), 1)
    assert not out and "needs Linux" in errors and errors.count("\n") == 1
