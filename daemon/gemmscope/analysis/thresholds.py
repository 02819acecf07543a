"""The thresholds that verdicts rest on, each with its reason. A method's own tuning stays in its file."""

import math

# Measured on NVIDIA's H100 and H200. They stand in for other vendors' cards, on which nothing is measured yet.

# How far the driver's clock read above the chip's: under sustained load, and when it missed the load. In logarithms.
# It differs between loads, and never averages out.
NVIDIA_DRIVER_BIAS, NVIDIA_BLIND_DRIVER_BIAS = math.log(1.14), math.log(1.25)
NVIDIA_CLOCK_CONFLICT = math.log(1.5)  # twice that; beyond it, one of the two clocks is broken
NVIDIA_DRIVER_NOISE = 0.03  # its readings move by this much without the chip's clock doing so
NVIDIA_DRIVER_LAG_S = 0.1  # the driver refreshes ten times a second, and late
NVIDIA_RESOLVES_S = 0.3  # so a shorter trial shows the state before it
NVIDIA_CONTROLLER_S = 1.1  # the power controller averages over a second, so its answer to a new load takes this long
NVIDIA_OVER_LIMIT, NVIDIA_AT_LIMIT = 1.02, 0.98  # over a second, it holds the draw this close to the limit
NVIDIA_CLOCK_STEP = 0.01  # the clock moves in steps of up to this share
NVIDIA_WORK_OVER_IDLE = 2.0  # in power; an open context alone lifts an H100 from 70 to 120 W
NVIDIA_SCREEN_BAND = 1.08  # twice what power has moved one kernel against another with the same cycles
NVIDIA_DRIFT = 0.01  # of a time, when one arm ran wholly after the other
# At the power limit, a run that was 10 to 14 °C warmer clocked 1.0 to 1.4% lower. The slope allows four times that.
NVIDIA_WARMER_C, NVIDIA_MOST_CLOCK_PER_C = 5.0, 0.004
# Of the top clock. Far under its power limit, a healthy H200 ran at 0.79; other loads and cards may go somewhat lower.
NVIDIA_DOUBTFUL_CLOCK, NVIDIA_LOW_CLOCK = 0.78, 0.7
NVIDIA_SETTLED_S = 3.0  # of work; over less, power and load that are means over a second still show the idle card
NVIDIA_COOL_C = 50.0  # healthy cards under load were no cooler
# Of a trace's time: one of up to 0.4 s saw a single phase of the controller's swing, and lay 2.6% off the sustained.
NVIDIA_PHASE_ERROR, NVIDIA_PHASE_S = 0.03, 0.4
NVIDIA_MOST_SWING = 0.12  # of the clock about its mean; steps that vary by more do so for another reason
NVIDIA_GAUGE_ERROR = 0.02  # an unchanged GEMM's time × the chip's clock was constant within this
NVIDIA_UNEVEN_CLOCK = 1 / 3  # of a change in the mean clock: how far it differed between the kernels of one step
NVIDIA_KERNEL_BY_DATA = math.log(1.25)  # zeros alone made an elementwise kernel 14% slower, at a higher clock
NVIDIA_TRACER_NS = 10_000  # the most that the tracer delays a launch; 6.7 µs were measured
NVIDIA_LOGGED_CALL_NS = 8_100  # that cuBLASLt's log costs the host
NVIDIA_ENERGY_STEP_S = 0.1  # between the updates of the energy counter
NVIDIA_TIME_PER_POWER = 0.46  # in logarithms: near the limit, a GEMM's power went with the 2.2nd power of the clock
NVIDIA_PROBE_WINDOW = 0.01  # the clock probe's stamps miss the edges of what was timed, and with them some of the swing

# From published figures, or by choice.

MOST_BY_DATA = math.log(1.6)  # the largest published effect of data on a clock, on an MI300X, is over 50%
# Multiplications for each element (Problem.reuse). Today's GPUs turn compute-bound at 100 to 300, at 16 bits.
MEMORY_BOUND_REUSE, BALANCED_REUSE, COMPUTE_BOUND_REUSE = 100, 300, 1000
MINOR_SHARE = 0.2  # of a gap: reported, but too small to change the verdict
HIDDEN_WORK_SHARE = 1 / 3  # of a gap; where more work than this could hide in it, the clock is only likely
LIMITER_SHARE = 0.1  # of the time; flags flicker for less than this on a healthy card
NEIGHBOUR_STEP = 0.25  # other processes, as a mean over time; a brief visit by a monitor is less
NEAR_LIMIT = 0.9  # of the power limit; below it, the limit cannot be what holds the clock
CAPPED = 0.95  # of a lowered limit; looser than NVIDIA_AT_LIMIT, since sensors differ between cards
FAR_UNDER_LIMIT = 0.8  # of the power limit; a load that reaches it only in phases can have a mean under NEAR_LIMIT
LIGHT_LOAD = 0.5  # of the power limit; GEMMs that fill a card draw more, even on zeros
POWER_AT_NO_CLOCK = 0.3  # of the power limit: leakage and memory. The rest falls at least as fast as the clock
LOWERED_LIMIT = 0.98  # of the default limit; less is rounding
MOSTLY_IDLE = 0.5  # of the time; with no other side to go by, only this much waiting is surely not meant
START_UP_S = 15.0  # a process may load PyTorch and its libraries for this long before the GPU has work
AT_WORK = 0.1  # of the time; a desktop keeps a GPU busy for less
OVER_IDLE_LOAD = 0.25  # of the power limit, where no busy share is read; an H100 with an open context idles at 0.18
GPU_BUSY = 0.9  # of the time; below it, the host sets the pace
HOST_QUEUEING, HOST_FREE = 0.9, 0.5  # of the time; a host that queues work for longer has none to spare
HOST_BOUND_IDLE = 0.25  # of a traced step, in short gaps; a full queue leaves a few percent
HOST_DRIFT = 0.05  # from run to run; no clock of ours sees the host's state
MARGIN_DRIFTS = 2  # the margin of separate runs: one drift for the interval to fit in, and one for the drift itself
MEMORY_CLOCK_STEP = 0.02  # memory clocks move in far larger steps, so less is a reading's noise
MORE_POWER = 1.05  # one card's draw repeats better than this
# Between cards: the noise of their sensors, and the most that a leaky chip draws above others of its model.
CARD_HOTTER_C, CARD_SAME_POWER, CARD_LEAKAGE = 10.0, 0.03, 0.15
MOST_CLOCK_PER_POWER = 2.0  # in logarithms; over 1, since some of the power does not fall with the clock
OTHER_SIZE = math.log(1.05)  # in FLOP; a smaller change of a GEMM's shape is padding, and not other work
OTHER_WORKLOAD = 0.25  # of the kernels with one name on both sides; if so many have another size, any other may too
# Of a step. An unchanged kernel must move the first to be named, or the second if it moved by more than data can do.
NAMED_SHARE, LEAST_SHARE = 0.01, 0.001
TRACER_UNSEEN = 0.005  # of a step; where the tracer can have added no more, the trace may give the time
IDLES = 0.02  # of a traced step; with more, the host's speed shows in the time
FOLLOWS_CLOCK = 0.8  # the sensitivity from which a kernel serves as a gauge of the clock
FALSE_ACCUSATION = 0.04  # the chance that any of a program's kernel choices, or a sweep's shapes, is blamed in error
LEAST_CLIFF = math.log(1.1)  # tiles and waves make smaller steps all along a curve
SWEEP_NEIGHBOURS = math.log(1.05)  # in each size; further off, a curve's own slope could pass for a cliff
# Of a leading dimension: the widest load; a cache line; and what sends every column to the same sets or channels.
VECTOR_BYTES, ALIGNED_BYTES, CONFLICT_BYTES = 16, 128, 1024
