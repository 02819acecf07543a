"""A loop that waits for its host, and some awkward ways to run it: [graph|compile|fork|profile|region]."""

import contextlib
import sys
import time

import torch

mode = sys.argv[1] if sys.argv[1:] else "eager"
weight, start = (torch.randn(rows, 256, device="cuda", dtype=torch.bfloat16) / 16 for rows in (256, 32))


def step():
    x = start
    for _ in range(20):
        x = torch.tanh(x @ weight)
    return x.sum()


step()
if mode == "graph":
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    step = graph.replay
if mode == "compile":
    step = torch.compile(step)
    step()
batches = torch.utils.data.DataLoader(range(4), num_workers=2) if mode == "fork" else ()


def timed(seconds):
    count, began = 0, time.perf_counter()
    while time.perf_counter() < began + seconds:
        for _ in range(10):
            step()
        count += 10
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / count


timed(0.8)
profiled = torch.autograd.profiler.profile(use_device="cuda", use_kineto=True) if mode == "profile" else None
with profiled or contextlib.nullcontext():
    timed(0.02)
    list(batches)
print(f"step {timed(1.5) * 1e3:.5f} ms", f"{len(profiled.function_events)} events" if profiled else "")
