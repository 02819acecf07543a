"""Episodes, for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gemmscope.analysis.explain import episodes as explain
from gemmscope.analysis.explain.words import counted, first_few
from gemmscope.model.episode import Episode, Mark, Process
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

    def as_json(self) -> dict[str, Any]:
        span = {"from_ns": self.from_ns, "to_ns": self.to_ns, "readings": self.readings, "notes": self.notes}
        return {"episodes": [explain.as_json(x) for x in self.episodes], **span}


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


def _headline(found: Explanation) -> str:
    when = times(found.from_ns, found.to_ns) if found.from_ns else f"the start to {_local(found.to_ns)}"
    during = f"During {found.subject}, {when}," if found.subject else f"From {when},"
    if abnormal := [x for x in found.episodes if x.abnormal]:
        causes = first_few(map(explain.held_by, abnormal), _NAMED, between=" and ")
        total = counted(len(found.episodes), "episode")
        return f"{during} {len(abnormal)} of {total} of work {'were' if abnormal[1:] else 'was'} abnormal: {causes}."
    if found.episodes:
        return f"{during} nothing was abnormal in {counted(len(found.episodes), 'episode')} of work."
    if found.readings == []:
        return f"{during} the service has no episode and no readings."
    return f"{during} no work is on record."


def _told(episode: Episode) -> Iterator[str]:
    name = f" ({episode.card.name})" if episode.card.name else ""
    going = ", and going on" if episode.state == "open" else ""
    yield from ("", *paragraph(f"{episode.device}{name}, {times(episode.start_ns, episode.end_ns)}{going}", "", "  "))
    yield from paragraph(explain.finding(episode), "  ")
    yield from paragraph(f"Ran: {who(episode.processes)}.", "  ") if episode.processes else ()
    yield from paragraph(f"Next: {step}", "  ") if (step := explain.next_step(episode)) else ()


def _rows(episodes: Sequence[Episode]) -> list[str]:
    rows = [
        (
            *(x.device, _local(x.start_ns)[5:-3], explain.span(x.seconds)),
            *(fixed(value, ".0f") for value in (x.core_mhz, x.power_w, x.temp_c)),
            explain.held_by(x),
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
    abnormal = sorted((x for x in episodes if x.abnormal), key=lambda x: -x.cost_s.high if x.cost_s else 0)
    told = episodes if len(episodes) <= _MOST_NORMAL_TOLD else abnormal[:_MOST_TOLD]
    for episode in sorted(told, key=lambda x: not x.abnormal):
        yield from _told(episode)
    if len(told) < len(episodes):
        yield from ("", *_rows(episodes[-_MOST_ROWS:]))
        yield from ["These are the latest; --json has all."] * (len(episodes) > _MOST_ROWS)
    if found.readings:
        yield from ("", "The means at that time:", *_readings(found.readings))
    replay = ["The readings of replay- devices are a REPLAY of a recording."] * any(x.replay for x in episodes)
    yield from (line for note in [*replay, *found.notes] for line in ("", *paragraph(note, "Note: ", "  ")))


def marks(listed: Sequence[Mark]) -> list[str]:
    rows = [
        (x.label, _local(x.start_ns), explain.span((x.end_ns - x.start_ns) / 1e9) if x.end_ns else "open")
        for x in listed
    ]
    return table(("mark", "start", "for"), rows, (0, 1)) or ["There are no marks."]
