"""A run's metadata, as run.json and the store hold it. Field names are its keys; unknown keys are kept."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, PrivateAttr, ValidationError

# A fault in these is refused. Other keys that do not fit their type are kept, but not used.
_CHECKED = {"run_id", "name", "baseline", "status", "error", "notes", "arms", "margin"}
BENCH, SWEEP = "bench", "sweep"  # of `kind`
Loose = str | int | float | None  # as people write versions by hand


class _Open(BaseModel, extra="allow", strict=True, defer_build=True):
    pass


class DeviceInfo(_Open):
    device: str | None = None
    name: str | None = None
    driver: Loose = None
    telemetry: str | None = None  # its source
    default_power_limit_w: float | None = None
    max_core_mhz: float | None = None
    partition: str | None = None  # MIG, CPX and so on; None for a whole GPU


class WorkerInfo(_Open):
    """What the processes of one setup ran with."""

    setup: str | None = None
    device: str | None = None
    versions: dict[str, Any] | None = None
    libraries: list[str] | str | None = None
    settings: dict[str, Any] | None = None
    environment: dict[str, Any] | None = None
    multiprocessors: Annotated[int, Field(gt=0, lt=2**20)] | None = None  # of its device, as is the next
    cache_bytes: Annotated[int, Field(gt=0, lt=2**50)] | None = None


class ScreenedKernel(_Open):
    id: str
    kernel: str | None
    solution: str | None
    time_us: float
    cycles: float | None
    error: float | None
    correct: bool


class Screen(_Open):
    """One problem of a tuning run. The default kernel comes first."""

    problem: dict[str, Any]
    kernels: list[ScreenedKernel]
    left_out: int
    challenger: str | None = None
    finished: bool = False


class RunMeta(_Open):
    run_id: str = ""
    name: str | None = None
    kind: str | None = None  # the command, for watch, compare, launches, bench and sweep
    status: str | None = None
    error: str | None = None
    started_ns: int = 0
    ended_ns: int | None = None
    baseline: str | None = None
    arms: list[Any] = Field(default_factory=list)  # their names, in order
    margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Loose = None
    gemmscope: Loose = None
    command: str | None = None
    experiment: dict[str, Any] | None = None
    devices: list[DeviceInfo] = Field(default_factory=list)
    workers: list[WorkerInfo] = Field(default_factory=list)
    tuning: list[Screen] = Field(default_factory=list)
    data_asked: dict[str, str] | None = None  # by arm, where the vendors' tools ran
    override_file: str | None = None
    notes: list[Any] = Field(default_factory=list)
    _unused: dict[str, Any] = PrivateAttr(default_factory=dict)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls().updated(**content)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, warnings=False) | self._unused

    def updated(self, /, **changes: Any) -> Self:
        """Return a copy with these keys. Only they are checked, since a tuning run's others are large."""
        unused = {}
        try:
            checked = self.model_validate(changes)
        except ValidationError as error:
            misfits = {str(fault["loc"][0]) for fault in error.errors()}
            unused = {key: changes[key] for key in misfits if key not in _CHECKED or changes[key] is None}
            checked = self.model_validate({key: value for key, value in changes.items() if key not in unused})
        copy = self.model_copy(update={key: value for key, value in checked if key in changes})
        copy._unused = {key: value for key, value in self._unused.items() if key not in changes} | unused
        return copy
