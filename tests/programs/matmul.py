"""A plain PyTorch script: DATA TYPE COUNT [region]."""

import contextlib
import sys

import torch

data, kind, count, *marked = sys.argv[1:]
torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
make = {"ones": torch.ones, "normal": torch.randn, "integers": lambda *x, **y: torch.randint(-2, 3, x, **y)}[data]
a, b = (make(8192, 8192, device="cuda", dtype=torch.bfloat16 if kind == "bf16" else torch.float32) for _ in "ab")
if marked:
    import gemmscope
for _ in range(int(count) // 10):
    with gemmscope.region("linear", repeats=10) if marked else contextlib.nullcontext():
        for _ in range(10):
            torch.mm(a, b.T)
torch.cuda.synchronize()
