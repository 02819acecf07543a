# A text encoder's GEMM on two forced kernels: the library's first choice, and the best of the rest.
# `gemmscope kernels config/experiments/two-kernels.yaml` lists the others.
problem: {m: 1024, n: 1034, k: 5120, dtype: fp32, trans_a: T, trans_b: N}
vary:
  data: uniform
  kernel: [first, alternative]
