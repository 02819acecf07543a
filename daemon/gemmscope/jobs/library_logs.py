"""Makes the libraries inside a command log the kernels that they choose."""

import re
from collections.abc import Mapping
from pathlib import Path

_TENSILE_KERNEL_NAMES = 0x8000
# rocBLAS and MIOpen write into the command's own output, where a line belongs to the one before it.
_OURS = re.compile(
    rb"^(Running kernel: |\S*rocblas-bench -f |(\d+ )?MIOpen\S*[^\n:]*: (Info|Command) "
    rb"|ERROR: External init callback ).*\n",  # which Kineto prints when a second thread starts it, and is harmless
    re.MULTILINE,
)
_OUR_WORDS = (b"Running kernel: ", b"rocblas-bench", b"MIOpen", b"External init")  # far quicker to find


def _number(text: str | None) -> int:
    try:
        return int(text or "0", 0)
    except ValueError:
        return 0


def switched_on(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    # A level would override the mask, and a path would part rocBLAS's calls from their kernels.
    rivals = ("HIPBLASLT_LOG_LEVEL", "CUBLASLT_LOG_LEVEL", "ROCBLAS_LOG_BENCH_PATH", "ROCBLAS_LOG_PATH")
    return {name: value for name, value in env.items() if name not in rivals} | {
        "HIPBLASLT_LOG_MASK": "160",  # each call with its index, and the kernels' names at exit
        "HIPBLASLT_LOG_FILE": str(folder / "hipblaslt-%i.log"),
        "CUBLASLT_LOG_MASK": "2",
        "CUBLASLT_LOG_FILE": str(folder / "cublaslt-%i.log"),
        "ROCBLAS_LAYER": "2",
        "TENSILE_DB": hex(_number(env.get("TENSILE_DB")) | _TENSILE_KERNEL_NAMES),
        "MIOPEN_ENABLE_LOGGING_CMD": "1",
        "MIOPEN_LOG_LEVEL": str(max(5, _number(env.get("MIOPEN_LOG_LEVEL")))),
    }


def files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*blaslt-*.log"))


def may_be_in(text: str) -> bool:
    """Return False for a stretch of output that surely holds no library's log."""
    lower = text.lower()
    return any(word in lower for word in ("blas", "miopen", "cijk_", "function:"))


def without_ours(output: bytes) -> bytes:
    """Return a command's output without those logs."""
    return _OURS.sub(b"", output) if any(word in output for word in _OUR_WORDS) else output
