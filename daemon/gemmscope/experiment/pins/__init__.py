"""Files that make a library run the kernels that we name."""

from pathlib import Path

from gemmscope.model.errors import RunError

HIPBLASLT_VARIABLE = "HIPBLASLT_TUNING_OVERRIDE_FILE"
REOPENED = (
    "Most releases of hipBLASLt open the override file at every call, so keep it on a local disk or in /dev/shm: on a"
    " network file system it can cost more than it gains."
)


def write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None
