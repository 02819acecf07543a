"""A Triton matmul into one buffer, so that the loop allocates nothing: DATA TILE."""

import sys
import time

import torch
from tiles import product

SIZE = 8192


make = {"ones": torch.ones, "normal": torch.randn}[sys.argv[1]]
tile_m, tile_n = map(int, sys.argv[2].split("x"))
a, b, c = (make(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in "abc")


def run(count):
    for _ in range(count):
        product[(SIZE * SIZE // (tile_m * tile_n),)](a, b, c, SIZE, tile_m, tile_n, 64, num_warps=8, num_stages=3)
    torch.cuda.synchronize()


run(1)
began = time.perf_counter()
run(1200)
print(f"step {(time.perf_counter() - began) / 1.2:.4f} ms")
