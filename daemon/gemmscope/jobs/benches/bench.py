"""The interface to a vendor's benchmark tool: its input data, its command line, and which of its results count."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, TypeVar

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.model.errors import InputError
from gemmscope.worker import patterns
from gemmscope.worker.problem import Gemm, tolerance

P = TypeVar("P")
DEFAULT, ALTERNATIVE = "default", "alternative"
OWN_DATA = (DEFAULT, "rand_int", "trig_float", "special", "denorm")  # tools' fills that match no pattern of ours
LARGEST_INDEX = 2**31 - 1  # the largest solution index; rocBLAS's have up to ten digits
TYPE_NAMES = {"fp64": "f64_r", "fp32": "f32_r", "tf32": "f32_r", "fp16": "f16_r", "bf16": "bf16_r"}
_FP32_REFERENCE_UP_TO = 600  # up to this size, both BLAS benches verify with their own loop, which rounds to fp32
_ROUNDING_SHARE = 0.25  # the share of the tolerance for one rounding of the output; it allows for four
# Groups of similar fills, in order of preference. A fill with no match here is nearest to the tool's random default.
_KIN = (
    ("ones", "constant", "special", "denorm", "zeros", "periodic", "denormal"),
    ("integers", "rand_int"),
    ("trig_float", "sine"),
)


@dataclass(frozen=True)
class Fill:
    """One of the ways in which a tool fills its operands."""

    argument: str
    holds: str  # describes the values; a distribution has the same wording for every tool
    by_release: bool = False  # whether the values differ between releases of the tool


@dataclass(frozen=True)
class Call(Generic[P]):
    problem: P
    fill: Fill
    kernel: str
    iterations: int
    check: bool = False

    @property
    def warm_ups(self) -> int:
        return max(1, self.iterations // 4)


def flags(values: Mapping[str, object]) -> list[str]:
    return [word for flag, value in values.items() for word in (flag, str(value))]


class Tool(Generic[P]):
    name: ClassVar[str]
    program: ClassVar[str]
    convolves: ClassVar[bool] = False  # its problems are convolutions, and not GEMMs
    dtypes: ClassVar[Sequence[str]] = tuple(TYPE_NAMES)
    kernel_form: ClassVar[str]  # a regex for the valid values of `kernel`; `kernel_words` describes them to the user
    kernel_words: ClassVar[str]
    sweeps: ClassVar[bool] = False  # whether one process times all of the tool's kernels
    call_us: ClassVar[float] = 5.0  # roughly the least host time for one iteration of the tool's loop
    naming_variables: ClassVar[Mapping[str, str]] = {}  # make the tool print its kernel's name, but slow every call

    def fills(self, problem: P) -> dict[str, Fill]:
        """Return the tool's fills, keyed by the value of `data` that selects each."""
        raise NotImplementedError

    def arguments(self, call: Call[P]) -> list[str]:
        raise NotImplementedError

    def objection(self, problem: P) -> str | None:
        dtype = getattr(problem, "dtype", None)
        return f"runs only {', '.join(self.dtypes)} here" if dtype and dtype not in self.dtypes else None

    def results(self, records: Sequence[Record], call: Call[P]) -> list[Record]:
        """Return the timed records that match the call, with `correct` set if they were checked."""
        raise NotImplementedError

    def decoy(self, call: Call[P]) -> Call[P] | None:
        """Return a call that succeeds only in a release that silently runs its default in place of this kernel."""
        return None

    def nearest(self, problem: P, data: str) -> str:
        """Return the tool's fill that is most like `data`, other than `data` itself."""
        kin = next((names for names in _KIN if data.partition(":")[0] in names), ())
        offered = [name for name in self.fills(problem) if name != data]
        return next((name for stem in kin for name in offered if name.partition(":")[0] == stem), DEFAULT)

    def admit(self, problem: P, data: str, kernel: str) -> Fill:
        if objection := self.objection(problem):
            raise InputError(f"{self.name} {objection}")
        if not re.fullmatch(self.kernel_form, kernel, re.ASCII) or _overflows(kernel):
            raise InputError(f"kernel: {self.name} takes {self.kernel_words}, and not {kernel!r}")
        fills, level = self.fills(problem), _spelt_out(data)
        if level not in fills:
            nearest = self.nearest(problem, level)
            holds = "" if fills[nearest].holds == nearest else f" ({fills[nearest].holds})"
            raise InputError(
                f"data: {self.name} cannot make {data} for this problem. The nearest that it can is {nearest}{holds};"
                f" it has {', '.join(fills)}"
            )
        return fills[level]


def _overflows(kernel: str) -> bool:
    return abs(fields.integer(kernel) or 0) > LARGEST_INDEX


def _spelt_out(data: str) -> str:
    if data in OWN_DATA:
        return data
    pattern = patterns.parse(data)
    if pattern.name == "constant":
        return {0.0: "zeros", 1.0: "ones"}.get(pattern.argument, "constant")
    return f"integers:{pattern.argument:g}" if pattern.name == "integers" else pattern.name


def of_gemm(records: Sequence[Record], gemm: Gemm) -> list[Record]:
    # A tool may adjust its arguments and time a different problem, so keep only the records that match.
    asked = gemm.m, gemm.n, gemm.k, gemm.trans_a, gemm.trans_b, gemm.batch
    return [x for x in records if (x.m, x.n, x.k, x.trans_a, x.trans_b, x.batch) == asked]


def judged(record: Record, gemm: Gemm) -> Record:
    # The BLAS benches accept almost any relative error, so apply the tolerance that our own GEMMs must meet.
    if record.correct is False or record.error is None:
        return record
    is_small = max(gemm.m, gemm.n, gemm.k, *(x.leading for x in gemm.layouts)) <= _FP32_REFERENCE_UP_TO
    limit = tolerance(replace(gemm, dtype="fp32") if is_small and gemm.dtype == "fp64" else gemm, DEFAULT)
    if record.error > limit:
        return replace(record, correct=False)
    # The error is a mean over the batch. If it exceeds what rounding explains, one matrix of the batch may be wrong.
    is_clear = record.error * gemm.batch <= limit * (1 + _ROUNDING_SHARE * (gemm.batch - 1))
    return replace(record, correct=is_clear or None)


def blas_flags(call: Call[Gemm]) -> list[str]:
    """Return the flags that hipblaslt-bench and rocblas-bench share."""
    gemm = call.problem
    layouts = dict(zip("abcd", (*gemm.layouts, gemm.layouts[2]), strict=True))
    values: dict[str, object] = {"-m": gemm.m, "-n": gemm.n, "-k": gemm.k, "--alpha": 1, "--beta": 0}
    for matrix, layout in layouts.items():
        values |= {f"--{matrix}_type": TYPE_NAMES[gemm.dtype], f"--ld{matrix}": layout.leading}
        if gemm.batch > 1:
            values |= {f"--stride_{matrix}": layout.leading * layout.columns, "--batch_count": gemm.batch}
    return flags(values | {"--initialization": call.fill.argument, "-i": call.iterations, "-j": call.warm_ups})


HPL = Fill("hpl", "uniform in ±0.5")
