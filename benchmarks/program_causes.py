"""`compare`, with default flags, on programs whose cause is known. It needs an NVIDIA GPU, PyTorch, Triton and nvcc.

python benchmarks/program_causes.py [CASE ...] prints each verdict and its time. The runs stay in the home folder.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from program_cases import CASES, is_right  # noqa: E402

PROGRAMS = ROOT / "tests/programs"
LIMIT_S = 90


def command(line, folder):
    name, *arguments = line.split()
    if name.endswith(".py"):
        return shlex.join([sys.executable, str(PROGRAMS / name), *arguments])
    if not (built := Path(folder, name).with_suffix("")).exists():
        subprocess.run(["nvcc", "-O2", "-arch=native", PROGRAMS / name, "-o", built, "-lcublas"], check=True)
    return shlex.join([str(built), *arguments])


def main(names):
    good = True
    with tempfile.TemporaryDirectory() as folder:
        for name in names or CASES:
            commands, began_s = [command(line, folder) for line in CASES[name].commands], time.monotonic()
            argv = [sys.executable, "-m", "gemmscope", "compare", "--json", "--name", name, *commands]
            done = subprocess.run(argv, capture_output=True, text=True)
            took_s = time.monotonic() - began_s
            if done.returncode:
                print(f"{name:14} failed: {done.stderr[-800:]}")
                good = False
                continue
            (found,) = json.loads(done.stdout)["comparisons"]
            right, part = is_right(CASES[name], found), found["parts"][0]["part"]
            good &= right and took_s < LIMIT_S
            gap = found["time_ratio"]["value"] - 1
            print(f"{name:14} {'right' if right else 'WRONG'} {took_s:4.0f} s {gap:+7.1%} {found['verdict']:17} {part}")
    return not good


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
