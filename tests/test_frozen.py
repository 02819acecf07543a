"""The figures and verdicts of every recording, as frozen in tests/frozen. New keys may appear; old ones must hold.

After a deliberate correction, `python tests/test_frozen.py NAME...` writes those files again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from commands import ROOT, json_in_process
from gemmscope import notebook

TESTS = ROOT / "tests"
SENTENCES = ("findings", "evidence", "next_steps", "notes", "message")
FOLDERS = {path.name: path for path in TESTS.glob("recordings/*/")}
FOLDERS |= {f"programs-{path.name}": path for path in TESTS.glob("programs/recordings/*/")}
FOLDERS |= {"example": "example", "folder-1": TESTS / "formats/folder-1"}
STORES = {"store-1": ("runs", "analyze"), "store-2": ("runs", "analyze"), "fleet-1": ("fleet", "fleet show")}
CHECKS = {"hot-against-data": 0, "same-against-data": 0, "hungry-against-data": 4, "neighbour-against-data": 4}


def figures(name):
    if name in FOLDERS:
        return notebook.load(FOLDERS[name]).analyze().summary
    if name in CHECKS:
        run, reference = name.split("-against-")
        return json_in_process("check", FOLDERS[run], "--against", FOLDERS[reference], status=CHECKS[name])
    folder, command = STORES[name]
    (target := Path(os.environ["GEMMSCOPE_HOME"], folder)).mkdir(parents=True)
    shutil.copy(TESTS / f"formats/{name}.sqlite", target)
    return json_in_process(*command.split(), "last")


def leaves(value, place=""):
    if isinstance(value, dict):
        for key in (key for key in value if key not in SENTENCES):
            yield from leaves(value[key], f"{place}/{key}")
    elif isinstance(value, list):
        yield f"{place}/length", len(value)
        for at, entry in enumerate(value):
            yield from leaves(entry, f"{place}/{at}")
    else:
        yield place, value


@pytest.mark.parametrize("name", sorted([*FOLDERS, *STORES, *CHECKS]))
def test_figures_and_verdicts_are_as_frozen(name):
    frozen, now = dict(leaves(json.loads((TESTS / f"frozen/{name}.json").read_text()))), dict(leaves(figures(name)))
    near = {place: pytest.approx(x, rel=2e-5, abs=2e-6) if isinstance(x, float) else x for place, x in frozen.items()}
    assert {place: now.get(place, "missing") for place in frozen} == near


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as os.environ["GEMMSCOPE_HOME"]:
            text = json.dumps(figures(name))
        kept = json.loads(text, object_hook=lambda x: {key: x[key] for key in x if key not in SENTENCES})
        (TESTS / f"frozen/{name}.json").write_text(json.dumps(kept, indent=1) + "\n")
