"""What the worker's process has loaded, and how it is set up."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from . import machine

_RELEVANT = re.compile(
    r"(CUDA|CUBLAS|CUBLASLT|NVIDIA(?!_REQUIRE)|HIP|HIPBLASLT|ROCBLAS|ROCM|ROCR|HSA|AMD|GPU|TENSILE|TORCH|PYTORCH|OMP|OPENBLAS|MKL)_"
)
_SECRET = re.compile(
    r"KEY|TOKEN|SECRET|PASS|PWD|CRED|AUTH|COOKIE|SESSION|LICEN[CS]E|PRIVATE|://[^/]*@|://.*\?", re.IGNORECASE
)
_PLACE = re.compile(r"(PATH|HOME|DIR|FILE|PRELOAD)$")
_SWITCH_CHARACTERS = 8
_MATH_LIBRARY = re.compile(r"cublas|cudart|(nv)?cuda$|hipblas|rocblas|amdhip|mkl_rt|(scipy_)?openblas")
_LIBRARY = re.compile(r"lib|.*\.dll$", re.IGNORECASE)
_LIBRARY_MARKS = re.compile(r"^lib|[\d_]*(-[0-9a-f]{8,})?(\.\d+)?\.(so|dll).*")  # a wheel's copy has a hash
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


def library_name(file_name: str) -> str:
    """Return a library's bare name: `cublaslt` for libcublasLt.so.12 and cublasLt64_12.dll."""
    return _LIBRARY_MARKS.sub("", file_name.lower())


def loaded_libraries(pid: int | None = None, names: re.Pattern[str] = _MATH_LIBRARY) -> list[Path]:
    """Return the mathematical libraries mapped into a process, which need not be the installed ones."""
    paths = machine.mapped_files(pid)
    return sorted(path for path in paths if _LIBRARY.match(path.name) and names.match(library_name(path.name)))


def loaded_library(name: str) -> Path | None:
    return next((path for path in loaded_libraries() if library_name(path.name) == name), None)
