"""The messages that nodes send. They are not trusted: texts are truncated, and numbers are checked for range."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gemmscope.analysis.fleet.records import GpuResult, Libraries
from gemmscope.mqtt import payloads

_MAX_CHARACTERS = 240
_MAX_GPUS, _MAX_ARMS, _MAX_VERSIONS = 64, 512, 16
_NO_MATH = ("python",)


def _short(text: str) -> str:
    # Append a hash, so that texts that differ only in the truncated part still differ.
    if len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[:_MAX_CHARACTERS]}…{hashlib.sha256(text.encode()).hexdigest()[:6]}"


Text = Annotated[str, AfterValidator(_short)]
Level = Annotated[str, Field(pattern=f"^{payloads.LEVEL.pattern}$")]
Amount = Annotated[float, Field(ge=1e-6, le=1e12)]
Sensed = Annotated[Amount | None, BeforeValidator(lambda value: value or None)]
Share = Annotated[float, Field(ge=0), AfterValidator(lambda share: min(share, 1.0))]


class _Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class NodeGpu(_Message):
    device: Annotated[str, Field(pattern=r"^[0-9a-f:.]{1,20}$")]
    name: Text | None = None


class Status(_Message):
    state: Literal["online", "offline", "unknown"]
    version: Text | None = None
    accept_jobs: bool | None = None
    paused: bool | None = None
    gpus: Annotated[list[NodeGpu], Field(max_length=_MAX_GPUS)] | None = None


class Reply(_Message):
    accepted: bool
    run_id: Level | None = None
    reason: Text | None = None
    status: Text | None = None
    waiting_for: Text | None = None
    error: Text | None = None


class _Arm(_Message):
    name: Text
    problem: Text = ""
    device: Text | None = None
    device_name: Text | None = None
    factors: dict[str, Text] = {}
    trials: Annotated[int, Field(ge=1, le=10**9)] = 2
    time_us: Amount
    time_uncertainty: Annotated[float, Field(ge=0)] | None = None
    clock_source: Text | None = None
    core_mhz: Sensed = None
    mem_mhz: Sensed = None
    power_w: Sensed = None
    power_limit_w: Sensed = None
    temp_c: Annotated[float, Field(ge=-273, le=1000)] | None = None
    gpu_idle_share: Share | None = None
    clock_sensitivity: Share | None = None
    limiter_shares: Annotated[dict[Level, Share], Field(max_length=16)] | None = None
    other_processes: Annotated[float, Field(ge=0, le=1e6)] | None = None
    kernel: Text | None = None
    solution: Text | None = None
    correct: bool | None = None


class _Part(_Message):
    driver: Text | None = None
    versions: dict[Text, Text | None] | None = None


class _Environment(_Message):
    devices: list[_Part] = []
    workers: list[_Part] = []


class NodeSummary(_Message):
    status: Text | None = None
    error: Text | None = None
    arms: Annotated[list[_Arm], Field(max_length=_MAX_ARMS)]
    environment: _Environment = _Environment()

    def _libraries(self) -> Libraries:
        parts = [*self.environment.workers[:1], *self.environment.devices[:1]]
        named = {name: x for part in parts for name, x in {**(part.versions or {}), "driver": part.driver}.items() if x}
        return tuple(sorted((name, x) for name, x in named.items() if name not in _NO_MATH))[:_MAX_VERSIONS]

    def readings(self, node: str, device: str, screened: bool) -> Iterator[GpuResult]:
        """Yield each arm's result. `screened` means that only the alternative kernel ran, which no factor shows."""
        libraries = self._libraries()
        for arm in {(arm.problem, arm.name): arm for arm in self.arms}.values():
            own: dict[str, Any] = {"node": node, "arm": arm.name, "model": arm.device_name or "unknown"}
            own |= {"device": (arm.device or device) if device == "auto" or device.isdigit() else device}
            own |= {"libraries": libraries, "screened": screened or arm.factors.get("kernel") == "alternative"}
            yield GpuResult(**{name: x for name, x in vars(arm).items() if name in GpuResult.__slots__} | own)


M = TypeVar("M", bound=_Message)


def parse(kind: type[M], payload: bytes | str) -> M | str:
    """Return the message, or what is wrong with it."""
    try:
        return kind.model_validate_json(payload)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        return _short(": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"]))))


def status(payload: bytes) -> Status:
    parsed = parse(Status, payload)
    return Status(state="unknown") if isinstance(parsed, str) else parsed


def route(topic: str) -> tuple[str, list[str]]:
    """Return the topic's node and the levels below it. The levels are empty if the node's name is invalid."""
    _, node, *rest = topic.split("/")
    return node, rest if payloads.LEVEL.fullmatch(node) else []
