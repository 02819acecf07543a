"""The recording folder: CSV tables, and run.json."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemmscope.formats import run_meta
from gemmscope.formats.table import Table, write_table
from gemmscope.formats.text import read_text
from gemmscope.model.errors import InputError, Warn, bad_input
from gemmscope.model.recording import (
    Batches,
    Choice,
    Count,
    HostSample,
    Recording,
    Sample,
    Trial,
    columns,
    from_columns,
    group_by,
)
from gemmscope.model.run_meta import RunMeta

if TYPE_CHECKING:
    from gemmscope.model.kernel_times import KernelTimes

SCHEMA = 1
_META_LIMIT_BYTES = 16 * 2**20
_KINDS = {
    "trial": "label",
    "limiters": "limiters",
    **dict.fromkeys(("correct", "fallback"), "truth"),
    **dict.fromkeys(("calls", "count", "registers", "shared_bytes"), "integer"),
    **dict.fromkeys(("error", "resolution"), "number"),
    **dict.fromkeys(("t_ns", "start_ns", "end_ns"), "timestamp"),
    **dict.fromkeys(("m", "n", "k", "batch", "lda", "ldb", "ldc", "other_processes", *Batches.COLUMNS[4:]), "integer"),
    **dict.fromkeys(("duration_ns", "gemms"), "count"),
}
# In a trace, a duration may be 0, since a kernel can be too short for the profiler's timer, and `launch` is a number.
_TRACE_KINDS = {**dict.fromkeys(("duration_ns", "stream", "launch", "queued_ns"), "integer"), "in_graph": "truth"}
_TRACE_NEEDS = {
    "events": ("trial", "start_ns", "duration_ns", "launch"),
    "launches": ("trial", "launch", "name"),
    "marks": ("trial", "name", "start_ns", "end_ns"),
}
_LABELS = ("arm", "data", "device_name", "kernel", "solution", "part")
# Columns whose values have a fixed meaning, and the letter case in which the analysis compares them.
_CASE = {
    **dict.fromkeys(("device", "dtype", "launch", "cache", "regime", "timing", "library"), str.lower),
    **dict.fromkeys(("trans_a", "trans_b"), str.upper),
}


def _kinds(names: Sequence[str]) -> dict[str, str]:
    def by_unit(name: str) -> str:
        if name.endswith(("_share", "_density")):
            return "share"
        return "number" if name.endswith(("_mhz", "_w", "_j", "_c")) else "text"

    return {name: _KINDS.get(name) or by_unit(name) for name in names}


def in_fixed_case(row: dict[str, Any]) -> dict[str, Any]:
    return row | {name: change(row[name]) for name, change in _CASE.items() if row.get(name)}


def _bare(label: str) -> str:
    """Normalise a label's case, spaces, invisible characters and Unicode form, to find lookalikes."""
    return "".join(c for c in unicodedata.normalize("NFKC", label).casefold() if c.isprintable() and c != " ")


def notice_lookalikes(place: Path | str, trials: Sequence[Trial], warn: Warn) -> None:
    """Warn of labels that are probably meant to be the same. They are not merged, since `a` and `A` may differ."""
    for column in _LABELS:
        labels = dict.fromkeys(filter(None, (getattr(trial, column) for trial in trials)))
        for alike in [x for x in group_by(_bare, labels).values() if len(x) > 1][:10]:
            warn(
                f"{place}: {column} has {' and '.join(map(ascii, alike[:10]))}, which differ only in case, spaces or "
                "Unicode form. They count as different; if they are one, write them alike."
            )


def _read_trials(path: Path, warn: Warn) -> list[Trial]:
    table = Table(path, _kinds(columns(Trial)), ("trial", "arm", "start_ns", "end_ns"), warn)
    trials: dict[str, Trial] = {}
    for line, row in table.rows():
        trial = Trial(**in_fixed_case(row))
        if trials.setdefault(trial.trial, trial) != trial:
            raise table.error(line, f"trial {trial.trial} appears twice, with different values")
        if trial.end_ns < trial.start_ns:
            raise table.error(line, "end_ns lies before start_ns")
    notice_lookalikes(path, [*trials.values()], warn)
    return list(trials.values())


def _read_batches(path: Path, trials: list[Trial], warn: Warn) -> dict[str, Batches]:
    table = Table(path, _kinds(Batches.COLUMNS), ("trial", "start_ns", "duration_ns"), warn)
    known = {trial.trial for trial in trials}
    by_trial = Batches.by_trial(table.blocks(), distinct=True)  # rows may have been pasted twice
    if strays := sorted(by_trial.keys() - known):
        warn(f"{path}: batches of trials that trials.csv lacks were left out: {', '.join(strays[:10])}.")
    return {trial: batches for trial, batches in by_trial.items() if trial in known}


def read_samples(
    path: Path,
    kind: Any,
    warn: Warn,
    needed: tuple[str, ...] = ("t_ns",),
    text: str | None = None,
    spare_numpy: bool = True,
) -> list[Any]:
    with bad_input(path, OSError):
        if not text and (not path.exists() or (path.stat().st_size < 64 and not read_text(path, 64).strip())):
            return []
    blocks = Table(path, _kinds(columns(kind)), needed, warn, text=text).blocks(spare_numpy)
    return [record for block in blocks for record in from_columns(kind, block, **_CASE)]


def _read_kernel_times(folder: Path, warn: Warn) -> "dict[str, KernelTimes]":
    from gemmscope.model import kernel_times  # late: the resident service imports this module, and must not load NumPy

    def blocks(name: str) -> Iterator[dict[str, Sequence[Any]]]:
        kinds = {column: _TRACE_KINDS.get(column, kind) for column, kind in _kinds(kernel_times.COLUMNS[name]).items()}
        if (path := folder / f"{name}.csv").exists():
            yield from Table(path, kinds, _TRACE_NEEDS[name], warn).blocks()

    with bad_input(folder, ValueError):
        return kernel_times.from_tables(*map(blocks, kernel_times.COLUMNS))


def read_meta(path: Path) -> RunMeta:
    if not path.exists():
        return RunMeta()
    meta = run_meta.parse(read_text(path, _META_LIMIT_BYTES), path)
    if (schema := meta.get("schema", SCHEMA)) != SCHEMA:
        raise InputError(f"{path}: schema: this gemmscope reads {SCHEMA}, not {schema!r:.60}; is it out of date?")
    return run_meta.typed(meta, path)


def notice_rounding(path: Path, times_ns: list[int], warn: Warn) -> None:
    # A spreadsheet keeps 15 digits. Whole milliseconds are more likely a coarse clock.
    if all(t > 1e18 and t % 10**4 == 0 for t in times_ns) and any(t % 10**6 for t in times_ns):
        warn(f"{path}: its times are rounded to 10 µs, as spreadsheets do; stated durations are unaffected.")


def read(folder: Path, warn: Warn) -> Recording:
    trials = _read_trials(folder / "trials.csv", warn)
    traced = any(trial.evidence.traced for trial in trials)
    samples = partial(read_samples, spare_numpy=False)  # the batches load NumPy anyway
    recording = Recording(
        trials,
        _read_batches(folder / "batches.csv", trials, warn),
        samples(folder / "telemetry.csv", Sample, warn),
        samples(folder / "host.csv", HostSample, warn),
        read_meta(folder / "run.json"),
        samples(folder / "choices.csv", Choice, warn, ("trial", "library")),
        # A folder without traces may hold unrelated files with these names.
        _read_kernel_times(folder, warn) if traced else {},
        samples(folder / "counts.csv", Count, warn, tuple(columns(Count))) if traced else [],
    )
    if strays := sorted({x.trial for x in recording.choices} - {x.trial for x in trials}):
        warn(f"{folder / 'choices.csv'}: rows of trials that trials.csv lacks do not count: {', '.join(strays[:10])}.")
    times_ns = [int(t) for batches in recording.batches.values() for t in batches.start_ns[:20]]
    notice_rounding(folder / "batches.csv", times_ns, warn)
    return recording


def write(recording: Recording, folder: Path) -> None:
    for name, (header, rows) in recording.tables().items():
        if name != "choices" or recording.choices:
            write_table(folder / f"{name}.csv", header, rows)
    write_meta(recording.meta, folder)


def write_meta(meta: RunMeta, folder: Path) -> None:
    (folder / "run.json").write_text(json.dumps({"schema": SCHEMA} | meta.to_json(), indent=2) + "\n", encoding="utf-8")
