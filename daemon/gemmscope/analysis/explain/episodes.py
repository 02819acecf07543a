"""The sentences on an episode. They name no user, since they are sent off the machine."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs, to_builtins

from gemmscope.analysis.attribute.background import Unjudged
from gemmscope.analysis.attribute.card_rules import is_lowered
from gemmscope.analysis.cards import Ratings
from gemmscope.analysis.episodes.spells import Within
from gemmscope.analysis.explain.card_faults import LIMITERS, default_limit, remedy
from gemmscope.model.episode import Episode
from gemmscope.model.summary import Cause

_SHORT = {
    Cause.HEAT: "heat",
    Cause.LIMITER: "a hardware slowdown or a clock setting",
    Cause.POWER_CAP: "a lowered power limit",
    Cause.LOW_CLOCK: "a low clock",
}
_UNJUDGED: dict[str, str] = {
    Unjudged.NO_CLOCK: "it was not read",
    Unjudged.NO_TOP: "this card's top clock is unknown",
    Unjudged.NO_POWER: "it was low, and the power or its limit is unknown",
    Unjudged.NEAR_CAP: "power was near a lowered limit, which may have held it down",
    Unjudged.PARTLY_BUSY: "it was low on a partly busy GPU, which light work explains as well as a fault does",
}
_DOUBTFUL = "No card draws that much at such a clock, so the reading may be wrong."
_RAMP_S, _MINOR_SHARE = 3.0, 0.1  # any work begins and ends with a low clock


def span(seconds: float) -> str:
    if seconds < 180:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} h"


def _ratings(episode: Episode) -> Ratings:
    card = episode.card
    return Ratings(card.default_power_limit_w, card.max_core_mhz, limit_by_name=card.limit_by_name, vendor=card.vendor)


def named(cause: str, limiter: str | None = None) -> str:
    return LIMITERS.get(limiter or "") or next((words for known, words in _SHORT.items() if known == cause), cause)


def _own_name(episode: Episode, cause: str) -> str:
    limiters = {x.limiter for x in episode.spells or () if x.cause == cause}
    return named(cause, limiters.pop() if len(limiters) == 1 else None)


def _qualified(episode: Episode, cause: str) -> str:
    if cause in episode.faults or episode.spells is None:
        return _own_name(episode, cause)
    return f"{_own_name(episode, cause)} ({'expected' if cause in episode.expected else 'brief'})"


def _has_lowered_limit(episode: Episode) -> bool:
    return Cause.POWER_CAP in episode.causes or is_lowered(_ratings(episode), episode.power_limit_w)


def unjudged_clock(episode: Episode) -> str | None:
    """Return a sentence if the clock could not be judged for a fair part of the work."""
    seconds = sum(episode.unjudged_s.values())
    if not seconds or seconds < min(max(_RAMP_S, _MINOR_SHARE * episode.seconds), episode.seconds / 2):
        return None
    why = max(episode.unjudged_s, key=episode.unjudged_s.__getitem__)
    return f"The clock was not judged for {span(seconds)} of {span(episode.seconds)}: {_UNJUDGED.get(why, why)}."


def held_by(episode: Episode) -> str:
    """Return a few words for a table."""
    if episode.abnormal:
        return named(episode.causes[0], episode.limiter)
    if episode.causes:
        return _qualified(episode, episode.causes[0])
    if episode.limiter == "power" and _has_lowered_limit(episode):
        return "a lowered limit"
    if episode.limiter:
        return f"{episode.limiter} (normal)"
    return "unknown" if episode.limiter_shares is None or unjudged_clock(episode) else "nothing"


def _fault(episode: Episode) -> str:
    held, cause = episode.throttling, episode.causes[0]
    assert held
    during = f"for {span(held.seconds)} of {span(episode.seconds)}"
    clock = f"a reported {held.core_mhz:.0f} MHz" if held.core_mhz else "an unknown clock"
    if cause == Cause.POWER_CAP:
        watts = [*dict.fromkeys(f"{x:.0f}" for x in held.power_limits_w or [held.power_limit_w])]
        limits = f"{'Power limits' if watts[1:] else 'A power limit'} of {' to '.join(watts)} W"
        return f"{limits}, under {default_limit(_ratings(episode))}, held the GPU at {clock} {during}"
    if cause == Cause.LOW_CLOCK:
        top_mhz = episode.card.max_core_mhz
        other = f"a usual {held.usual_mhz:.0f} MHz at that power" if held.usual_mhz else f"a top of {top_mhz:.0f} MHz"
        return f"The busy GPU ran at {clock} {during}, against {other}, though it drew only {held.power_w:.0f} W"
    hottest = f", at up to {episode.temp_c:.0f} °C" if cause == Cause.HEAT and episode.temp_c else ""
    return f"{held_by(episode).capitalize()} held the GPU at {clock} {during}{hottest}"


def _excused(episode: Episode, cause: str) -> str:
    seconds = span(max(1, sum(x.seconds for x in episode.spells or () if x.cause == cause)))
    if cause in episode.expected:
        return f"It showed {_own_name(episode, cause)} for {seconds}, which is expected here."
    if episode.spells is None:
        return f"It showed {named(cause)}, which did not count."
    return f"It showed {_own_name(episode, cause)} for {seconds} in all, each time too briefly to count."


def _normal(episode: Episode) -> str:
    clock, lowered = (
        f" at a reported {episode.core_mhz:.0f} MHz" if episode.core_mhz else "",
        _has_lowered_limit(episode),
    )
    at_limit, unjudged = episode.limiter == "power", unjudged_clock(episode)
    if at_limit and not lowered:
        usual = "as a busy card does" if episode.card.default_power_limit_w else "whose default is unknown"
        said = [f"The GPU ran{clock}, and reached its power limit, {usual}."]
    else:
        said = [f"The GPU ran{clock}" + (f", and drew {episode.power_w:.0f} W." if episode.power_w else ".")]
    if lowered and Cause.POWER_CAP not in episode.causes:
        limit = "It reached its power limit, which" if at_limit else "Its power limit"
        said.append(f"{limit} was under {default_limit(_ratings(episode))}.")
    said += [_excused(episode, cause) for cause in episode.causes]
    said += [unjudged] if unjudged else []
    said += ["No limiter was read, so heat is not excluded."] * (episode.limiter_shares is None)
    clean = not (episode.causes or unjudged or (at_limit and lowered))
    return " ".join(["Nothing was abnormal."] * clean + said)


def _cost(most_lost_s: float) -> str:
    return f"That cost between 0 and {span(max(1, most_lost_s))}."


def _is_doubtful(episode: Episode, cause: str) -> bool:
    return bool(cause == Cause.LOW_CLOCK and episode.throttling and episode.throttling.doubtful_clock)


def _also(episode: Episode, causes: Sequence[str]) -> str:
    return f" It also showed {' and '.join(_qualified(episode, x) for x in causes)}." if causes else ""


def finding(episode: Episode) -> str:
    if not (episode.abnormal and episode.throttling and episode.cost_s):
        return _normal(episode)
    cost = _DOUBTFUL if episode.throttling.doubtful_clock else _cost(episode.cost_s.high)
    return f"{_fault(episode)}.{_also(episode, episode.causes[1:])} {cost}"


def finding_within(episode: Episode, part: Within) -> str:
    """Return the finding for the time that was asked about."""
    if part.whole:
        return finding(episode)
    if part.held_back is False:
        return f"The GPU was not held back in that time. At another time in this episode it was, by {held_by(episode)}."
    if not (part.held_back and part.cause):
        unknown = "The record is too coarse to tell whether the GPU was held back in that time."
        return f"{unknown} Over the whole episode: {finding(episode)}"
    during = " to ".join(dict.fromkeys(span(max(1, x)) for x in (part.least_s, part.most_s)))
    cost = _DOUBTFUL if _is_doubtful(episode, part.cause) else _cost(part.most_lost_s)
    held = f"In that time, {named(part.cause, part.limiter)} held the GPU back for {during}."
    return f"{held}{_also(episode, part.others)} {cost} Over the whole episode: {_fault(episode)}."


def _step(episode: Episode, cause: str, limiter: str | None) -> str:
    if _is_doubtful(episode, cause):
        return "Run `gemmscope doctor`, which checks the clock's source."
    unread = ["the cooling"] if episode.limiter_shares is None else []
    text = remedy(cause, _ratings(episode), [limiter or ""], unread)
    return f"{text[0].upper()}{text[1:]}."


def next_step(episode: Episode, part: Within | None = None) -> str | None:
    """Return a step for each fault; with `part`, for those of that time."""
    if not (episode.abnormal and episode.throttling) or (part and part.held_back is False):
        return None
    first, others = (episode.causes[0], episode.limiter), episode.faults[1:]
    if part and part.held_back and part.cause:
        first, others = (part.cause, part.limiter), part.others
    kinds = [first, *((x.cause, x.limiter) for x in episode.spells or () if x.cause in others and episode.counts(x))]
    return " ".join(dict.fromkeys(_step(episode, *kind) for kind in kinds))


def as_json(episode: Episode, with_users: bool = True) -> dict[str, Any]:
    processes = tuple(x if with_users else structs.replace(x, user=None) for x in episode.processes)
    fields: dict[str, Any] = to_builtins(structs.replace(episode, processes=processes))
    return fields | {"finding": finding(episode), "next_step": next_step(episode)}
