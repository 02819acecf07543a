"""`gemmscope miopen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gemmscope.cli import options, output


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="A MIOpen find-db file.", readable=False)],
    new: Annotated[Path, Argument(metavar="NEW", help="A later find-db file.", readable=False)],
    as_json: options.Json = False,
) -> None:
    """Show which fastest solvers a find-db lost, and what that costs."""
    from gemmscope.report import miopen as report
    from gemmscope.workflows import miopen

    result = miopen.diff(old, new, output.warn)
    output.print_result(result, report.diff(result), as_json)


def audit(
    database: Annotated[Path, Argument(metavar="DB", help="A MIOpen find-db file.", readable=False)],
    perf_db: Annotated[
        list[Path] | None, options.text("FILE", "A perf-db to check DB against. Repeatable. [the one next to DB]")
    ] = None,
    log: Annotated[
        list[Path] | None, options.text("FILE", "A MIOpen log, which shows the rows that MIOpen refused.")
    ] = None,
    write_clean: Annotated[
        Path | None, options.text("FOLDER", "Write copies of the databases there, without the stale rows.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find stale and missing rows in MIOpen's tuning databases."""
    from gemmscope.report import miopen as report
    from gemmscope.workflows import miopen

    result = miopen.audit(database, perf_db or [], output.warn, log or [], write_clean)
    output.print_result(result, report.audit(result), as_json)


COMMANDS = (diff, audit)
