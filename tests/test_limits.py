"""Past a limit of docs/limits.md, the refusal is clear and needs little memory and time."""

import bz2
import contextlib
import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from rig import QUICK, Service, free_port, submit

from commands import COMMAND
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.targets import stopwatch
from gemmscope.external.miopen import miopen_db
from gemmscope.jobs import child, command, worker
from gemmscope.jobs.setup import Setup
from gemmscope.model.errors import InputError, RunError
from gemmscope.service.channel import ask
from simulated import Load, record

CAPPED = ("prlimit", f"--data={2**29}", "--cpu=20", "env", "OPENBLAS_NUM_THREADS=1")
# One child serves all cases, since its start takes longer than they do.
RUN_EACH = """
import json, sys
from gemmscope.cli.main import main
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    assert main() == 2, arguments
"""
LAUGHS = "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefghijk", "bcdefghijkl", strict=True))
EXPERIMENTS = {
    "levels, once aliases are expanded": "a: &a x\n" + LAUGHS,
    "1 MiB of text, once aliases are expanded": f"name: &a {'x' * 60_000}\nvary: {{kernel: [{'*a,' * 999}]}}",
    "line 1: more than 100000 values or 16 levels": "- " * 10**5,
    "line 2: more than 100000 values": f"\na: [{'1,' * 400_000}]",
    "a value of more than 65536 characters": f"launcher: {'x' * 70_000}",
}
FOLDERS = {
    "nested more than 32 levels": ("run.json", "[" * 10**6),
    "more than 4096 columns": ("telemetry.csv", "t_ns" + "," * 5000),
    "field larger than field limit": ("telemetry.csv", f"t_ns,note\n1,{'x' * 600_000}\n"),
}


def folder_with(folder, name):
    folder.mkdir()
    for table in {"trials.csv", "batches.csv"} - {name}:
        (folder / table).write_text("trial,arm,start_ns,end_ns,duration_ns\n0,a,1,2,1\n")
    return folder / name


def test_each_refusal_under_a_memory_cap(tmp_path):
    cases = {
        "larger than 1 MiB": ["run", "/dev/zero"],
        "no line ends within 64 MiB": ["inspect", "/dev/stdin"],
        "/dev/zero: no line ends": ["miopen", "audit", "/dev/zero"],
        "no line ends within 1 MiB": ["analyze", tmp_path / "endless"],
        "larger than 1024 MiB": ["analyze", tmp_path / "huge"],
        "larger than 256 MiB": ["import", tmp_path / "huge/batches.csv", "--time", "1us"],
    }
    folder_with(tmp_path / "endless", "batches.csv").symlink_to("/dev/zero")
    with folder_with(tmp_path / "huge", "batches.csv").open("w") as file:
        file.truncate(2**30 + 1)
    for number, (message, text) in enumerate(EXPERIMENTS.items()):
        (path := tmp_path / f"{number}.yaml").write_text(text)
        cases[message] = ["run", path]
    for number, (message, (name, text)) in enumerate(FOLDERS.items()):
        folder_with(tmp_path / str(number), name).write_text(text)
        cases[message] = ["analyze", tmp_path / str(number)]
    child = [*CAPPED, sys.executable, "-c", RUN_EACH, json.dumps(list(cases.values()), default=str)]
    done = subprocess.run(child, input="x" * (2**26 + 2**20), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for message, line in zip(cases, done.stderr.splitlines(), strict=True):
        assert message in line


@pytest.mark.parametrize(("limit", "message"), [("_LIMIT_BYTES", "when unpacked"), ("_MOST_LINES", "1,000 lines")])
def test_a_database_that_expands(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(miopen_db, limit, 1000)
    (path := tmp_path / "a.fdb.txt.bz2").write_bytes(bz2.compress(b"\n" * 10**5))
    with pytest.raises(InputError, match=message):
        miopen_db.read_find_db(path, pytest.fail)


def test_too_many_arms_of_one_problem():
    with pytest.raises(InputError, match="1025 arms share one problem"):
        summarize(record({str(number): Load() for number in range(1025)}, trials=1, length_s=0.02))


async def test_a_command_that_prints_too_much_ends_in_its_own_time(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_LIMIT_BYTES", 2**17)
    script = f"head -c 9000000 /dev/zero && touch {tmp_path}/ended"
    with pytest.raises(RunError, match="the limit; send it to a file of your own"):
        await command.run(["/bin/sh", "-c", script], {"PATH": "/usr/bin:/bin"}, tmp_path / "out", 60, lambda _: None)
    assert (tmp_path / "ended").exists()
    assert (tmp_path / "out").stat().st_size <= 2**18


def test_too_many_passes_through_regions(tmp_path, monkeypatch):
    monkeypatch.setattr(stopwatch, "_MOST_PASSES", 2)
    (tmp_path / "regions-1.jsonl").write_text('{"name": "step"}\n' * 3)
    with pytest.raises(InputError, match="mark the whole loop"):
        stopwatch._regions(SimpleNamespace(folder=tmp_path, ended=SimpleNamespace(stopped=False)), [], ())


async def test_a_launcher_that_prints_a_long_line(monkeypatch):
    monkeypatch.setattr(child, "_LINE_LIMIT_BYTES", 2**16)
    started = await worker.Worker.start(Setup(launcher=("sh", "-c", "head -c 100000 /dev/zero")), "python")
    with pytest.raises(RunError, match="wrote a line of over"):
        await started.ask("hello", 30)
    await started.close()


def test_the_service_outlasts_floods_under_a_memory_cap(tmp_path):
    service, port = Service(tmp_path), free_port()
    try:
        service.start(prefix=CAPPED, metrics={"port": port}, jobs={"max_queued": 5})
        ask("pause")
        assert len({submit(QUICK) for _ in range(5)}) == 5
        for _ in range(200):
            with pytest.raises(RunError, match="the queue is full"):
                submit(QUICK)
        with pytest.raises(InputError, match="larger than 2 MiB"):
            submit("x" * 2**23)
        with contextlib.ExitStack() as stack:
            for _ in range(129):
                last = stack.enter_context(socket.create_connection(("127.0.0.1", port), 5))
                ask("status")  # so that the service takes them in order
            assert last.recv(1) == b""
        assert len(ask("status")["jobs"]) == 5
    finally:
        service.stop()
    assert "Traceback" not in service.log


def test_help_loads_nothing_heavy():
    done = subprocess.run([COMMAND[0], "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "analyze" in done.stdout and "typer" in loaded
    assert not loaded & {"numpy", "scipy", "pydantic", "jinja2", "rich", "yaml", "asyncio", "psutil"}
