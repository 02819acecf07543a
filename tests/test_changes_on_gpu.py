"""`check` on a real GPU: scripts/test -m gpu. It assumes a card that BF16 on random data drives to its power limit."""

import pytest

from commands import as_json
from gemmscope.jobs import gpus

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpus.vendors(), reason="this machine has no GPU")]
PROBLEM = ("--shape", "8192", "--dtype", "bf16")


def run(data, kernel="default"):
    return as_json("run", *PROBLEM, "--data", data, "--kernel", kernel, "--budget", "12s")["run_id"]


def slower_kernel():
    """The quickest that needs 15% more cycles than the default, or else the slowest."""
    listed = [x for x in as_json("kernels", *PROBLEM)["kernels"] if x["correct"]]
    default = next(x for x in listed if x["id"] == "default")
    cost = "cycles" if all(x["cycles"] for x in listed) else "time_us"
    others = sorted((x for x in listed if x["id"] != "default" and not x["is_default"]), key=lambda x: x[cost])
    return next((x for x in others if x[cost] > 1.15 * default[cost]), others[-1])["id"]


def test_check_fails_a_slower_kernel_passes_a_repeat_and_warns_of_other_data():
    forced = slower_kernel()
    other_data = run("normal")  # first, so that the reference does not meet a cold card
    reference, repeat, slower = run("ones"), run("ones"), run("ones", forced)

    def check(run_id, status):
        found = as_json("check", run_id, "--against", reference, status=status)
        return found["outcome"], found["comparisons"][0]["verdict"], {change["kind"] for change in found["changes"]}

    assert check(repeat, 0) == ("pass", "no_difference", set())
    assert check(slower, 3) == ("regression", "kernel_selection", {"kernel", "setting"})
    assert check(other_data, 0) == ("warning", "power_management", {"data"})
