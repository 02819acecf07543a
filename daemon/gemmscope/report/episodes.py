"""Episodes, for the terminal."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gemmscope.analysis.episodes.coverage import Coverage, suggests_work
from gemmscope.analysis.episodes.spells import Within, within
from gemmscope.analysis.explain import episodes as explain
from gemmscope.analysis.explain.words import counted, first_few
from gemmscope.model.episode import Episode, NamedSpan, Process
from gemmscope.report.text import fixed, paragraph, table

_MOST_TOLD, _MOST_NORMAL_TOLD, _MOST_ROWS, _NAMED = 8, 3, 20, 3


@dataclass
class Explanation:
    subject: str | None  # what was asked about, if not a time
    from_ns: int
    to_ns: int
    episodes: list[Episode]
    readings: list[dict[str, Any]] | None = None  # of each GPU, where one moment was asked about
    notes: list[str] = field(default_factory=list)
    blur_ns: int = 0  # of that time's ends
    devices: Collection[str] = ()  # those asked about, if not all
    others_worked: bool = False  # whether work that is not the subject's may have been left out
    coverage: Coverage | None = None  # None if the samples cannot be read

    def within(self, episode: Episode) -> Within:
        return within(episode, self.from_ns, self.to_ns, self.blur_ns)

    def as_json(self) -> dict[str, Any]:
        span = {"from_ns": self.from_ns, "to_ns": self.to_ns, "readings": self.readings, "notes": self.notes}
        episodes = [
            explain.as_json(x)
            | {"finding": explain.finding_within(x, part), "next_step": explain.next_step(x, part)}
            | {"within": part._asdict()}
            for x in self.episodes
            for part in [self.within(x)]
        ]
        return {"episodes": episodes, **span, "sampled_s": self.coverage and self.coverage.judged_s}


def _local(t_ns: int) -> str:
    return f"{datetime.fromtimestamp(t_ns // 10**9):%Y-%m-%d %H:%M:%S}"


def times(from_ns: int, to_ns: int) -> str:
    first, last = _local(from_ns), _local(to_ns)
    return f"{first} to {last[11:] if first[:10] == last[:10] else last}"


def who(processes: Sequence[Process]) -> str:
    def one(x: Process) -> str:
        facts = filter(None, (f"process {x.pid}", x.user, x.slurm_job and f"Slurm job {x.slurm_job}"))
        return f"{x.program} ({', '.join(facts)})" if x.program else f"process {x.pid}, which cannot be seen from here"

    return first_few(map(one, processes), _NAMED, between="; ")


def on_open_mark(mark: NamedSpan) -> str:
    if not mark.missed_by_ns:
        return f"The mark {mark.label} is still open, so this goes up to now."
    return (
        f"The mark {mark.label} is still open, but the job may have ended while the service was down. So this stops"
        f" at the service's next start; `explain --since '{_local(mark.missed_by_ns)}'` has the later work."
    )


def _held_by(episode: Episode, part: Within) -> str:
    if part.whole:
        return explain.held_by(episode)
    if part.held_back and part.cause:
        return explain.named(part.cause, part.limiter)
    return f"{explain.held_by(episode)}, {'time unknown' if part.held_back is None else 'at another time'}"


def _without_work(found: Explanation) -> str:
    if found.others_worked:
        return "no work of its own is on record"
    if not (covered := found.coverage):
        return "no work is on record"
    if not covered.judged_s:
        return "nothing was judged" if covered.unjudged_s else "the service has no episode and no readings"
    if any(map(suggests_work, found.readings or ())):
        return "no work is on record, though the power suggests some"
    return f"no work was seen in {explain.span(max(1, *covered.judged_s.values()))} of readings"


def _verdict(found: Explanation) -> str:
    parts, total = [(x, found.within(x)) for x in found.episodes], counted(len(found.episodes), "episode")
    if held := [_held_by(x, part) for x, part in parts if part.held_back]:
        causes = first_few(held, _NAMED, between=" and ")
        return f"{len(held)} of {total} of work {'were' if held[1:] else 'was'} abnormal: {causes}"
    if any(part.held_back is None for _, part in parts):
        return f"it is unknown whether a GPU was held back, in {total} of work"
    if any(explain.unjudged_clock(x) for x in found.episodes):
        return f"no fault was found in {total} of work, but the clock was not always judged"
    if any(x.limiter_shares is None for x in found.episodes):
        return f"no fault was found in {total} of work, but heat is not excluded"
    if found.episodes and found.coverage and found.coverage.short:
        return f"no fault was found in {total} of work"
    return f"nothing was abnormal in {total} of work" if found.episodes else _without_work(found)


def _gaps(covered: Coverage | None) -> Iterator[str]:
    if not covered:
        yield "How much of that time was sampled is unknown."
        return
    if short := covered.short:
        which = "" if len(short) == len(covered.judged_s) else f" of {first_few(short, _NAMED)}"
        seconds = " to ".join(dict.fromkeys(explain.span(x(short.values())) for x in (min, max)))
        yield f"Readings{which} cover only {seconds} of those {explain.span(covered.asked_s)}; the rest is unknown."
    if covered.unjudged_s:
        seconds = explain.span(max(1, covered.unjudged_s))
        yield f"An earlier release stored {seconds} of readings, and did not judge them."


def _headline(found: Explanation) -> str:
    when = times(found.from_ns, found.to_ns) if found.from_ns else f"the start to {_local(found.to_ns)}"
    during = f"During {found.subject}, {when}," if found.subject else f"From {when},"
    return " ".join([f"{during} {_verdict(found)}.", *_gaps(found.coverage)])


def _told(episode: Episode, part: Within) -> Iterator[str]:
    name = f" ({episode.card.name})" if episode.card.name else ""
    going = ", and still running" if episode.state == "open" else ""
    yield from ("", *paragraph(f"{episode.device}{name}, {times(episode.start_ns, episode.end_ns)}{going}", "", "  "))
    yield from paragraph(explain.finding_within(episode, part), "  ")
    yield from paragraph(f"Ran: {who(episode.processes)}.", "  ") if episode.processes else ()
    yield from paragraph(f"Next: {step}", "  ") if (step := explain.next_step(episode, part)) else ()


def _rows(episodes: Sequence[Episode], found: Explanation) -> list[str]:
    rows = [
        (
            *(x.device, _local(x.start_ns)[5:-3], explain.span(x.seconds)),
            *(fixed(value, ".0f") for value in (x.core_mhz, x.power_w, x.temp_c)),
            _held_by(x, found.within(x)),
            next((process.program for process in x.processes if process.program), "-"),
        )
        for x in episodes
    ]
    return table(("GPU", "start", "for", "MHz", "W", "°C", "held by", "ran"), rows, (0, 1, 6, 7))


def _readings(devices: Sequence[dict[str, Any]]) -> list[str]:
    rows = [
        (
            x["device"],
            *(fixed(x[name] and x[name]["mean"], ".0f") for name in ("core_mhz", "power_w", "power_limit_w", "temp_c")),
            "-" if shares is None else ", ".join(f"{name} {share:.0%}" for name, share in shares.items()) or "none",
        )
        for x in devices
        for shares in [x["limiter_shares"]]
    ]
    return table(("GPU", "MHz", "W", "limit", "°C", "limiters"), rows, (0, 5))


def lines(found: Explanation) -> Iterator[str]:
    yield from paragraph(_headline(found))
    episodes = found.episodes
    abnormal = sorted((x for x in episodes if x.abnormal), key=lambda x: -found.within(x).most_lost_s)
    told = episodes if len(episodes) <= _MOST_NORMAL_TOLD else abnormal[:_MOST_TOLD]
    for episode in sorted(told, key=lambda x: not found.within(x).held_back):
        yield from _told(episode, found.within(episode))
    if len(told) < len(episodes):
        yield from ("", *_rows(episodes[-_MOST_ROWS:], found))
        yield from ["These are the latest; --json has all."] * (len(episodes) > _MOST_ROWS)
    if found.readings:
        yield from ("", "Mean readings at that time:", *_readings(found.readings))
    replay = ["The readings of replay- devices are a REPLAY of a recording."] * any(x.replay for x in episodes)
    yield from (line for note in [*replay, *found.notes] for line in ("", *paragraph(note, "Note: ", "  ")))


def _length(mark: NamedSpan) -> str:
    if mark.end_ns:
        return explain.span((mark.end_ns - mark.start_ns) / 1e9)
    return "open, or its stop was missed" if mark.missed_by_ns else "open"


def marks(listed: Sequence[NamedSpan]) -> list[str]:
    rows = [(x.label, _local(x.start_ns), _length(x)) for x in listed]
    return table(("mark", "start", "for"), rows, (0, 1)) or ["There are no marks."]
