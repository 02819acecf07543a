"""Stands in for a program on hipBLASLt, whose choices vary between launches. It logs and obeys as the library does.

Arguments: the seed of the choices, what is slow (solution, nothing or marker), and a file that counts the launches.
"""

import ctypes
import os
import random
import sys
from pathlib import Path

REVISION = "4d62e135-dirty"
FAST, SLOW = 140215, 140220
HEAVY = [(1024, 1034, 5120), (8192, 1034, 5120), (25600, 1034, 5120), (5120, 1034, 8192)]
LIGHT = [(1152, 4096, 1152), (512, 77, 768)]
NEEDED = ["transA", "transB", "batch_count", "m", "n", "k"]
NEEDED += ["a_type", "b_type", "c_type", "compute_type", "solution_index"]


def overrides():
    path = os.environ.get("HIPBLASLT_TUNING_OVERRIDE_FILE")
    if not path:
        return {}
    with Path(path).open(newline="") as file:
        version, *lines = file.read().split("\n")
    found = {}
    for header, row in zip(lines[::2], lines[1::2], strict=False):
        names, values = header.strip().split(","), row.strip().split(",")
        if [name for name in names if name in NEEDED] == NEEDED:
            x = dict(zip(names, values, strict=True))
            if [x[name] for name in (*NEEDED[:3], *NEEDED[6:10])] == ["T", "N", "1", *["f32_r"] * 4]:
                found[int(x["m"]), int(x["n"]), int(x["k"])] = int(x["solution_index"])
    return found if version == f"Git Version: {REVISION}" else {}


def log(chosen):
    if "HIPBLASLT_LOG_LEVEL" in os.environ or not int(os.environ.get("HIPBLASLT_LOG_MASK", "0")) & 32:
        return
    with Path(os.environ["HIPBLASLT_LOG_FILE"].replace("%i", str(os.getpid()), 1)).open("w") as file:
        for (m, n, k), index in [*chosen.items()] * 3:
            print(
                f"hipblaslt-bench --api_method c -m {m} -n {n} -k {k} --lda {k} --ldb {k} --ldc {m} --ldd {m}"
                "  --stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 --transA T"
                " --transB N --batch_count 1  --a_type f32_r --b_type f32_r --c_type f32_r --d_type f32_r --scale_type"
                f" f32_r --compute_type f32_r --algo_method index --solution_index {index} --activation_type none",
                file=file,
            )


seed, cause, counter = sys.argv[1:]
with Path(counter).open("a") as file:
    chance = random.Random(f"{seed} {file.tell()}")
    file.write(".")
if library := os.environ.get("STAND_IN_LIBRARY"):
    ctypes.CDLL(library).linger()
unlucky = chance.random() < 0.5
chosen = dict.fromkeys(HEAVY, SLOW if unlucky else FAST) | {shape: chance.choice((901, 902)) for shape in LIGHT}
chosen |= overrides()
log(chosen)
slow_share = {"solution": sum(chosen[x] == SLOW for x in HEAVY) / len(HEAVY), "marker": unlucky, "nothing": 0}[cause]
print(f"encoded in {40 * (1 + slow_share) * chance.gauss(1, 0.01):.3f} ms")
