"""Finds the interpreters that have PyTorch."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from gemmscope.system import ENVIRONMENT_FOLDERS, PYTHON_NAMES, USUAL_PYTHONS

_HAS_TORCH = "import sys, importlib.util as u; sys.exit(sys.version_info < (3, 10) or not u.find_spec('torch'))"


def _interpreters() -> list[Path]:
    # An active environment first, since that is the one that the user's programs run in.
    active = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    folders = [Path(environment, folder) for environment in active for folder in ENVIRONMENT_FOLDERS]
    folders += [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]
    usual = [path for pattern in USUAL_PYTHONS for path in sorted(Path("/").glob(pattern))]
    paths = [folder / name for folder in folders for name in PYTHON_NAMES]
    distinct: dict[tuple[Path, Path], Path] = {}
    for path in [*paths, Path(sys.executable), *usual]:
        if os.access(path, os.X_OK):
            # Environments symlink to the same binary, so the link's folder is what tells them apart.
            distinct.setdefault((path.parent.resolve(), path.resolve()), path)
    return list(distinct.values())


def with_torch() -> list[str]:
    usable = []
    for path in _interpreters():
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                [path, "-c", _HAS_TORCH], stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True
            )
            usable.append(str(path))
    return usable
