"""`gemmscope import`."""

from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from gemmscope.cli import options, output
from gemmscope.cli.options import text, words
from gemmscope.model.errors import InputError

T = TypeVar("T")
Several = list[str] | None


def _one(flag: str, given: list[T] | None, remedy: str) -> T | None:
    if given and len(set(given)) > 1:
        raise InputError(f"{flag}: an import takes one, and there are {len(set(given))}; {remedy}")
    return given[0] if given else None


def import_(
    logs: Annotated[
        list[Path],
        Argument(metavar="LOG", help="Logs from nvidia-smi, amd-smi or similar tools, and any traces.", readable=False),
    ],
    timings: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A CSV table of timed runs, or a recording folder.", readable=False),
    ] = None,
    time: Annotated[
        Several, words("T,T", "Instead of --timings, once for each log: one GEMM's time, such as 1336us, or several.")
    ] = None,
    arm: Annotated[
        Several, words("NAME", "With --time or traces: a name for each side, in their order. [the file's name]")
    ] = None,
    device: Annotated[
        Several, text("DEV", "Which GPU in the log: its label, index or PCI address. [the busy one]")
    ] = None,
    stretch: Annotated[
        list[int] | None,
        text("N", "With --time: which busy stretch of the log was timed, from 1. One for all logs, or one each."),
    ] = None,
    timezone: options.Timezone = None,
    shape: Annotated[
        Several, text("MxNxK", "The timed GEMM's column-major sizes, or one number for all three.")
    ] = None,
    dtype: Annotated[str | None, text("TYPE", "fp32, tf32, fp16, bf16, fp64 or fp8.")] = None,
    name: options.Name = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Make a run from telemetry logs and your own timings.

    Give a table of timed runs with --timings, or a log and a --time for each side.
    Or give a trace or a folder of traces for each side, and any logs that cover them.
    """
    from gemmscope.analysis.summarize import summarize
    from gemmscope.workflows import import_

    table = _one("--timings", timings, "join the tables into one file")
    sizes = _one(
        "--shape", shape, "only times of one shape are compared. A table for --timings may have a column shape"
    )
    request = import_.ImportRequest(
        logs, table, time or (), arm or (), device or (), timezone, sizes, dtype, name, stretch or ()
    )
    recording = import_.join(request, output.warn, options.history_folder)
    summary = summarize(recording)
    import_.store(recording)
    output.print_summary(summary, as_json, verbose)
