"""`gemmscope check`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gemmscope.cli import options, output

STATUSES = {"regression": 3, "undecided": 4}


def check(
    run: options.Run,
    against: Annotated[str, options.text("RUN", "The reference run or traces.")],
    margin: options.RunsMargin = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.", readable=False)] = None,
    telemetry: options.Telemetry = None,
    timezone: options.Timezone = None,
    device: options.LoggedDevice = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Fail if a run has regressed against a reference.

    A slowdown that power management explains only gets a warning.
    The exit status is 3 for a regression, and 4 if the evidence cannot exclude one.
    """
    from gemmscope.report import check as report
    from gemmscope.workflows import check as workflow

    logs = options.trace_telemetry(telemetry, timezone, device)
    result = workflow.check(run, against, options.margin_share(margin), junit, output.warn, logs, titled=not as_json)
    output.print_result(result, report.check_lines(result, verbose), as_json)
    if as_json and result.outcome == "warning":
        output.warn(f"warning: {next(x.message for x in result.results if x.outcome == result.outcome)}")
    if status := STATUSES.get(result.outcome):
        raise Exit(status)
