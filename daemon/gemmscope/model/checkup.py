"""What `doctor` saw of one GPU, and what it makes of that."""

from dataclasses import dataclass, field
from typing import Any

from gemmscope.model.recording import Batch, Sample, between

# In their order: before the worker opens the GPU; at rest; one GEMM on two kinds of data; at rest again.
CLOSED, IDLE, ZEROS, NORMAL, AFTER = "closed", "idle", "zeros", "normal", "after"
LOADS = (ZEROS, NORMAL)


@dataclass(frozen=True)
class Diagnosis:
    check: str
    ok: bool | None  # None if it could not be tried
    detail: str
    remedy: str | None = None
    misleads: bool = False  # it can make a verdict wrong, where other failures only leave one undecided


@dataclass(frozen=True)
class Phase:
    start_ns: int  # by the host's clock, as the samples' times are
    end_ns: int
    listed: int | None = None  # the processes that the driver listed at its end, ours among them
    batches: list[Batch] = field(default_factory=list)


@dataclass
class Checkup:
    vendor: str | None = None
    ratings: dict[str, Any] = field(default_factory=dict)  # by DeviceInfo's keys
    phases: dict[str, Phase] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    kernels: list[dict[str, Any]] = field(default_factory=list)  # as the worker lists them, the default first
    faults: dict[str, str] = field(default_factory=dict)  # the worker's, by feature
    remote: bool = False  # the worker ran on another machine

    @property
    def under_load(self) -> bool:
        return NORMAL in self.phases

    def during(self, name: str, from_share: float = 0.5) -> list[Sample]:
        """Return a phase's samples. By default those of its second half, when the sensors have caught up."""
        phase = self.phases[name]
        from_ns = phase.start_ns + round(from_share * (phase.end_ns - phase.start_ns))
        return between(self.samples, from_ns, phase.end_ns)
