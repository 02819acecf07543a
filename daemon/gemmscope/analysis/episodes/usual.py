"""The clocks at which one card has worked while nothing was abnormal, by its draw."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate

_BANDS = 10  # of the power limit
_STEP_MHZ = 15
_LEAST_S, _MOST_S = 600.0, 30 * 86400.0  # of work in one band
_QUANTILE = 0.1

Row = tuple[int, int, float]  # band, clock in MHz, seconds


class UsualClocks:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._seconds: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for band, clock_mhz, seconds in rows:
            self._seconds[band][clock_mhz] = round(seconds)

    def rows(self) -> list[Row]:
        return [(band, *entry) for band, own in self._seconds.items() for entry in own.items()]

    def add(self, load: float, clock_mhz: float, seconds: float) -> None:
        own = self._seconds[int(_BANDS * load)]
        own[_STEP_MHZ * round(clock_mhz / _STEP_MHZ)] += max(1, round(seconds))
        if own.total() > _MOST_S:  # so that the past fades
            own -= Counter({clock: (count + 1) // 2 for clock, count in own.items()})

    def mhz(self, load: float) -> float | None:
        """Return the clock that it has reached nine tenths of the time at such a draw, once that is known."""
        own = self._seconds.get(int(_BANDS * load))
        if not own or (total_s := own.total()) < _LEAST_S:
            return None
        clocks = sorted(own)
        so_far_s = accumulate(own[x] for x in clocks)
        return next(x for x, seconds in zip(clocks, so_far_s, strict=True) if seconds >= _QUANTILE * total_s)
