"""Decides where one GPU's episodes begin and end, and when one turns abnormal."""

from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import structs

from gemmscope.analysis.attribute import background
from gemmscope.analysis.cards import Ratings
from gemmscope.analysis.episodes.stretch import Kind, WorkStretch
from gemmscope.analysis.episodes.usual import UsualClocks
from gemmscope.analysis.measure.workload import SampleSums
from gemmscope.model.episode import CardRatings, Episode, Process, is_excused
from gemmscope.model.recording import Sample

_S = 10**9
PAUSE_NS = 10 * _S  # without work or readings; this long ends an episode
REST_NS = 30 * _S  # without work; an abnormal one waits this long, since its cause will be back with the work
LEAST_NS = 2 * _S  # shorter work, such as opening the GPU, is no episode
ABNORMAL_S, _WITHIN_NS = 10.0, 60 * _S  # one cause, for so long within so long, makes an episode abnormal
# So does one that keeps coming back on this card, in whichever episodes, once this one has had a little of it.
_RECURRING_S, _RECURRING_WITHIN_NS, _OWN_S = 60.0, 1800 * _S, 2.0
RECOVERED_NS = 300 * _S  # an abnormal one ends after this long without a cause, though the work goes on
_NOW_NS = 15 * _S  # a cause that was seen this lately still holds; limiters flicker


def _slurm_jobs(processes: Collection[Process]) -> set[str]:
    return {x.slurm_job for x in processes if x.slurm_job}


def _is_other_work(now: Collection[Process], before: Collection[Process]) -> bool:
    """Return whether another job has begun. One process, such as MPS's server, can outlast many jobs."""
    if not (now and before) or now == before:
        return False
    return set(now).isdisjoint(before) or _slurm_jobs(now) != _slurm_jobs(before)


class Cutter:
    """Takes samples in order, and gives back each episode when a cause makes it abnormal and when it closes.

    An episode keeps its start. Long normal work before or after a throttled stretch is an episode of its own.
    """

    def __init__(self, device: str, name: str | None, ratings: Ratings, usual: UsualClocks) -> None:
        self.device, self.usual, self._ratings = device, usual, ratings
        self.card = CardRatings(
            name, ratings.vendor, ratings.default_power_limit_w, ratings.limit_by_name, ratings.max_core_mhz
        )
        self.expected: Collection[str] = ()  # causes that make no episode abnormal
        self._second: list[Sample] = []
        self._present: Collection[Process] = ()  # at its last sample
        self._before: Sample | None = None
        self._told: list[Episode] = []
        self._lately: defaultdict[Kind, deque[tuple[int, float]]] = defaultdict(deque)  # ends and seconds
        self._start_over()

    def _start_over(self) -> None:
        self._main: WorkStretch | None = None
        self._tail: WorkStretch | None = None  # may become an episode of its own: a suspicion, or a recovery
        self._pause: WorkStretch | None = None  # counts only if the work goes on
        self._running: Collection[Process] = ()
        self._suspect_until_ns = 0
        self._faults: frozenset[Kind] = frozenset()

    def add(self, samples: Sequence[Sample], processes: Collection[Process] = ()) -> list[Episode]:
        """`processes` have the GPU open now."""
        for sample in samples:
            if self._second and sample.t_ns // _S != (last_ns := self._second[-1].t_ns) // _S:
                # The probe's readings come a little late; a step of the wall clock is larger.
                if -_S < sample.t_ns - last_ns < 0:
                    self._second.insert(-1, sample)
                    continue
                self._take_second()
                if not 0 < sample.t_ns - last_ns <= PAUSE_NS:
                    self._close()
                    self._before = None
                    if sample.t_ns < last_ns:
                        self._lately.clear()
            self._second.append(sample)
            self._present = processes
        told, self._told = self._told, []
        return told

    def close(self) -> list[Episode]:
        """End any episode, since no readings follow."""
        if self._second:
            self._take_second()
        self._close()
        self._before = None
        return self.add(())

    @property
    def open(self) -> Episode | None:
        whole = self._main and (self._main.copy().extend(self._tail) if self._tail else self._main)
        return self._episode(whole, "open") if whole and whole.end_ns - whole.start_ns >= LEAST_NS else None

    def _episode(self, stretch: WorkStretch, state: Literal["open", "closed"]) -> Episode:
        episode = stretch.episode(self.device, state, self.card, self._ratings, self._faults, self.expected)
        if state == "closed" or not self._faults:
            return episode
        return structs.replace(episode, holding=episode.faults_since((self._pause or stretch).end_ns - _NOW_NS))

    def _close(self) -> None:
        self._join_tail()
        if self._main and self._main.end_ns - self._main.start_ns >= LEAST_NS:
            self._told.append(self._episode(self._main, "closed"))
        self._start_over()

    def _join_tail(self) -> None:
        if self._main and self._tail:
            self._main.extend(self._tail)
        self._tail = None

    def _cut_at_tail(self) -> None:
        assert self._main and self._tail
        self._told.append(self._episode(self._main, "closed"))
        self._main, self._tail = self._tail, None

    def _take_second(self) -> None:
        processes = self._present
        samples, before, self._second, self._before = self._second, self._before, [], self._second[-1]
        seen = SampleSums.of(samples, before)
        second = WorkStretch((before or samples[0]).t_ns, samples[-1].t_ns, seen)
        if background.is_working(seen, self._ratings, bool(processes)):
            if _is_other_work(processes, self._running):
                self._close()  # the next job followed at once
            self._running, second.processes = processes or self._running, dict.fromkeys(processes)
            self._take_work(second)
        elif self._main:
            self._pause = self._pause.extend(second) if self._pause else second
            if self._pause.end_ns - self._pause.start_ns >= (REST_NS if self._faults else PAUSE_NS):
                self._close()

    def _judge(self, second: WorkStretch) -> list[Kind]:
        """Return what counts against it, and learn from it if nothing does."""
        seen = second.seen
        load, clock_mhz = background.load_of(seen, self._ratings), seen.mean("core_mhz")
        free = background.runs_freely(seen, load)
        usual_mhz = self.usual.mhz(load) if load and free else None
        if findings := background.findings(seen, self._ratings, usual_mhz):
            second.note(findings)
            return [kind for kind in second.throttled if not is_excused(*kind, self.expected)]
        if why := background.why_unjudged(seen, self._ratings, load, usual_mhz):
            second.unjudged_s[why] = seen.seen_s
        if load and clock_mhz and free and second.end_ns > self._suspect_until_ns:
            self.usual.add(load, clock_mhz, seen.seen_s)
        return []

    def _take_work(self, second: WorkStretch) -> None:
        kinds, main = self._judge(second), self._main or WorkStretch(second.start_ns, second.start_ns)
        if self._pause:
            (self._tail or main).extend(self._pause)
        self._main, self._pause = main, None
        for kind in kinds:
            self._suspect_until_ns = second.end_ns + _WITHIN_NS
            (lately := self._lately[kind]).append((second.end_ns, second.seen.seen_s))
            while lately[0][0] < second.end_ns - _RECURRING_WITHIN_NS:
                lately.popleft()
        if bool(kinds) if self._faults else second.end_ns > self._suspect_until_ns:
            self._join_tail()
            main.extend(second)
        else:
            self._tail = (self._tail or WorkStretch(second.start_ns, second.start_ns)).extend(second)
        if new := [kind for kind in kinds if kind not in self._faults and self._counts(kind, main.start_ns)]:
            self._confirm(new)
        elif self._faults and self._tail and self._tail.end_ns - self._tail.start_ns >= RECOVERED_NS:
            self._cut_at_tail()
            self._faults = frozenset()

    def _counts(self, kind: Kind, start_ns: int) -> bool:
        lately = self._lately[kind]
        from_ns = max(start_ns + 1, lately[-1][0] - _WITHIN_NS)
        own_s = sum(seconds for end_ns, seconds in lately if end_ns >= from_ns)
        return own_s >= ABNORMAL_S or (own_s >= _OWN_S and sum(seconds for _, seconds in lately) >= _RECURRING_S)

    def _confirm(self, kinds: Sequence[Kind]) -> None:
        assert self._main
        if not self._faults and self._main.end_ns - self._main.start_ns >= _WITHIN_NS:
            self._cut_at_tail()
        self._join_tail()
        self._faults |= {*kinds}
        self._told.append(self._episode(self._main, "open"))
