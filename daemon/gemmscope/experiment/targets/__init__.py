"""What the loop can measure: our worker, a vendor's tool, a command."""

START_TIMEOUTS = 5  # a first start may have to queue, to pull an image, or to compile and search
# Time limits allow for work at these rates, so that a huge problem is not taken for a hang.
SLOW_GPU_FLOPS, SLOW_CPU_FLOPS = 1e12, 1e9
