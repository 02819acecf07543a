"""The sums from which an episode is made."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from gemmscope.analysis.attribute.background import Finding, normal_limiter
from gemmscope.analysis.cards import Ratings
from gemmscope.analysis.episodes import spells
from gemmscope.analysis.measure.workload import SampleSums
from gemmscope.model.episode import CardRatings, Episode, Process, Seconds, Spell, Throttling, is_excused

_MOST_PROCESSES = 32

Kind = tuple[str, str | None]  # a cause and its limiter


def _rounded(value: float | None, digits: int = 1) -> float | None:
    return None if value is None else round(value, digits)


def _tidy(spell: Spell) -> Spell:
    amounts = {name: round(getattr(spell, name), 3) for name in ("seconds", "most_lost_s", "most_lost_share")}
    return structs.replace(spell, **amounts)


@dataclass
class WorkStretch:
    start_ns: int
    end_ns: int
    seen: SampleSums = field(default_factory=SampleSums)
    processes: dict[Process, None] = field(default_factory=dict)
    spells: list[Spell] = field(default_factory=list)
    throttled: dict[Kind, SampleSums] = field(default_factory=dict)
    unjudged_s: dict[str, float] = field(default_factory=dict)  # by the reason
    most_lost_s: float = 0.0
    low_clock: Finding | None = None  # the latest such finding

    def note(self, findings: Sequence[Finding]) -> None:
        """Say that all of it was so."""
        seen_s, span = self.seen.seen_s, (self.start_ns, self.end_ns, 0)
        for x in findings:
            self.throttled[x.cause, x.limiter], self.most_lost_s = self.seen, x.most_lost * seen_s
            amounts = x.share * seen_s, self.most_lost_s, x.most_lost
            self.spells.append(Spell(str(x.cause), x.limiter, *span, *amounts))
            self.low_clock = None if x.limiter else x

    def extend(self, later: "WorkStretch") -> "WorkStretch":
        self.end_ns = later.end_ns
        self.seen.add(later.seen)
        if len(self.processes) < _MOST_PROCESSES:
            self.processes |= later.processes
        for why, seconds in later.unjudged_s.items():
            self.unjudged_s[why] = self.unjudged_s.get(why, 0.0) + seconds
        if later.throttled:
            for kind, tally in later.throttled.items():
                if kind not in self.throttled:
                    self.throttled[kind] = SampleSums()
                self.throttled[kind].add(tally)
            for spell in later.spells:
                spells.append(self.spells, spell)
            self.most_lost_s += later.most_lost_s
            self.low_clock = later.low_clock or self.low_clock
        return self

    def copy(self) -> "WorkStretch":
        return WorkStretch(self.start_ns, self.end_ns).extend(self)

    def _throttling(self, kind: Kind, seconds: float) -> Throttling:
        own, low = self.throttled[kind], self.low_clock if self.low_clock and self.low_clock.cause == kind[0] else None
        core_mhz, power_w, limit_w = (_rounded(own.mean(name)) for name in ("core_mhz", "power_w", "power_limit_w"))
        usual_mhz, doubtful = (low.usual_mhz, low.doubtful_clock) if low else (None, False)
        limits_w = (limits.low, limits.high) if (limits := own.ranges.get("power_limit_w")) else None
        return Throttling(round(seconds, 1), core_mhz, power_w, limit_w, usual_mhz, doubtful, limits_w)

    def episode(
        self,
        device: str,
        state: Literal["open", "closed"],
        card: CardRatings,
        ratings: Ratings,
        faults: Collection[Kind],
        expected: Collection[str],
    ) -> Episode:
        """`faults` made it abnormal, and come first."""
        found_s = {kind: sum(x.seconds for x in self.spells if (x.cause, x.limiter) == kind) for kind in self.throttled}
        seen, ranked = self.seen, sorted(found_s, key=lambda x: (x not in faults, -found_s[x]))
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
            throttling=self._throttling(ranked[0], found_s[ranked[0]]) if causes else None,
            cost_s=Seconds(0.0, round(self.most_lost_s, 1)) if causes else None,
            processes=tuple(self.processes)[:_MOST_PROCESSES],
            card=card,
            faults=tuple(dict.fromkeys(str(kind[0]) for kind in ranked if kind in faults)),
            expected=tuple(dict.fromkeys(str(kind[0]) for kind in ranked if is_excused(*kind, expected))),
            spells=tuple(map(_tidy, self.spells)),
            unjudged_s={str(why): round(seconds, 1) for why, seconds in self.unjudged_s.items()},
        )
