"""What a pin costs the host. The right kernel is no gain if each call now waits for a file to be opened."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemmscope.analysis.explain.words import duration

# The host's times come from two processes, and move with its load.
_HOST_MARGIN = 1.25


@dataclass(frozen=True)
class Cost:
    """One problem through PyTorch's own call, with and without a file. Field names are the keys of its JSON."""

    problem: str
    host_us: float
    default_host_us: float
    gpu_us: float
    default_gpu_us: float

    @property
    def burdens_host(self) -> bool:
        return self.host_us > _HOST_MARGIN * self.default_host_us

    @property
    def is_slower(self) -> bool:
        """Whether calls in a row take longer than without the file. The host queues while the GPU works."""
        return self.burdens_host and self.host_us > _HOST_MARGIN * self.default_gpu_us

    @property
    def sentence(self) -> str:
        host, default_host, gpu = (duration(1e3 * x) for x in (self.host_us, self.default_host_us, self.gpu_us))
        said = f"A call takes the host {host} with the file and {default_host} without, and the GPU {gpu}."
        if self.is_slower:
            return f"{said} So the GPU waits for the host, and the pin is slower than the default."
        if self.burdens_host and self.host_us > self.gpu_us:
            return f"{said} So the GPU waits for the host, which takes away from the gain."
        return said


def warning(costs: Sequence[Cost]) -> str:
    """Return a warning if hipBLASLt's override file slows the host. It is opened for unpinned problems too."""
    if not any(cost.burdens_host for cost in costs):
        return ""
    return "Warning: every GEMM of a program pays this on the host, pinned or not. Time the program with and without."
