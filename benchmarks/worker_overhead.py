"""The worker's throughput as a share of a bare back-to-back loop's, on one GPU and in one run.

Run it with a Python that has PyTorch: PYTHONPATH=daemon python benchmarks/worker_overhead.py
"""

import statistics

import torch

from gemmscope.worker.bench import Bench
from gemmscope.worker.gpu import GpuBackend
from gemmscope.worker.problem import Gemm

PAIRS = 12
T_975 = 2.201  # Student's t for PAIRS - 1 degrees of freedom
CASES = (
    (Gemm(8192, 8192, 8192, "bf16", "T", "N"), "ones", "auto", 1.0),
    (Gemm(8192, 8192, 8192, "bf16", "T", "N"), "normal", "auto", 2.0),
    (Gemm(1024, 1034, 5120, "fp32", "T", "N"), "uniform", "auto", 0.2),
    (Gemm(512, 32, 7168, "bf16", "T", "N"), "normal", "auto", 0.1),
    (Gemm(512, 32, 7168, "bf16", "T", "N"), "normal", "eager", 1.3),
)


def bare_ns(operands, gemms: int) -> float:
    left, right, out = operands.b.mT[0], operands.a.mT[0], operands.c.mT[0]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(gemms):
        torch.mm(left, right, out=out)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e6 / gemms


def worker_ns(timer, seconds: float) -> float:
    batches = timer.run(seconds, lambda _: None)
    return sum(batch.duration_ns for batch in batches) / sum(batch.gemms for batch in batches)


def main() -> None:
    backend = GpuBackend("auto")
    backend.open("default", times_the_host=False)
    print(backend.describe()["name"], backend.versions())
    for gemm, data, launch, seconds in CASES:
        bench = Bench(backend, gemm, rotated=False, seed=0)
        timer, facts = bench.ready({"data": data, "kernel": "default", "cache": "warm", "launch": launch})
        worker_ns(timer, 2 * seconds)  # lets the power controller settle
        operands = bench._sets[0]
        gemms = round(seconds * 1e9 / bare_ns(operands, 200))
        shares = []
        for pair in range(PAIRS):
            if pair % 2:
                bare, worker = bare_ns(operands, gemms), worker_ns(timer, seconds)
            else:
                worker, bare = worker_ns(timer, seconds), bare_ns(operands, gemms)
            shares.append(bare / worker)
        half = T_975 * statistics.stdev(shares) / PAIRS**0.5
        case = f"{gemm.dtype} {gemm.m}x{gemm.n}x{gemm.k} {data} {facts['launch']}"
        print(f"{case:36} {worker / 1e3:8.2f} us  {statistics.fmean(shares):7.2%} ±{half:.2%} of the bare loop")


if __name__ == "__main__":
    main()
