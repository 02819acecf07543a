"""What the worker's process has loaded, and how it is set up."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

_RELEVANT = re.compile(
    r"(CUDA|CUBLAS|CUBLASLT|NVIDIA(?!_REQUIRE)|HIP|HIPBLASLT|ROCBLAS|ROCM|ROCR|HSA|AMD|GPU|TENSILE|TORCH|PYTORCH|OMP|OPENBLAS|MKL)_"
)
_SECRET = re.compile(
    r"KEY|TOKEN|SECRET|PASS|PWD|CRED|AUTH|COOKIE|SESSION|LICEN[CS]E|PRIVATE|://[^/]*@|://.*\?", re.IGNORECASE
)
_PLACE = re.compile(r"(PATH|HOME|DIR|FILE|PRELOAD)$")
_SWITCH_CHARACTERS = 8
_MATH_LIBRARY = re.compile(r"lib(cublas|cudart|cuda\.|hipblas|rocblas|amdhip|mkl_rt|(scipy_)?openblas)")
HIDDEN = "(hidden)"


def hints_at_secret(text: str) -> bool:
    return bool(_SECRET.search(text))


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """Hide each value that is not known to be harmless: a library's setting, a place, or a short one."""

    def harmless(name: str, value: str) -> bool:
        known = _RELEVANT.match(name) or _PLACE.search(name) or len(value) <= _SWITCH_CHARACTERS
        return bool(known) and not hints_at_secret(f"{name}={value}")

    return {name: value if harmless(name, value) else HIDDEN for name, value in variables.items()}


def relevant_variables() -> dict[str, str]:
    """Return the variables that steer GPU and BLAS libraries; nothing else of the environment is kept."""
    return without_secrets({name: value for name, value in sorted(os.environ.items()) if _RELEVANT.match(name)})


def loaded_libraries(pid: int | str = "self", names: re.Pattern[str] = _MATH_LIBRARY) -> list[Path]:
    """Return the mathematical libraries mapped into a process, which need not be the installed ones."""
    try:
        lines = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
    except OSError:
        return []
    paths = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    return sorted(path for path in paths if names.match(path.name))


def loaded_library(name: str) -> Path | None:
    return next((path for path in loaded_libraries() if re.match(rf"{name}(-\w{{8}})?\.so", path.name)), None)


def boot_id() -> str | None:
    """Return an id that all containers of one machine share, and no other machine."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def has_gpu_nodes() -> bool:
    return any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))
