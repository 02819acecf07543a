"""Turns rows of text into samples, for all formats of telemetry log."""

import itertools
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gemmscope.external import timestamps
from gemmscope.external.records import FileContents
from gemmscope.external.timestamps import SECOND_NS
from gemmscope.formats import numbers
from gemmscope.formats.table import is_missing
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import Sample, pci_address

TIMESTAMP = "timestamp"
RATINGS = ("default_power_limit_w", "max_core_mhz", "partition")  # stored once for each card, in the facts
_ACTIVE_SHARE = 0.05  # a limiter counts as active from this share of the time
# Every tool's value for "not set" is either 0 or above these ceilings.
_CEILINGS = {"mhz": 10_000, "w": 5_000, "c": 200, "j": 1e14}
_REFUSAL = re.compile(r"\[[a-z /]+\]|n/a\b.*|none|err!|unsupported", re.IGNORECASE)
_FRACTION = re.compile(r"\d+([.,])\d{1,2}(\s*[A-Z%]|$)")

Cells = dict[str, str]
Rows = Iterable[tuple[int, Cells]]  # each row with its line number
Reading = dict[str, Any]  # a sample's fields, the GPU's `name` and RATINGS, and TIMESTAMP if it spans several columns


@dataclass
class LogText:
    path: Path
    lines: list[str]
    warn: Warn
    usual_mark: str | None = "."  # the decimal mark to assume where no number shows it
    stamps: dict[int, str] = field(default_factory=dict)  # the time prefixed to each line, by line number

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}: line {line}: {cause}")

    def skip_last_line(self, line: int, cause: str) -> None:
        """Warn if the fault is in the last line, which a stopped tool may leave half written. Otherwise raise."""
        if line < len(self.lines):
            raise self.error(line, cause)
        self.warn(f"{self.path}: line {line} is cut short, and was left out.")


@dataclass
class Row:
    """One row's cells. Each getter takes the first of its columns that holds a value."""

    cells: Cells
    mark: Callable[[], str | None]
    known: dict[tuple[str, str], float] = field(default_factory=dict)  # a log repeats few values many times

    def _filled(self, names: Iterable[str]) -> Iterable[tuple[str, str]]:
        for name in names:
            if (cell := self.cells.get(name)) and not is_missing(cell) and not _REFUSAL.fullmatch(cell):
                yield name, cell

    def text(self, *names: str) -> str | None:
        return next((cell for _, cell in self._filled(names)), None)

    def number(self, unit: str, *names: str) -> float | None:
        for name, cell in self._filled(names):
            if (value := self.known.get((unit, cell))) is None:
                try:
                    value = self.known[unit, cell] = float(numbers.parse_quantity(cell, unit, self.mark))
                except ValueError as error:
                    raise ValueError(f"column {name}: {error}") from None
            if 0 <= value <= 100 if unit == "percent" else 0 < value < _CEILINGS[unit]:
                return value
        return None

    def share(self, *names: str) -> float | None:
        return None if (percent := self.number("percent", *names)) is None else percent / 100

    def address(self, name: str) -> str | None:
        return pci_address(self.text(name) or "")

    def index(self, name: str) -> str | None:
        """Return the GPU's index as a label such as gpu0, which cannot be mistaken for a PCI address."""
        if (cell := self.text(name)) is None:
            return None
        if not (match := re.fullmatch(r"(\d{1,4})([.,]0*)?", cell)):
            raise ValueError(f"column {name}: {cell!r} is not a GPU's index")
        return f"gpu{int(match[1])}"


ReadRow = Callable[[Row], Reading | None]  # returns None for a row that is not a reading


class LogFormat(NamedTuple):
    name: str
    recognises: Callable[[Sequence[str]], bool]
    rows: Callable[[LogText], Rows]
    reading: ReadRow


def is_active(share: float | None) -> bool | None:
    return None if share is None else share >= _ACTIVE_SHARE


def limiters(**active: bool | None) -> tuple[str, ...] | None:
    """Return the active limiters. If there are none, return () only if power and thermal are both known, else None."""
    names = tuple(name for name, state in active.items() if state)
    return names or (None if None in (active["power"], active["thermal"]) else ())


def _readings(source: LogText, kind: LogFormat) -> list[tuple[int, str | None, Reading]]:
    @cache
    def mark() -> str | None:
        cells = (cell for _, cells in kind.rows(replace(source, warn=lambda _: None)) for cell in cells.values())
        # Only a plain fraction is evidence: names, dates and versions hold dots and commas too.
        return source.usual_mark or next((match[1] for cell in cells if (match := _FRACTION.match(cell))), None)

    row, readings = Row({}, mark), []
    for line, row.cells in kind.rows(source):
        try:
            if reading := kind.reading(row):
                readings.append((line, reading.pop(TIMESTAMP, None) or row.text(TIMESTAMP), reading))
        except ValueError as error:
            source.skip_last_line(line, str(error))
    return readings


def _stamp_lines(source: LogText, lines: Sequence[int], devices: Sequence[str | None]) -> list[str] | None:
    """Return the times that a program put before each line, or that a shell loop printed before each reading."""
    if all(line in source.stamps for line in lines):
        return [source.stamps[line] for line in lines]
    marks = [at for at, text in enumerate(source.lines, 1) if len(text) < 40 and timestamps.is_timestamp(text.strip())]
    places = [bisect(marks, line) - 1 for line in lines]
    if min(places) < 0 or len(set(zip(places, devices, strict=True))) < len(lines):
        return None
    return [source.lines[marks[place] - 1].strip() for place in places]


def _sweep_places(times_ns: Sequence[int]) -> list[int] | None:
    """Return each row's position in its burst, if the rows come in equal bursts, as those of several GPUs do."""
    gaps_ns = [after - before for before, after in itertools.pairwise(times_ns)]
    if len(gaps_ns) < 5 or not any(t_ns % SECOND_NS for t_ns in times_ns):
        return None
    pause_ns = sorted(gaps_ns)[int(0.95 * len(gaps_ns))] / 3
    places = list(itertools.accumulate(gaps_ns, lambda place, gap: 0 if gap > pause_ns else place + 1, initial=0))
    counts = Counter(places)
    return places if counts[1] >= 0.8 * counts[0] else None


def contents(source: LogText, kind: LogFormat, zone: tzinfo | None) -> FileContents:
    result = FileContents(kind.name)
    if not (rows := _readings(source, kind)):
        return result
    if any(stamp for _, stamp, _ in rows) and not all(stamp for _, stamp, _ in rows):
        timed = [row for row in rows if row[1]]
        source.warn(f"{source.path}: {len(rows) - len(timed)} rows have no time, and were left out.")
        rows = timed
    lines, devices = [line for line, _, _ in rows], [reading.pop("device") for _, _, reading in rows]
    if texts := [stamp for _, stamp, _ in rows if stamp] or _stamp_lines(source, lines, devices):
        times = timestamps.read(texts, zone, lambda at, cause: source.error(lines[at], cause))
        times_ns = times.ns if times.dated else [t_ns - times.ns[0] for t_ns in times.ns]
        if not times.dated:
            result.facts["times"] = "assumed"
            result.notes.append("The log has times of day but no dates, so they cannot be placed.")
        elif times.wall_clock:
            result.facts["timezone"] = timestamps.offset_text(timestamps.offset_s(times_ns[0], zone))
            result.notes.append(timestamps.zone_note("log", times_ns[0], zone))
        if not any(devices) and (places := _sweep_places(times_ns)):
            devices = [f"gpu{place}" for place in places]
            result.notes.append("No column names the GPU, so GPUs were told apart by the order of their rows.")
    else:
        counters = {device: itertools.count(0, SECOND_NS) for device in devices}
        times_ns = [next(counters[device]) for device in devices]
        result.facts["times"] = "assumed"
        result.notes.append("The log has no times. `import` takes its readings to be 1 s apart.")
    for t_ns, device, (_, _, reading) in zip(times_ns, devices, rows, strict=True):
        if name := reading.pop("name", None):
            result.facts[device or "gpu"] = name
        result.facts |= {f"{device or 'gpu'} {key}": str(x) for key in RATINGS if (x := reading.pop(key, None))}
        result.samples.append(Sample(t_ns, device, **reading))
    return result
