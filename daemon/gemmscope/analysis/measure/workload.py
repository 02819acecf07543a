"""What the sensors saw during somebody else's work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import attrgetter
from typing import Any, NamedTuple

from gemmscope.model.recording import Sample, group_by

_MARKED = ("core_mhz", "mem_mhz", "power_w", "power_limit_w", "temp_c")
_FIELDS = (*_MARKED, "busy_share", "chip_mhz")
_ROW = attrgetter(*_FIELDS)
_LONGEST_STEP_S = 5.0  # a longer one is a gap, of which nothing is known
_PAGE_SAMPLES = 4096


class Range(NamedTuple):
    low: float
    high: float
    total: float
    readings: int


@dataclass
class SampleSums:
    """One device's samples, in constant memory."""

    samples: int = 0
    seen_s: float = 0.0
    energy_j: float | None = None
    ranges: dict[str, Range] = field(default_factory=dict)
    limited: Counter[str] = field(default_factory=Counter)
    limiters_known: int = 0

    @classmethod
    def of(cls, samples: Sequence[Sample], before: Sample | None) -> "SampleSums":
        """`before` is the sample that precedes them, from which their time counts."""
        flags = [x.limiters for x in samples if x.limiters is not None]
        made = cls(len(samples), limited=Counter(chain.from_iterable(flags)), limiters_known=len(flags))
        for name, column in zip(_FIELDS, zip(*map(_ROW, samples), strict=True), strict=False):
            if known := [value for value in column if value is not None]:
                made.ranges[name] = Range(min(known), max(known), sum(known), len(known))
        for sample in samples:
            if before and 0 < (step_s := (sample.t_ns - before.t_ns) / 1e9) <= _LONGEST_STEP_S:
                made.seen_s += step_s
                if before.power_w is not None:
                    made.energy_j = (made.energy_j or 0.0) + before.power_w * step_s
            before = sample
        return made

    def add(self, other: "SampleSums") -> None:
        self.samples += other.samples
        self.seen_s += other.seen_s
        self.energy_j = self.energy_j if other.energy_j is None else (self.energy_j or 0.0) + other.energy_j
        for name, b in other.ranges.items():
            if a := self.ranges.get(name):
                self.ranges[name] = Range(
                    min(a.low, b.low), max(a.high, b.high), a.total + b.total, a.readings + b.readings
                )
            else:
                self.ranges[name] = b
        self.limited.update(other.limited)
        self.limiters_known += other.limiters_known

    def mean(self, name: str) -> float | None:
        return seen.total / seen.readings if (seen := self.ranges.get(name)) else None

    def most(self, name: str) -> float | None:
        return seen.high if (seen := self.ranges.get(name)) else None

    @property
    def limiter_shares(self) -> dict[str, float] | None:
        known = self.limiters_known
        return {name: count / known for name, count in self.limited.items()} if known else None


def summarize_samples(samples: Iterable[Sample]) -> list[dict[str, Any]]:
    """Summarise each device's samples, in one pass and in constant memory."""
    tallies: defaultdict[str | None, SampleSums] = defaultdict(SampleSums)
    last: dict[str | None, Sample] = {}
    rest = iter(samples)
    while page := list(islice(rest, _PAGE_SAMPLES)):
        for device, own in group_by(attrgetter("device"), page).items():
            tallies[device].add(SampleSums.of(own, last.get(device)))
            last[device] = own[-1]
    return [
        {
            "device": device,
            "samples": tally.samples,
            "seen_s": tally.seen_s,
            "energy_j": tally.energy_j,
            **{
                name: {"min": x.low, "mean": tally.mean(name), "max": x.high} if (x := tally.ranges.get(name)) else None
                for name in _MARKED
            },
            "limiter_shares": tally.limiter_shares,
        }
        for device, tally in tallies.items()
    ]
