"""What the commands that measure share: their session, and what they make of their flags."""

import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Context, Option

from gemmscope.cli.options import levels, margin_share, parsed, text, words

if TYPE_CHECKING:
    from gemmscope.experiment.targets.command import LaunchOptions
    from gemmscope.workflows.flags import Request

T = TypeVar("T")
Argv = Annotated[list[str], Argument(metavar="-- CMD", help="The command and its arguments.", show_default=False)]
Pattern = Annotated[str | None, words("REGEX", r"Read the time from the program's output, such as 'took ([\d.]+) ms'.")]
Unit = Annotated[
    str | None, words("UNIT", "The unit for --pattern, if the output has none: ns, us, ms, s, min, or /s for a rate.")
]
Region = Annotated[
    list[str] | None,
    words("NAME", "Time only the code in `with gemmscope.region(NAME)`. Repeat it to compare regions."),
]
For = Annotated[
    str | None,
    Option("--for", metavar="TIME", help="Stop the program after this long, and use what it has done so far."),
]
NoProbe = Annotated[
    bool,
    Option("--no-probe", help="Do not start the process that measures the GPU's clock. It uses 262 MB of GPU memory."),
]
Trace = Annotated[bool, Option("--trace/--no-trace", help="Profile a PyTorch program, to get the time of each kernel.")]
Timeout = Annotated[str | None, text("TIME", "Treat a launch that takes longer as failed. [no limit]")]
NoLogs = Annotated[
    bool, Option("--no-logs", help="Do not turn on the GPU libraries' logs, which name the kernels but slow each call.")
]
Device = Annotated[str | None, text("DEV", "The GPU to watch: a PCI address, or an index in PCI order. [the busy one]")]
WarmUp = Annotated[
    int, Option("--warmup", metavar="N", min=0, max=100, help="The number of warm-up launches, which are not timed.")
]


def in_session(
    work: Callable[..., Coroutine[Any, Any, T]],
    *arguments: Any,
    live: bool = True,
    notes: Sequence[str] = (),
    probe: bool = True,
) -> T:
    """Call a workflow with a session that shows its progress, and that Ctrl-C ends cleanly."""
    from gemmscope.cli.progress import Display
    from gemmscope.experiment.session import RunSession, run_interruptibly

    with Display(live) as display:
        session = RunSession(display, show_cause=display.cause, notes=[*notes], probe=probe)
        return run_interruptibly(work(session, *arguments))


def request(context: Context) -> "Request":
    """Return the experiment of a command's flags, each of which sets the factor or key of its name."""
    from gemmscope.experiment.spec.file import FLAG_FACTORS, Experiment
    from gemmscope.workflows.flags import Request, problem_flags

    flags = dict(context.params)
    operands, shapes = flags.pop("operands", None), flags.pop("shape") or ()
    flags |= {name: levels(list(given)) for name, given in flags.items() if isinstance(given, list | tuple)}
    vary = {name: flags.get(name) for name in FLAG_FACTORS}
    if operands:
        vary["data"] = [*(flags["data"] or []), dict(zip("ab", operands, strict=True))]
    problem = problem_flags(flags["dtype"], flags["trans"], flags["batch"])
    settings = {name: flags.get(name) for name in Experiment.model_fields}
    return Request(Path(flags["file"]) if flags["file"] is not None else None, problem, vary, settings, shapes)


def launch_options(context: Context) -> "LaunchOptions":
    from gemmscope.experiment.spec import values
    from gemmscope.experiment.spec.programs import check_timing
    from gemmscope.experiment.targets.command import LaunchOptions
    from gemmscope.experiment.targets.stopwatch import TimePattern
    from gemmscope.model.recording import DEFAULT_MARGIN

    flags = context.params
    pattern, unit, regions = flags["pattern"], flags["unit"], list(dict.fromkeys(flags["region"] or ()))
    check_timing(pattern, unit, regions)
    return LaunchOptions(
        None if pattern is None else TimePattern.parse(pattern, unit),
        regions,
        limit_s=parsed("--timeout", values.seconds, flags["timeout"]),
        logs=not flags["no_logs"],
        margin=margin_share(flags.get("margin")) or DEFAULT_MARGIN,
        device=parsed("--device", values.device, flags["device"]) or "auto",
        name=flags["name"],
        warm_ups=flags.get("warmup", 0),
        for_s=parsed("--for", values.seconds, flags["for_time"]),
        trace=flags["trace"] and not regions[1:],  # a trace shows the whole step
        typed=sys.argv[1:],
    )
