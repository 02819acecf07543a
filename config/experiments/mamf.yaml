# The shapes on which Stas Bekman's MAMF finder reached its best figures on an H100 SXM, in column-major terms.
problem:
  - {m: 2048, n: 2048, k: 13312, dtype: bf16, trans_a: T}
  - {m: 9216, n: 1024, k: 14336, dtype: fp8, trans_a: T}
vary:
  cache: rotated
  regime: [burst, sustained]
