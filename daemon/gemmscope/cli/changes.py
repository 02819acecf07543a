"""`diff`, `check` and `history`. Each imports its work when called, so that --help stays quick."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from gemmscope.cli import options, output

STATUSES = {"regression": 3, "undecided": 4}
Margin = Annotated[
    str | None, options.text("SHARE", "Gaps within this do not count. [2%; 10% if the host sets the pace]")
]


def diff(before: options.Run, after: options.Run, margin: Margin = None, as_json: options.Json = False) -> None:
    """Explain what changed from the first run to the second."""
    from gemmscope.report import changes as report
    from gemmscope.workflows import changes

    found = changes.runs(before, after, options.margin_share(margin), output.warn).diff()
    output.print_result(asdict(found), report.diff_lines(found), as_json)


def check(
    run: options.Run,
    against: Annotated[str, options.text("RUN", "The reference.")],
    margin: Margin = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.", readable=False)] = None,
    as_json: options.Json = False,
) -> None:
    """Fail if a run has regressed against a reference.

    A slowdown that power management explains only gets a warning.
    The exit status is 3 for a regression, and 4 if the evidence cannot exclude one.
    """
    from gemmscope.report import changes as report
    from gemmscope.workflows import changes

    found = changes.check(run, against, options.margin_share(margin), junit, output.warn)
    output.print_result(asdict(found), report.check_lines(found), as_json)
    if as_json and found.outcome == "warning":
        output.warn(f"warning: {next(x.message for x in found.results if x.outcome == found.outcome)}")
    if status := STATUSES.get(found.outcome):
        raise Exit(status)


def history(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="As `runs` lists it. [the last run's]", show_default=False)
    ] = None,
    margin: Annotated[str | None, options.text("SHARE", "Steps within this do not count. [the last run's]")] = None,
    as_json: options.Json = False,
) -> None:
    """Show when an experiment's results changed, and why."""
    from gemmscope.report import history as report
    from gemmscope.workflows import history as workflow

    found = workflow.of_name(name, options.margin_share(margin), output.warn)
    output.print_result(asdict(found), report.lines(found), as_json)


def register(app: Typer) -> None:
    for command in (diff, check, history):
        app.command()(command)
