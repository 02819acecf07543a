"""Turns a finished launch into trials, each with the kernels that were logged in it."""

import itertools
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from gemmscope.experiment.session import TrialResult
from gemmscope.experiment.spec.programs import RATE, UNITS_NS, time_expression
from gemmscope.experiment.targets.launcher import Launched
from gemmscope.external import tool_files
from gemmscope.external.records import Record
from gemmscope.formats.text import Unfinished, legible, read_blocks, read_lines, without_colour
from gemmscope.jobs import library_logs
from gemmscope.jobs.command import FailedError
from gemmscope.model.clock import from_monotonic
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import Batch, Batches, Trial
from gemmscope.model.timing import CUT, PROCESS, REGION, REPORTED

_PREFIXES = {"nano": "n", "micro": "u", "milli": "m"}
_UNIT = re.compile(
    r"\s*[(\[]?(?:(?P<prefix>nano|micro|milli|[nuµμm]?)s(?:ec(?:ond)?s?)?|(?P<minutes>min(?:ute)?s?)"
    r"|(?P<rate>\w*/s(?:ec)?|[kmgtp]?flops))\b(?P<value>\s*[:=]?\s*\d)?",
    re.IGNORECASE,
)
_UNIT_BEFORE = re.compile(
    r"(?:[(\[]([\w/]+)[)\]]|_([a-z]+)['\"]?)\s*[:=]?\s*$", re.IGNORECASE
)  # time (ms): or time_ms=
_SCALED_RATE = re.compile(r"(?P<scale>([kmgtp]i?)?)(?P<of>flop|b(?=/))")
_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+(?=\.))(\.\d*)?(e[+-]?\d+)?|\.\d+", re.IGNORECASE)
_BEGUN, _GOES_ON = re.compile(r"\d(\.?[eE][+-]?|\.)?$"), re.compile(r"(\.|[eE][+-]?)?\d")
_MOST_MATCHES = 100_000
_MOST_REGIONS, _MOST_PASSES = 64, 1_000_000
_PLACED = ("hipblaslt", "cublaslt")  # whose logs are files, in which a region knows its place


def _result(span_ns: tuple[int, int], rows: Iterable[Batch], records: Sequence[Record], **known: Any) -> TrialResult:
    return TrialResult(Trial("", "", *span_ns, **known), Batches(rows), [x.as_choice() for x in records])


@dataclass(frozen=True)
class TimePattern:
    """A time or a rate in a command's output."""

    expression: re.Pattern[str]
    unit: str | None  # of a number that has none
    _scales: dict[str, re.Match[str]] = field(default_factory=dict)  # the first unit seen for FLOPs, and for bytes

    @classmethod
    def parse(cls, text: str, unit: str | None) -> "TimePattern":
        return cls(time_expression(text, unit), unit and unit.lower())

    def _unit(self, after: re.Match[str] | None) -> str | None:
        """Return the unit that the program printed, which may change from line to line; or else the one given."""
        if after and after["prefix"] is not None and not (self.unit and (after["value"] or "").startswith("=")):
            return _PREFIXES.get(prefix := after["prefix"].lower(), prefix) + "s"
        if not after or (
            self.unit and after["value"]
        ):  # as in "12.5 min: 11.9" or "12.5 s=4096", it names the next number
            return self.unit
        if scaled := _SCALED_RATE.match((after["rate"] or "").lower()):
            first = self._scales.setdefault(scaled["of"], scaled)
            if first["scale"] != scaled["scale"]:
                raise InputError(
                    f"--pattern: the output has both {first.string} and {scaled.string}; match only one of them"
                )
        return RATE if after["rate"] else "min"

    def _batch(self, match: re.Match[str], start_ns: int) -> tuple[Batch, float]:
        """Return a match as a batch, and the worth of its last digit."""
        text, after = (match[1] or "").strip(), _UNIT.match(match.string, max(0, match.end(1)))
        if _BEGUN.search(match.string[: max(0, match.start(1))][-3:]) or _GOES_ON.match(
            match.string, max(0, match.end(1))
        ):
            raise RunError(f"--pattern: caught {text!r:.40}, which is only a part of the number in {match[0]!r:.80}")
        value = float(text.replace(",", "")) if _NUMBER.fullmatch(text) else math.nan
        if not 1e-15 < value < 1e15:
            raise RunError(f"--pattern: caught {text!r:.40}, which is not a time or rate above zero")
        if before := _UNIT_BEFORE.search(match.string[: max(0, match.start(1))][-40:]):
            after = after if after and not after["value"] else _UNIT.fullmatch(before[1] or before[2]) or after
        if not (unit := self._unit(after)):
            raise InputError(f"--pattern: no unit follows {text} in the output; give --unit")
        time_ns = 1e9 / value if unit == RATE else value * UNITS_NS[unit]
        if not 1e-6 < time_ns < 1e17:
            raise RunError(f"--pattern: {text} {unit} cannot be the time of one step")
        gemms = math.ceil(1e6 / time_ns)  # whole nanoseconds would round a short time
        last_digit = 10.0 ** int(Decimal(text.replace(",", "")).as_tuple().exponent)
        return Batch(start_ns, round(time_ns * gemms), gemms), last_digit / value

    def _matches(self, launch: Launched, end_byte: int) -> Iterator[re.Match[str]]:
        for lines in read_blocks(launch.output, end_byte=end_byte):
            if lines and isinstance(lines[-1], Unfinished) and (launch.ended.stopped or end_byte < sys.maxsize):
                lines.pop()  # its number may be cut
            if "\x1b" in "".join(lines):
                lines = [*map(without_colour, lines)]
            for line in filter(self.expression.search, lines):
                if library_logs.without_ours(f"{line}\n".encode(errors="replace")):
                    yield from self.expression.finditer(line)

    def result(self, launch: Launched, records: list[Record], end_byte: int = sys.maxsize) -> TrialResult:
        matches = itertools.islice(self._matches(launch, end_byte), _MOST_MATCHES)
        # Only their order is known.
        stated = [self._batch(match, launch.ended.start_ns + at) for at, match in enumerate(matches)]
        if not stated:
            raise FailedError(
                f"--pattern: nothing in the output matches {self.expression.pattern!r}{launch.ended.tail}"
            )
        span, (batches, resolutions) = (launch.ended.start_ns, launch.ended.end_ns), zip(*stated, strict=True)
        return _result(span, batches, records, timing=REPORTED, resolution=max(resolutions))


def _entries(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.glob("regions-*.jsonl")):
        with path.open(encoding="utf-8") as file:
            yield from (json.loads(line) for line in file if line.endswith("\n"))


def _logged_within(entries: Iterable[dict[str, Any]], folder: Path, whole: Sequence[Record]) -> list[Record]:
    spans: list[list[Any]] = []
    for name, (start, end) in sorted(item for entry in entries for item in entry["logs"].items()):
        if spans and spans[-1][0] == name and start <= spans[-1][2]:
            spans[-1][2] = max(end, spans[-1][2])
        elif end > start and (folder / name).exists():
            spans.append([name, start, end])
    inside = tool_files.scan(
        line for name, start, end in spans for line in read_lines(folder / name, start, end)
    ).records
    names = {(x.library, x.solution): x.kernel for x in whole}  # hipBLASLt writes them at exit
    inside = [replace(x, kernel=x.kernel or names.get((x.library, x.solution))) for x in inside]
    return inside + [x for x in whole if x.library not in _PLACED]


def _regions(launch: Launched, records: list[Record], only: Sequence[str]) -> list[TrialResult]:
    by_name: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for passes, entry in enumerate(_entries(launch.folder), 1):
        if passes > _MOST_PASSES:
            raise InputError(f"the command ran over {_MOST_PASSES:,} regions; mark the whole loop, with `repeats`")
        if not launch.ended.stopped or from_monotonic(entry["start_ns"]) + entry["duration_ns"] <= launch.ended.end_ns:
            by_name[legible(entry["name"])].append(entry)
    if missing := [name for name in only if name not in by_name]:
        marked = ", ".join(by_name) or "none"
        raise (FailedError if launch.ended.stopped else InputError)(
            f"--region: the command marked no region {missing[0]!r}; it marked: {marked}"
        )
    if not only and len(by_name) > _MOST_REGIONS:
        raise InputError(f"the command marked {len(by_name)} regions, and the limit is {_MOST_REGIONS}; give --region")
    parts = []
    for name in only or by_name:
        devices = [entry.get("device") for entry in by_name[name]]
        device = launch.device if launch.device in devices else max(devices, key=lambda x: x or "")
        entries = [entry for entry in by_name[name] if entry.get("device") == device]
        rows = [Batch(from_monotonic(x["start_ns"]), x["duration_ns"], x["repeats"], x.get("cycles")) for x in entries]
        span = min(x.start_ns for x in rows), max(x.start_ns + x.duration_ns for x in rows)
        # A graph's calls were logged when it was captured. With several regions, nothing says whose they are.
        inside = _logged_within(
            entries, launch.folder, records if len(by_name) == 1 else [x for x in records if x.library in _PLACED]
        )
        inside = inside or (records if len(by_name) == 1 else [])
        parts.append(_result(span, rows, inside, timing=REGION, part=name, device=device))
    return parts


def _with_logs(path: Path, in_time: Callable[[], bool]) -> Iterator[str]:
    """Yield the lines of each block that may hold a library's log, and of the block after it."""
    follows = False
    for lines in itertools.takewhile(lambda _: in_time(), read_blocks(path)):
        if (holds := library_logs.may_be_in("\n".join(lines))) or follows:
            yield from lines
        follows = holds


def logged(launch: Launched, in_time: Callable[[], bool]) -> tuple[list[Record], dict[str, str]]:
    """Return the calls that its libraries logged, and what they say of themselves; nothing once time has run out."""
    # Each file is one process's, and its summary at exit repeats its own calls only.
    paths = [launch.output, *library_logs.files(launch.folder)]
    scans = [tool_files.scan(_with_logs(path, in_time)) for path in paths]
    scans = scans if in_time() else []
    records = [record for scan in scans for record in scan.records if record.library and record.calls]
    return records, {key: value for scan in scans for key, value in scan.facts.items()}


def whole(launch: Launched, records: Sequence[Record]) -> TrialResult:
    ended = launch.ended
    batch = Batch(ended.start_ns, ended.end_ns - ended.start_ns)
    return _result((ended.start_ns, ended.end_ns), [batch], records, timing=CUT if ended.stopped else PROCESS)


def read(
    launch: Launched,
    records: list[Record],
    pattern: TimePattern | None,
    regions: Sequence[str],
    end_byte: int = sys.maxsize,
) -> list[TrialResult]:
    """Return the launch's trials, without their arm.

    Their time is the pattern's if there is one, else that of the regions that it marked, else that of the process.
    """
    if pattern:
        return [pattern.result(launch, records, end_byte)]
    return _regions(launch, records, regions) or [whole(launch, records)]
