"""What was abnormal in about a second of somebody else's work, and the most time that it can have cost."""

import math
from enum import StrEnum
from typing import NamedTuple

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute import card_rules
from gemmscope.analysis.cards import Ratings
from gemmscope.analysis.measure.workload import SampleSums
from gemmscope.model.summary import Cause


class Unjudged(StrEnum):
    NO_CLOCK = "no_clock"
    NO_TOP = "no_top"
    NO_POWER = "no_power"
    NEAR_CAP = "near_cap"
    PARTLY_BUSY = "partly_busy"


class Finding(NamedTuple):
    cause: Cause
    limiter: str | None
    most_lost: float  # of the time. The least is none, since work that waits for memory or the host loses nothing
    share: float = 1.0  # of the time, in which it held
    usual_mhz: float | None = None
    doubtful_clock: bool = False


def load_of(seen: SampleSums, card: Ratings) -> float | None:
    power_w, limit_w = seen.mean("power_w"), seen.mean("power_limit_w") or card.default_power_limit_w
    return power_w / limit_w if power_w and limit_w else None


def is_working(seen: SampleSums, card: Ratings, has_processes: bool) -> bool:
    if (busy_share := seen.mean("busy_share")) is not None:
        return busy_share >= thresholds.AT_WORK
    return has_processes if (load := load_of(seen, card)) is None else load >= thresholds.OVER_IDLE_LOAD


def runs_freely(seen: SampleSums, load: float | None) -> bool:
    """Return whether a card works all the time, with power to spare. A healthy one is then near its top clock."""
    if not load or load >= thresholds.NEAR_LIMIT or (seen.mean("busy_share") or 1.0) < thresholds.GPU_BUSY:
        return False
    return _most_load(seen, load) < thresholds.CAPPED and not seen.limited["current"]


def _most_load(seen: SampleSums, load: float) -> float:
    return load * (seen.most("power_w") or 1.0) / (seen.mean("power_w") or 1.0)


def _is_capped(seen: SampleSums, load: float | None, flagged: bool, under_top: float | None, on_chip: bool) -> bool:
    """Return whether the power limit held the clock down.

    Short stalls lower the mean power. So with the power flag set, a peak at the limit is enough.
    """
    return card_rules.held_by_limit(_most_load(seen, load) if load and flagged else load, under_top, on_chip)


def findings(seen: SampleSums, card: Ratings, usual_mhz: float | None) -> list[Finding]:
    """Return what was abnormal in these samples. `usual_mhz` is a clock that the card mostly reaches at this power."""
    driver_mhz, chip_mhz, load = seen.mean("core_mhz"), seen.mean("chip_mhz"), load_of(seen, card)
    under_top = card_rules.share_under_top(chip_mhz or driver_mhz, card.max_core_mhz)
    active = {name: share for name, share in (seen.limiter_shares or {}).items() if share >= thresholds.LIMITER_SHARE}
    limiters = card_rules.abnormal_limiters(active, under_top)

    def most_lost() -> float:
        to_limit = card_rules.room_to_limit(
            card, seen.mean("power_w"), seen.mean("power_limit_w"), seen.most("temp_c"), "thermal" in limiters
        )
        return -math.expm1(-min(card_rules.room_to_top(under_top, bool(chip_mhz)), to_limit))

    found = []
    for name, share in limiters.items():
        found.append(Finding(Cause.HEAT if name == "thermal" else Cause.LIMITER, name, most_lost(), share))
    lowered = card_rules.is_lowered(card, seen.most("power_limit_w"))
    if lowered and _is_capped(seen, load, "power" in active, under_top, bool(chip_mhz)):
        found.append(Finding(Cause.POWER_CAP, "power", most_lost()))
    if found:
        return found
    if not (load and runs_freely(seen, load) and (clock_mhz := max(driver_mhz or 0.0, chip_mhz or 0.0))):
        return []
    top_mhz = card.max_core_mhz
    if top_mhz and card_rules.low_with_power_to_spare(clock_mhz / top_mhz, load, _most_load(seen, load)):
        stuck = card_rules.draws_too_much(clock_mhz / top_mhz, load)
        return [Finding(Cause.LOW_CLOCK, None, most_lost(), doubtful_clock=stuck)]
    if usual_mhz and clock_mhz < thresholds.NVIDIA_DOUBTFUL_CLOCK * usual_mhz:
        return [Finding(Cause.LOW_CLOCK, None, most_lost(), usual_mhz=usual_mhz)]
    return []


def why_unjudged(seen: SampleSums, card: Ratings, load: float | None, usual_mhz: float | None) -> Unjudged | None:
    """For a second without findings, return why a low clock could have gone unnoticed, if it could."""
    if not (clock_mhz := seen.mean("core_mhz") or seen.mean("chip_mhz")):
        return Unjudged.NO_CLOCK
    top_mhz = card.max_core_mhz
    if usual_mhz or (top_mhz and clock_mhz >= thresholds.NVIDIA_LOW_CLOCK * top_mhz):
        return None
    if seen.limited["current"]:
        return None
    if load and not card_rules.has_power_to_spare(load, _most_load(seen, load)):
        # Near the default limit, the load explains any clock.
        return Unjudged.NEAR_CAP if card_rules.is_lowered(card, seen.most("power_limit_w")) else None
    if not top_mhz:
        return Unjudged.NO_TOP
    return Unjudged.PARTLY_BUSY if load else Unjudged.NO_POWER


def normal_limiter(seen: SampleSums, card: Ratings) -> str | None:
    """Return what held a healthy card's clock. NVIDIA's power flag alone is set far under the limit too."""
    shares = seen.limiter_shares
    if (load := load_of(seen, card)) and _most_load(seen, load) >= thresholds.NVIDIA_AT_LIMIT:
        flagged = shares is not None and shares.get("power", 0.0) >= thresholds.LIMITER_SHARE
        if flagged or (shares is None and load >= thresholds.CAPPED):
            return "power"
    return "current" if (shares or {}).get("current", 0.0) >= thresholds.LIMITER_SHARE else None
