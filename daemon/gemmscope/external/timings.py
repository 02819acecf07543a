"""Reads a user's table of timed runs: which arm ran, when, and how long one GEMM took."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import tzinfo
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gemmscope.external import timestamps
from gemmscope.external.timestamps import SECOND_NS
from gemmscope.formats import numbers, recording_folder
from gemmscope.formats.table import Table, possible_headers
from gemmscope.formats.text import MIB, read_text, split_lines
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import Batch, Batches, Recording, Trial
from gemmscope.model.run_meta import RunMeta
from gemmscope.model.timing import REPORTED

_LIMIT_BYTES = 2**28
_ARM_TITLES = ("arm", "name", "label", "case", "variant")  # the first of these that the table has names the arm
_TITLES = {
    "start": "start|started|begin|start_?time|started_at",
    "end": "end|ended|stop|finish(ed)?|(end|stop)_?time|ended_at",
    "duration": "duration|elapsed(_time)?|total(_time)?",
    "time": "((gemm|mean|median|avg|average)_)?time(_per_(gemm|call|iteration))?|latency|",
    "count": "count|gemms|calls|iterations|iters|repeats",
    "device": "device|gpu",
}
_TEXTS = ("arm", "date", "start", "end", "shape", "dtype", "trans_a", "trans_b", "data", "kernel", "solution", "device")
_KINDS = {
    **dict.fromkeys(_TEXTS, "text"),
    **dict.fromkeys(("count", "m", "n", "k"), "integer"),
    **dict.fromkeys(("duration", "time"), "quantity"),
}
_SPAN = ("date", "start", "end", "duration", "time", "count", "shape")
_STEP_NS = 3 * 10**8  # rows shorter and closer than this, which a driver cannot resolve, are steps of one run
_WHOLE_SECONDS_FROM_NS = 200 * SECOND_NS  # in a run this long, an error of 1 s is within half of the margin
_LONGEST_NS = 10 * 86400 * SECOND_NS


class StatedTime(NamedTuple):
    ns: float
    resolution: float  # the value of the last written digit, relative to the time

    def batch(self, start_ns: int) -> Batch:
        gemms = 1 if self.ns % 1 == 0 else 1000  # durations are whole ns, so scale up to keep a fraction
        return Batch(start_ns, round(self.ns * gemms), gemms)


def stated(text: str, mark: Callable[[], str | None], usual_unit: str = "") -> StatedTime:
    number, unit = numbers.split_unit(text.strip())
    digits = numbers.parse_decimal(number, mark)
    if (unit or usual_unit).lower() not in numbers.UNITS["s"]:
        raise ValueError(f"{text!r} needs its unit: ns, us, ms, s or min")
    if not 1 <= (ns := numbers.parse_quantity(number + (unit or usual_unit), "s", mark) * SECOND_NS) < _LONGEST_NS:
        raise ValueError(f"{text!r} is not between 1 ns and ten days")
    return StatedTime(float(ns), float(Decimal(10) ** int(digits.as_tuple().exponent) / digits))


def shape(text: str) -> dict[str, int]:
    if not re.fullmatch(r"[1-9]\d{0,9}((\s*[x×*,]\s*[1-9]\d{0,9}){2})?", text.strip().lower()):
        raise ValueError(f"{text!r} is not MxNxK, or one size for all three")
    return dict(zip("mnk", map(int, re.findall(r"\d+", text) * 3), strict=False))


@lru_cache(maxsize=256)
def _split_title(title: str) -> tuple[str, str]:
    """Return the column's name, and the unit of time that the title ends in."""
    words = re.findall(r"[^\W_]+", title.lower())
    unit = words.pop() if words and words[-1] in numbers.UNITS["s"] and words[-1] != "min" else ""
    text = "_".join(words)
    return next((name for name, titles in _TITLES.items() if (text or unit) and re.fullmatch(titles, text)), text), unit


def _table(path: Path, warn: Warn) -> Table:
    text = read_text(path, _LIMIT_BYTES, MIB)
    for _, _, titles in possible_headers(split_lines(text[: 2**17])):
        names = [_split_title(title)[0] for title in titles]
        when = [name for name in ("start", "end") if name in names]
        if when and (arm := next((name for name in _ARM_TITLES if name in names), None)):
            break
    else:
        raise InputError(f"{path}: found no header with the columns arm, and start or end")

    def rename(title: str) -> str:
        return "arm" if (name := _split_title(title)[0]) == arm else name

    return Table(path, _KINDS, ("arm", when[0]), warn, rename, text)


class _TimedRow(NamedTuple):
    trial: Trial
    batch: Batch
    time: StatedTime | None


def _run(table: Table, row: dict[str, Any], whole_seconds: bool) -> _TimedRow:
    def quantity(name: str) -> StatedTime | None:
        if not row.get(name):
            return None
        _, unit = _split_title(table.titles[table.header.index(name)])
        try:
            return stated(row[name], lambda: table.decimal_mark, unit)
        except ValueError as error:
            raise ValueError(f"column {name}: {error}") from None

    count, time, duration = row.get("count"), quantity("time"), quantity("duration")
    if count == 0:
        raise ValueError("column count: must be above 0")
    if not (time or count):
        raise ValueError("needs a time for one GEMM, or a count of them; the count is 1 if each run is the same work")
    length_ns = round(duration.ns if duration else time.ns * count if time and count else 0)
    if length_ns >= _LONGEST_NS:
        raise ValueError("the time and the count make more than ten days")
    if not length_ns and not (row.get("start") and row.get("end")):
        raise ValueError("needs two of start, end and duration")
    start_ns = row.get("start") or row["end"] - length_ns
    end_ns = row.get("end") or start_ns + length_ns
    if end_ns < start_ns:
        raise ValueError("the end lies before the start")
    if not (time or duration) and end_ns - start_ns < (_WHOLE_SECONDS_FROM_NS if whole_seconds else 1):
        raise ValueError("start and end are too coarse to give the time; add a column for it, or for the duration")
    batch = time.batch(start_ns) if time else Batch(start_ns, length_ns or end_ns - start_ns, count)
    if whole_seconds and end_ns - start_ns > 2 * SECOND_NS:
        start_ns += SECOND_NS  # the previous run may have lasted into this second
    known = {name: value for name, value in row.items() if name not in _SPAN}
    known |= shape(row["shape"]) if row.get("shape") else {}
    trial = Trial("", **recording_folder.in_fixed_case(known), start_ns=start_ns, end_ns=end_ns, timing=REPORTED)
    return _TimedRow(trial, batch._replace(start_ns=start_ns), time)


def _continues(before: Trial, after: Trial) -> bool:
    short = all(x.end_ns - x.start_ns < _STEP_NS for x in (before, after))
    close = before.start_ns <= after.start_ns < before.end_ns + _STEP_NS
    return short and close and before == replace(after, start_ns=before.start_ns, end_ns=before.end_ns)


def _recording(runs: Sequence[_TimedRow]) -> Recording:
    groups: list[list[_TimedRow]] = []
    for run in runs:
        if groups and _continues(groups[-1][-1].trial, run.trial):
            groups[-1].append(run)
        else:
            groups.append([run])
    recording = Recording()
    for number, group in enumerate(groups):
        measured = len(group) > 1 and not any(run.time for run in group)  # the rows are batches like our own
        timing = None if measured else REPORTED
        resolution = max((run.time.resolution for run in group if run.time), default=None)
        trial = replace(group[0].trial, trial=str(number), end_ns=group[-1].trial.end_ns)
        recording.trials.append(replace(trial, timing=timing, resolution=resolution))
        recording.batches[str(number)] = Batches(run.batch for run in group)
    return recording


def _read_table(path: Path, warn: Warn, zone: tzinfo | None, near_ns: int) -> tuple[Recording, bool]:
    table = _table(path, warn)
    if not (rows := list(table.rows())):
        raise InputError(f"{path}: has no runs")
    cells = [(line, row, name) for line, row in rows for name in ("start", "end") if row.get(name)]
    texts = [
        f"{row.get('date') or ''} {row[name]}".strip() if re.match(r"\d\d?:", row[name]) else row[name]
        for _, row, name in cells
    ]
    times = timestamps.read(
        texts, zone, lambda at, cause: table.error(cells[at][0], f"column {cells[at][2]}: {cause}"), near_ns
    )
    for (_, row, name), t_ns in zip(cells, times.ns, strict=True):
        row[name] = t_ns
    recording_folder.notice_rounding(path, times.ns, warn)
    whole_seconds = not any(t_ns % SECOND_NS for t_ns in times.ns)
    runs = []
    for line, row in rows:
        try:
            runs.append(_run(table, row, whole_seconds))
        except ValueError as error:
            raise table.error(line, str(error)) from None
    recording_folder.notice_lookalikes(path, [run.trial for run in runs], warn)
    return _recording(list(dict.fromkeys(runs))), times.wall_clock  # a row that was pasted twice counts once


def read(path: Path, warn: Warn, zone: tzinfo | None, near_ns: int) -> tuple[Recording, bool]:
    """Return the runs of a table or recording folder, and whether their times name no zone."""
    tables = ("trials.csv", "batches.csv")
    folder = path.parent if path.name in tables else path
    if not all(os.path.exists(folder / name) for name in tables):  # noqa: PTH110 (Path.exists raises on a long name)
        return _read_table(path, warn, zone, near_ns)
    whole = recording_folder.read(folder, warn)
    if not whole.trials:
        raise InputError(f"{folder / tables[0]}: has no runs")
    meta = {key: value for key in ("baseline", "arms", "margin") if (value := getattr(whole.meta, key))}
    return Recording(whole.trials, whole.batches, meta=RunMeta(**meta), choices=whole.choices), False
