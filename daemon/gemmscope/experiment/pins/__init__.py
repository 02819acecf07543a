"""Files that make a library run the kernels that we name."""

import os
from collections.abc import Iterable
from pathlib import Path

from gemmscope.model.errors import InputError, RunError, bad_input

HIPBLASLT_FILE = "hipblaslt-override.txt"
HIPBLASLT_VARIABLE = "HIPBLASLT_TUNING_OVERRIDE_FILE"
REOPENED = (
    "Most releases of hipBLASLt open the override file at every call, so keep it on a local disk: on a network file"
    " system it can cost more than it gains."
)


def check_folder(folder: Path, patterns: Iterable[str]) -> None:
    """Refuse a folder that cannot take these files, before any time is spent."""
    with bad_input(f"--pin: {folder}", OSError):
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"--pin: {nearest} is not a folder that can be written")
        if taken := [path for pattern in patterns for path in folder.glob(pattern)]:
            raise InputError(f"--pin: {taken[0]} exists already")


def write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None
