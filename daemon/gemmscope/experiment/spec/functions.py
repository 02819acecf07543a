"""The settings of `gemmscope.bench`, and its arms."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gemmscope.experiment.spec import values
from gemmscope.experiment.spec.file import Choice, Levels, Seconds, Share, Text
from gemmscope.experiment.spec.plan import MAX_ARMS, ArmPlan
from gemmscope.formats.settings import Section
from gemmscope.jobs.setup import Setup
from gemmscope.model.errors import InputError
from gemmscope.model.recording import DEFAULT_MARGIN
from gemmscope.worker.arguments import GIVEN

_FACTORS = ("data", "cache", "launch", "regime")


def _data(value: object) -> str:
    return GIVEN if values.lowered(value) == GIVEN else values.pattern(value)


class BenchSpec(Section):
    name: Text = "bench"
    data: Levels[Annotated[str, BeforeValidator(_data)]] = Field(default=[GIVEN])
    cache: Levels[Choice[Literal["warm", "rotated"]]] = Field(default=["warm"])
    launch: Levels[Choice[Literal["eager", "graph"]]] = Field(default=["eager"])
    regime: Levels[Choice[Literal["sustained", "burst"]]] = Field(default=["sustained"])
    precision: Share = 0.01
    margin: Share = DEFAULT_MARGIN
    budget: Seconds | None = None
    trial_time: Seconds | None = None
    seed: Annotated[int, Field(ge=0, lt=2**53)] = 0
    tolerance: Annotated[float, Field(gt=0)] | None = None
    kernels: bool = True

    def arms(self, functions: Sequence[str]) -> list[ArmPlan]:
        """Return an arm for each function and combination of levels. The baseline comes first."""
        factors: dict[str, list[Any]] = {x: list(dict.fromkeys(getattr(self, x))) for x in _FACTORS}
        if (count := len(functions) * math.prod(map(len, factors.values()))) > MAX_ARMS:
            raise InputError(f"these functions and levels make {count} arms, and the limit is {MAX_ARMS}")
        plans = []
        for *combination, function in itertools.product(*factors.values(), functions):
            levels = dict(zip(factors, combination, strict=True))
            name = "-".join([function, *(level for x, level in levels.items() if factors[x][1:])])
            plans.append(ArmPlan(name, Setup(), None, levels | {"kernel": function}))
        return plans
