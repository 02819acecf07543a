"""When an episode was held back: a bounded list of spells, and what of it falls into some time."""

from collections import Counter
from typing import NamedTuple

from gemmscope.model.episode import Episode, Spell

MOST_SPELLS = 64
_FLICKER_NS = 2 * 10**9  # spells with a shorter gap are joined


def _joined(first: Spell, later: Spell) -> Spell:
    return Spell(
        first.cause,
        first.limiter,
        first.start_ns,
        later.end_ns,
        first.gaps_ns + later.gaps_ns + later.start_ns - first.end_ns,
        first.seconds + later.seconds,
        first.most_lost_s + later.most_lost_s,
        max(first.most_lost_share, later.most_lost_share),
    )


def _like_before(spells: list[Spell], place: int) -> int | None:
    kind = spells[place].cause, spells[place].limiter
    return next((at for at in range(place - 1, -1, -1) if (spells[at].cause, spells[at].limiter) == kind), None)


def append(spells: list[Spell], later: Spell) -> None:
    """Add one. Where that makes too many, the two of a kind that lie closest become one."""
    last = spells[-1] if spells else None
    if last and (last.end_ns, last.cause, last.limiter) == (later.start_ns, later.cause, later.limiter):
        spells[-1] = _joined(last, later)  # as in most seconds
        return
    spells.append(later)
    places = range(len(spells)) if len(spells) > MOST_SPELLS else [len(spells) - 1]
    pairs = [(first, at) for at in places if (first := _like_before(spells, at)) is not None]
    if pairs:
        gap_ns, first, at = min((spells[at].start_ns - spells[first].end_ns, first, at) for first, at in pairs)
        if gap_ns <= _FLICKER_NS or len(spells) > MOST_SPELLS:
            spells[first] = _joined(spells[first], spells.pop(at))


class Within(NamedTuple):
    """What an abnormal episode's faults did in the time asked about. Field names are the keys of its JSON."""

    held_back: bool | None  # None where the record cannot tell
    whole: bool = False  # whether all of its spells lie in that time
    cause: str | None = None  # the longest there
    limiter: str | None = None
    others: tuple[str, ...] = ()
    least_s: float = 0.0  # of that cause
    most_s: float = 0.0
    most_lost_s: float = 0.0


def within(episode: Episode, from_ns: int, to_ns: int, blur_ns: int) -> Within:
    """Return the episode's faults between two times. A spell that overlaps by at most `blur_ns` is ignored."""
    most_lost_s = episode.cost_s.high if episode.cost_s else 0.0
    if not (episode.abnormal and episode.throttling):
        return Within(False, whole=True)
    own = [x for x in episode.spells or () if episode.counts(x)]
    first_ns, last_ns = (own[0].start_ns, max(x.end_ns for x in own)) if own else (episode.start_ns, episode.end_ns)
    if from_ns <= first_ns and last_ns <= to_ns:
        seconds, others = episode.throttling.seconds, episode.faults[1:]
        return Within(True, True, episode.causes[0], episode.limiter, others, seconds, seconds, most_lost_s)
    if not own:
        return Within(None)
    least, most, lost_s, worst = Counter[tuple[str, str | None]](), Counter[tuple[str, str | None]](), 0.0, 0.0
    for spell in (x for x in own if x.end_ns > from_ns + blur_ns and x.start_ns < to_ns - blur_ns):
        # Where in a spell its gaps lie is not kept, so they may all be inside that time, or all outside.
        shared_ns = min(spell.end_ns, to_ns) - max(spell.start_ns, from_ns)
        held_ns = max(1, spell.end_ns - spell.start_ns - spell.gaps_ns)
        least_ns, most_ns = max(0, shared_ns - spell.gaps_ns), min(shared_ns, held_ns)
        least[spell.cause, spell.limiter] += round(1e9 * spell.seconds * least_ns / held_ns)
        most[spell.cause, spell.limiter] += round(1e9 * spell.seconds * most_ns / held_ns)
        lost_s += min(spell.most_lost_s, spell.most_lost_share * most_ns / 1e9)
        worst = max(worst, spell.most_lost_share)
    if not most:
        return Within(False)
    kind, *rest = sorted(most, key=lambda x: (-least[x], -most[x]))
    others = tuple(dict.fromkeys(x[0] for x in rest if least[x] and x[0] != kind[0]))
    lost_s = min(lost_s, most_lost_s, worst * (to_ns - from_ns) / 1e9)  # two causes at once cost that time only once
    least_s, most_s = (round(x[kind] / 1e9, 1) for x in (least, most))
    return Within(least[kind] > 0 or None, False, *kind, others, least_s, most_s, round(lost_s, 1))
