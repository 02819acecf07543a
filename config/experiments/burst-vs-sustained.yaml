# How much does a short benchmark on an idle GPU overstate sustained throughput?
problem: {m: 8192, n: 8192, k: 8192, dtype: bf16, trans_a: T, trans_b: N}
vary:
  regime: [burst, sustained]
