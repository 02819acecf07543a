"""`gemmscope report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from gemmscope.cli import options, output


def report(
    run: options.Run,
    form: Annotated[
        str | None,
        Option("--format", metavar="html|md", help="An HTML page, or Markdown. [from the suffix of --output, else md]"),
    ] = None,
    file: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Where to write it. [stdout]", readable=False)
    ] = None,
    baseline: options.Baseline = None,
    margin: options.StoredMargin = None,
    keep_names: Annotated[
        bool, Option("--keep-names", help="Keep the host, user and folder names that Markdown hides.")
    ] = False,
    against: Annotated[
        str | None, options.text("TRACES", "If RUN is traces: the baseline traces to compare them with.")
    ] = None,
    telemetry: options.Telemetry = None,
    timezone: options.Timezone = None,
    device: options.LoggedDevice = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Write a run as an HTML page, or as Markdown for an issue."""
    from gemmscope.workflows import report as workflow

    form = workflow.format_of(form, file)
    share = options.margin_share(margin)
    logs = options.trace_telemetry(telemetry, timezone, device)
    source = workflow.of_run(run, against, baseline, share, logs)
    text = source.html() if form == "html" else source.markdown(keep_names, verbose)
    run_id = source.recording.meta.run_id
    if file:
        workflow.save(text, file)
    if file or as_json:
        document = {"run_id": run_id, "format": form, "file": file and str(file), "text": None if file else text}
        output.print_result(document, [f"Wrote the report of run {run_id} to {file}"], as_json)
    else:
        sys.stdout.buffer.write(text.encode())  # a page says that it is UTF-8, whatever the locale
