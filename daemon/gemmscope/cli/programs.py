"""The commands that run users' own programs. Each imports its work when called, so that --help stays quick."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gemmscope.cli import options, output
from gemmscope.cli.options import levels, parsed, text
from gemmscope.model.errors import InputError

if TYPE_CHECKING:
    from gemmscope.workflows.programs import Settings

Argv = Annotated[list[str], Argument(metavar="-- CMD", help="The command and its arguments.", show_default=False)]
Pattern = Annotated[str | None, text("REGEX", r"Take the time from the output, as 'took ([\d.]+) ms'.")]
Unit = Annotated[str | None, text("UNIT", "ns, us, ms, s, min, or /s for a rate. [what follows the number]")]
Region = Annotated[str | None, text("NAME", "Of the regions that the program marks, time this one alone.")]
Timeout = Annotated[str | None, text("TIME", "A launch that takes longer has failed. [no limit]")]
NoLogs = Annotated[bool, Option("--no-logs", help="Leave the libraries' logs off; kernels are then unknown.")]
Device = Annotated[str | None, text("DEV", "The GPU to watch: a PCI address, or its place among them. [the busy one]")]
WarmUp = Annotated[int, Option("--warmup", metavar="N", min=0, max=100, help="Launches that are not counted.")]
Name = Annotated[str | None, text("TEXT", "A name for the list of runs.")]


def _settings(
    pattern: str | None,
    unit: str | None,
    region: str | None,
    timeout: str | None,
    no_logs: bool,
    device: str | None,
    name: str | None,
    margin: str | None = None,
    warmup: int = 0,
) -> "Settings":
    from gemmscope.experiment import stopwatch, values
    from gemmscope.experiment.programs import Timing
    from gemmscope.model.recording import DEFAULT_MARGIN
    from gemmscope.workflows.programs import Settings

    if (unit is not None and pattern is None) or (pattern is not None and region is not None):
        raise InputError("--unit needs --pattern" if pattern is None else "give --pattern or --region, not both")
    found = None if pattern is None else stopwatch.Pattern.parse(pattern, unit)
    timing = Timing(found, region, parsed("--timeout", values.seconds, timeout), not no_logs)
    share = options.margin_share(margin) or DEFAULT_MARGIN
    return Settings(timing, parsed("--device", values.device, device) or "auto", name, share, warmup, sys.argv[1:])


def _echo(chunk: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed log must not end the run
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()


def watch(
    argv: Argv,
    pattern: Pattern = None,
    unit: Unit = None,
    region: Region = None,
    timeout: Timeout = None,
    no_logs: NoLogs = False,
    device: Device = None,
    name: Name = None,
    as_json: options.Json = False,
) -> None:
    """Run a command once, and show its time, kernels and telemetry."""
    from gemmscope.cli.progress import Display
    from gemmscope.workflows import programs
    from gemmscope.workflows.signals import run_interruptibly

    settings = _settings(pattern, unit, region, timeout, no_logs, device, name)
    with Display(live=False) as display:  # a bar would draw over the command's output
        recording = run_interruptibly(programs.watch(argv, settings, display, _echo))
    output.print_run(recording, as_json)


def compare(
    commands: Annotated[list[str], Argument(metavar='"CMD" "CMD"...', help="For bash. The first is the baseline.")],
    rounds: Annotated[
        int | None, Option("-n", metavar="N", min=1, max=1000, help="Launches of each. [4 to 10, until it is clear]")
    ] = None,
    names: Annotated[list[str] | None, text("A,B", "What to call the commands.")] = None,
    data: Annotated[list[str] | None, text("A,B", "The data that each runs on; one label if it is the same.")] = None,
    pattern: Pattern = None,
    unit: Unit = None,
    region: Region = None,
    warmup: WarmUp = 1,
    timeout: Timeout = None,
    no_logs: NoLogs = False,
    device: Device = None,
    margin: options.Margin = None,
    name: Name = None,
    as_json: options.Json = False,
) -> None:
    """Run commands interleaved, and explain the gaps between them."""
    from gemmscope.cli.progress import Display
    from gemmscope.workflows import programs
    from gemmscope.workflows.signals import run_interruptibly

    settings = _settings(pattern, unit, region, timeout, no_logs, device, name, margin, warmup)
    arms = programs.arms_of(commands, levels(names), levels(data))
    with Display() as display:
        recording = run_interruptibly(programs.compare(arms, rounds, settings, display))
    output.print_run(recording, as_json)


def launches(
    argv: Argv,
    count: Annotated[int, Option("-n", metavar="N", min=2, max=1000, help="How many launches.")] = 16,
    override_file: Annotated[Path | None, text("FILE", "Where to pin the fast kernels. [in the home folder]")] = None,
    hipblaslt_revision: Annotated[str | None, text("REV", "For that file. [asked of the loaded library]")] = None,
    pattern: Pattern = None,
    unit: Unit = None,
    region: Region = None,
    warmup: WarmUp = 1,
    timeout: Timeout = None,
    no_logs: NoLogs = False,
    device: Device = None,
    margin: options.Margin = None,
    name: Name = None,
    as_json: options.Json = False,
) -> None:
    """Find why only some launches of a command are slow."""
    from gemmscope.cli.progress import Display
    from gemmscope.workflows import launches as workflow
    from gemmscope.workflows.signals import run_interruptibly

    settings = _settings(pattern, unit, region, timeout, no_logs, device, name, margin, warmup)
    if override_file:
        options.require_new_file("--override-file", override_file)
    forcing = workflow.Forcing(hipblaslt_revision, override_file)
    with Display() as display:
        recording = run_interruptibly(workflow.launches(argv, count, forcing, settings, display))
    output.print_run(recording, as_json)


def register(app: Typer) -> None:
    app.command()(compare)
    for command in (launches, watch):
        # The command's own flags are not ours, even without the two dashes.
        app.command(context_settings={"allow_interspersed_args": False})(command)
