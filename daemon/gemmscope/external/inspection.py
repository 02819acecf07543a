"""What other tools' files say about each problem: the fastest valid kernel, and where choices or times differ."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmscope.analysis.identity import Identity, KernelSet, identity
from gemmscope.external.records import FileContents, Record
from gemmscope.external.tool_files import LOADED_BY_LIBRARIES
from gemmscope.external.tools import fields
from gemmscope.model.recording import Problem, as_dict, group_by

# Separate runs of one kernel differ by a few percent from the card's temperature alone, and a single time has no
# confidence interval.
TIME_MARGIN = 0.05


class Subject(NamedTuple):
    problem: Problem  # with leading dimensions only where they are padded
    key: str | None

    @property
    def label(self) -> str:
        return self.key or self.problem.label


@dataclass(frozen=True)
class Difference:
    """One problem on which files differ. The lists have an entry for each file, None where it lacks the problem."""

    subject: Subject
    solutions: list[list[str] | None]
    kernels: list[list[str] | None]
    timed: list[Record | None]  # the result that represents each file
    identity: Identity

    @property
    def times_us(self) -> list[float | None]:
        return [record.time_us if record else None for record in self.timed]

    @property
    def time_ratio(self) -> float | None:
        """The second time divided by the first. With several later times, the ratio furthest from 1."""
        first, *later = list(filter(None, self.times_us)) or [1.0]
        return max((time_us / first for time_us in later), key=lambda ratio: max(ratio, 1 / ratio), default=None)

    @property
    def time_changed(self) -> bool:
        return (ratio := self.time_ratio) is not None and max(ratio, 1 / ratio) > 1 + TIME_MARGIN

    def as_dict(self) -> dict[str, Any]:
        choices = {"solutions": self.solutions, "kernels": self.kernels}
        times = {"times_us": self.times_us, "time_ratio": self.time_ratio}
        clocks = {name: [x and x.details.get(name) for x in self.timed] for name in ("core_mhz", "mem_mhz")}
        return {**self.subject.problem._asdict(), "key": self.subject.key, **choices, **times, **clocks}


@dataclass(frozen=True)
class FileComparison:
    differences: list[Difference] = field(default_factory=list)  # heaviest first
    named: int = 0  # problems for which several files name a solution
    timed: int = 0  # problems for which several files give a time


def subject(record: Record) -> Subject:
    given = (record.lda, record.ldb, record.ldc)
    lda, ldb, ldc = (None if x == least else x for x, least in zip(given, fields.packed(record), strict=True))
    return Subject(record.problem._replace(lda=lda, ldb=ldb, ldc=ldc), record.key)


def is_candidate(record: Record, contents: FileContents) -> bool:
    """Return whether the record is a kernel that was only tried, unlike a logged call or a pin, which really runs."""
    return record.calls is None and record.time_us is not None and contents.format not in LOADED_BY_LIBRARIES


def is_sound(record: Record) -> bool:
    return (record.time_us or 0) > 0 and record.correct is not False and not record.details.get("impossible")


def usable(records: Sequence[Record]) -> list[Record]:
    """Return the valid results of one problem. If any failed its check, only checked results count."""
    sound = list(filter(is_sound, records))
    if any(record.correct is False for record in records):
        return [record for record in sound if record.correct or record.error is not None]
    return sound


def _quickest(records: Iterable[Record]) -> Record | None:
    return min(records, key=lambda record: record.time_us or 0, default=None)


def fastest(records: Sequence[Record]) -> Record | None:
    return _quickest(usable(records))


def _is_profiled(record: Record) -> bool:
    return bool(record.calls and not record.library)


def _chosen(records: list[Record], contents: FileContents) -> list[Record]:
    ran = [record for record in records if (record.solution or record.kernel) and not is_candidate(record, contents)]
    return ran or list(filter(None, [_quickest(x for x in usable(records) if x.solution or x.kernel)]))


def _timed(records: list[Record], chosen: list[Record]) -> Record | None:
    """Return the fastest result of the chosen solution, or None if several solutions were chosen."""
    if len(solutions := {record.solution for record in chosen if record.solution}) > 1:
        return None
    return _quickest(x for x in usable(records) if not (solutions and x.solution) or x.solution in solutions)


def _variants(sides: list[list[Record]]) -> Iterable[list[list[Record]]]:
    """Split one shape into several problems by its output's type or its bias, where every file states that."""
    marks = [[(record.types, record.details.get("operator")) for record in side] for side in sides]
    stated = [all(mark[at] for side in marks for mark in side) for at in (0, 1)]
    variants: dict[tuple[str | None, ...], list[list[Record]]] = {}
    for at, side in enumerate(sides):
        for record, mark in zip(side, marks[at], strict=True):
            variant = tuple(part for part, counts in zip(mark, stated, strict=True) if counts)
            variants.setdefault(variant, [[] for _ in sides])[at].append(record)
    return variants.values()


def _solution(record: Record, with_library: bool) -> str | None:
    if not record.solution:
        return None
    name = f"{record.library} {record.solution}" if with_library and record.library else record.solution
    return f"{name} (invalid config)" if record.fallback else name


def _side_by_side(topic: Subject, sides: list[list[Record]], timed: list[Record | None]) -> Difference:
    mixed = len({record.library for side in sides for record in side} - {None}) > 1
    solutions = [sorted({x for r in side if (x := _solution(r, mixed))}) if side else None for side in sides]
    kernels = [sorted({r.kernel for r in side if r.kernel}) if side else None for side in sides]
    # Compare each file's choices as one set, so that two files that ran the same mix of kernels agree.
    choices = [KernelSet.of("\n".join(x or ()), "\n".join(y or ())) for x, y in zip(kernels, solutions, strict=True)]
    identities = {identity(*pair) for pair in itertools.combinations(choices, 2)}
    overall = next((x for x in (Identity.CHANGED, Identity.SAME) if x in identities), Identity.UNKNOWN)
    return Difference(topic, solutions, kernels, timed, overall)


def _problems(files: Sequence[FileContents]) -> Iterator[tuple[Difference, int]]:
    """Yield each problem's comparison across files, and its calls. A profile's kernels count as one problem."""
    # Leave out results that state no problem, since they may be of different problems.
    stated = [[x for x in file.records if x.m or x.key or _is_profiled(x)] for file in files]
    for records in stated:  # also add each profiled kernel without its shape, since the other file may lack shapes
        records += [Record(kernel=x.kernel, calls=x.calls) for x in records if x.m and _is_profiled(x)]
    groups = [group_by(subject, (x for x in records if not x.details.get("ignored"))) for records in stated]
    for topic in dict.fromkeys(topic for group in groups for topic in group):
        whole = [group.get(topic, []) for group in groups]
        for variant in _variants(whole) if topic.label else [whole]:
            sides = [_chosen(records, contents) for records, contents in zip(variant, files, strict=True)]
            timed = list(map(_timed, variant, sides))
            if not topic.label and (any(len(side) > 1 for side in sides) or len({x.kernel for x in timed if x}) == 1):
                timed = [None] * len(files)  # `_profiled_kernels` compares these times, kernel by kernel
            yield _side_by_side(topic, sides, timed), max(sum(x.calls or 1 for x in side) for side in sides)


def _launch_name(record: Record) -> str:
    """Return the kernel's name with its grid and input shapes, since those decide how much work it does."""
    grid, operator, shapes = map(record.details.get, ("grid", "operator", "shapes"))
    return ", ".join(filter(None, (record.kernel, grid and f"grid {grid}", shapes and f"in {operator} of {shapes}")))


def _profiled_kernels(files: Sequence[FileContents]) -> Iterator[tuple[Difference, int]]:
    """Yield each profiled kernel's comparison, and its calls. `_problems` covers the kernels of known GEMMs."""
    groups = [group_by(_launch_name, (x for x in file.records if _is_profiled(x) and not x.m)) for file in files]
    profiles = [{name: max(xs, key=lambda x: x.calls or 0) for name, xs in group.items()} for group in groups]
    for name, record in {key: x for profile in profiles for key, x in profile.items()}.items():
        timed = [profile.get(name) for profile in profiles]
        yield _side_by_side(Subject(record.problem, name), [[x] if x else [] for x in timed], timed), record.calls or 1


def _weight(entry: tuple[Difference, int]) -> tuple[float, float]:
    difference, calls = entry
    times_us = list(filter(None, difference.times_us)) or [0.0]
    return (difference.subject.problem.flop or 0) * calls, (max(times_us) - min(times_us)) * calls


def compare(files: Sequence[FileContents]) -> FileComparison:
    """Return the problems on which the files' solutions or times differ."""
    problems = list(_problems(files))
    every = [*problems, *_profiled_kernels(files)]
    differing = [(x, calls) for x, calls in every if x.identity is Identity.CHANGED or x.time_changed]
    return FileComparison(
        [difference for difference, _ in sorted(differing, key=_weight, reverse=True)],
        named=sum(x.identity is not Identity.UNKNOWN for x, _ in problems),
        timed=sum(x.time_ratio is not None for x, _ in every),
    )


def _document(name: str, contents: FileContents) -> dict[str, Any]:
    # Records and samples are not copied into dicts, so that a large file is not held in memory twice.
    document = {"path": name} | {key: value for key, value in vars(contents).items() if key != "ignored"}
    if contents.facts.get("times") == "assumed":
        document["samples"] = [as_dict(sample) | {"t_ns": None} for sample in contents.samples]
    return document


@dataclass
class Inspected:
    names: list[str]
    files: list[FileContents]
    comparison: FileComparison

    def document(self) -> dict[str, Any]:
        differences = [difference.as_dict() for difference in self.comparison.differences]
        return {"files": list(map(_document, self.names, self.files)), "differences": differences}
