"""What benchmarks/fuzz.py has found, each reduced to its cause."""

import contextlib
import shutil
import signal
import sqlite3
from dataclasses import replace

import pytest

from fuzz_targets import KEY, TARGETS, TESTS, accepts, recording, save
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.spec import values
from gemmscope.external.monitors.layouts import name_of
from gemmscope.formats import run_meta, yaml_file
from gemmscope.model.errors import InputError
from gemmscope.report.cutting import short_names
from gemmscope.store import run_file
from simulated import Load, record

RUN = 10**5  # an expression that backtracks over this needs minutes


@contextlib.contextmanager
def no_hang():
    before = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("10 s of CPU"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("target", sorted(TARGETS.keys() - {"run.json", "store"}))
def test_the_fuzzer_starts_from_valid_files(tmp_path, target):
    assert accepts(target, TARGETS[target].seeds()[-1], tmp_path)


@pytest.mark.parametrize("column", ["core_mhz", "power_w", "temp_c"])
def test_one_absurd_reading_spoils_no_other(column):
    found = record({"a": Load(cycles=False, sample={"power_w": 600.0, "temp_c": 60.0})}, trials=2)
    found.samples[0] = replace(found.samples[0], **{column: 1e300})
    (arm,) = summarize(found).arms
    assert (arm.core_mhz, arm.power_w, arm.temp_c) == (1600, 600, 60)


def test_a_description_holds_only_what_can_be_written_again():
    text = f'{{"seed": [1e999, NaN, {"9" * 5000}, 1798202247695650799], "\\ud800": "\\udc80\\ud83d\\ude00"}}'
    assert run_meta.parse(text, "run.json") == {"seed": [None, None, None, 1798202247695650799], "\ufffd": "€😀"}


def test_a_description_too_deep_for_the_reports(tmp_path):
    deep = []
    for _ in range(400):
        deep = [deep]
    save(recording(TESTS / "formats/folder-1", experiment={"problem": [], "vary": {}, "env": deep}), tmp_path)
    with pytest.raises(InputError, match=r"run\.json: nested more than 32 levels"):
        TARGETS["recording"].run(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE run SET meta = x'd6d6'",
        "UPDATE run SET meta = '{}'",
        "UPDATE run SET writer = '{}'",
        "DELETE FROM run",
        "UPDATE telemetry SET core_mhz = x'02bc'",
        "UPDATE telemetry SET t_ns = 'x'",
        "UPDATE batches SET duration_ns = 0",
        "UPDATE batches SET cycles = 'x'",
    ],
)
def test_a_damaged_store(tmp_path, damage):
    path = tmp_path / "run.sqlite"
    shutil.copy(TESTS / "formats/store-2.sqlite", path)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(damage)
    with pytest.raises(InputError, match=r"run\.sqlite: is damaged"):
        run_file.read(path)


@pytest.mark.parametrize("escape", [r"\ud800", r"\U99999999", r"\U00110000"])
def test_a_yaml_escape_that_is_no_character(tmp_path, escape):
    (path := tmp_path / "a.yaml").write_text(f'name: "{escape}"')
    with pytest.raises(InputError, match=r"a\.yaml: "):
        yaml_file.read(path)
    path.write_text(r'name: "\ud83d\ude00"')
    assert yaml_file.read(path).content == {"name": "😀"}


@pytest.mark.parametrize("convert", [values.size_bytes, values.seconds])
def test_a_quantity_beyond_any_float(convert):
    with pytest.raises(ValueError, match="is too large"):
        convert("9" * 400)


def test_long_runs_of_one_character(tmp_path):
    log = (TESTS / "monitor_files/rocm.json").read_text().replace("(1600Mhz)", "1" * RUN, 1)
    with no_hang():
        assert accepts("tools", {"input": log}, tmp_path)
        assert not accepts("miopen", {"a.fdb.txt": KEY + "= " * RUN}, tmp_path)
        assert name_of("[" * 3 * RUN + "power") == "power"
        assert short_names(["a_x" + " " * RUN + "y", "a_z"], 9)[0] == "…x      …"
