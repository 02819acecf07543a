"""Times as people type them. They are local, unless they name a zone."""

import contextlib
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gemmscope.experiment.spec import values
from gemmscope.model.errors import InputError

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_UNITS_S = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600, "days": 86400}
_UNITS_S |= {"weeks": 7 * 86400}
_CLOCK = re.compile(r"(?:at )?(\d{1,2})(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?")
_NAMED_TIMES = {"noon": "12:00", "midnight": "0:00"}
_BARE_NUMBER = re.compile(r"[\d.,]+(?: ago)?")
_MINUTE_S, _DAY_S = 60.0, 86400.0
LATEST_NS = 2**63 - 1


class Moment(NamedTuple):
    at_s: float
    lasts_s: float  # the span that the text covers: a minute for 14:02, and a day for a date

    @property
    def span_ns(self) -> tuple[int, int]:
        start_ns, end_ns = (min(max(0, round(x * 1e9)), LATEST_NS) for x in (self.at_s, self.at_s + self.lasts_s))
        return start_ns, end_ns


def _ago_s(text: str) -> float:
    if not (parts := re.findall(r"([\d.,]+) ?([a-z]+) ?", text)) or re.sub(r"[\d.,]+ ?[a-z]+ ?", "", text):
        return values.seconds(text)
    total_s = 0.0
    for number, unit in parts:
        factors = {factor for name, factor in _UNITS_S.items() if name.startswith(unit)}
        total_s += values.seconds(number) * factors.pop() if factors else values.seconds(number + unit)
    return total_s


def _day(word: str, now: datetime) -> tuple[datetime, int]:
    """Return the named day's midnight, and how many days to go back if the time on that day is in the future."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if word in _DAYS_AGO:
        return midnight - timedelta(_DAYS_AGO[word]), 0
    if len(word) >= 3 and (named := [place for place, name in enumerate(_WEEKDAYS) if name.startswith(word)]):
        return midnight - timedelta((now.weekday() - named[0]) % 7), 7
    return (datetime.strptime(word, "%Y-%m-%d").replace(tzinfo=now.tzinfo), 0) if word else (midnight, 1)


def _on_the_clock(text: str, now: datetime) -> Moment:
    words = [_NAMED_TIMES.get(x, x) for x in text.split()]
    if words[1:] and "utc" in words:
        words.remove("utc")
        now = now.astimezone(UTC)
    if _CLOCK.fullmatch(" ".join(words[:-1]).rstrip(",")) and words[-1] not in ("am", "pm"):  # the day comes last
        words.insert(0, words.pop())
    text = " ".join(words).rstrip(",")
    word, _, rest = ("", "", text) if _CLOCK.fullmatch(text) else text.partition(" ")
    day, back_days = _day(word.rstrip(","), now)
    if not rest:
        return Moment(day.timestamp(), _DAY_S)
    if not (clock := _CLOCK.fullmatch(rest)) or not (clock[2] or clock[4]):
        raise ValueError
    hour, minute, second = (int(x or 0) for x in clock.groups()[:3])
    if clock[4] and not 1 <= hour <= 12:
        raise ValueError
    moment = day.replace(hour=hour % 12 + 12 * (clock[4] == "pm") if clock[4] else hour, minute=minute, second=second)
    return Moment((moment - timedelta(back_days * (moment > now))).timestamp(), 1.0 if clock[3] else _MINUTE_S)


def parse(typed: str, flag: str, now: datetime | None = None, bare_seconds: bool = False) -> Moment:
    """Parse a time. A time of day or a weekday means the latest one. With `bare_seconds`, 90 means 90 s ago."""
    text, now = " ".join(typed.lower().split()), now or datetime.now()
    if text == "now":
        return Moment(now.timestamp(), 1.0)
    readers: tuple[Callable[[], Moment], ...] = (
        lambda: _on_the_clock(text or "?", now),
        lambda: Moment(datetime.fromisoformat(typed.strip()).timestamp(), 1.0 if text.count(":") > 1 else _MINUTE_S),
        lambda: Moment(now.timestamp() - _ago_s(text.removesuffix(" ago")), _MINUTE_S),
    )
    bare = not bare_seconds and _BARE_NUMBER.fullmatch(text)
    for read in readers[:-1] if bare else readers:
        with contextlib.suppress(ValueError, OverflowError, OSError):
            return read()
    if bare:
        raise InputError(f"{flag}: {typed!r:.60} could mean several times; write 14:02 or 9am, or a time ago as 90s")
    raise InputError(f"{flag}: {typed!r:.60} is not a time like 14:02, 2pm, yesterday 14:02, 2h or 2030-01-31T12:00")


def between(since: str | None, until: str | None, bare_seconds: bool = True) -> tuple[int, int]:
    """Return the span in nanoseconds. `telemetry` has always accepted bare seconds, so scripts may give those."""
    from_ns = parse(since, "--since", None, bare_seconds).span_ns[0] if since else 0
    to_ns = parse(until, "--until", None, bare_seconds).span_ns[0] if until else LATEST_NS
    if from_ns >= to_ns:
        raise InputError("--since: must lie before --until")
    return from_ns, to_ns
