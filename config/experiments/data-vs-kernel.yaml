# What `gemmscope run` does with no arguments, with every key written out. Only `problem` is required.
name: data-vs-kernel

# One problem, or a list. Sizes and transposes are column-major, as in BLAS and the vendors' logs.
problem: {m: 8192, n: 8192, k: 8192, dtype: bf16, trans_a: T, trans_b: N}   # also batch, lda, ldb, ldc
# convolution: 64-56-56-3x3-64-56-56-32-1x1-1x1-1x1-0-NCHW-FP16-F   # instead of a problem, for the tool miopendriver

# Each combination of levels is an arm, and the first levels make the baseline.
vary:
  data: [ones, normal]              # or your own operands: {a: A.npy, b: B.npy}
  kernel: [default, alternative]    # or an id from `gemmscope kernels`
  library: default                  # rocblas, hipblaslt; cublas, cublaslt
  cache: warm                       # rotated
  launch: auto                      # graph, eager
  regime: sustained                 # burst
  process: shared                   # fresh: a new process for each trial
  # tool: hipblaslt-bench           # in place of our worker; see docs/vendor-tools.md
  # env: [{}, {CUBLAS_WORKSPACE_CONFIG: ":0:0"}]
  # python: [rocm6/bin/python, rocm7/bin/python]
  # launcher: ["apptainer exec --rocm old.sif", "apptainer exec --rocm new.sif"]

device: auto      # cpu, an index or a PCI address
precision: 1%     # stop once the intervals are this tight,
# budget: 40s     # or once the trials have taken this long; by default 6 s an arm, and at least 24 s
margin: 1%        # a gap within this is no difference
seed: 0
timeout: 60s      # a worker that is silent for this long has hung
# trial_time: 3s  # a fixed length; by default it adapts to the warm-up and the power controller's period

# For every arm:
# python: venv/bin/python
# launcher: srun --gpus=1
# env: {HIPBLASLT_WORKSPACE_SIZE: "131072"}
