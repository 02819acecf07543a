"""The clock probe, as a real process over a stand-in driver."""

import asyncio
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from amd_tree import AmdTree
from commands import ROOT, start, wait_for
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.targets.command import LaunchOptions
from gemmscope.telemetry.neighbours import PROBE_NAME
from gemmscope.telemetry.source import PIDS, Device, Probe
from gemmscope.workflows import compare, watch

ADDRESS = "0000:05:00.0"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("driver") / "lib").mkdir()
    source = ROOT / "tests/programs/stand_ins/driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    for name in ("libamdhip64.so", "libhiprtc.so"):
        (folder / name).symlink_to("libcuda.so.1")
    return folder


@pytest.fixture(autouse=True)
def driver(libraries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    monkeypatch.setenv("ROCM_PATH", str(libraries.parent))


def ours():
    """The processes that inherited this test's home."""
    found = psutil.process_iter(["cmdline", "environ"])
    return [x for x in found if (x.info["environ"] or {}).get("GEMMSCOPE_HOME") == os.environ["GEMMSCOPE_HOME"]]


def probes():
    return [x for x in ours() if PROBE_NAME in (x.info["cmdline"] or [])]


def session(vendor="nvidia", **ratings):
    """Its GPU is at work while the file `busy` is there, and its driver's clock never moves."""

    def read():
        busy = Path("busy").exists()
        return {"core_mhz": 1980, "busy_share": float(busy), "power_w": 700 if busy else 70, "power_limit_w": 700}

    sensors = [Probe("all", 0.02, read), Probe("processes", 0.3, lambda: {PIDS: [x.pid for x in probes()]})]
    gpu = Device(ADDRESS, "GPU", "1", "test", ADDRESS, sensors, ratings=ratings, vendor=vendor)
    return RunSession(SimpleNamespace(step=len), sources=[lambda warn: SimpleNamespace(devices=[gpu], close=list)])


def work(seconds):
    return f"touch busy; sleep {seconds}; rm busy"


def watched(script, session):
    recording = asyncio.run(watch.watch(session, ["sh", "-c", script], LaunchOptions(), len))
    assert not probes()
    return recording, summarize(recording)


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_any_program_has_an_on_chip_clock_and_no_neighbour(vendor, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    recording, summary = watched(work(2), session(vendor))
    (arm,) = summary.arms
    assert (arm.clock_source, arm.core_mhz) == ("on_chip", pytest.approx(1500, rel=1e-4))
    assert {x.other_processes for x in recording.samples} - {None} == {0}


@pytest.mark.parametrize(
    ("vendor", "fault", "seconds", "why"),
    [
        ("nvidia", "exclusive", 0, "compute mode allows only one process"),
        ("amd", "exclusive", 0, "compute mode allows only one process"),
        ("nvidia", "no-context", 0, "(out of memory)"),
        ("amd", "full", 0, "only 512 MiB"),
        ("nvidia", "crash", 1.5, "it was killed (Aborted)"),
        ("amd", "stopped-units", 4, "counter is no clock"),
    ],
)
def test_it_stands_aside_with_a_note(vendor, fault, seconds, why, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    _, summary = watched(work(seconds), session(vendor))
    (note,) = (x for x in summary.notes if "probe" in x)
    assert why in note
    assert summary.arms[0].clock_source != "on_chip"
    assert Path("opened").exists() == (fault != "exclusive")


def test_it_opens_no_partitioned_gpu_and_none_when_told_not_to():
    assert "the GPU is partitioned (MIG)" in " ".join(watched("true", session(partition="MIG"))[1].notes)
    (without := session()).probe = False
    assert "probe" not in " ".join(watched("true", without)[1].notes)
    assert not Path("opened").exists()


def test_a_launch_that_it_crowded_out_is_made_again_without_it():
    script = "[ -e failed ] || { touch failed; echo CUDA out of memory; exit 1; }"
    summary = summarize(
        asyncio.run(compare.compare(session(), compare.arms_of([script, "true"], [], []), 2, LaunchOptions()))
    )
    assert [arm.trials for arm in summary.arms] == [2, 2]
    assert "ran out of memory beside it" in " ".join(summary.notes)


def test_nothing_outlives_a_killed_watch(tmp_path):
    AmdTree(tmp_path / "sys").mi300(ADDRESS)
    (temporary := tmp_path / "tmp").mkdir()
    env = os.environ | {"GEMMSCOPE_SYSFS_ROOT": str(tmp_path / "sys"), "TMPDIR": str(temporary)}
    with start("watch", "--", "sh", "-c", "trap '' TERM; sleep 60 & touch began; sleep 60", env=env) as command:
        wait_for(Path("began").exists)
        assert probes()
        assert list(temporary.iterdir())
        command.kill()
    wait_for(lambda: not ours(), 30)
    assert not list(temporary.iterdir())
