"""When scheduled experiments are due."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from gemmscope.service.config import DAYS, Schedule

# A turn that was missed by more than this is skipped, or a nightly run would land in somebody's working day.
_GRACE_S = 3600


class Due(NamedTuple):
    key: str  # identifies one turn of one schedule, so that it is queued only once
    experiment: str
    device: str | None


def last_turn_s(schedule: Schedule, now_s: float) -> float | None:
    """Return when the schedule was last due, or None if that is too long ago."""
    if schedule.every:
        turn_s = now_s // schedule.every * schedule.every
    else:
        hour, minute = schedule.at or (0, 0)
        # With fold=0, a time that occurs twice when the clocks go back is due only once.
        moment = datetime.fromtimestamp(now_s).replace(hour=hour, minute=minute, second=0, microsecond=0, fold=0)
        if moment.timestamp() > now_s:
            moment -= timedelta(days=1)
        if DAYS[moment.weekday()] not in (schedule.days or DAYS):
            return None
        turn_s = moment.timestamp()
    return turn_s if now_s - turn_s <= _GRACE_S else None


def due(schedules: Sequence[Schedule], gpus: Sequence[str], now_s: float) -> Iterator[Due]:
    for schedule in schedules:
        if (turn_s := last_turn_s(schedule, now_s)) is not None:
            devices: Sequence[str | None] = (gpus or [None]) if schedule.device == "all" else [schedule.device]
            for device in devices:
                yield Due(f"schedule/{schedule.experiment}/{device}/{turn_s:.0f}", schedule.experiment, device)
