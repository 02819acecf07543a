"""An experiment from a file, from flags, or from both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gemmscope.experiment.spec import shapes
from gemmscope.experiment.spec.file import Experiment, from_file, from_flags
from gemmscope.model.errors import InputError

_TRANSPOSES = {"trans_a": "T", "trans_b": "N"}  # as in a linear layer
_GPU_PROBLEM = {"m": 8192, "n": 8192, "k": 8192, "dtype": "bf16", **_TRANSPOSES}
_CPU_PROBLEM = {"m": 512, "n": 512, "k": 512, "dtype": "fp32", **_TRANSPOSES}


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, [])}


def _sizes(shape: str) -> dict[str, str]:
    sizes = shapes.split(shape)
    if any(":" in size for size in sizes):
        raise InputError(f"--shape: {shape!r} is a range, which `gemmscope sweep` takes")
    return dict(zip("mnk", sizes * (3 // len(sizes)), strict=True))


def shape_notes(shapes: Sequence[str]) -> list[str]:
    """Return a note for each shape that could have been meant as a list, as other flags take one."""
    return [
        f"--shape {shape} is one GEMM, {'×'.join(size.strip() for size in shape.split(','))}, and not three shapes."
        for shape in shapes
        if shape.count(",") == 2
    ]


def problem_flags(dtype: str | None, trans: str | None, batch: int | None) -> dict[str, Any]:
    problem: dict[str, Any] = {"dtype": dtype, "batch": batch}
    if trans is not None:
        if not (letters := re.fullmatch(r"([NT]),?([NT])", trans.upper())):
            raise InputError(f"--trans: {trans!r} is not NN, NT, TN or TT")
        problem |= {"trans_a": letters[1], "trans_b": letters[2]}
    return problem


@dataclass(frozen=True)
class Request:
    """A file and flags. Each flag replaces that key of the file."""

    file: Path | None = None
    problem: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    shapes: Sequence[str] = ()  # each problem runs in each

    @property
    def notes(self) -> list[str]:
        return [f"{note} For several, repeat the flag." for note in shape_notes(self.shapes)]

    def experiments(self) -> tuple[Experiment, Experiment]:
        """Return the experiment for a GPU and that for the CPU, which differ only in their default problem."""
        if self.file:
            experiment = self._over(from_file(self.file).model_dump(exclude_unset=True))
            return experiment, experiment
        if self.settings.get("convolution"):
            experiment = self._over({"problem": [], "vary": {"tool": "miopendriver"}})
            return experiment, experiment
        return self._over({"problem": [_GPU_PROBLEM]}), self._over({"problem": [_CPU_PROBLEM]})

    def _over(self, content: dict[str, Any]) -> Experiment:
        content = content | given(self.settings)
        if (self.shapes or given(self.problem)) and not content["problem"]:
            raise InputError("a convolution's key holds its sizes and type, so the flags for a GEMM do not apply")
        sizes = [*map(_sizes, self.shapes)] or [{}]
        problems = [problem | given(self.problem) | size for problem in content["problem"] for size in sizes]
        content["problem"] = list({tuple(sorted(x.items())): x for x in problems}.values())
        if vary := given(self.vary):
            content["vary"] = content.get("vary", {}) | vary
        return from_flags(content)
