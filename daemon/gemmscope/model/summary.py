"""The result of an analysis. Field names are the keys of its JSON."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    NO_DIFFERENCE = "no_difference"
    POWER_MANAGEMENT = "power_management"
    KERNEL_SELECTION = "kernel_selection"
    BOTH = "both"
    CONTENTION = "contention"
    LAUNCH_OVERHEAD = "launch_overhead"
    OTHER_WORK = "other_work"
    INCONCLUSIVE = "inconclusive"


class Cause(StrEnum):
    """What is behind a lower clock, or behind more work."""

    POWER_CAP = "power_cap"
    HEAT = "heat"
    LIMITER = "limiter"
    DATA = "data"
    REGIME = "regime"
    CACHE = "cache"
    DEVICE = "device"
    CHIP = "chip"
    LOW_CLOCK = "low_clock"
    KERNEL = "kernel"
    LIBRARY = "library"
    NEIGHBOUR = "neighbour"
    HOST = "host"
    MEMORY_CLOCK = "memory_clock"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Ratio:
    """A ratio with its 95% interval, which a single trial does not have."""

    value: float
    low: float | None
    high: float | None

    @property
    def half_width(self) -> float | None:
        return None if self.low is None or self.high is None else (self.high - self.low) / 2


class PartKind(StrEnum):
    CLOCK = "clock"
    KERNEL_SELECTION = "kernel_selection"
    ADDED_WORK = "added_work"
    OTHER_WORK = "other_work"
    IDLE = "idle"
    CONTENTION = "contention"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Amount:
    """A difference with its 95% interval, which a single trial does not have."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Part:
    part: PartKind
    us: Amount
    share: float  # of the baseline's time


class KernelChangeKind(StrEnum):
    SWAPPED = "swapped"
    ADDED = "added"
    REMOVED = "removed"
    CALLS = "calls"
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"


@dataclass(frozen=True)
class KernelChange:
    """One kernel of two traces. Calls and times are for one step."""

    change: KernelChangeKind
    baseline: str | None
    candidate: str | None
    problem: str | None  # the candidate's, where it has one
    us: float  # the change, with the clock's share taken out
    kind: str
    operator: str | None
    baseline_calls: float
    candidate_calls: float
    baseline_us: float
    candidate_us: float
    clock_us: float | None  # None without evidence of the clock
    differences: list[str]  # in tile, split-K, alignment, shape or grid


@dataclass(frozen=True)
class AccountLine:
    """A part, or a piece of one, in words."""

    part: PartKind
    us: float
    text: str


@dataclass(frozen=True)
class KernelLoad:
    """One kernel of a trace, on one shape. Calls and times are for one step."""

    kernel: str
    kind: str
    operator: str | None
    problem: str | None
    shapes: str | None
    calls: float
    us: float
    share: float  # of the step
    tflops: float | None


@dataclass(frozen=True)
class Logged:
    """A kernel that a library logged in some of an arm's trials."""

    library: str
    problem: str
    solution: str | None
    kernel: str | None
    fallback: bool
    trials: int
    calls: float  # in each of those


@dataclass(frozen=True)
class ArmSummary:
    name: str
    problem: str
    device: str | None
    device_name: str | None
    factors: dict[str, str]
    trials: int
    time_us: float
    tflops: float | None
    cycles: float | None
    core_mhz: float | None
    clock_source: str
    driver_clock_bias: float | None
    power_w: float | None
    power_limit_w: float | None
    temp_c: float | None
    energy_pj_per_flop: float | None
    limited_share: float | None
    gpu_idle_share: float | None
    throughput_clock_correlation: float | None
    clock_sensitivity: float | None
    regime: str
    lead_in_s: float
    period_s: float | None
    kernel: str | None
    solution: str | None
    zero_share: float | None
    bit_density: float | None
    error: float | None
    correct: bool | None
    timing: str | None = None
    logged: list[Logged] = field(default_factory=list)
    time_uncertainty: float | None = None  # half of the time's 95% interval, as a share of it
    mem_mhz: float | None = None
    limiter_shares: dict[str, float] | None = None  # of the time, for those that were active
    other_processes: float | None = None
    peak_share: float | None = None  # of the card's published dense peak for that type
    max_core_mhz: float | None = None
    default_power_limit_w: float | None = None
    abnormal: list[Cause] | None = None  # None without sensors
    steps: int | None = None  # with `kernels`, None unless it was traced
    kernels: list[KernelLoad] | None = None
    tracing_cost: float | None = None  # the share by which the tracer lengthened a program's step
    energy_mj: float | None = None  # of one call, in a steady loop


@dataclass(frozen=True)
class Comparison:
    problem: str
    baseline: str
    candidate: str
    verdict: Verdict
    reason: str
    time_ratio: Ratio
    clock_factor: Ratio | None
    work_factor: Ratio | None
    clock_source: str
    limiter: str | None
    evidence: list[str]
    next_steps: list[str]
    clock_cause: Cause | None = None
    likely: Verdict | None = None
    parts: list[Part] = field(default_factory=list)
    kernels: list[KernelChange] | None = None  # None without times for each kernel
    account: list[AccountLine] | None = None  # None where the gap is not split
    details: list[str] = field(default_factory=list)  # those of `evidence` that a short answer leaves out


@dataclass(frozen=True)
class Effects:
    data: Ratio
    kernel: Ratio
    interaction: Ratio


@dataclass(frozen=True)
class Grid:
    """Four arms: the baseline, other data, another kernel, and both."""

    problem: str
    baseline: str
    other_data: str
    other_kernel: str
    other_both: str
    effects: Effects
    best_kernel_changes: bool | None


@dataclass(frozen=True)
class VariedChoice:
    problem: str
    tracks: bool
    fast: list[str]  # its solutions in the fast group; in all launches, if there is one group
    slow: list[str]


@dataclass(frozen=True)
class Launches:
    fast: list[str]  # trials; all of them, if there is one group
    slow: list[str]
    choices: list[VariedChoice]
    chance: float | None
    confirmed: bool | None
    override_file: str | None


@dataclass(frozen=True)
class SweepPoint:
    m: int
    n: int
    k: int
    problem: str
    series: str  # its type, transposes, batch and padding
    time_us: float
    tflops: float
    cycles: float | None
    kernel: str | None
    solution: str | None
    correct: bool | None


class CliffCause(StrEnum):
    KERNEL_SELECTION = "kernel_selection"
    ALIGNMENT = "alignment"
    LAST_WAVE = "last_wave"
    CACHE = "cache"
    CLOCK = "clock"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Cliff:
    m: int
    n: int
    k: int
    problem: str
    reference: str  # the neighbour's problem
    slowdown: float  # its time over a larger neighbour's, or its time for each FLOP over a smaller one's
    slowdown_low: float | None
    slowdown_high: float | None
    cause: CliffCause
    kernel: str | None
    evidence: list[str]
    next_steps: list[str]


@dataclass(frozen=True)
class Summary:
    schema: int
    run_id: str
    name: str | None
    status: str | None
    error: str | None
    margin: float
    arms: list[ArmSummary]
    effects: Effects | None
    grids: list[Grid]
    comparisons: list[Comparison]
    notes: list[str]
    environment: dict[str, Any]
    findings: list[str] = field(default_factory=list)
    launches: Launches | None = None
    points: list[SweepPoint] | None = None  # with `cliffs`, None unless it is a sweep
    cliffs: list[Cliff] | None = None
    details: list[str] = field(default_factory=list)  # those of `notes` that a short answer leaves out
