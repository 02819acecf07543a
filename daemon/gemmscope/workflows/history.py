"""`history`: the stored runs of one name."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import gemmscope
from gemmscope.analysis.runs import history
from gemmscope.analysis.runs.history import History, Point, Series
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import DEFAULT_MARGIN
from gemmscope.model.run_meta import RunMeta
from gemmscope.report import titles
from gemmscope.report.history import answer
from gemmscope.store import home, run_file

_TELL_FROM = 30  # runs that are not in the cache
_RUNS_AT_HAND = 8


def _cache(run_id: str) -> Path:
    return home.home() / "history" / f"{run_id}.json"


def _cached(meta: RunMeta) -> list[Point] | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        cached = json.loads(_cache(meta.run_id).read_bytes())
        if cached["of"] == [gemmscope.__version__, meta.started_ns]:
            return [Point(**point) for point in cached["points"]]
    return None


def _analysed(meta: RunMeta) -> list[Point]:
    """Analyse a run and cache its points. A finished run never changes, so once for each release suffices."""
    points, path = history.points(run_file.read(home.path_of(meta.run_id))), _cache(meta.run_id)
    content = {"of": [gemmscope.__version__, meta.started_ns], "points": [asdict(point) for point in points]}
    with contextlib.suppress(OSError):  # the home may be somebody else's
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(content))
        draft.replace(path)
    return points


def _points(runs: Sequence[RunMeta], warn: Warn) -> Iterator[Point]:
    done = [(meta, _cached(meta)) for meta in runs if meta.status == "done"]
    if (count := sum(points is None for _, points in done)) >= _TELL_FROM:
        warn(f"analysing {count} runs for the first time")
    for meta, points in done:
        try:
            yield from _analysed(meta) if points is None else points
        except InputError as error:
            warn(str(error))


def _series(points: Sequence[Point], margin: float, steps: slice = slice(None)) -> list[Series]:
    arms = functools.lru_cache(_RUNS_AT_HAND)(lambda x: history.arms_by_series(run_file.read(home.path_of(x))))
    return list(history.series(points, margin, lambda point: arms(point.run_id)[point.series], steps))


def _titled(series: Sequence[Series], runs: Sequence[RunMeta]) -> list[Series]:
    """Return each series under the title that its arm has in its last run."""
    last = {x.runs[-1].run_id for x in series} & {meta.run_id for meta in runs if meta.kind in titles.PROGRAMS}
    by_run = {run_id: titles.titles_of(run_file.read(home.path_of(run_id))) for run_id in last}
    return [replace(x, arm=by_run.get(x.runs[-1].run_id, {}).get(x.arm, x.arm)) for x in series]


def of_name(name: str | None, margin: float | None, warn: Warn, titled: bool = False) -> History:
    """Return the history of that name, or else of the last run's."""
    if not (stored := [x.meta for x in home.list_runs(warn)]):
        raise InputError(f"there are no runs in {home.home()} yet")
    name = stored[0].name if name is None else name
    if not (runs := [meta for meta in stored if meta.name == name]):
        names = ", ".join([*dict.fromkeys(repr(meta.name) for meta in stored)][:10])
        raise InputError(f"no run in {home.home()} is named {name!r}; the latest names are {names}")
    margin = margin or runs[0].margin or DEFAULT_MARGIN
    unfinished = [meta.run_id for meta in runs if meta.status != "done"]
    series = _series(list(_points(runs, warn)), margin)
    return History(name, margin, _titled(series, runs) if titled else series, unfinished[::-1])


def event(run_id: str, name: str | None, margin: float, warn: Warn) -> dict[str, Any]:
    """Return each series of a run that has just ended, with its latest step and that run alone."""
    points = list(_points([x.meta for x in home.list_runs(warn) if x.meta.name == name], warn))
    own = {point.series for point in points if point.run_id == run_id}
    series = _series([point for point in points if point.series in own], margin, slice(-1, None))
    entries = [asdict(x) | {"runs": [asdict(run) for run in x.runs if run.run_id == run_id]} for x in series]
    return {"name": name, "text": answer(History(name, margin, series, [])), "series": entries}
