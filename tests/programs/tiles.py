"""A Triton matmul of square BF16 matrices, and configurations of it."""

import torch
import triton
import triton.language as tl

# Rows and columns of a tile, its depth, warps and stages.
CONFIGURATIONS = [
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (256, 128, 64, 8, 3),
    (256, 128, 64, 8, 4),
    (128, 256, 32, 8, 5),
    (128, 128, 64, 4, 3),
    (128, 128, 64, 8, 3),
    (64, 256, 64, 4, 4),
    (128, 128, 128, 8, 3),
]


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


def matmul(a, b, configuration=CONFIGURATIONS[0]):
    (tile_m, tile_n, depth, warps, stages), size, c = configuration, len(a), torch.empty_like(a)
    product[(size * size // (tile_m * tile_n),)](
        a, b, c, size, tile_m, tile_n, depth, num_warps=warps, num_stages=stages
    )
    return c
