"""What `watch` and `compare` may be asked, by their flags or by the service's config. This imports no NumPy."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gemmscope.experiment.spec import values
from gemmscope.experiment.spec.file import Levels, Seconds, Share, Text, Variables
from gemmscope.formats.settings import Section
from gemmscope.jobs.gpus import MASKS
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import DEFAULT_MARGIN

UNITS_NS = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9, "min": 6e10}
RATE = "/s"
_MOST_COMMANDS = 16


def time_expression(pattern: str, unit: str | None) -> re.Pattern[str]:
    with bad_input("--pattern", re.error):
        expression = re.compile(pattern)
    if expression.groups != 1:
        raise InputError(r"--pattern: needs exactly one group around the number, as in 'took ([\d.]+) ms'")
    if unit is not None and unit.lower() not in (*UNITS_NS, RATE):
        raise InputError(f"--unit: {unit!r} is not ns, us, ms, s, min, or {RATE} for a rate")
    return expression


def check_timing(pattern: str | None, unit: str | None, regions: Sequence[str]) -> None:
    if (unit is not None and pattern is None) or (pattern is not None and regions):
        raise InputError("--unit needs --pattern" if pattern is None else "give --pattern or --region, not both")


def check_compared(scripts: Sequence[str], names: Sequence[str], data: Sequence[str], regions: int) -> None:
    if regions > 1:
        if len(scripts) > 1 or not scripts[0].strip() or names or data[1:]:
            raise InputError("--region: several regions are compared within one command, and go by their own names")
        return
    if not 2 <= len(scripts) <= _MOST_COMMANDS or not all(script.strip() for script in scripts):
        raise InputError(
            f"compare needs 2 to {_MOST_COMMANDS} commands, each in quotes and none empty; or one, with two --region"
        )
    if names and not (len(set(names)) == len(names) == len(scripts) and all(names)):
        raise InputError(f"--names: needs {len(scripts)} different names, one for each command")
    if len(data) not in (0, 1, len(scripts)) or not all(data):
        raise InputError(f"--data: needs one label for all commands, or {len(scripts)}")


def _script(value: object) -> str:
    # Unlike other messages, this does not quote the value: `status` shows it to other users.
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("must be one command for bash, in quotes if it holds `: `")
    return value


Script = Annotated[str, BeforeValidator(_script)]


class ProgramSpec(Section):
    """Each key but `directory` and `env` is the flag of its name."""

    directory: Annotated[Path, BeforeValidator(values.path)] = Path()
    env: Variables = Field(default_factory=dict)
    device: Annotated[str, BeforeValidator(values.device)] = "auto"
    pattern: Text | None = None
    unit: Text | None = None
    region: Levels[Text] | None = None
    timeout: Seconds | None = None
    for_time: Seconds | None = Field(None, alias="for")
    trace: bool = False
    probe: bool = True
    logs: bool = True
    margin: Share = DEFAULT_MARGIN

    @property
    def regions(self) -> list[str]:
        return list(dict.fromkeys(self.region or ()))

    def _check(self) -> None:
        check_timing(self.pattern, self.unit, self.regions)
        if self.pattern is not None:
            time_expression(self.pattern, self.unit)
        if masks := [name for name in MASKS if name in self.env]:
            raise InputError(f"env: the service sets {masks[0]} to the job's GPU; choose that with `device`")

    @model_validator(mode="after")
    def _possible(self) -> Self:
        try:
            self._check()
        except InputError as error:
            raise ValueError(str(error).replace("--", "")) from None
        return self


class WatchSpec(ProgramSpec):
    watch: Script


class CompareSpec(ProgramSpec):
    compare: Levels[Script]
    names: Levels[Text] | None = None
    data: Levels[Text] | None = None
    launches: Annotated[int, Field(ge=1, le=1000)] | None = None  # -n
    warmup: Annotated[int, Field(ge=0, le=100)] = 1
    trace: bool = True

    def _check(self) -> None:
        super()._check()
        check_compared(self.compare, self.names or (), self.data or (), len(self.regions))


def kind_of(content: Any) -> type[WatchSpec | CompareSpec] | None:
    """Return None for what names no command."""
    keys = {key.lower() for key in content} if isinstance(content, dict) else set()
    return CompareSpec if "compare" in keys else WatchSpec if "watch" in keys else None
