"""How quickly a cause and its size come, and how close that is to a long run's. It needs a GPU, and BF16 8192³.

run [N]     ones against normal data, N times, with a long run before, amid and after them
bench [N]   the same for torch.mm against a Triton kernel, in a Python that has both
"""

import asyncio
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import gemmscope
from gemmscope.analysis.summarize import summarize
from gemmscope.cli.progress import Display
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.targets import worker
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.model.clock import now_ns
from gemmscope.workflows import stored
from gemmscope.workflows.flags import Request

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/programs"))

CAUSE_S, SIZE_S, WITHIN, MEAN_ERROR, SHARE = 5, 15, 0.01, 0.003, 0.9
WARM_UP = {"trial_time": 4, "budget": 1}  # one round
# Two rounds, with trials long enough for the power controller's oscillation to die down.
REFERENCE = {"trial_time": 10, "budget": 42, "precision": 1e-6}
shown_ns = []


def note_cause(*_):
    shown_ns.append(now_ns())


def by_run(each):
    """In one worker, which spares PyTorch's import."""

    def experiment(settings):
        return Request(vary={"data": ["ones", "normal"]}, settings=settings).experiments()[0]

    async def runs():
        session = RunSession(Display(quiet=True), show_cause=note_cause)
        async with WorkerPool(session, experiment({})).running() as pool:
            for settings, keep in each:
                pool.experiment = experiment(settings)
                keep(await worker.run(pool))

    asyncio.run(runs())


def by_bench(each):
    import torch
    from tiles import CONFIGURATIONS, matmul

    functions = {"torch": torch.mm, "triton": partial(matmul, configuration=CONFIGURATIONS[2])}
    args = [torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in "ab"]
    with mock.patch.object(Display, "cause", note_cause):
        for settings, keep in each:
            keep(stored.load(gemmscope.bench(functions, args, progress=False, **settings).summary["run_id"], print))


def main(how, repeats="10"):
    references, ratios, quick, tight = [], [], [], []

    def reference(recording):
        references.append(summarize(recording).comparisons[0].time_ratio.value)
        print(f"reference {references[-1] - 1:+.2%}")

    def repeat(recording):
        # The pauses between trials count, since nobody else can use them.
        (found,), first_ns = summarize(recording).comparisons, recording.trials[0].start_ns
        size_s, ratio = (recording.trials[-1].end_ns - first_ns) / 1e9, found.time_ratio
        cause_s = min([size_s, *((x - first_ns) / 1e9 for x in shown_ns if x > first_ns)])
        ratios.append(ratio.value)
        quick.append(cause_s <= CAUSE_S)
        tight.append(size_s <= SIZE_S and ratio.half_width <= WITHIN)
        print(f"{found.verdict} at {cause_s:.2f} s; {ratio.value - 1:+.2%} ±{ratio.half_width:.2%} at {size_s:.1f} s")

    repeated = [({"seed": seed}, repeat) for seed in range(int(repeats))]
    long, half = (REFERENCE, reference), len(repeated) // 2  # the gap drifts as the card warms up
    {"run": by_run, "bench": by_bench}[how]([(WARM_UP, id), long, *repeated[:half], long, *repeated[half:], long])
    error = np.mean(ratios) / np.mean(references) - 1
    noise = np.hypot(*(np.std(np.log(x), ddof=1) / len(x) ** 0.5 for x in (ratios, references)))
    print(f"Of {repeats}: {sum(quick)} causes in {CAUSE_S} s, {sum(tight)} sizes in {SIZE_S} s")
    print(f"Off by {error:+.2%}, with a standard error of {noise:.2%}")
    return bool(min(np.mean(quick), np.mean(tight)) < SHARE or abs(error) > MEAN_ERROR)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
