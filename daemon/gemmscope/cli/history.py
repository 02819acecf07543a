"""`gemmscope history`."""

from typing import Annotated

from typer import Argument

from gemmscope.cli import options, output


def history(
    name: Annotated[
        str | None,
        Argument(
            metavar="NAME",
            callback=options.as_text,
            help="The runs' name, as `gemmscope runs` lists it. [the last run's]",
            show_default=False,
        ),
    ] = None,
    margin: Annotated[
        str | None, options.text("SHARE", "Changes smaller than this are ignored. [the last run's margin]")
    ] = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Show when an experiment's results changed, and why."""
    from gemmscope.report import history as report
    from gemmscope.workflows import history as workflow

    result = workflow.of_name(name, options.margin_share(margin), output.warn, titled=not as_json)
    output.print_result(result, report.lines(result, verbose), as_json)
