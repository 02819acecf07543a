"""`gemmscope tune`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Exit

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import text


def tune(
    context: Context,
    file: options.File = None,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    trans: options.Trans = None,
    batch: options.Batch = None,
    data: Annotated[str | None, text("PATTERN", "The data that kernels are ranked on. [normal]")] = None,
    library: Annotated[str | None, text("NAME", "rocblas tunes its solutions, and not hipBLASLt's.")] = None,
    pin: Annotated[Path | None, text("DIR", "Write the files that pin the picks there, and verify them.")] = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    budget: Annotated[str | None, text("TIME", "For the screen and the trials. [43s a problem; CPU: 8s]")] = None,
    margin: options.Margin = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Find the kernel that is fastest in sustained use, and pin it."""
    from gemmscope.analysis.summarize import summarize
    from gemmscope.report import tune as report
    from gemmscope.workflows import tune as workflow

    request = measuring.request(context)
    result = measuring.in_session(workflow.tune, request, pin, notes=request.notes)
    summary, pins = summarize(result.recording), [*map(vars, result.pins)]
    document = vars(summary) | {"tuning": {"problems": result.problems, "pins": pins, "notes": result.notes}}
    output.print_result(document, report.lines(result.problems, summary, pins, result.notes, verbose), as_json)
    if result.failure:
        output.warn(result.failure)
        raise Exit(1)
