"""The service and its clients."""

import contextlib
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gemmscope.cli import options, output
from gemmscope.cli.options import text
from gemmscope.model.errors import InputError, RunError
from gemmscope.report import service as report

_TOP_PERIOD_S = 0.5


def _ask(op: str, **arguments: Any) -> dict[str, Any]:
    from gemmscope.service.channel import ask

    return ask(op, **arguments)


def serve(
    config: Annotated[Path | None, text("FILE", "Settings in YAML. SIGHUP reloads them. [the defaults]")] = None,
    as_json: options.Json = False,
) -> None:
    """Sample all GPUs and run queued experiments, until stopped."""
    from gemmscope.service import daemon

    daemon.serve(config)
    output.print_result({"state": "offline"}, [], as_json)


def submit(
    experiment: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT.yaml", help="An experiment file, or an experiment's name in the service's config."
        ),
    ],
    wait: Annotated[bool, Option("--wait", help="Wait for the run, and print its summary.")] = False,
    as_json: options.Json = False,
) -> None:
    """Queue an experiment with the service."""
    from gemmscope.service import client

    run_id = client.submit(experiment)
    if not wait:
        output.print_result({"run_id": run_id}, [run_id], as_json)
        return
    output.warn(f"run {run_id} is queued; it goes on if you stop waiting")
    outcome = client.wait(run_id, output.warn)
    failure = f"run {run_id} {outcome['status']}: {outcome['error']}"
    if not outcome["summary"]:
        raise RunError(failure)
    output.print_result(outcome["summary"], outcome["text"].splitlines(), as_json)
    if outcome["status"] != "done":
        output.warn(failure)
        raise Exit(1)


def status(as_json: options.Json = False) -> None:
    """Show the service's GPUs, jobs and problems."""
    state = _ask("status")
    output.print_result(state, report.status(state), as_json)


def top(as_json: options.Json = False) -> None:
    """Show the service's status live, until Ctrl-C."""
    if as_json or not sys.stdout.isatty():
        status(as_json)
        return
    from rich.live import Live
    from rich.text import Text

    with contextlib.suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as screen:
        while True:
            screen.update(Text("\n".join(report.status(_ask("status"))), no_wrap=True), refresh=True)
            time.sleep(_TOP_PERIOD_S)


def cancel(
    run: Annotated[str, Argument(metavar="RUN", help="An id from `gemmscope status`, a prefix of it, or `last`.")],
    as_json: options.Json = False,
) -> None:
    """Drop a queued job, or stop a running one and keep its trials."""
    job = _ask("cancel", run=run)
    output.print_result(job, [f"Cancelled run {job['run_id']}"], as_json)


def pause(
    keep_sampling: Annotated[
        bool, Option("--keep-sampling", help="Pause only the runs, and keep reading the sensors.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Pause the service's runs and sampling, and release the driver."""
    said = "Jobs are paused; sampling goes on" if keep_sampling else "Paused"
    output.print_result(_ask("hold" if keep_sampling else "pause"), [said], as_json)


def resume(as_json: options.Json = False) -> None:
    """Resume the service after a pause."""
    output.print_result(_ask("resume"), ["Resumed"], as_json)


class MarkAction(StrEnum):
    start = "start"
    stop = "stop"
    list = "list"


def mark(
    action: Annotated[MarkAction, Argument(metavar="start|stop|list", help="Start or stop a mark, or list the marks.")],
    label: Annotated[
        str | None, Argument(metavar="LABEL", help="The mark's name, for start and stop.", callback=options.as_text)
    ] = None,
    no_summary: Annotated[
        bool, Option("--no-summary", help="With stop: skip the summary, which is slow for a long mark.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Label a span of time, and summarise the GPUs' sensors over it."""
    if (action is MarkAction.list) != (label is None):
        raise InputError("mark: `start` and `stop` need a LABEL, and `list` takes none")
    if action is MarkAction.list:
        from msgspec import to_builtins

        from gemmscope.report import episodes
        from gemmscope.service import explain

        listed = explain.marks(output.warn)
        output.print_result({"marks": to_builtins(listed)}, episodes.marks(listed), as_json)
    elif action is MarkAction.stop and not no_summary:
        from gemmscope.service import client

        span = _ask("mark_stop", label=label)
        client.warn_of_damage(span["start_ns"], span["end_ns"], output.warn)
        output.print_result(span, report.mark(span), as_json)
    else:
        span = (
            _ask("mark_stop", label=label, summary=False)
            if action is MarkAction.stop
            else _ask("mark_start", label=label)
        )
        output.print_result(span, [f"Marked {label}"], as_json)


def explain(
    at: Annotated[
        str | None, text("WHEN", "A moment, such as 14:02, 2pm, yesterday 14:02 or 2030-01-31 14:02.")
    ] = None,
    since: Annotated[str | None, text("WHEN", "The start of a span: a moment, or a time ago such as 2h. [24h]")] = None,
    until: Annotated[str | None, text("WHEN", "The end of the span, in the same forms. [now]")] = None,
    job: Annotated[
        str | None, Option(metavar="ID", help="Explain what ran during this Slurm job.", callback=options.as_text)
    ] = None,
    mark: Annotated[
        str | None,
        Option(
            metavar="LABEL", help="Explain the span that `gemmscope mark` gave this label.", callback=options.as_text
        ),
    ] = None,
    device: Annotated[str | None, text("DEV", "Only the GPU with this PCI address. [all]")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what ran on the GPUs at a given time, and what slowed it."""
    from gemmscope.report import episodes
    from gemmscope.service import explain

    found = explain.explain(at, since, until, job, mark, device, output.warn)
    output.print_result(found.as_json(), episodes.lines(found), as_json)


def telemetry(
    file: Annotated[Path, Argument(metavar="FILE.csv", help="A new file.")],
    since: Annotated[
        str | None, text("WHEN", "The start, such as 2h (ago), 14:02 or 2030-01-31 14:02. [the oldest sample]")
    ] = None,
    until: Annotated[str | None, text("WHEN", "The end, in the same forms. [now]")] = None,
    as_json: options.Json = False,
) -> None:
    """Write the service's stored sensor readings as CSV."""
    from gemmscope.service import client, moments

    count = client.export_samples(*moments.between(since, until), file, output.warn)
    output.print_result({"file": str(file), "samples": count}, [f"Wrote {count} samples to {file}"], as_json)
