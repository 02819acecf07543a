"""A Triton matmul into one buffer, so that the loop allocates nothing: DATA TILE."""

import sys
import time

import torch
import triton
import triton.language as tl

SIZE = 8192


@triton.jit
def product(a, b, c, size: tl.constexpr, tile_m: tl.constexpr, tile_n: tl.constexpr, depth: tl.constexpr):
    group, place = tl.program_id(0) // (8 * size // tile_n), tl.program_id(0) % (8 * size // tile_n)
    rows = (8 * group + place % 8) * tile_m + tl.arange(0, tile_m)
    columns = place // 8 * tile_n + tl.arange(0, tile_n)
    inner = tl.arange(0, depth)
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for start in range(0, size, depth):
        left = tl.load(a + rows[:, None] * size + start + inner[None, :])
        right = tl.load(b + (start + inner[:, None]) * size + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * size + columns[None, :], total.to(tl.bfloat16))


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
