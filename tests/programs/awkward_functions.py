"""Gives `gemmscope.bench` and `do_bench` functions that are hard to time on a GPU, and prints the results as JSON."""

import json
from functools import partial

import torch

import gemmscope

bench = partial(gemmscope.bench, progress=False, trial_time="150ms", precision="20%", budget="3s")
large, small = (torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for size in (4096, 64))
before, other = large.clone(), torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16)
weight = small.clone().requires_grad_()


def waits(a):
    c = a @ a
    c[0, 0].item()
    return c


def twice(a):
    a @ a
    return a @ a


def square(a):
    return a @ a


def loss(w, scale=1):
    (scale * (total := square(w).sum())).backward()
    return total


runs = {
    "gradients": bench({"loss": loss, "same": loss, "doubled": partial(loss, scale=2)}, (weight,)),
    "warmed up": bench(
        {"add": lambda a, out: torch.add(a, a, out=out), "idle": lambda a, out: out}, (other, other + other)
    ),
    "added": bench([square, twice], (large,)),
    "waits": bench([square, waits], (small,)),
    "launch": bench([square, waits], (small,), launch=["graph", "eager"]),
    "in place": bench({"new": lambda a: a * 2, "in place": lambda a: a.mul_(2), "empty": torch.empty_like}, (large,)),
    "cache": bench(lambda a: a + 1, (other,), cache=["warm", "rotated"], launch="graph"),
    "sizes": bench({"small": lambda: other @ other, "large": lambda: large @ large}),
}
times_ms = {
    "large": gemmscope.do_bench(lambda: square(large)),
    "small": gemmscope.do_bench(lambda: square(small)),
    "waits": gemmscope.do_bench(lambda: waits(small)),
    "backward": gemmscope.do_bench(lambda: square(weight).sum().backward(), grad_to_none=[weight]),
}
found = {"untouched": torch.equal(large, before), "ms": times_ms} | {name: x.summary for name, x in runs.items()}
try:
    bench({"fine": square, "astray": lambda a: a[torch.tensor([10**6], device="cuda")]}, (small,))
except RuntimeError as error:
    found["astray"] = str(error)
print(json.dumps(found))
