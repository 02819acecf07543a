"""What other people's tools and libraries wrote. Field names are the keys of `inspect`'s JSON; None is unknown."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gemmscope.model.recording import Choice, Problem, Sample, columns


@dataclass(frozen=True, slots=True)
class Record:
    """One kernel on one problem: a timed result, a logged call, or a pin. Sizes are column-major."""

    library: str | None = None  # hipblaslt, rocblas, cublaslt, miopen or ck
    m: int | None = None
    n: int | None = None
    k: int | None = None
    dtype: str | None = None  # our name for the type, if experiments support it
    trans_a: str | None = None
    trans_b: str | None = None
    batch: int | None = None
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    types: str | None = None  # the library's own names for A/B/C/compute, as in f32_r/f32_r/f32_r/f32_r
    key: str | None = None  # names a problem that is not a GEMM, such as a convolution
    solution: str | None = None
    kernel: str | None = None
    time_us: float | None = None
    correct: bool | None = None
    error: float | None = None
    calls: int | None = None
    fallback: bool | None = None  # whether the library said that it could not use its tuned kernel
    details: dict[str, Any] = field(default_factory=dict)  # whatever else the format gives

    @property
    def problem(self) -> Problem:
        return Problem(*(getattr(self, name) for name in Problem._fields))

    def as_choice(self) -> Choice:
        """Return this logged call as a recording's `Choice`, with no trial set."""
        return Choice("", **{name: getattr(self, name) for name in columns(Choice)[1:]})

    def with_details(self, **details: Any) -> "Record":
        """Return a copy with these details added, except those that are None."""
        return replace(self, details=self.details | {name: x for name, x in details.items() if x is not None})


@dataclass
class FileContents:
    format: str
    records: list[Record] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)  # the versions, revisions and devices that the file names
    notes: list[str] = field(default_factory=list)
    # Whether the library ignores all of a tuning file, or may ignore some.
    ignored: Literal["all", "some"] | None = None

    def ignore_all(self, cause: str) -> None:
        self.ignored = "all"
        self.notes.insert(0, f"The whole file is ignored: {cause}.")
