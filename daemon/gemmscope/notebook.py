"""Runs, their analysis and their tables, for notebooks and scripts. docs/notebooks.md describes it."""

import html
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import cached_property
from typing import Any

from gemmscope.experiment.spec import values
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import Recording, Rows
from gemmscope.model.summary import ArmSummary, Comparison
from gemmscope.report import terminal
from gemmscope.workflows import stored
from gemmscope.workflows.report import Report

__all__ = ["Analysis", "InputError", "Run", "load"]

Table = dict[str, list[Any]]
_RATIOS = ("time_ratio", "clock_factor", "work_factor")


def _by_column(header: Sequence[str], rows: Rows) -> Table:
    cells = [[list(cell) if isinstance(cell, tuple) else cell for cell in row] for row in rows]
    return {name: [row[at] for row in cells] for at, name in enumerate(header)}


class Analysis:
    """A run's summary. It shows as the HTML report in a notebook, and prints as in the terminal."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._summary = report.summary

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `gemmscope analyze --json` prints."""
        return dict(json.loads(json.dumps(asdict(self._summary))))

    @cached_property
    def tables(self) -> dict[str, Table]:
        """`arms` and `comparisons`. A ratio takes three columns, such as time_ratio, time_ratio_low and _high."""
        comparisons: Table = {}
        for name in (field.name for field in fields(Comparison)):
            cells = [comparison[name] for comparison in self.summary["comparisons"]]
            if name in _RATIOS:
                for end, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
                    comparisons[name + suffix] = [cell and cell[end] for cell in cells]
            else:
                comparisons[name] = cells
        arms = {field.name: [arm[field.name] for arm in self.summary["arms"]] for field in fields(ArmSummary)}
        return {"arms": arms, "comparisons": comparisons}

    def __repr__(self) -> str:
        return terminal.render(self._report.titled.summary).plain

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style, page = "width:100%;height:42rem;border:0;resize:vertical", html.escape(self._report.html())
        return f'<iframe sandbox title="gemmscope" style="{style}" srcdoc="{page}"></iframe>'


class Run:
    """What was recorded. `load` makes one."""

    def __init__(self, recording: Recording, reference: str) -> None:
        self._recording, self._reference = recording, reference

    @cached_property
    def tables(self) -> dict[str, Table]:
        """One for each CSV file of a recording folder, with its columns."""
        return {name: _by_column(*table) for name, table in self._recording.tables().items()}

    def analyze(self, baseline: str | None = None, margin: float | str | None = None) -> Analysis:
        """Analyse it as `gemmscope analyze` does. The margin is a share, as 0.02 or "2%"."""
        with bad_input("margin", ValueError):
            share = None if margin is None else values.share(margin)
        return Analysis(Report(self._recording, self._reference, baseline, share))

    def __repr__(self) -> str:
        return f"<gemmscope run {self._recording.meta.run_id!r}: {len(self._recording.trials)} trials>"


def load(run: str | os.PathLike[str] = "last") -> Run:
    """Load a run by its id or the start of it, "last", "example", or a recording folder."""
    reference, doubts = os.fspath(run), list[str]()
    recording = stored.load(reference, doubts.append)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return Run(recording, reference)
