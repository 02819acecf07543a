"""A program whose large and small GEMMs each get one of two solutions by chance, and that prints the GPU's time.

Debian's hipBLASLt always chooses alike, so the chance lies in which of the test's override files it is given, unless
it has one already.
"""

import os
import random
import sys
from pathlib import Path

from null_hip import calls

from gemmscope.worker.problem import Gemm

LARGE, SMALL = Gemm(8192, 1034, 5120, "bf16", "T"), Gemm(512, 77, 768, "bf16")

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with (folder / "launches").open("a") as launches:
        chance = random.Random(launches.tell())  # another draw in each launch, and the same in each run of the test
        launches.write(".")
    os.environ.setdefault("HIPBLASLT_TUNING_OVERRIDE_FILE", str(chance.choice(sorted(folder.glob("chance-*")))))
    seconds = sum(x.seconds for x in calls.defaults("hipblaslt", [LARGE] * 100 + [SMALL]))
    print(f"took {1e3 * seconds * chance.uniform(1, 1.01):.3f} ms")
