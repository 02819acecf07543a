"""A simulated ROCm machine whose libraries and benches are the real ones."""

import os
import pickle
import subprocess
from pathlib import Path

import pytest
from amd_machine import Machine

from amd_tree import AmdTree
from commands import ROOT, as_json

_IMPORTS = (Path(__file__).parent / "site", *(ROOT / x for x in ("daemon", "tests", "tests/amd", "tests/amd/real")))
_CALL = """
import pathlib, pickle, sys
path = pathlib.Path(sys.argv[1])
function, arguments = pickle.loads(path.read_bytes())
path.write_bytes(pickle.dumps(function(*arguments)))
"""


class RealMachine(Machine):
    def __init__(self, folder, programs, architecture):
        self.folder, self.tree, self.architecture = folder, AmdTree(folder / "sys"), architecture
        self.programs, self.python = programs, programs / "python"
        self.visible = ["0000:05:00.0"]
        self.variables = {}  # a test's own
        self.gpu = self.tree.radeon(*self.visible)

    @property
    def environment(self):
        return {
            **super().environment,
            "NULLHIP_ARCH": self.architecture,
            "PYTHONPATH": os.pathsep.join(map(str, _IMPORTS)),
            **self.variables,
        }

    def need(self, library):
        if (library, self.architecture) == ("rocblas", "gfx1201"):
            pytest.skip("Debian's rocBLAS has no solutions for gfx1201")

    def command(self, *arguments):
        """The JSON of a command whose worker goes through the real libraries."""
        return as_json(*arguments, "--device", "0", "--python", self.python, env=self.environment)

    def bench(self, name, *arguments):
        """What hipblaslt-bench or rocblas-bench prints."""
        command = [self.programs / name, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout

    def fresh(self, function, *arguments, **variables):
        """The result of a module's function, such as those of calls.py, in a new process with these variables."""
        path = self.folder / "call.pickle"
        path.write_bytes(pickle.dumps((function, arguments)))
        variables = self.environment | {name: str(value) for name, value in variables.items()}
        subprocess.run([self.python, "-c", _CALL, path], env=variables, check=True, timeout=300)
        return pickle.loads(path.read_bytes())
