"""`runs`, `analyze`, `export` and `sample`, and the formats that users keep."""

import contextlib
import json
import os
import shutil
import sqlite3
from dataclasses import asdict, replace

import pytest

from commands import ROOT, as_json, gemmscope, in_process, json_in_process, shown_on
from gemmscope.analysis.summarize import summarize
from gemmscope.model.errors import InputError
from gemmscope.report import terminal
from gemmscope.store import home as store
from gemmscope.store.run_file import RunWriter
from gemmscope.workflows import stored
from gemmscope.workflows.export import export
from simulated import Load, record

FORMATS = ROOT / "tests/formats"
RECORDINGS = ROOT / "tests/recordings"


def keep(run_id, started_ns):
    found = stored.load("example", pytest.fail)
    found.meta = found.meta.updated(run_id=run_id, started_ns=started_ns)
    writer = RunWriter(store.path_of(run_id), found.meta)
    writer.append(found)
    writer.close()
    return found


def test_store_and_export_lose_nothing(tmp_path):
    original = keep("a1", 1)
    assert stored.load("a1", pytest.fail) == original
    assert as_json("export", "a", tmp_path / "new/out") == {"run_id": "a1", "folder": str(tmp_path / "new/out")}
    assert stored.load(str(tmp_path / "new/out"), pytest.fail) == original


def test_exporting_a_folder_keeps_what_we_do_not_know(tmp_path):
    shutil.copytree(RECORDINGS / "kernel", tmp_path / "in")
    (tmp_path / "in/notes.txt").write_text("mine")
    export(str(tmp_path / "in"), tmp_path / "out", pytest.fail)
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    assert json_in_process("analyze", tmp_path / "out") == json_in_process("analyze", tmp_path / "in")
    with pytest.raises(InputError, match="is not empty"):
        export("example", tmp_path / "out", pytest.fail)


def test_a_run_is_found_by_id_prefix_or_last():
    with pytest.raises(InputError, match="no runs"):
        stored.load("last", pytest.fail)
    keep("ab2", 1)
    keep("ab1", 2)
    assert [x["run_id"] for x in json_in_process("runs")["runs"]] == ["ab1", "ab2"]
    assert stored.load("last", pytest.fail).meta.run_id == "ab1"
    for reference, message in (("ab", "fits 2 runs"), ("%", "neither"), ("", "neither"), ("x" * 999, "neither")):
        with pytest.raises(InputError, match=message):
            stored.load(reference, pytest.fail)


def test_a_damaged_or_newer_file_hides_no_other_run():
    keep("good", 1)
    keep("newer", 2)
    store.path_of("torn").write_bytes(b"not SQLite" * 100)
    with contextlib.closing(sqlite3.connect(store.path_of("newer"))) as database:
        database.execute("PRAGMA user_version = 99")
    done = gemmscope("runs")
    assert "good" in done.stdout
    assert "torn.sqlite: file is not a database" in done.stderr
    assert "store format 99 is from a newer gemmscope" in in_process("analyze", "newer", status=2).stderr


@pytest.mark.parametrize(
    ("version", "folder", "counts"),
    [
        ("1", FORMATS / "folder-1", (8, 1684, 930, 0)),
        ("2", ROOT / "tests/programs/recordings/launches", (16, 16, 956, 32)),
        ("4", FORMATS / "folder-1-traces", (2, 2, 82, 0)),
    ],
)
def test_every_released_format_opens_whole(home, version, folder, counts):
    (home / "runs").mkdir(parents=True)
    shutil.copy(FORMATS / f"store-{version}.sqlite", home / "runs")
    found = stored.load("last", pytest.fail)
    assert found == stored.load(str(folder), pytest.fail)
    assert (len(found.trials), sum(map(len, found.batches.values())), len(found.samples), len(found.choices)) == counts
    assert summarize(found).comparisons[0].verdict == "kernel_selection"


def test_store_5_also_holds_how_long_each_kernel_was_queued(home):
    (home / "runs").mkdir(parents=True)
    shutil.copy(FORMATS / "store-5.sqlite", home / "runs")
    expected = stored.load(str(FORMATS / "folder-1-traces"), pytest.fail)
    for times in expected.kernel_times.values():
        times.queued_ns[:] = range(5000, 5000 + len(times))
    assert stored.load("last", pytest.fail) == expected


def test_store_6_also_holds_counts_and_the_probes_clock_and_opens_where_it_lies():
    found = stored.load(str(FORMATS / "store-6.sqlite"), pytest.fail)
    assert (len(found.trials), len(found.counts), sum(map(len, found.kernel_times.values()))) == (8, 672, 3871)
    assert sum(x.chip_mhz is not None for x in found.samples) == 224
    launches = {(x.registers, x.shared_bytes) for times in found.kernel_times.values() for x in times.launches}
    assert launches == {(176, 147456)}
    assert summarize(found).comparisons[0].verdict == "power_management"


def test_store_7_also_holds_each_solutions_split():
    found = stored.load(str(FORMATS / "store-7.sqlite"), pytest.fail)
    assert {(x.solution, x.split_k) for x in found.trials} == {("66774", 7), ("66773", 5)}
    assert (len(found.trials), summarize(found).comparisons[0].verdict) == (8, "kernel_selection")


@pytest.mark.parametrize(
    ("page", "run"),
    [
        ("docs/answers.md", RECORDINGS / "hot"),
        ("docs/same-kernel-other-data.md", RECORDINGS / "same-kernel-other-data"),
    ],
)
def test_the_manual_shows_real_output(page, run):
    shown = shown_on(ROOT / page)
    printed = in_process("analyze", run).stdout
    assert all(part in printed for part in shown.split("[...]\n"))


def test_analyze_takes_a_baseline_and_a_margin():
    (found,) = json_in_process("analyze", RECORDINGS / "hungry", "--baseline", "b", "--margin", "5%")["comparisons"]
    assert (found["candidate"], found["verdict"], found["time_ratio"]["value"] < 1) == ("a", "no_difference", True)


@pytest.mark.parametrize("folder", sorted(RECORDINGS.glob("*/")), ids=lambda path: path.name)
def test_a_summary_fits_80_columns(folder):
    text = terminal.render(summarize(stored.load(str(folder), pytest.fail))).plain
    assert max(map(len, text.splitlines())) <= 80


def test_names_stay_text():
    name = "[red]\x1b[2J:smile:\n"
    summary = summarize(record({"a": Load(), name: Load(work=2)}))
    assert asdict(summary)["arms"][1]["name"] == name
    text = terminal.render(replace(summary, run_id=name)).plain
    assert "\x1b" not in text
    assert r"[red]\x1b[2J:smile:\n is " in text


def test_an_ascii_terminal_gets_its_summary():
    done = gemmscope("analyze", "example", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Cause: power" in done.stdout


def test_sample_reads_the_host_and_invents_no_gpu(tmp_path):
    found = as_json("sample", "--seconds", "0.6", env=os.environ | {"GEMMSCOPE_SYSFS_ROOT": str(tmp_path)})
    assert found["samples"] == [] or os.path.exists("/dev/nvidiactl")  # noqa: PTH110
    assert 0 < found["host"][-1]["memory_share"] < 1
    assert found["host"][0]["cpu_share"] is None


def test_choices_of_an_unknown_trial_get_a_warning(tmp_path):
    folder, warnings = shutil.copytree(ROOT / "tests/programs/recordings/launches", tmp_path / "run"), []
    with (folder / "choices.csv").open("a") as file:
        file.write("99,cublaslt" + "," * 16 + "\n")
    stored.load(str(folder), warnings.append)
    assert ["choices.csv" in text and text.endswith(": 99.") for text in warnings] == [True]


def test_metadata_of_another_shape_is_kept_and_not_used(tmp_path):
    folder = shutil.copytree(RECORDINGS / "kernel", tmp_path / "run")
    odd = {"devices": "an H100", "workers": [7], "tuning": {"a": 1}, "seed": [0], "notes": None, "mine": [1]}
    (folder / "run.json").write_text(json.dumps(odd))
    run = stored.load(str(folder), pytest.fail)
    assert (run.meta.devices, run.meta.tuning, run.meta.to_json()) == ([], [], odd | {"run_id": "run"})
    assert summarize(run).environment == {key: odd[key] for key in ("devices", "workers", "seed")}


def test_the_third_format_keeps_further_factors(home):
    (home / "runs").mkdir(parents=True)
    shutil.copy(FORMATS / "store-3.sqlite", home / "runs")
    run = stored.load("last", pytest.fail)
    assert (len(run.trials), sum(map(len, run.batches.values())), run.meta.status) == (2, 4, "done")
    assert [arm.factors for arm in summarize(run).arms] == [{"threads": "1"}, {"threads": "4"}]
