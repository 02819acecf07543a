"""What watching does to a program's figures. It needs an NVIDIA GPU and PyTorch.

probe            the clock probe against stamps from inside the program
gpu|host [N]     N comparisons of a program with itself, each between unwatched launches; the time that they report
                 against the one that the unwatched launches print
"""

import json
import math
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.measure.interval import contrast, difference
from gemmscope.analysis.measure.sensors import Sensors
from gemmscope.workflows import stored

PROGRAMS = Path(__file__).parent.parent / "tests/programs"
LIMITS = {"probe": 0.005, "gpu": 0.01, "host": 0.03}


def measured(*arguments):
    argv = [sys.executable, "-m", "gemmscope", arguments[0], "--json", *arguments[1:]]
    summary = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
    return summary, stored.load(summary["run_id"], print)


def probe():
    """Each pass through the region has its own cycles, and the probe's readings within it."""
    errors = []
    for data in ("ones", "normal", "normal", "ones"):
        _, run = measured("watch", sys.executable, str(PROGRAMS / "matmul.py"), data, "bf16", "1800", "region")
        (batches,), sensors = run.batches.values(), Sensors(run.samples)
        origin_ns, edges_ns = int(batches.start_ns[0]), np.cumsum(np.append(0, batches.duration_ns))
        times_s = sensors.readings("chip_mhz", origin_ns)[0]
        from_s, to_s = times_s[(times_s > 0.3) & (times_s < (batches.start_ns[-1] - origin_ns) / 1e9)][[0, -1]]
        # The passes leave small gaps, so the same two moments are first found within them.
        within_ns = np.interp([from_s * 1e9, to_s * 1e9], batches.start_ns - origin_ns, edges_ns[:-1])
        cycles = np.interp(within_ns, edges_ns, np.cumsum(np.append(0, batches.cycles)))
        inside_mhz, probed_mhz = (
            np.ptp(cycles) / np.ptp(within_ns) * 1e3,
            sensors.chip_mhz(origin_ns, from_s - 1e-3, to_s + 1e-3),
        )
        driver_mhz = sensors.mean("core_mhz", origin_ns, from_s, to_s)
        print(f"{data:7} inside {inside_mhz:.1f}, probe {probed_mhz:.1f}, driver {driver_mhz:.0f} MHz")
        errors.append(math.log(probed_mhz / inside_mhz))
    return contrast([(1, np.array(errors))])


def reported_time(program, repeats, between):
    argv, plain, watched = [sys.executable, str(PROGRAMS / program)], [], []

    def unwatched(count):
        for _ in range(count):
            printed = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
            plain.append(math.log(1e6 * float(re.search(r"step ([\d.]+) ms", printed)[1])))

    unwatched(between)
    for _ in range(repeats):
        began_s = time.monotonic()
        summary, run = measured("compare", "--name", f"{program} twice", *[shlex.join(argv)] * 2)
        (found,), took_s = summary["comparisons"], time.monotonic() - began_s
        moved = " and ".join(f"{arm['tracing_cost']:+.1%}" for arm in summary["arms"])
        gap = found["time_ratio"]["value"] - 1
        print(f"{took_s:3.0f} s, {gap:+.1%}, {found['verdict']}, likely {found['likely']}; tracing moved it {moved}")
        watched += [x for arm in arm_groups(run)[0] for x in arm.log_time]
        unwatched(between)
    print(
        *(f"{name} {np.round(np.exp(x) / 1e3, 1)} µs" for name, x in (("unwatched", plain), ("watched", watched))),
        sep="\n",
    )
    return difference(np.array(watched), np.array(plain))


def main(what, repeats="2"):
    programs = {"gpu": ("decoder.py", int(repeats), 1), "host": ("small_kernels.py", int(repeats), 3)}
    error = probe() if what == "probe" else reported_time(*programs[what])
    print(f"{what}: {error.value:+.2%} ({error.low:+.2%} to {error.high:+.2%}); the limit is {LIMITS[what]:.1%}")
    return abs(error.value) > LIMITS[what]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
