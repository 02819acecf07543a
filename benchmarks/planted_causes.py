"""Live experiments in which one thing is changed, on shapes and types that the rules were not developed on.

    python benchmarks/planted_causes.py

Needs a GPU, and about four minutes. A cause is wrong unless it is the one that the change can act through.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

BRIEF = {"trial_time": "350ms", "budget": "4s"}  # for loads far below the power limit
# What is varied, the right cause, settings for each problem, and the problems.
PLANTED = (
    (
        {"data": ["zeros", "uniform"]},
        "power_management",
        {"budget": "16s"},
        ("fp16 6144x7168x5120 NN", "tf32 6144x6144x6144 TN", "fp8 10240x8192x6144 TN", "bf16 14336x4096x4096 NT"),
    ),
    (
        {"data": ["integers:2"], "kernel": ["default", "6"]},
        "kernel_selection",
        BRIEF,
        (
            *("fp16 1536x1280x2048 TN", "bf16 768x2304x768 NN", "tf32 1280x1280x1280 NT", "fp32 1536x768x1024 TN"),
            *("fp64 1024x1536x768 NN", "fp16 4096x48x4096 TN", "bf16 384x384x16384 NT", "fp8 2560x1024x2048 TN"),
        ),
    ),
    (
        {"launch": ["graph", "eager"]},
        "launch_overhead",
        BRIEF,
        ("fp16 192x192x192 NN", "fp32 96x160x64 TN", "bf16 640x16x640 TN", "tf32 256x128x256 NT", "fp64 64x64x96 NN"),
    ),
    (
        {"cache": ["warm", "rotated"]},
        "other_work",
        BRIEF,
        (
            "fp16 3072x16x3072 TN",
            "bf16 5120x8x2048 TN",
            "tf32 2048x24x2048 NN",
            "fp8 4096x32x4096 TN",
            "fp32 1536x4x2560 TN",
        ),
    ),
    ({"regime": ["burst", "sustained"]}, "power_management", {"budget": "16s"}, ("fp16 7168x7168x7168 TN",)),
)


def problem(text):
    dtype, shape, transposes = text.split()
    return dict(zip("mnk", shape.split("x"), strict=True), dtype=dtype, trans_a=transposes[0], trans_b=transposes[1])


def comparisons(vary, settings, problems):
    budget_s = len(problems) * float(settings["budget"].removesuffix("s"))
    experiment = settings | {"problem": [*map(problem, problems)], "vary": vary, "budget": budget_s, "precision": "3%"}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "planted.yaml")).write_text(json.dumps(experiment))
        done = subprocess.run(
            [sys.executable, "-m", "gemmscope", "run", path, "--json"], capture_output=True, text=True
        )
    if done.returncode:
        print(f"failed: {done.stderr[-400:]}")
    return json.loads(done.stdout).get("comparisons", [])


def main():
    tally = Counter()
    for vary, cause, settings, problems in PLANTED:
        for found in comparisons(vary, settings, problems):
            verdict = found["verdict"]
            outcome = (
                "right" if verdict == cause else verdict if verdict in ("inconclusive", "no_difference") else "WRONG"
            )
            tally[outcome] += 1
            gap = found["time_ratio"]["value"] - 1
            print(
                f"{outcome:13} {found['problem']:28} {found['candidate']:10} {gap:+7.1%} {found['reason']}", flush=True
            )
    print(dict(tally))
    return 1 if tally["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main())
