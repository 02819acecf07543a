"""`gemmscope diff`."""

from typing import Annotated

from typer import Argument

from gemmscope.cli import options, output


def diff(
    before: Annotated[str, Argument(metavar="BEFORE", help=options.RUN_FORMS)],
    after: Annotated[str, Argument(metavar="AFTER", help="What to compare with it, in the same forms.")],
    margin: options.RunsMargin = None,
    telemetry: options.Telemetry = None,
    timezone: options.Timezone = None,
    device: options.LoggedDevice = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Explain what changed from the first run or trace to the second."""
    from gemmscope.report import diff as report
    from gemmscope.workflows import diff as workflow

    logs = options.trace_telemetry(telemetry, timezone, device)
    result = workflow.load_runs(
        before, after, options.margin_share(margin), output.warn, logs, titled=not as_json
    ).diff()
    output.print_result(result, report.diff_lines(result, verbose), as_json)
