"""`check` on a real GPU: scripts/test -m gpu. It assumes a card that BF16 on random data drives to its power limit."""

import pytest

from commands import as_json
from gemmscope.jobs import gpus

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpus.vendors(), reason="this machine has no GPU")]


def run(shape, data, kernel="default"):
    return as_json("run", "--shape", shape, "--data", data, "--kernel", kernel, "--budget", "12s")["run_id"]


def check(run_id, reference, status):
    found = as_json("check", run_id, "--against", reference, status=status)
    return found["outcome"], found["comparisons"][0]["verdict"], {change["kind"] for change in found["changes"]}


def test_check_passes_a_repeat_and_warns_of_other_data():
    other_data = run("8192", "normal")  # first, so that the reference does not meet a cold card
    reference, repeat = run("8192", "ones"), run("8192", "ones")
    assert check(repeat, reference, 0) == ("pass", "no_difference", set())
    assert check(other_data, reference, 0) == ("warning", "power_management", {"data"})


def test_check_fails_a_slower_kernel():
    shape = "512x32x7168"  # a large GEMM's candidates can all lie within the margin
    listed = [x for x in as_json("kernels", "--shape", shape)["kernels"] if x["correct"]]
    slower = min((x for x in listed if x["time_us"] > 1.1 * listed[0]["time_us"]), key=lambda x: x["time_us"])
    reference, forced = run(shape, "normal"), run(shape, "normal", slower["id"])
    assert check(forced, reference, 3) == ("regression", "kernel_selection", {"kernel", "setting"})
