import json
import re
import shutil
from dataclasses import asdict

import pytest

from commands import ROOT
from gemmscope import notebook
from gemmscope.analysis.summarize import summarize
from gemmscope.workflows import stored

FOLDER = ROOT / "tests/recordings/launch"


def test_tables_are_plain_columns_of_equal_length():
    run = notebook.load(FOLDER)
    analysis = run.analyze()
    tables = run.tables | analysis.tables
    assert list(tables) == ["trials", "batches", "telemetry", "host", "choices", "arms", "comparisons"]
    assert json.loads(json.dumps(tables, allow_nan=False)) == tables
    assert all(len(set(map(len, table.values()))) == 1 for table in tables.values())
    assert len(tables["batches"]["cycles"]) == len((FOLDER / "batches.csv").read_text().splitlines()) - 1
    found = tables["comparisons"]
    assert found["verdict"] == ["launch_overhead"]
    assert found["time_ratio_low"] < found["time_ratio"] < found["time_ratio_high"]
    assert analysis.summary == asdict(summarize(stored.load(str(FOLDER), pytest.fail)))
    assert "Cause: launch overhead." in str(analysis)


def test_analyze_takes_a_baseline_and_a_margin():
    summary = notebook.load(FOLDER).analyze("eager", "5%").summary
    assert (summary["comparisons"][0]["candidate"], summary["margin"]) == ("graph", 0.05)


def test_bad_input_raises_one_kind_of_error():
    run = notebook.load(FOLDER)
    for call in (notebook.load, lambda: run.analyze("nobody"), lambda: run.analyze(margin=3)):
        with pytest.raises(notebook.InputError):
            call()


def test_a_doubt_about_the_files_is_a_warning(tmp_path):
    shutil.copytree(FOLDER, tmp_path / "copy")
    with (tmp_path / "copy/trials.csv").open("r+") as file:
        file.truncate(sum(map(len, file.readlines()[:-1])))
    with pytest.warns(UserWarning, match="left out"):
        notebook.load(tmp_path / "copy")


def test_the_manuals_example_runs(capsys):
    page = (ROOT / "docs/notebooks.md").read_text()
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1])
    assert capsys.readouterr().out == re.search(r"(?s)```text\n(.*?)```", page)[1]
