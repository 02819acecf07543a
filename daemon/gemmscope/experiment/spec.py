"""An experiment as the user describes it."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gemmscope.experiment import values
from gemmscope.formats import yaml_file
from gemmscope.formats.yaml_file import Place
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
Variables = Annotated[dict[str, Text], BeforeValidator(values.variables)]


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        close = difflib.get_close_matches(key, known, 1)
        super().__init__(
            f"unknown key; did you mean {close[0]}?" if close else f"unknown key; there are {', '.join(known)}"
        )
        self.key = key


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"must be a mapping with the keys {', '.join(cls.model_fields)}")
        lowered = {key.lower(): value for key, value in given.items()}
        if len(lowered) < len(given):
            raise ValueError("a key stands twice, in different letter case")
        for key in lowered:
            if key not in cls.model_fields:
                raise UnknownKeyError(key, list(cls.model_fields))
        return {key: value for key, value in lowered.items() if value is not None}


class ProblemSpec(_Section):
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


class Vary(_Section):
    """The levels of each factor. A single level sets the factor without varying it."""

    data: Levels[Annotated[Data, BeforeValidator(values.data)]] = ["normal"]
    kernel: Levels[Annotated[str, BeforeValidator(values.kernel)]] = ["default"]
    library: Levels[Choice[Literal["default", "rocblas", "hipblaslt", "cublas", "cublaslt"]]] = ["default"]
    cache: Levels[Choice[Literal["warm", "rotated"]]] = ["warm"]
    launch: Levels[Choice[Literal["auto", "graph", "eager"]]] = ["auto"]
    regime: Levels[Choice[Literal["sustained", "burst"]]] = ["sustained"]
    env: Levels[Variables] = [{}]
    python: Levels[Text | None] = [None]
    launcher: Levels[Command] = [()]
    process: Levels[Choice[Literal["shared", "fresh"]]] = ["shared"]


class Experiment(_Section):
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
    python: Text | None = None
    launcher: Command = ()
    env: Variables = {}

    @model_validator(mode="after")
    def _distinct_problems(self) -> Self:
        if len(set(self.problem)) < len(self.problem):
            raise ValueError("one problem is listed twice")
        return self


def _as_given(content: Any, place: Place) -> Place:
    """Drop the list positions that the user never wrote, and the parts that only name a type."""
    kept: list[str | int] = []
    for step in place:
        if isinstance(content, list) and isinstance(step, int) and step < len(content):
            content = content[step]
        elif isinstance(content, dict) and isinstance(step, str):
            content = next((value for key, value in content.items() if key.lower() == step.lower()), None)
        else:
            continue
        kept.append(step)
    return tuple(kept)


def _first_fault(error: ValidationError, content: Any) -> tuple[Place, str]:
    fault = error.errors()[0]
    place, cause = fault["loc"], fault.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        place = (*place, cause.key)
    elif cause is None and fault["type"] == "missing":
        cause = "this key is required"
    elif cause is None:
        cause = f"{fault['msg'].removeprefix('Input ')} (got {fault['input']!r:.60})"
    return _as_given(content, place), str(cause)


def _dotted(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")


def from_file(path: Path) -> Experiment:
    document = yaml_file.read(path)
    try:
        experiment = Experiment.model_validate(document.content, context={"folder": path.parent})
    except ValidationError as error:
        place, cause = _first_fault(error, document.content)
        line = next(document.lines[place[:end]] for end in range(len(place), -1, -1) if place[:end] in document.lines)
        raise InputError(": ".join(filter(None, (str(path), f"line {line}", _dotted(place), cause)))) from None
    return experiment if "name" in experiment.model_fields_set else experiment.model_copy(update={"name": path.stem})


def from_flags(content: dict[str, Any]) -> Experiment:
    try:
        return Experiment.model_validate(content)
    except ValidationError as error:
        place, cause = _first_fault(error, content)
        key = next((step for step in reversed(place) if isinstance(step, str)), "problem")
        flags = {"m": "shape", "n": "shape", "k": "shape", "trans_a": "trans", "trans_b": "trans"}
        raise InputError(cause if key == "problem" else f"--{flags.get(key, key).replace('_', '-')}: {cause}") from None
