"""The sums from which an episode is made."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from gemmscope.analysis.attribute.background import Finding, normal_limiter
from gemmscope.analysis.cards import Ratings
from gemmscope.analysis.measure.workload import Tally
from gemmscope.model.episode import Card, Episode, Process, Seconds, Throttling

_MOST_PROCESSES = 32


def _rounded(value: float | None, digits: int = 1) -> float | None:
    return None if value is None else round(value, digits)


@dataclass
class Stretch:
    start_ns: int
    end_ns: int
    seen: Tally = field(default_factory=Tally)
    processes: dict[Process, None] = field(default_factory=dict)
    found_ms: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # by cause and limiter
    throttled: dict[str, Tally] = field(default_factory=dict)  # by cause
    most_lost_s: float = 0.0
    low_clock: Finding | None = None  # the latest such finding

    def note(self, finding: Finding) -> None:
        """Say that all of it was so."""
        self.found_ms[finding.cause, finding.limiter] = round(1e3 * finding.share * self.seen.seen_s)
        self.throttled[finding.cause] = self.seen
        self.most_lost_s = finding.most_lost * self.seen.seen_s
        self.low_clock = None if finding.limiter else finding

    def extend(self, later: "Stretch") -> "Stretch":
        self.end_ns = later.end_ns
        self.seen.add(later.seen)
        if len(self.processes) < _MOST_PROCESSES:
            self.processes |= later.processes
        for cause, tally in later.throttled.items():
            self.throttled.setdefault(cause, Tally()).add(tally)
        if later.throttled:
            self.found_ms.update(later.found_ms)
            self.most_lost_s += later.most_lost_s
            self.low_clock = later.low_clock or self.low_clock
        return self

    def copy(self) -> "Stretch":
        return Stretch(self.start_ns, self.end_ns).extend(self)

    def _throttling(self, cause: str) -> Throttling:
        own, low = self.throttled[cause], self.low_clock if self.low_clock and self.low_clock.cause == cause else None
        core_mhz, power_w, limit_w = (_rounded(own.mean(name)) for name in ("core_mhz", "power_w", "power_limit_w"))
        usual_mhz, doubtful = (low.usual_mhz, low.doubtful_clock) if low else (None, False)
        seconds = sum(ms for key, ms in self.found_ms.items() if key[0] == cause) / 1e3
        return Throttling(round(seconds, 1), core_mhz, power_w, limit_w, usual_mhz, doubtful)

    def episode(
        self, device: str, state: Literal["open", "closed"], card: Card, ratings: Ratings, faults: frozenset[str]
    ) -> Episode:
        """`faults` are the causes that made it abnormal, and come first."""
        seen, ranked = self.seen, sorted(self.found_ms, key=lambda x: (x[0] not in faults, -self.found_ms[x]))
        causes = tuple(dict.fromkeys(str(cause) for cause, _ in ranked))
        shares = seen.limiter_shares
        return Episode(
            device,
            state,
            self.start_ns,
            self.end_ns,
            limiter=ranked[0][1] if faults else normal_limiter(seen, ratings),
            abnormal=bool(faults),
            core_mhz=_rounded(seen.mean("core_mhz")),
            chip_mhz=_rounded(seen.mean("chip_mhz")),
            power_w=_rounded(seen.mean("power_w")),
            power_limit_w=_rounded(seen.mean("power_limit_w")),
            busy_share=_rounded(seen.mean("busy_share"), 3),
            temp_c=seen.most("temp_c"),
            energy_j=_rounded(seen.energy_j),
            limiter_shares=shares and {name: round(share, 3) for name, share in shares.items()},
            causes=causes,
            throttling=self._throttling(causes[0]) if causes else None,
            cost_s=Seconds(0.0, round(self.most_lost_s, 1)) if causes else None,
            processes=tuple(self.processes)[:_MOST_PROCESSES],
            card=card,
        )
