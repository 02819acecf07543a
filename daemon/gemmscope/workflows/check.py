"""`check`: a run against its reference, with JUnit XML for a CI server."""

from pathlib import Path

from gemmscope.analysis.runs.check import Check, check_runs
from gemmscope.model.errors import InputError, Warn, bad_input
from gemmscope.report.check import JUNIT_START, as_junit, error_as_junit
from gemmscope.workflows.diff import load_runs
from gemmscope.workflows.traces import TraceTelemetry


def _save(text: str, file: Path) -> None:
    """Write the file. Only an earlier result of ours may be overwritten."""
    with bad_input(f"--junit: {file}", OSError):
        if file.is_file():
            with file.open("rb") as old:
                if (start := old.read(256)) and not start.startswith(JUNIT_START):
                    raise InputError(f"--junit: {file}: exists already, and is not from gemmscope; choose another name")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="\n")


def check(
    run: str,
    against: str,
    margin: float | None,
    junit_file: Path | None,
    warn: Warn,
    telemetry: TraceTelemetry | None = None,
    titled: bool = False,
) -> Check:
    try:
        # A CI server follows each test case by its name, so JUnit keeps the stored ones.
        result = check_runs(load_runs(against, run, margin, warn, telemetry, titled and not junit_file))
    except InputError as error:
        if junit_file:  # or the server would show the last result again
            _save(error_as_junit(run, str(error)), junit_file)
        raise
    if junit_file:
        _save(as_junit(result), junit_file)
    return result
