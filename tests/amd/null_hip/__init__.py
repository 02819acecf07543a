"""A HIP runtime that runs no kernel, under which AMD's real libraries work without a GPU.

Their heuristics, solution indices, kernel names, logs, override files and flags are real. Times and results are ours.

| Variable | Gives |
|---|---|
| NULLHIP_ARCH | The GPU: gfx90a, gfx1100 or gfx1201 |
| NULLHIP_GEMM_US | A GEMM kernel's least time, 1000 by default. Its name and grid make that up to twice as long |
| NULLHIP_WRONG | The solution index whose results in a bench are wrong |
"""
