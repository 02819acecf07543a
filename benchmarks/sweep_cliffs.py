"""Whether `sweep` finds the cliffs that there are, and no others.

gpu [N]      N sweeps of 200 BF16 cubes round 2048, on an H100 or H200. The runs stay in the home folder
smooth [N]   N sweeps of 200 points on simulated smooth curves
"""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from gemmscope.analysis.summarize import summarize
from simulated_sweep import on_a_smooth_curve

SHAPES = ["1280:2816:8", "2044:2047", "2049:2050", "2052"]
KNOWN = {2044, 2047, 2049, 2056}
LIMIT_S, MOST_FALSE = 60, 0.05
NEAR_LIMIT = 1.15  # a cliff this near the least one may be in one sweep only


def gpu(repeats="2"):
    good, found = True, []
    for _ in range(int(repeats)):
        argv, began_s = [sys.executable, "-m", "gemmscope", "sweep", "--json"], time.monotonic()
        summary = json.loads(subprocess.check_output([*argv, *(f"--shape={x}" for x in SHAPES)]))
        took_s, cliffs = time.monotonic() - began_s, {x["m"]: x for x in summary["cliffs"]}
        print(f"{len(summary['points'])} shapes in {took_s:.0f} s:", dict(Counter(x["cause"] for x in cliffs.values())))
        for x in filter(None, map(cliffs.get, sorted(KNOWN))):
            print(f"  {x['m']} {x['slowdown']:.2f} {x['cause']} {x['kernel']}")
        good &= took_s < LIMIT_S and cliffs.keys() >= KNOWN
        found.append(cliffs)
    for size in sorted(set().union(*found) - set(found[0]).intersection(*found)):
        print(f"  {size} is not in each sweep:", *(f"{x[size]['slowdown']:.3f}" for x in found if size in x))
        good &= all(x[size]["slowdown"] < NEAR_LIMIT for x in found if size in x)
    return good


def smooth(repeats="200"):
    false = [seed for seed in range(int(repeats)) if summarize(on_a_smooth_curve(seed)).cliffs]
    print(f"{len(false)} of {repeats} sweeps reported a cliff", *false)
    return len(false) <= MOST_FALSE * int(repeats)


if __name__ == "__main__":
    sys.exit(not {"gpu": gpu, "smooth": smooth}[sys.argv[1]](*sys.argv[2:]))
