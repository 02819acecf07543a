"""The sensor sources on Windows, over stand-in DLLs. Each test has a process of its own, which loads them anew."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "win32" or "CHECK_WINDOWS_DLLS" not in os.environ, reason="needs Windows: run scripts/check-windows"
)
DLLS = Path(os.environ.get("CHECK_WINDOWS_DLLS", "")).resolve()
if (Path(os.environ.get("SYSTEMROOT", "")) / "System32/atiadlxx.dll").exists():
    pytestmark = pytest.mark.skip(reason="AMD's own library is installed")

# A library that is loaded already is found by its name, so the stand-in need not go into the system's folder.
SAMPLE = """
import asyncio, ctypes, dataclasses, json, sys
from gemmscope.telemetry.sampler import Sampler
from gemmscope.telemetry.sources import SOURCES

adl = ctypes.CDLL(sys.argv[1]) if sys.argv[1:] else None
values = {1: 2950, 2: 2505, 8: 61, 19: 99, 23: 251, 27: 88, 73: 304}

async def main():
    async with Sampler(SOURCES) as sampler:
        for _ in range(200):
            if adl:
                adl.stand_in_refresh(3, (ctypes.c_uint32 * 256)(*(values.get(x, 0) for x in range(256))))
            await asyncio.sleep(0.05)
            if not sampler.gpus or any(x.core_mhz for x in sampler.latest.values()):
                break
    samples, host = sampler.drain()
    known = {x.device: dataclasses.asdict(x) for x in samples if x.core_mhz}
    print(json.dumps({
        "gpus": [[x.address, x.name, x.driver, x.source] for x in sampler.gpus],
        "remarks": [remark for x in sampler.gpus for remark in x.remarks],
        "readings": [{name: value for name, value in x.items() if value is not None and name != "t_ns"}
                     for x in known.values()],
        "warnings": sampler.warnings,
        "host": bool(host),
        "held": adl and adl.stand_in_held(),
    }))

asyncio.run(main())
"""


def sampled(folder, *arguments, **variables):
    """`folder` is the working one, and the only one in which nvidia-ml-py looks. ProgramW6432 sets ProgramFiles."""
    variables = {**os.environ, "WINDIR": str(folder), "PROGRAMW6432": str(folder), **variables}
    command = [sys.executable, "-c", SAMPLE, *map(str, arguments)]
    return json.loads(subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def test_with_no_driver_only_the_host_is_sampled_and_no_stray_library_is_loaded(tmp_path):
    for name in ("atiadlxx.dll", "nvml.dll"):
        shutil.copy(DLLS / name, tmp_path)
    seen = sampled(tmp_path, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert (seen["gpus"], seen["warnings"], seen["host"]) == ([], [], True)


def test_a_radeon(tmp_path):
    seen = sampled(tmp_path, DLLS / "atiadlxx.dll")
    assert seen["gpus"] == [
        ["0000:03:00.0", "AMD Radeon RX 9070 XT", "25.10.13.01", "adl"],
        ["0000:7a:00.0", "AMD Radeon(TM) Graphics", "25.10.13.01", "adl"],
    ]
    assert seen["readings"] == [
        {"device": "0000:03:00.0", "core_mhz": 2950, "mem_mhz": 2505, "power_w": 304, "temp_c": 88, "busy_share": 0.99}
    ]
    assert ([x for x in seen["warnings"] if "0000:7a" not in x], seen["held"]) == ([], 0)  # nobody refreshes the APU


@pytest.mark.parametrize(
    ("folder", "model", "processes"),
    [("System32", "0", {}), ("System32", None, {}), ("NVIDIA Corporation/NVSMI", "1", {"other_processes": 3})],
    ids=["WDDM", "unknown", "TCC"],
)
def test_a_geforce_has_neighbours_only_where_the_desktop_is_not_among_them(tmp_path, folder, model, processes):
    (tmp_path / folder).mkdir(parents=True)
    shutil.copy(DLLS / "nvml.dll", tmp_path / folder)
    seen = sampled(tmp_path, **({"STAND_IN_DRIVER_MODEL": model} if model else {}))
    assert (seen["gpus"], seen["warnings"]) == ([["0000:01:00.0", "NVIDIA GeForce RTX 4060", "581.29", "nvml"]], [])
    sensed = {"core_mhz": 2460, "mem_mhz": 8501, "power_w": 114.5, "limiters": ["power"]}
    assert seen["readings"] == [{"device": "0000:01:00.0", **sensed, **processes}]
    assert bool(seen["remarks"]) == (not processes)
