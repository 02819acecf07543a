"""An experiment as the user describes it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from gemmscope.experiment import values
from gemmscope.formats import settings, yaml_file
from gemmscope.formats.settings import Section
from gemmscope.model.errors import InputError
from gemmscope.model.recording import DEFAULT_MARGIN
from gemmscope.worker.operands import Data
from gemmscope.worker.problem import Gemm

T = TypeVar("T")
Levels = Annotated[list[T], BeforeValidator(values.listed), Field(min_length=1, max_length=1000)]
Choice = Annotated[T, BeforeValidator(values.lowered)]
Size = Annotated[int, Field(gt=0, lt=2**31)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Seconds = Annotated[float, BeforeValidator(values.seconds)]
Share = Annotated[float, BeforeValidator(values.share)]
Transpose = Annotated[Literal["N", "T"], BeforeValidator(values.transpose)]
Command = Annotated[tuple[Text, ...], BeforeValidator(values.command)]
Program = Annotated[Text, BeforeValidator(values.program)]
Variables = Annotated[dict[str, Text], BeforeValidator(values.variables)]


class ProblemSpec(Section):
    m: Size
    n: Size
    k: Size
    dtype: Annotated[str, BeforeValidator(values.dtype)]
    trans_a: Transpose = "N"
    trans_b: Transpose = "N"
    batch: Size = 1
    lda: Size | None = None
    ldb: Size | None = None
    ldc: Size | None = None

    @property
    def gemm(self) -> Gemm:
        return Gemm(**self.model_dump())

    @model_validator(mode="after")
    def _possible(self) -> Self:
        layouts = self.gemm.layouts
        for name, layout in zip(("lda", "ldb", "ldc"), layouts, strict=True):
            if layout.leading < layout.rows:
                raise ValueError(f"{name} is {layout.leading}, but the stored matrix has {layout.rows} rows")
        if self.dtype == "fp8":
            aligned = all(size % 16 == 0 for size in (self.m, self.k, layouts[0].leading, layouts[1].leading))
            if (self.trans_a, self.trans_b, self.batch) != ("T", "N", 1) or not aligned:
                raise ValueError("fp8 needs trans_a T, trans_b N, no batch, and m, k, lda and ldb in multiples of 16")
        return self


class Vary(Section):
    """The levels of each factor. A single level sets the factor without varying it."""

    data: Levels[Annotated[Data, BeforeValidator(values.data)]] = ["normal"]
    kernel: Levels[Annotated[str, BeforeValidator(values.kernel)]] = ["default"]
    library: Levels[Choice[Literal["default", "rocblas", "hipblaslt", "cublas", "cublaslt"]]] = ["default"]
    cache: Levels[Choice[Literal["warm", "rotated"]]] = ["warm"]
    launch: Levels[Choice[Literal["auto", "graph", "eager"]]] = ["auto"]
    regime: Levels[Choice[Literal["sustained", "burst"]]] = ["sustained"]
    env: Levels[Variables] = [{}]
    python: Levels[Program | None] = [None]
    launcher: Levels[Command] = [()]
    process: Levels[Choice[Literal["shared", "fresh"]]] = ["shared"]


class Experiment(Section):
    name: Text = "gemm"
    problem: Levels[ProblemSpec]
    vary: Vary = Field(default_factory=lambda: Vary(data=["ones", "normal"], kernel=["default", "alternative"]))
    device: Annotated[str, BeforeValidator(values.device)] = "auto"
    precision: Share = 0.01
    margin: Share = DEFAULT_MARGIN
    budget: Seconds | None = None
    trial_time: Seconds | None = None
    timeout: Seconds = 60
    seed: Annotated[int, Field(ge=0, lt=2**53)] = 0
    python: Program | None = None
    launcher: Command = ()
    env: Variables = {}

    @model_validator(mode="after")
    def _distinct_problems(self) -> Self:
        if len(set(self.problem)) < len(self.problem):
            raise ValueError("one problem is listed twice")
        return self


def from_file(path: Path) -> Experiment:
    experiment = settings.from_document(Experiment, yaml_file.read(path), path)
    return experiment if "name" in experiment.model_fields_set else experiment.model_copy(update={"name": path.stem})


def from_flags(content: dict[str, Any]) -> Experiment:
    try:
        return Experiment.model_validate(content)
    except ValidationError as error:
        place, cause = settings.first_fault(error, content)
        key = next((step for step in reversed(place) if isinstance(step, str)), "problem")
        flags = {"m": "shape", "n": "shape", "k": "shape", "trans_a": "trans", "trans_b": "trans"}
        raise InputError(cause if key == "problem" else f"--{flags.get(key, key).replace('_', '-')}: {cause}") from None
