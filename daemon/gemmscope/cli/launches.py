"""`gemmscope launches`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import text


def launches(
    context: Context,
    argv: measuring.Argv,
    count: Annotated[int, Option("-n", metavar="N", min=2, max=1000, help="The number of timed launches.")] = 16,
    override_file: Annotated[
        Path | None,
        text(
            "FILE",
            "Where to write the hipBLASLt override file that pins the fast kernels. [in gemmscope's data folder]",
        ),
    ] = None,
    hipblaslt_revision: Annotated[
        str | None, text("REV", "hipBLASLt's git revision, for that file. [read from the library]")
    ] = None,
    pattern: measuring.Pattern = None,
    unit: measuring.Unit = None,
    region: measuring.Region = None,
    warmup: measuring.WarmUp = 1,
    timeout: measuring.Timeout = None,
    for_time: measuring.For = None,
    trace: measuring.Trace = True,
    no_probe: measuring.NoProbe = False,
    no_logs: measuring.NoLogs = False,
    device: measuring.Device = None,
    margin: options.Margin = None,
    name: options.Name = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Find why only some launches of a command are slow."""
    from gemmscope.workflows import launches as workflow

    settings = measuring.launch_options(context)
    if override_file:
        options.require_new_file("--override-file", override_file)
    forcing = workflow.Forcing(hipblaslt_revision, override_file)
    recording = measuring.in_session(workflow.launches, argv, count, forcing, settings, probe=not no_probe)
    output.print_run(recording, as_json, verbose)
