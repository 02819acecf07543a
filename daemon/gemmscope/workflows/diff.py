"""`diff`: one run against another."""

from gemmscope.analysis.runs.diff import Runs
from gemmscope.model.errors import Warn
from gemmscope.report.titles import titles_of
from gemmscope.workflows.stored import load_sides
from gemmscope.workflows.traces import TraceTelemetry


def load_runs(
    before: str,
    after: str,
    margin: float | None,
    warn: Warn,
    telemetry: TraceTelemetry | None = None,
    titled: bool = False,
) -> Runs:
    first, second = load_sides((before, after), warn, telemetry)
    return Runs(first, second, margin, [titles_of(x) if titled else {} for x in (first, second)])
