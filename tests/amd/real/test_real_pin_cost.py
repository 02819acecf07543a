"""`tune` times its pins, since hipBLASLt opens its override file at every call."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("architecture", ["gfx1100"])
@pytest.mark.parametrize(
    ("library", "slow_disk", "status"),
    [("hipblaslt", False, "verified"), ("hipblaslt", True, "slower"), ("rocblas", True, "verified")],
)
def test_a_pin_on_a_slow_disk(machine, library, slow_disk, status):
    machine.variables["FAKE_INSTANT"] = "1"
    if slow_disk:
        machine.variables["LD_PRELOAD"] = preload = str(machine.folder / "slow_disk")
        subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("slow_disk.c"), "-o", preload], check=True)
    problem = ("--shape", "128x32x256", "--dtype", "fp16", "--library", library)
    (pin,) = machine.command("tune", *problem, "--pin", machine.folder / "pins")["tuning"]["pins"]
    assert pin["status"] == status, pin["detail"]
    if status == "slower":
        assert pin["costs"][0]["host_us"] > 10_000
        assert "every GEMM of a program pays this" in pin["detail"]
