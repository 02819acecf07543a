"""A column of dates and times, in the spellings of tools and spreadsheets, as Unix nanoseconds.

This is not dateutil, which loses nanoseconds and reads UTC+2 as two hours behind UTC.
"""

import calendar
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from gemmscope.formats import numbers
from gemmscope.model.errors import InputError

SECOND_NS = 10**9
_DAY_NS = 86400 * SECOND_NS
_NEIGHBOUR_NS = 20 * 60 * SECOND_NS  # well under the smallest daylight saving shift
_UNIX_S = (10**9, 4 * 10**9)  # 2001 to 2096, a range that tells seconds from ms, µs and ns
_SPREADSHEET_DAYS = (36526, 73051)  # 2000 to 2100
_SPREADSHEET_ORIGIN = datetime(1899, 12, 30)
_OFFSET = r"(?:utc|gmt)?\s*([+-])(\d{1,2})(?::?(\d\d))?"
_CLOCK = re.compile(
    rf"(?<![\d:])t?(\d{{1,2}}):(\d\d):(\d\d)(?:[.,](\d+))?\s*(?:([ap])\.?m\b\.?)?\s*({_OFFSET}|(?:z|utc|gmt)\b)?"
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = re.compile(rf"\b({'|'.join(_MONTHS)})[a-z]*")
_EXAMPLE = "such as 2026-12-25 10:37:25.9"

Fault = Callable[[int, str], InputError]  # makes an error from a cell's index in the column, and the cause


def zone_named(name: str | None) -> tzinfo | None:
    """Return the zone of that name, or None for this machine's."""
    if name is None or (text := name.strip().lower()) == "local":
        return None
    try:
        return _fixed_zone(text) or ZoneInfo(name.strip())
    except (ValueError, KeyError, OSError):
        raise InputError(
            f"--timezone: {name!r} is not UTC, local, an offset such as +02:00 or a known name such as Europe/Berlin"
        ) from None


def _fixed_zone(text: str) -> tzinfo | None:
    if offset := re.fullmatch(_OFFSET, text):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    return UTC if text in ("z", "utc", "gmt") else None


def offset_s(t_ns: int, zone: tzinfo | None) -> int:
    offset = datetime.fromtimestamp(t_ns // SECOND_NS, UTC).astimezone(zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def offset_text(seconds: int) -> str:
    return f"{'-' if seconds < 0 else '+'}{abs(seconds) // 3600:02}:{abs(seconds) // 60 % 60:02}"


def zone_note(whose: str, t_ns: int, zone: tzinfo | None) -> str:
    offset = f"UTC{offset_text(offset_s(t_ns, zone))}"
    where = f"{zone} ({offset})" if isinstance(zone, ZoneInfo) else zone or f"this machine's zone ({offset})"
    return f"The {whose}'s times name no zone, so they were read in {where}."


@dataclass(frozen=True)
class _Stamp:
    days: tuple[date, ...]  # two where day and month could be either way round, none for a time of day
    clock: time
    nanoseconds: int = 0


def _days(text: str) -> tuple[date, ...]:
    parts = re.findall(r"\d+", text)
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if (month := _MONTH.search(text)) and len(parts) == 2:
        day, year = parts[::-1] if len(parts[0]) == 4 else parts
        orders = [(year, str(_MONTHS.index(month[1]) + 1), day)]
    elif len(parts) != 3:
        orders = []
    elif len(parts[0]) == 4:
        orders = [(parts[0], parts[1], parts[2])]
    else:  # with dots, the day always comes first
        orders = [(parts[2], parts[1], parts[0]), *([] if "." in text else [(parts[2], parts[0], parts[1])])]
    dates = [(int(y if len(y) == 4 else f"20{y}"), int(m), int(d)) for y, m, d in orders if len(y) in (2, 4)]
    return tuple(
        date(y, m, d)
        for y, m, d in dates
        if 1971 <= y < 2200 and 1 <= m <= 12 and 0 < d <= calendar.monthrange(y, m)[1]
    )


def _from_number(value: Decimal, text: str) -> _Stamp:
    for per_second in (1, 10**3, 10**6, 10**9):
        if _UNIX_S[0] <= value / per_second < _UNIX_S[1]:
            padded = per_second == SECOND_NS and value % (10**4 * SECOND_NS) == 0  # rounded, then written in full
            if padded or Decimal(10) ** int(value.as_tuple().exponent) > per_second:
                raise ValueError(f"{text!r} has been rounded, as spreadsheets do; import this column as text")
            seconds, rest_ns = divmod(int(value * (SECOND_NS // per_second)), SECOND_NS)
            moment = datetime.fromtimestamp(seconds, UTC)
            return _Stamp((moment.date(),), moment.timetz(), rest_ns)
    if _SPREADSHEET_DAYS[0] <= value < _SPREADSHEET_DAYS[1] and int(value.as_tuple().exponent) <= -5:
        moment = _SPREADSHEET_ORIGIN + timedelta(milliseconds=round(value * 86_400_000))
        return _Stamp((moment.date(),), moment.time().replace(microsecond=0), moment.microsecond * 1000)
    raise ValueError(f"{text!r} is neither Unix time nor a date and time, {_EXAMPLE}")


def _stamp(text: str) -> _Stamp:
    lowered = text.lower().replace("_", " ")
    if not (match := _CLOCK.search(lowered)):
        if re.search(r"\d:\d|\d[/-]\d", text):
            raise ValueError(f"{text!r} lacks hours or seconds, which spreadsheets drop; use the original file")
        return _from_number(numbers.parse_decimal(text, lambda: "."), text)
    rest = f"{lowered[: match.start()]} {lowered[match.end() :]}"
    days, hour = _days(rest), int(match[1])
    if match[5]:
        hour = hour % 12 + (12 if match[5] == "p" else 0)
    if (re.search(r"\d", rest) and not days) or hour > 23 or max(match[2], match[3]) > "59":
        raise ValueError(f"{text!r} is not a date and time, {_EXAMPLE}")
    clock = time(hour, int(match[2]), int(match[3]), tzinfo=_fixed_zone(match[6] or ""))
    return _Stamp(days, clock, int((match[4] or "").ljust(9, "0")[:9]))


def is_timestamp(text: str) -> bool:
    try:
        return bool(_stamp(text))
    except ValueError:
        return False


@dataclass(frozen=True)
class Times:
    ns: list[int]
    wall_clock: bool  # whether the times had no zone, so that the given one was applied
    dated: bool


def _day_order(stamps: Sequence[_Stamp], texts: Sequence[str], fault: Fault) -> int:
    """Return 0 for day first or 1 for month first: the order in which the column clearly spans less time."""
    unclear = [at for at, stamp in enumerate(stamps) if len(set(stamp.days)) == 2]
    if not unclear:
        return 0
    ordered = [[stamp.days[order % len(stamp.days)] for stamp in stamps if stamp.days] for order in (0, 1)]
    spans = [(max(days) - min(days)).days for days in ordered]
    if min(spans) < 14 <= max(spans):
        return spans.index(min(spans))
    one, other = (f"{day.day} {day:%B}" for day in stamps[unclear[0]].days)
    raise fault(unclear[0], f"{texts[unclear[0]]!r} could be {one} or {other}; write the year first, {_EXAMPLE}")


def _instants_ns(day: date, stamp: _Stamp, zone: tzinfo | None) -> list[int]:
    """Return one instant; two in the hour that repeats when the clocks go back, and none in a skipped hour."""
    moment = datetime.combine(day, stamp.clock, stamp.clock.tzinfo or zone)
    first, second = (int(moment.replace(fold=fold).timestamp()) * SECOND_NS + stamp.nanoseconds for fold in (0, 1))
    return [] if second < first else sorted({first, second})


def _unfold(instants: list[list[int]]) -> None:
    """Resolve times in the hour that repeats. Rows are in order, so use the backward step or an adjacent row."""
    for at in range(1, len(instants)):
        before, after = instants[at - 1 : at + 1]
        if len(before) == len(after) == 2 and abs(after[1] - before[0]) < _NEIGHBOUR_NS:
            instants[at - 1 : at + 1] = [before[0]], [after[1]]
    for rows in (instants, instants[::-1]):
        for before, after in itertools.pairwise(rows):
            if len(before) == 1 and len(after) == 2:
                after[:] = [t_ns for t_ns in after if abs(t_ns - before[0]) < _NEIGHBOUR_NS] or after


def read(texts: Sequence[str], zone: tzinfo | None, fault: Fault, near_ns: int | None = None) -> Times:
    """Read a column. A time without a date gets the day nearest to the previous row, or at first to `near_ns`."""
    stamps = []
    for at, text in enumerate(texts):
        try:
            stamps.append(_stamp(text))
        except ValueError as error:
            raise fault(at, str(error)) from None
    order, dated = _day_order(stamps, texts, fault), bool(stamps and stamps[0].days)
    if not dated and near_ns is None:
        zone, near_ns = UTC, 10 * _DAY_NS  # only the differences mean anything
    instants: list[list[int]] = []
    for at, stamp in enumerate(stamps):
        if stamp.days:
            options = _instants_ns(stamp.days[order % len(stamp.days)], stamp, zone)
        else:
            options = _nearest(stamp, zone, instants[-1][0] if instants else near_ns or 0)
        if not options:
            raise fault(at, f"{texts[at]!r} was skipped when the clocks went forward; is --timezone right?")
        instants.append(options)
    _unfold(instants)
    for at, options in enumerate(instants):
        if len(options) == 2:
            offsets = " or ".join(f"--timezone={offset_text(offset_s(t_ns, zone))}" for t_ns in options)
            raise fault(at, f"{texts[at]!r} came twice, because the clocks went back; give {offsets}")
    return Times([options[0] for options in instants], any(not stamp.clock.tzinfo for stamp in stamps), dated)


def _nearest(stamp: _Stamp, zone: tzinfo | None, near_ns: int) -> list[int]:
    day = datetime.fromtimestamp(near_ns // SECOND_NS, stamp.clock.tzinfo or zone).date()
    options = (_instants_ns(day + timedelta(step), stamp, zone) for step in (-1, 0, 1))
    return min(options, key=lambda instants: abs(instants[0] - near_ns) if instants else _DAY_NS // 2)
