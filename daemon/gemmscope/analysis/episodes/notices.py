"""Which abnormal episodes are announced. Short jobs on one hot card make many, so only some of those are."""

from collections import Counter
from dataclasses import dataclass, field

from gemmscope.model.episode import Episode

HOLD_OFF_NS = 600 * 10**9  # between two announcements of one cause on one GPU


@dataclass
class _Known:
    counted: set[str] = field(default_factory=set)
    told: set[str] = field(default_factory=set)


class Notices:
    def __init__(self) -> None:
        self.raised: Counter[tuple[str, str]] = Counter()  # by device and cause, announced or not
        self._open: dict[tuple[str, int], _Known] = {}
        self._told_ns: dict[tuple[str, str], int] = {}

    def is_news(self, episode: Episode) -> bool:
        """Return whether to announce this state of an episode: once for each cause, and again when it closes."""
        if not episode.abnormal:
            return False
        name = episode.device, episode.start_ns
        if episode.state == "closed":
            known = self._open.pop(name, None)
            return known is None or bool(known.told)  # one from before a crash may have been announced
        known, news = self._open.setdefault(name, _Known()), False
        for cause in episode.faults:
            key = episode.device, cause
            self.raised[key] += cause not in known.counted
            known.counted.add(cause)
            held_off = key in self._told_ns and 0 <= episode.end_ns - self._told_ns[key] < HOLD_OFF_NS
            if cause not in known.told and not held_off:
                known.told.add(cause)
                self._told_ns[key], news = episode.end_ns, True
        return news
