"""Times `gemmscope miopen diff` on two made-up find-dbs of 60 MB, beside a bare loop that only splits their lines.

Run it with the project's Python: .venv/bin/python benchmarks/large_find_db.py
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE_BYTES = 60 * 10**6
LIMIT_S = 20
SOLVERS = {
    "ConvHipImplicitGemmGroupWrwXdlops": "ImplicitGEMM",
    "ConvBinWinogradRxSf2x3": "Winograd",
    "GemmWrwUniversal": "GEMM",
    "ConvDirectNaiveConvWrw": "Direct",
}


def line(key: str, times: dict[str, float]) -> str:
    items = (f"{name}:{ms:.6g},0,miopenConvolutionBwdWeightsAlgo{SOLVERS[name]}" for name, ms in times.items())
    return f"{key}={';'.join(items)}\n"


def write(old: Path, new: Path) -> int:
    """Every time differs between the files. Returns how many winners the new one lacks."""
    draw = random.Random(0)
    keys = lost = 0
    with old.open("w") as before, new.open("w") as after:
        while after.tell() < SIZE_BYTES:
            keys += 1
            key = f"{keys % 512 + 1}-56-56-3x3-{keys // 512 + 1}-56-56-32-1x1-1x1-1x1-0-NCHW-FP16-W"
            times = {name: rank + draw.uniform(0.1, 0.9) for rank, name in enumerate(draw.sample(list(SOLVERS), 4))}
            before.write(line(key, times))
            if draw.random() < 0.1:
                del times[next(iter(times))]
                lost += 1
            after.write(line(key, {name: ms * draw.uniform(0.8, 1.2) for name, ms in times.items()}))
    return lost


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "old.fdb.txt"), Path(folder, "new.fdb.txt")
        lost = write(*files)
        start_s = time.perf_counter()
        for path in files:
            with path.open() as file:
                sum(float(item.split(":")[1].split(",")[0]) for text in file for item in text.split(";"))
        bare_s = time.perf_counter() - start_s
        start_s = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "gemmscope", "miopen", "diff", *files, "--json"])
        wall_s, used = time.perf_counter() - start_s, os.times()
    found = json.loads(output)
    print(f"{found['shared_keys']:,} keys; found {len(found['lost_winners']):,} of {lost:,} lost winners")
    cpu_s = used.children_user + used.children_system
    print(f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU), {wall_s / bare_s:.1f} times the bare loop; the limit is {LIMIT_S} s")
    sys.exit(len(found["lost_winners"]) != lost or wall_s > LIMIT_S)


if __name__ == "__main__":
    main()
