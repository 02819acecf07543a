"""Stands in for an image server on hipBLASLt that never exits. Its argument is a file that counts the launches."""

import ctypes
import os
import random
import sys
import time
from pathlib import Path

FAST, SLOW = 140215, 140220
HEAVY = [(1024, 1034, 5120), (25600, 1034, 5120), (5120, 1034, 8192)]
LIGHT = [(1152, 4096, 1152), (512, 77, 768)]

with Path(sys.argv[1]).open("a") as file:
    chance = random.Random(f"server {file.tell()}")
    file.write(".")
folder = Path(os.environ["CHECK_WINDOWS_DLLS"])
os.add_dll_directory(folder / "core")
library = ctypes.CDLL(str(folder / "libhipblaslt.dll"))
chosen = dict.fromkeys(HEAVY, chance.choice((FAST, SLOW))) | {shape: chance.choice((901, 902)) for shape in LIGHT}
print("\N{ROCKET} Starting server")
for _ in range(2000):  # minutes, so that a failed test leaves nothing for long
    began_s = time.perf_counter()
    for shape, index in chosen.items():
        library.multiply(*shape, index)
    print(f"Prompt executed in {time.perf_counter() - began_s:.4f} seconds")  # unflushed, until Ctrl-C ends it
