"""How long `gemmscope --help` takes, beside an interpreter that only starts, and one that only imports Typer.

Run it with: python benchmarks/start_up.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

REPEATS = 21
COMMANDS = {
    "python": ["-c", "pass"],
    "import typer": ["-c", "import typer"],
    "gemmscope --help": ["-m", "gemmscope", "--help"],
    "gemmscope run --help": ["-m", "gemmscope", "run", "--help"],
}


def measure(arguments, env):
    start_s = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        # With compiled modules, as after an install. The first turn makes them.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        turns = [[measure(arguments, env) for arguments in COMMANDS.values()] for _ in range(1 + REPEATS)][1:]
    for name, times in zip(COMMANDS, zip(*turns, strict=True), strict=True):
        cpu_s, wall_s = map(statistics.median, zip(*times, strict=True))
        print(f"{name}: {cpu_s:.3f} s of CPU, {wall_s:.3f} s of wall time")
