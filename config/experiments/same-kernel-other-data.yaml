# Does the same kernel take longer on random data, and is that the clock or a cache?
# The answer can differ by type: one may reach the power limit while the other stays under it.
problem:
  - {m: 8192, n: 8192, k: 8192, dtype: fp32}
  - {m: 8192, n: 8192, k: 8192, dtype: bf16, trans_a: T, trans_b: N}
vary:
  data: [ones, uniform, "periodic:4"]
