"""What watching does to a program's figures. It needs an NVIDIA GPU and PyTorch.

probe      the clock probe against stamps from inside the program
gpu [N]    N comparisons of a GPU-bound program with itself, each between unwatched launches; the time that they
           report against the one that the unwatched launches print
host [N]   the same for a host-bound program. The host's speed wanders within a minute, so this is one comparison of
           N rounds, in which each timed launch has an unwatched twin, before and after it by turns
"""

import json
import math
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from gemmscope import system
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.measure.interval import contrast, difference
from gemmscope.analysis.measure.sensors import Sensors
from gemmscope.cli.app import app
from gemmscope.experiment.targets.command import CommandTarget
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


def log_step_ns(printed):
    return math.log(1e6 * float(re.search(r"step ([\d.]+) ms", printed)[1]))


def unwatched(command):
    """Run it while we and our children stand still, the sensors and the probe among them."""
    pids = " ".join(map(str, system.process_tree(os.getpid())))
    script = f"kill -STOP {pids}; timeout 60 {command}; kill -CONT {pids}"
    return log_step_ns(subprocess.run(script, shell=True, capture_output=True, text=True).stdout)


def gpu(repeats="5"):
    command = shlex.join([sys.executable, str(PROGRAMS / "decoder.py")])
    plain, watched = [unwatched(command)], []
    for _ in range(int(repeats)):
        began_s = time.monotonic()
        summary, recording = measured("compare", "--name", "decoder.py twice", command, command)
        (found,), took_s = summary["comparisons"], time.monotonic() - began_s
        moved = " and ".join(f"{arm['tracing_cost']:+.1%}" for arm in summary["arms"])
        gap = found["time_ratio"]["value"] - 1
        print(f"{took_s:3.0f} s, {gap:+.1%}, {found['verdict']}, likely {found['likely']}; tracing moved it {moved}")
        watched += [x for arm in arm_groups(recording)[0] for x in arm.log_time]
        plain.append(unwatched(command))
    return difference(np.array(watched), np.array(plain))


def host(rounds="8"):
    command, plain = shlex.join([sys.executable, str(PROGRAMS / "small_kernels.py")]), []
    measure = CommandTarget.measure

    async def with_twin(target, seconds):
        before = len(plain) % 4 in (0, 3) and unwatched(command)
        async for result in measure(target, seconds):
            yield result
        plain.append(before or unwatched(command))
        print(f"unwatched {math.exp(plain[-1]) / 1e3:.1f} µs")

    CommandTarget.measure = with_twin
    app(["compare", "-n", rounds, command, command], standalone_mode=False)
    recording = stored.load("last", print)
    reported = {x.trial: y for arm in arm_groups(recording)[0] for x, y in zip(arm.trials, arm.log_time, strict=True)}
    watched = np.array([reported.get(x.trial, math.nan) for x in recording.trials if not x.evidence.traced])
    print(f"watched {np.round(np.exp(watched) / 1e3, 1)} µs")
    return contrast([(1, watched - plain)])


def main(what, *count):
    error = {"probe": probe, "gpu": gpu, "host": host}[what](*count)
    print(f"{what}: {error.value:+.2%} ({error.low:+.2%} to {error.high:+.2%}); the limit is {LIMITS[what]:.1%}")
    return abs(error.value) > LIMITS[what]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
