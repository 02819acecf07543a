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
    data: Annotated[str | None, text("PATTERN", "The values in the matrices, such as ones or normal. [normal]")] = None,
    library: Annotated[str | None, text("NAME", "On AMD, give rocblas to tune rocBLAS instead of hipBLASLt.")] = None,
    pin: Annotated[
        Path | None, text("DIR", "Write files there that force the chosen kernels, and test that they work.")
    ] = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    budget: Annotated[str | None, text("TIME", "The time limit for measuring. [43s a shape; CPU: 8s]")] = None,
    margin: options.Margin = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Find the fastest kernel under sustained load, and pin it."""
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
