"""Users' own programs on a real NVIDIA GPU: scripts/test -m gpu."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from commands import ROOT, as_json, gemmscope
from gemmscope.jobs import gpus, pythons
from program_cases import CASES, is_right

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(gpus.NVIDIA not in gpus.vendors(), reason="needs an NVIDIA GPU")]
PROGRAMS = ROOT / "tests/programs"


def script(arguments):
    return f"{shlex.join([pythons.with_torch()[0], str(PROGRAMS / 'matmul.py')])} {arguments}"


def built(source, target, *flags):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    subprocess.run(["nvcc", "-O2", "-arch=native", PROGRAMS / source, "-o", target, *flags], check=True)
    return str(target)


def compared(*arguments):
    (found,) = as_json("compare", *arguments)["comparisons"]
    return found


def test_launches_finds_the_choice_that_matters(tmp_path):
    program = built("two_choices.cu", tmp_path / "two_choices", "-lcublasLt")
    summary = json.loads(gemmscope("launches", "--json", "--pattern", r"took ([\d.]+)", "--", program).stdout)
    assert [x["verdict"] for x in summary["comparisons"]] == ["kernel_selection"]
    tracks = {x["problem"]: x["tracks"] for x in summary["launches"]["choices"]}
    assert tracks == {"bf16 8192×8192×8192 T,N": True, "bf16 256×256×256 T,N": False}


def test_other_data_in_a_plain_script_is_power_management():
    assert is_right(CASES["mm-integers"], compared(script("integers bf16 1500"), script("normal bf16 1500")))


@pytest.mark.parametrize("mode", ["graph", "compile", "fork"])
def test_awkward_programs_show_their_kernels(mode):
    argv = pythons.with_torch()[0], PROGRAMS / "small_kernels.py", mode
    (arm,) = json.loads(gemmscope("launches", "--json", "-n", 2, *argv).stdout)["arms"]
    assert arm["timing"] == "step"
    assert sum(x["calls"] for x in arm["kernels"] if x["kind"] == "kernel") >= 40


def test_a_program_keeps_its_own_profiler():
    done = gemmscope("watch", "--json", "--trace", pythons.with_torch()[0], PROGRAMS / "small_kernels.py", "profile")
    assert re.search(r"[1-9]\d* events", done.stderr)
    assert "a profiler of its own" in " ".join(json.loads(done.stdout)["notes"])


def test_tf32_is_kernel_selection():
    assert compared(script("normal tf32 200"), script("normal fp32 200"))["verdict"] == "kernel_selection"


def test_two_builds_of_one_kernel_are_other_work(tmp_path):
    found = compared(*(built("tiled.cu", tmp_path / f"pad{pad}", f"-DPAD={pad}") for pad in (1, 0)))
    assert found["verdict"] == "other_work"
    assert "profiler" in found["next_steps"][0]


def test_a_region_counts_cycles():
    found = compared("-n", 3, "--warmup", 0, script("ones bf16 1500 region"), script("normal bf16 1500 region"))
    assert (found["verdict"], found["clock_source"]) == ("power_management", "on_chip")
    assert found["work_factor"]["value"] == pytest.approx(1, abs=0.015)
