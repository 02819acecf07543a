"""Compares the sysfs reader with the real amdsmi library, over made-up GPUs. Started by scripts/check-amdsmi.

Arguments: a ROCm root, an empty folder for the tree, and any captured gpu_metrics files.
It mounts the tree over /sys, so it needs a mount namespace of its own.
"""

import ctypes
import dataclasses
import math
import os
import sys
import time
from pathlib import Path

from amd_tree import POWER_BIT, AmdTree
from gemmscope.telemetry.amd import library, table
from gemmscope.telemetry.amd.library import Smi
from gemmscope.telemetry.amd.source import AMDSMI, SYSFS, AmdSource

MS_BIND = 4096
CACHE_S = 0.01  # the library keeps a table for 1 ms


def report(label, ours, theirs):
    print(f"{'agree ' if ours == theirs else 'DIFFER'}  {label}")
    if ours != theirs:
        print(f"  sysfs:  {ours}\n  amdsmi: {theirs}")
    return ours == theirs


def compare_readings(tree, gpus):
    """Both sources as the sampler uses them, while the GPUs change."""
    warnings = []
    through_library = AmdSource(warnings.append, clock_s=lambda: tree.clock_s)
    os.environ["GEMMSCOPE_SYSFS_ROOT"] = str(tree.root)
    direct = AmdSource(warnings.append, clock_s=lambda: tree.clock_s)
    series = {}
    for step in range(5):
        for gpu in gpus:
            clocks_mhz = [2000 - 100 * step - chiplet for chiplet in range(8)]
            gpu.set(core_mhz=clocks_mhz, power_w=500 + 50 * step, power_share=step / 5, thermal_share=step / 10)
        tree.advance(0.2)
        time.sleep(CACHE_S)
        for device in (*direct.devices, *through_library.devices):
            series.setdefault((device.address, device.source), []).append(device.probes[0].read())
    results = [
        report(f"readings, table {gpu.version}", series[gpu.address, SYSFS], series.get((gpu.address, AMDSMI)))
        for gpu in gpus
    ]
    for device in (direct.devices[-1], through_library.devices[-1]):
        print(f"one read of table {gpus[-1].version} through {device.source}: {cost_us(device.probes[0].read):.0f} µs")
    through_library.close()
    return [*results, report("no warnings", [], warnings)]


def cost_us(read):
    best_s = math.inf
    for _ in range(50):
        time.sleep(CACHE_S)
        began_s = time.perf_counter()
        read()
        best_s = min(best_s, time.perf_counter() - began_s)
    return best_s * 1e6


def compare_tables(smi, gpu, tables):
    """Table 1.3 is always read through sysfs, but the library can still vouch for its layout."""
    results = []
    for label, data in tables.items():
        gpu.write("gpu_metrics", data)
        time.sleep(CACHE_S)
        ours = dataclasses.replace(table.decode(data), limiter_bits=None)  # amdsmi drops them
        results.append(report(label, ours, smi.metrics(gpu.address)))
    return results


def main(rocm, folder, *captures):
    os.environ["ROCM_PATH"] = rocm
    os.environ.pop("GEMMSCOPE_SYSFS_ROOT", None)
    tree = AmdTree(folder)
    radeon = tree.radeon("0000:03:00.0", energy_j=270, limiter_bits=POWER_BIT)
    gpus = [tree.mi300(f"0000:1{minor}:00.0", f"1.{minor}") for minor in range(4, 10)]
    if ctypes.CDLL(None, use_errno=True).mount(os.fsencode(folder), b"/sys", None, MS_BIND, None):
        sys.exit(f"cannot mount the tree over /sys: {os.strerror(ctypes.get_errno())}")
    tables = {"made-up table 1.3": (radeon.folder / "gpu_metrics").read_bytes()}
    tables |= {path.name: data for path in map(Path, captures) if table.version_of(data := path.read_bytes()) == (1, 3)}
    smi = Smi(library.load([Path(rocm)]))
    print(f"amdsmi {smi.version}")
    results = compare_tables(smi, radeon, tables)
    smi.close()
    return 0 if all(results + compare_readings(tree, gpus)) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
