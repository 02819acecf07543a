# Each type once: its throughput, its power and its result check.
problem:
  - &shape {m: 4096, n: 4096, k: 4096, trans_a: T, trans_b: N, dtype: fp64}
  - {<<: *shape, dtype: fp32}
  - {<<: *shape, dtype: tf32}
  - {<<: *shape, dtype: fp16}
  - {<<: *shape, dtype: bf16}
  - {<<: *shape, dtype: fp8}
vary:
  data: normal
