"""A program on the stand-in PyTorch, which runs for a fixed time and prints nothing: [CHANGE ...]."""

import os
import sys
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
seconds = 1000 if "server" in changes else 1
torch.loop(seconds, kernels, allocations=0 if "in-place" in changes else 7, **waits)
