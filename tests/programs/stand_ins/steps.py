"""A program on the stand-in PyTorch, which runs for a fixed time and prints nothing: [CHANGE ...]."""

import os
import sys
import threading
import time

import torch

changes = sys.argv[1:]
kernels = [("norm_kernel", 200), ("sm90_xmma_gemm_bf16", 2000), ("flash_fwd_kernel", 800), ("nvjet_tst_64x8", 1000)]
if "swapped" in changes:
    kernels[2] = "fmha_cutlassF_bf16", 2000
if "start-up" in changes:
    time.sleep(1.5)
if "profiles" in changes:
    torch.cuda.init()
    with torch.autograd.profiler.profile():
        pass
if "fragile" in changes:
    torch.Profile.__exit__ = lambda *_: os.abort()
if "forks" in changes:
    torch.cuda.init()
    if not os.fork():
        sys.exit()
    os.wait()
waits = {"idle_us": 4000, "tracer_us": 3000} if "waits" in changes else {"tracer_us": 10}
if "small" in changes:
    kernels, waits = [(name, us // 10) for name, us in kernels], {"idle_us": 400, "tracer_us": 40}
seconds, allocations = 1000 if "server" in changes else 1, 0 if "in-place" in changes else 7
if batches := 4 if "accumulates" in changes else "trains" in changes:
    kernels, allocations = [*kernels * batches, ("adam_kernel", 100)], batches * allocations + 1
if "captures" in changes:  # at the time when `watch` ends its trace
    graph, seconds = torch.cuda.CUDAGraph(), 4.5
    torch.cuda.init()
    threading.Timer(2.5, graph.capture_begin).start()
    threading.Timer(4.0, graph.capture_end).start()
torch.loop(3 * seconds if "longer" in changes else seconds, kernels, allocations=allocations, **waits)
