"""What the libraries' logs, and a region, cost a program. Needs a GPU; run it with the Python that has PyTorch.

Each launch times an eager loop of small GEMMs, which waits for the host, a loop of large ones, and empty regions.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gemmscope
from gemmscope.jobs import library_logs
from gemmscope.worker.regions import FOLDER_VARIABLE

ROUNDS = 3


def loop_us(step, count):
    import torch

    times_s = []
    for _ in range(5):
        torch.cuda.synchronize()
        start_s = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        times_s.append(time.perf_counter() - start_s)
    return 1e6 * statistics.median(times_s) / count


def empty_region():
    with gemmscope.region():
        pass


def measure():
    import torch

    small, large = (torch.ones(size, size, device="cuda", dtype=torch.bfloat16) for size in (64, 8192))
    found = {"small GEMM": loop_us(lambda: small @ small, 4000), "large GEMM": loop_us(lambda: large @ large, 100)}
    print("\nRESULT", json.dumps(found | {"empty region": loop_us(empty_region, 1024)}))


def launch(watched):
    with tempfile.TemporaryDirectory() as folder:
        env = library_logs.switched_on(os.environ | {FOLDER_VARIABLE: folder}, Path(folder)) if watched else None
        done = subprocess.run([sys.executable, __file__, "measure"], env=env, capture_output=True, check=True)
        logged_bytes = sum(path.stat().st_size for path in library_logs.files(Path(folder)))
    return json.loads(done.stdout.partition(b"RESULT")[2].splitlines()[0]) | {"bytes": logged_bytes / (5 * 4100)}


def main():
    rounds = [{watched: launch(watched) for watched in (at % 2, 1 - at % 2)} for at in range(ROUNDS)]
    for name in ("small GEMM", "large GEMM", "empty region"):
        plain, watched = (statistics.median(x[side][name] for x in rounds) for side in (0, 1))
        ratios = sorted(x[1][name] / x[0][name] for x in rounds)
        print(f"{name}: {plain:.1f} µs plain, {watched:.1f} µs watched; ratio {ratios[0]:.4f} to {ratios[-1]:.4f}")
    print(f"{rounds[0][1]['bytes']:.0f} bytes of log a call")


if __name__ == "__main__":
    measure() if sys.argv[1:] == ["measure"] else main()
