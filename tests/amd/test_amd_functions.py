"""`gemmscope.bench` and `do_bench` on the simulated ROCm machine, which has sensors but no cycle stamps."""

import json
import subprocess
import sys

import pytest
from amd_machine import Machine

PROGRAM = """
import json, numpy, torch, gemmscope
a = numpy.ones((8, 8))
def launch(times):
    for _ in range(times):
        torch.mm(a, a)
print(json.dumps({}))
"""


def printed(tmp_path, expression):
    (machine := Machine(tmp_path)).tree.mi300()
    argv = [sys.executable, "-c", PROGRAM.format(expression)]
    return json.loads(subprocess.check_output(argv, env=machine.environment))


def test_the_same_kernels_and_more_are_added_work(tmp_path):
    functions = "{'once': lambda: launch(1), 'thrice': lambda: launch(3)}"
    summary = printed(tmp_path, f"gemmscope.bench({functions}, trial_time='0.4s', precision='20%').summary")
    once, thrice = summary["arms"]
    assert (once["device_name"], thrice["kernel"]) == ("Simulated MI300X", f"{once['kernel']} ×3")
    assert once["energy_mj"] == pytest.approx(once["power_w"] * once["time_us"] / 1e3, rel=1e-3)
    (found,) = summary["comparisons"]
    assert (found["verdict"], found["parts"][0]["part"]) == ("other_work", "added_work")
    assert "thrice runs the kernels of once, and 2 more kernels" in found["evidence"][0]


def test_do_bench_gives_the_gpus_time(tmp_path):
    once_ms, thrice_ms = printed(tmp_path, "[gemmscope.do_bench(lambda: launch(n)) for n in (1, 3)]")
    assert (once_ms, thrice_ms) == pytest.approx((4 / 2.1, 12 / 2.1), rel=0.02)
