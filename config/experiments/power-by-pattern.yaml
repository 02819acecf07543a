# The patterns of Gregersen, Patel and Choukse, "Input-Dependent Power Usage in GPUs". They used no tensor cores,
# and nor does fp32 here. Read the tables' watts, or their pJ/FLOP where the card is at its limit.
problem:
  - {m: 2048, n: 2048, k: 2048, dtype: fp32}
  - {m: 2048, n: 2048, k: 2048, dtype: fp16}
vary:
  data: [normal, sparse:0.3, sparse:0.5, sparse:0.8, zeros, shifted:1, shifted:1024, shifted:16384, sorted]
trial_time: 1.5s
