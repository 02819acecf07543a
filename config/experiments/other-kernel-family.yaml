# One thin GEMM through three of AMD's kernel families. Needs ckProfiler and rocblas-bench.
# In row-major terms this is M=32, N=512, K=7168, as in linear(x[32, 7168], w[512, 7168]).
problem: {m: 512, n: 32, k: 7168, dtype: bf16, trans_a: T, trans_b: N}
vary:
  tool: [ck-gemm, ck-gemm-universal, rocblas-bench]
