# Nothing differs, and the clock oscillates. Any verdict but no_difference means that this machine is too noisy.
problem: {m: 8192, n: 8192, k: 8192, dtype: bf16, trans_a: T, trans_b: N}
vary:
  data: [normal, normal]
budget: 60s
