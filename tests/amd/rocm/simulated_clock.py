import math


def clock_mhz(noisy, at_s):
    """Random data holds the clock down, and makes it swing."""
    return 1500 * (1 + 0.08 * math.sin(2 * math.pi * at_s)) if noisy else 2100
