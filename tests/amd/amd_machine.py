"""A simulated ROCm machine for whole runs: the real command and worker, over a stand-in PyTorch and a sysfs tree."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from rocm.simulated_clock import clock_mhz

from amd_tree import AmdTree
from commands import ROOT, as_json, experiment, need

STAND_INS = Path(__file__).parent / "rocm"


class Machine:
    def __init__(self, folder):
        self.folder, self.tree = folder, AmdTree(folder / "sys")
        self.visible = ["0000:05:00.0"]
        self.build("cc", "amdhip64.c")

    def build(self, compiler, source, *flags):
        library = self.folder / f"lib{Path(source).stem}.so"
        subprocess.run([compiler, "-shared", "-fPIC", "-O1", *flags, STAND_INS / source, "-o", library], check=True)
        return library

    def add_libraries(self):
        """hipBLASLt and rocBLAS, with no need of ROCm's headers."""
        need(shutil.which("g++"), "g++")
        for source in ("hipblaslt.cpp", "rocblas.cpp"):
            self.build("g++", source, "-I", STAND_INS / "include")

    @property
    def environment(self):
        return os.environ | {
            "GEMMSCOPE_SYSFS_ROOT": str(self.tree.root),
            "PYTHONPATH": f"{STAND_INS}:{ROOT / 'daemon'}",
            "FAKE_ROCM": str(self.folder),
            "FAKE_ADDRESSES": " ".join(self.visible),
        }

    def command(self, *arguments, call=as_json):
        return call(*arguments, "--python", sys.executable, env=self.environment)

    def run(self, text, size=48, **options):
        problem = f"problem: {{m: {size}, n: {size}, k: {size}, dtype: fp32}}\n"
        return self.command("run", experiment(self.folder, problem + text), **options)

    @contextlib.contextmanager
    def sensing(self, gpu, quiet, noisy):
        """Shows the simulated clock in sysfs, with these other readings for constant and for random data."""
        stop = threading.Event()

        def follow():
            while not stop.wait(0.01):
                with contextlib.suppress(OSError, ValueError):
                    is_noisy = int((self.folder / "noisy").read_text())
                    gpu.set(core_mhz=round(clock_mhz(is_noisy, time.monotonic())), **(noisy if is_noisy else quiet))

        thread = threading.Thread(target=follow)
        with self.tree.running():
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()
