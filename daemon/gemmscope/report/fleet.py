"""A fleet's nodes and results, as JSON and for the terminal: the slow GPUs first, the tables after them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gemmscope.analysis.explain.words import signed
from gemmscope.analysis.fleet.records import FleetComparison, Group, Outlier
from gemmscope.model.recording import group_by
from gemmscope.model.summary import Cause
from gemmscope.report.text import fixed, number, paragraph, table, time_unit
from gemmscope.store.fleet_file import FleetJob

CAUSES = {
    Cause.POWER_CAP: "a lower power limit",
    Cause.HEAT: "heat",
    Cause.LIMITER: "a limit on its clock",
    Cause.CHIP: "a chip that clocks lower at equal power",
    Cause.LOW_CLOCK: "a lower clock, for no certain reason",
    Cause.KERNEL: "another kernel",
    Cause.LIBRARY: "another library",
    Cause.NEIGHBOUR: "another process on the GPU",
    Cause.HOST: "waiting for the host",
    Cause.MEMORY_CLOCK: "a lower memory clock",
    Cause.UNEXPLAINED: "not found",
}
LEGEND = (
    "Scatter is the standard deviation without the outliers. Beyond the limit, a GPU's time alone marks it as slow."
    " A smaller gap is enough if it also shows more work, a lower power limit, heat or another process."
)
_EXPLAINED, _ARM_CHARACTERS = 20, 28


@dataclass(frozen=True)
class FleetResult:
    run_id: str
    name: str
    status: str
    jobs: Sequence[FleetJob]
    comparison: FleetComparison

    @property
    def slow(self) -> list[list[Outlier]]:
        """For each GPU, its arms with the largest gap first."""
        return list(group_by(lambda x: (x.node, x.device), self.comparison.outliers).values())

    @property
    def notes(self) -> list[str]:
        early = dict.fromkeys(job.node for job in self.jobs if not job.recalls and job.device == "auto")
        one_gpu = f"These nodes do not list their GPUs, so only one of each was asked: {', '.join(early)}."
        return [*self.comparison.notes, one_gpu] if early else self.comparison.notes

    @property
    def missing(self) -> dict[str, list[str]]:
        """What could not be compared, by its reason. A node's name stands for all of its jobs."""
        of_node = Counter(job.node for job in self.jobs)
        alike = Counter((job.node, job.state, job.reason) for job in self.jobs)
        by_reason: dict[str, dict[str, None]] = {}
        for job in (job for job in self.jobs if job.state != "done"):
            whole = alike[job.node, job.state, job.reason] == of_node[job.node]
            label = _state(job.state).capitalize() + (f" ({' '.join(job.reason.split())})" if job.reason else "")
            by_reason.setdefault(label, {})[job.node if whole else f"{job.node} {job.device}"] = None
        if wrong := self.comparison.wrong_results:
            by_reason["Gave a wrong result, so that arm is left out"] = dict.fromkeys(map(" ".join, wrong))
        return {label: list(places) for label, places in sorted(by_reason.items())}

    @property
    def headline(self) -> str:
        compared = {(x.node, x.device) for group in self.comparison.groups if group.members[1:] for x in group.members}
        kind, slow = "CPUs" if all(device == "cpu" for _, device in compared) else "GPUs", len(self.slow)
        if not compared:
            return "No two comparable devices were measured, so nothing is compared."
        if not slow:
            return f"None of {len(compared)} {kind} stands out as slow."
        return f"{slow} of {len(compared)} {kind} {'is' if slow == 1 else 'are'} slow."

    @property
    def coverage(self) -> str:
        resume = f" It is unfinished: `gemmscope fleet resume {self.run_id}`." if self.status == "unfinished" else ""
        wrong = f"Wrong results came from {count}. " if (count := len(self.comparison.wrong_results)) else ""
        return f"{wrong}Jobs: {counts(Counter(job.state for job in self.jobs))}.{resume}"

    def document(self) -> dict[str, Any]:
        jobs = [
            {key: getattr(x, key) or None for key in ("node", "device", "state", "reason", "run_id")} for x in self.jobs
        ]
        groups = [
            {key: x for key, x in vars(group).items() if key != "outliers"} | {"members": [*map(vars, group.members)]}
            for group in self.comparison.groups
        ]
        head = {"schema": 1, "run_id": self.run_id, "name": self.name, "status": self.status}
        outliers = [*map(asdict, self.comparison.outliers)]
        wrong = [{"node": node, "device": device} for node, device in self.comparison.wrong_results]
        findings = {"outliers": outliers, "wrong_results": wrong, "notes": self.notes}
        return head | findings | {"jobs": jobs, "groups": groups}


def _state(state: str) -> str:
    return state.replace("_", " ")


def counts(states: Mapping[str, int]) -> str:
    ordered = sorted(states.items(), key=lambda entry: (entry[0] != "done", entry[0]))
    return ", ".join(f"{count} {_state(state)}" for state, count in ordered)


def where(arms: Sequence[Outlier]) -> str:
    """Return the arm that is explained, and the others on which that GPU is slow."""
    worst, others = arms[0], arms[1:]
    listed = ", ".join(f"{x.arm} ({signed(x.time_ratio)}, {CAUSES[x.causes[0].cause]})" for x in others[:3])
    more = f" and {len(others) - 3} more" if others[3:] else ""
    return f"On {worst.problem}, {worst.arm}.{f' Also on {listed}{more}.' if others else ''}"


def by_problem(groups: Iterable[Group]) -> dict[str, list[Group]]:
    return group_by(lambda group: f"{group.problem} on {group.model}", groups)


def spread(groups: Sequence[Group]) -> dict[str, list[str]]:
    unit, unit_us = time_unit(x.typical_us for x in groups)
    return {
        "count": [str(len(x.members)) for x in groups],
        unit: [number(x.typical_us / unit_us) for x in groups],
        "fastest": [signed(x.members[0].time_us / x.typical_us) for x in groups],
        "slowest": [signed(x.members[-1].time_us / x.typical_us) for x in groups],
        "scatter": [fixed(x.scatter, ".1%") for x in groups],
        "limit": [signed(x.detectable) if x.detectable else "-" for x in groups],
    }


def _slow(arms: Sequence[Outlier]) -> Iterator[str]:
    worst = arms[0]
    causes = " and ".join(f"{CAUSES[x.cause]} ({signed(x.time_factor)})" for x in worst.causes)
    yield from paragraph(f"{worst.node} {worst.device} is {worst.time_ratio - 1:.1%} slower. Cause: {causes}.")
    yield from paragraph(" ".join([*(x.evidence for x in worst.causes), where(arms)]), "  ", fold=lambda word: True)
    yield ""


def lines(result: FleetResult) -> Iterator[str]:
    yield from [*paragraph(f"{result.headline} {result.coverage}"), ""]
    slow = result.slow
    yield from (line for arms in slow[:_EXPLAINED] for line in _slow(arms))
    if rest := [(x.node, x.device, signed(x.time_ratio), CAUSES[x.causes[0].cause]) for x, *_ in slow[_EXPLAINED:]]:
        yield from [*table(("node", "device", "time", "cause"), rest, (0, 1, 3)), ""]
    for label, places in result.missing.items():
        yield from [*paragraph(f"{label}: {', '.join(places)}", hanging="  "), ""]
    for heading, groups in by_problem(result.comparison.groups).items():
        columns = spread(groups)
        names = [f"{x.arm[:_ARM_CHARACTERS]}…" if x.arm[_ARM_CHARACTERS:] else x.arm for x in groups]
        yield from [*paragraph(heading), *table(["arm", *columns], [*zip(names, *columns.values(), strict=True)]), ""]
    for note in result.notes:
        yield from paragraph(note, "Note: ", "  ")
    yield f"Fleet run {result.run_id}"


def nodes(entries: Sequence[Mapping[str, Any]]) -> list[str]:
    def gpus(listed: Sequence[Mapping[str, Any]] | None) -> str:
        models = Counter(gpu["name"] or "unnamed" for gpu in listed or [])
        return "-" if listed is None else ", ".join(f"{count} × {name}" for name, count in models.items()) or "none"

    jobs = {True: "taken", False: "refused", None: "-"}
    rows = []
    for x in entries:
        state = f"{x['state']}, paused" if x["paused"] else x["state"]
        rows.append((x["node"], state, jobs[x["accept_jobs"]], x["version"] or "-", gpus(x["gpus"])))
    return table(("node", "state", "jobs", "version", "GPUs"), rows, range(5)) or ["The broker shows no node."]


def runs(entries: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [(x["run_id"], x["status"], x["name"], counts(x["jobs"])) for x in entries]
    return table(("run", "status", "name", "jobs"), rows, range(4)) or ["There are no fleet runs yet."]
