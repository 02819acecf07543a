"""Saved logs of fast and of slow launches: which choices separate them, and the files that pin each side's."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np

from gemmscope.analysis.identity import Pick
from gemmscope.analysis.kernels.launches import SortedChoices, sort_untimed
from gemmscope.analysis.measure.kernel_log import KernelLog, Site, asked
from gemmscope.external.records import FileContents
from gemmscope.model.recording import Choice

RevisionSource = Literal["given", "log", "installed", "unknown"]


@dataclass(frozen=True)
class SidePin:
    """One side's override file. Field names are the keys of its JSON."""

    side: str
    format: str
    file: str
    variables: dict[str, str]
    revision: str
    revision_source: RevisionSource


def named_calls(contents: FileContents) -> list[Choice]:
    """Return the logged calls that name what ran. An unnamed call would match every other call of its shape."""
    return [x.as_choice() for x in contents.records if x.calls and x.library and (x.solution or x.kernel)]


def _renamed(picks: Sequence[Pick]) -> bool:
    ran = ([x for x in pick if x.library == "hipblaslt"] for pick in picks)
    named = {(xs[0].solution, xs[0].name) for xs in ran if len(xs) == 1 and xs[0].solution}
    return len(named) > len(dict(named))


@dataclass
class LoggedSides:
    fast: list[str]
    slow: list[str]
    sorting: SortedChoices
    revisions: set[str]  # hipBLASLt's revisions, where other output in the logs states one
    pinned: list[Site] = field(default_factory=list)
    pins: list[SidePin] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, fast: Sequence[tuple[str, FileContents]], slow: Sequence[tuple[str, FileContents]]) -> Self:
        files = [contents for _, contents in (*fast, *slow)]
        sorting = sort_untimed(KernelLog([*map(named_calls, files)]), np.arange(len(files)) >= len(fast))
        revisions = {x.facts["hipblaslt_revision"] for x in files if "hipblaslt_revision" in x.facts}
        return cls([name for name, _ in fast], [name for name, _ in slow], sorting, revisions)

    @property
    def unshared(self) -> list[Site]:
        """The shapes that some log lacks, which cannot be judged."""
        log = self.sorting.log
        return [site for site in log.heaviest_first() if not all(asked(log.picks[site]))]

    @property
    def several_builds(self) -> bool:
        """Whether the logs show more than one build of hipBLASLt: by revision, or by two kernels under one index."""
        return len(self.revisions) > 1 or any(map(_renamed, self.sorting.log.picks.values()))

    def document(self) -> dict[str, Any]:
        sorting = self.sorting
        choices = [
            asdict(choice) | {"parts_sides": site in sorting.tracking, "pinned": site in self.pinned}
            for site, choice in zip(
                [*sorting.tracking, *sorting.others], sorting.varied(sorting.beyond_chance), strict=True
            )
        ]
        sides = {"fast": self.fast, "slow": self.slow, "choices": choices, "chance": sorting.chance}
        return {"sides": sides | {"unshared": [x.label for x in self.unshared], "notes": self.notes}, "pins": self.pins}
