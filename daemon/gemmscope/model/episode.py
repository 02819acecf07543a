"""A stretch of work on one GPU, as the service keeps and sends it. Field names are the keys of its JSON."""

from typing import Literal

from msgspec import Struct


class Process(Struct, frozen=True):
    """Who ran. Arguments and environments can hold secrets, and are never read."""

    pid: int
    program: str | None = None
    user: str | None = None
    slurm_job: str | None = None


class Card(Struct, frozen=True):
    name: str | None = None
    vendor: str | None = None
    default_power_limit_w: float | None = None
    limit_by_name: bool = True
    max_core_mhz: float | None = None


class Seconds(Struct, frozen=True):
    low: float
    high: float


class Throttling(Struct, frozen=True):
    """The abnormal part of an episode."""

    seconds: float
    core_mhz: float | None
    power_w: float | None
    power_limit_w: float | None
    usual_mhz: float | None  # at such a draw, where that is what made the clock abnormal
    doubtful_clock: bool  # it read too low for the draw


class Episode(Struct, frozen=True):
    device: str
    state: Literal["open", "closed"]
    start_ns: int
    end_ns: int  # so far, while it is open
    limiter: str | None = None
    abnormal: bool = False
    core_mhz: float | None = None  # this and the next four are means
    chip_mhz: float | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    busy_share: float | None = None
    temp_c: float | None = None  # the highest
    energy_j: float | None = None
    limiter_shares: dict[str, float] | None = None
    causes: tuple[str, ...] = ()  # the longest first; also those too brief to count, and those that the config expects
    throttling: Throttling | None = None
    cost_s: Seconds | None = None
    processes: tuple[Process, ...] = ()
    card: Card = Card()
    replay: bool = False

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9


class Mark(Struct, frozen=True):
    label: str
    start_ns: int
    end_ns: int | None = None
