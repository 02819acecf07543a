"""A stretch of work on one GPU, as the service keeps and sends it. Field names are the keys of its JSON."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct, structs


class Process(Struct, frozen=True):
    """Who ran. Arguments and environments can hold secrets, and are never read."""

    pid: int
    program: str | None = None
    user: str | None = None
    slurm_job: str | None = None


class CardRatings(Struct, frozen=True):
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
    power_limits_w: tuple[float, float] | None = None  # the lowest and the highest


class Spell(Struct, frozen=True):
    """A time in which one cause held the GPU back."""

    cause: str
    limiter: str | None
    start_ns: int
    end_ns: int
    gaps_ns: int  # without that cause, where several spells were joined
    seconds: float  # less than the rest, where the limiter was reported for only a part of each second
    most_lost_s: float
    most_lost_share: float  # of any one second


def is_excused(cause: str, limiter: str | None, expected: Collection[str]) -> bool:
    """Return whether the config expects this cause. A set clock can be intended, but a hardware slowdown never is."""
    return cause in expected and limiter != "hardware"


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
    card: CardRatings = CardRatings()
    replay: bool = False
    faults: tuple[str, ...] = ()  # the causes that made it abnormal
    expected: tuple[str, ...] = ()  # the causes that the config excused
    holding: tuple[str, ...] = ()  # the faults of the last few seconds, while it is open
    spells: tuple[Spell, ...] | None = None  # in order; None if it was stored without them
    unjudged_s: dict[str, float] = {}  # work in which a low clock would have gone unnoticed, by the reason

    def closed(self) -> "Episode":
        return structs.replace(self, state="closed", holding=())

    def counts(self, spell: Spell) -> bool:
        return spell.cause in self.faults and not is_excused(spell.cause, spell.limiter, self.expected)

    def faults_since(self, t_ns: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x.cause for x in self.spells or () if x.end_ns >= t_ns and self.counts(x)))

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) / 1e9


class NamedSpan(Struct, frozen=True):
    label: str
    start_ns: int
    end_ns: int | None = None
    missed_by_ns: int | None = None  # of an open one: a start of the service, before which its stop may have been lost
