"""The sentences on an episode. They name no user, since they leave the machine."""

from typing import Any

from msgspec import structs, to_builtins

from gemmscope.analysis.cards import Ratings
from gemmscope.analysis.explain.card_faults import LIMITERS, default_limit, remedy
from gemmscope.model.episode import Episode
from gemmscope.model.summary import Cause

_SHORT = {
    Cause.HEAT: "heat",
    Cause.LIMITER: "a hardware slowdown or a clock setting",
    Cause.POWER_CAP: "a lowered power limit",
    Cause.LOW_CLOCK: "a low clock",
}


def span(seconds: float) -> str:
    if seconds < 180:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} h"


def _ratings(episode: Episode) -> Ratings:
    card = episode.card
    return Ratings(card.default_power_limit_w, card.max_core_mhz, limit_by_name=card.limit_by_name, vendor=card.vendor)


def _named(cause: str) -> str:
    return next((words for known, words in _SHORT.items() if known == cause), cause)


def held_by(episode: Episode) -> str:
    """Return a few words for a table."""
    if episode.abnormal:
        return LIMITERS.get(episode.limiter or "") or _named(episode.causes[0])
    if episode.limiter:
        return f"{episode.limiter} (normal)" if Cause.POWER_CAP not in episode.causes else "a lowered limit"
    return "unknown" if episode.limiter_shares is None else "nothing"


def _fault(episode: Episode) -> str:
    held, cause = episode.throttling, episode.causes[0]
    assert held
    during = f"for {span(held.seconds)} of {span(episode.seconds)}"
    clock = f"a reported {held.core_mhz:.0f} MHz" if held.core_mhz else "an unknown clock"
    if cause == Cause.POWER_CAP:
        limits = f"{held.power_limit_w:.0f} W, under {default_limit(_ratings(episode))},"
        return f"A power limit of {limits} held the GPU at {clock} {during}"
    if cause == Cause.LOW_CLOCK:
        top_mhz = episode.card.max_core_mhz
        other = f"a usual {held.usual_mhz:.0f} MHz at that draw" if held.usual_mhz else f"a top of {top_mhz:.0f} MHz"
        return f"The busy GPU ran at {clock} {during}, against {other}, though it drew only {held.power_w:.0f} W"
    hottest = f", at up to {episode.temp_c:.0f} °C" if cause == Cause.HEAT and episode.temp_c else ""
    return f"{held_by(episode).capitalize()} held the GPU at {clock} {during}{hottest}"


def _normal(episode: Episode) -> str:
    clock = f" at a reported {episode.core_mhz:.0f} MHz" if episode.core_mhz else ""
    if episode.limiter == "power" and Cause.POWER_CAP not in episode.causes:
        usual = "as a busy card does" if episode.card.default_power_limit_w else "whose default is unknown"
        said = f"The GPU ran{clock}, and reached its power limit, {usual}."
    else:
        said = f"The GPU ran{clock}" + (f", and drew {episode.power_w:.0f} W." if episode.power_w else ".")
    if episode.throttling:
        brief = f"{_named(episode.causes[0])} for {span(episode.throttling.seconds)}"
        return f"{said} It showed {brief}, which was too brief to count, or is expected here."
    blind = " No limiter was read, so heat is not excluded." if episode.limiter_shares is None else ""
    return f"Nothing was abnormal. {said}{blind}"


def finding(episode: Episode) -> str:
    if not (episode.abnormal and episode.throttling and episode.cost_s):
        return _normal(episode)
    others = f" It also showed {' and '.join(map(_named, episode.causes[1:]))}." if episode.causes[1:] else ""
    if episode.throttling.doubtful_clock:
        return f"{_fault(episode)}.{others} No card draws that much at such a clock, so the reading may be wrong."
    return f"{_fault(episode)}.{others} That cost between nothing and {span(max(1, episode.cost_s.high))}."


def next_step(episode: Episode) -> str | None:
    if not (episode.abnormal and episode.throttling):
        return None
    if episode.throttling.doubtful_clock:
        return "Run `gemmscope doctor`, which checks the clock's source."
    unread = ["the cooling"] if episode.limiter_shares is None else []
    text = remedy(episode.causes[0], _ratings(episode), [episode.limiter or ""], unread)
    return f"{text[0].upper()}{text[1:]}."


def as_json(episode: Episode, with_users: bool = True) -> dict[str, Any]:
    processes = tuple(x if with_users else structs.replace(x, user=None) for x in episode.processes)
    fields: dict[str, Any] = to_builtins(structs.replace(episode, processes=processes))
    return fields | {"finding": finding(episode), "next_step": next_step(episode)}
