"""`gemmscope.bench`, `do_bench` and `sweep` on a real GPU: scripts/test -m gpu."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from commands import ROOT, as_json
from gemmscope.jobs import gpus

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpus.vendors(), reason="needs a GPU")]


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch in this environment")
def test_awkward_functions():
    found = json.loads(subprocess.check_output([sys.executable, ROOT / "tests/programs/awkward_functions.py"]))
    verdicts = {"added": "other_work", "waits": "inconclusive", "launch": "launch_overhead", "cache": "other_work"}
    assert {name: found[name]["comparisons"][0]["verdict"] for name in verdicts} == verdicts
    assert found["sizes"]["comparisons"][0]["verdict"] != "kernel_selection"
    right = {"in place": [True, True, False], "gradients": [True, True, False], "warmed up": [True, False]}
    assert {name: [arm["correct"] for arm in found[name]["arms"]] for name in right} == right
    assert found["astray"].startswith("astray raised")
    assert found["untouched"]
    assert found["ms"]["small"] < found["ms"]["waits"] < found["ms"]["large"]


def test_an_odd_size_is_a_cliff():
    (cliff,) = as_json("sweep", "--shape", "2047:2048")["cliffs"]
    assert (cliff["m"], cliff["cause"]) == (2047, "alignment")
