"""`gemmscope.bench` and `do_bench` on BF16 8192³. It needs a GPU, and a Python that has PyTorch and Triton.

causes         torch.mm, a Triton kernel and a faulty one, on integers and on normal data
do_bench [N]   ours against Triton's, N times in shuffled order, on nine configurations; then a real autotune
"""

import random
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton

import gemmscope

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/programs"))

from tiles import CONFIGURATIONS, matmul, product

SIZE = 8192
SLOWER = CONFIGURATIONS[2]
NEAR_BEST, SPREAD, DURATION = 1.01, 1 / 3, 3
PAUSES_S = (0, 0, 0, 0.3)  # before a measurement; in an autotune, some configurations must first be compiled
A, B = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in "ab")


def causes():
    def faulty(a, b):
        c = matmul(a, b)
        c[-1] = 0
        return c

    functions = {"torch": torch.mm, "triton": partial(matmul, configuration=SLOWER)}
    print(grid := gemmscope.bench(functions, (A, B), data=["integers", "normal"], name="causes"))
    print(checked := gemmscope.bench(functions | {"faulty": faulty}, (A, B), budget="1s", name="faulty"))
    verdicts = {x["candidate"]: x["verdict"] for x in grid.summary["comparisons"]}
    right = {"triton-integers": "kernel_selection", "torch-normal": "power_management", "triton-normal": "both"}
    return verdicts == right and checked.tables["arms"]["correct"] == [True, True, False]


def sustained_ms(calls):
    """Yield a plain loop's times, each after 1.2 s of it: two stretches to warm up, then there and back."""
    for place in [0, 0, *range(len(calls)), *reversed(range(len(calls)))]:
        count = round(1e3 / triton.testing.do_bench(calls[place], 1, 5))
        start, end = (torch.cuda.Event(enable_timing=True) for _ in "se")
        for event, repeats in ((start, round(1.2 * count)), (end, count)):
            for _ in range(repeats):
                calls[place]()
            event.record()
        end.synchronize()
        yield place, start.elapsed_time(end) / count


def autotuned():
    sizes = ("tile_m", "tile_n", "depth")
    configs = [triton.Config(dict(zip(sizes, x, strict=False)), *x[3:]) for x in CONFIGURATIONS]
    tuned, c = triton.autotune(configs, ["size"], do_bench=gemmscope.do_bench)(product), torch.empty_like(A)
    tuned[lambda x: (SIZE * SIZE // (x["tile_m"] * x["tile_n"]),)](A, B, c, SIZE)
    return configs.index(tuned.best_config)


def do_bench(repeats="10"):
    calls, chance = [partial(matmul, A, B, x) for x in CONFIGURATIONS], random.Random(0)
    timers = {"ours": gemmscope.do_bench, "Triton's": triton.testing.do_bench}
    for call in calls:
        call()
    stretches = list(sustained_ms(calls))[2:]
    truth_ms = np.array([np.mean([ms for at, ms in stretches if at == place]) for place in range(len(calls))])
    read_ms, took_s = ({name: np.zeros((int(repeats), len(calls))) for name in timers} for _ in "rt")
    for repeat in range(int(repeats)):
        for name in chance.sample(list(timers), 2):
            for place in chance.sample(range(len(calls)), len(calls)):
                time.sleep(chance.choice(PAUSES_S))
                began_s = time.monotonic()
                read_ms[name][repeat, place] = timers[name](calls[place])
                took_s[name][repeat, place] = time.monotonic() - began_s
    print("sustained µs", np.round(1e3 * truth_ms))
    figures = {}
    for name, ms in read_ms.items():
        picks = int((truth_ms[ms.argmin(axis=1)] <= NEAR_BEST * truth_ms.min()).sum())
        figures[name] = picks, np.log(ms).std(axis=0, ddof=1).mean(), took_s[name].mean()
        print(f"{name}: {picks} of {repeats} picks; spread {figures[name][1]:.2%}; {figures[name][2]:.3f} s a call")
        print("  against sustained, %", np.round(100 * (ms.mean(axis=0) / truth_ms - 1), 1), "picks", ms.argmin(axis=1))
    print(f"autotune's pick takes {truth_ms[autotuned()] / truth_ms.min() - 1:.1%} longer than the best")
    ours, theirs = figures.values()
    return ours[0] > theirs[0] and ours[1] <= SPREAD * theirs[1] and ours[2] <= DURATION * theirs[2]


if __name__ == "__main__":
    sys.exit(not {"causes": causes, "do_bench": do_bench}[sys.argv[1]](*sys.argv[2:]))
