"""`gemmscope compare`."""

from typing import Annotated

from typer import Argument, Context, Option

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import levels, words


def compare(
    context: Context,
    commands: Annotated[
        list[str],
        Argument(metavar='"CMD"', help="Commands for bash, or cmd on Windows. The first is the baseline."),
    ],
    rounds: Annotated[
        int | None,
        Option(
            "-n",
            metavar="N",
            min=1,
            max=1000,
            help="Timed launches of each command. [3 to 10, until the result is clear]",
        ),
    ] = None,
    names: Annotated[list[str] | None, words("A,B", "Names for the commands in the output.")] = None,
    data: Annotated[
        list[str] | None, words("A,B", "A label for each command's input data, or one label if all use the same.")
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
    """Run commands in turns, and explain why one is slower."""
    from gemmscope.workflows import compare as workflow

    settings = measuring.launch_options(context)
    arms = workflow.arms_of(commands, levels(names), levels(data), len(settings.regions))
    output.print_run(
        measuring.in_session(workflow.compare, arms, rounds, settings, probe=not no_probe), as_json, verbose
    )
