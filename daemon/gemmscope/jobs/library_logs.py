"""Makes the libraries inside a command log the kernels that they choose."""

import re
from collections.abc import Mapping
from pathlib import Path

_TENSILE_KERNEL_NAMES = 0x8000
# Matches the log lines that we switched on. rocBLAS and MIOpen write them into the command's own output, where each
# line relates to the one before it.
_OURS = re.compile(
    rb"^(Running kernel: |\S*rocblas-bench -f |(\d+ )?MIOpen\S*[^\n:]*: (Info|Command) "
    rb"|ERROR: External init callback ).*\n",  # Kineto prints this, harmlessly, when a second thread starts it
    re.MULTILINE,
)
_OUR_WORDS = (b"Running kernel: ", b"rocblas-bench", b"MIOpen", b"External init")  # a quick test before the regex


def _number(text: str | None) -> int:
    try:
        return int(text or "0", 0)
    except ValueError:
        return 0


def switched_on(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    # A log level would override the mask, and a log path would separate rocBLAS's calls from their kernels.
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
    """Return whether `text` may hold a library's log lines. False is certain."""
    lower = text.lower()
    return any(word in lower for word in ("blas", "miopen", "cijk_", "function:"))


def without_ours(output: bytes) -> bytes:
    """Return a command's output without the log lines that we switched on."""
    return _OURS.sub(b"", output) if any(word in output for word in _OUR_WORDS) else output
