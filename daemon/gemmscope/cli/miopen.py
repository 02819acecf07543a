"""`gemmscope miopen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gemmscope.cli import options, output


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="A find-db.", readable=False)],
    new: Annotated[Path, Argument(metavar="NEW", help="A later one.", readable=False)],
    as_json: options.Json = False,
) -> None:
    """Show the winners that a find-db lost, what runs now, and the cost."""
    from gemmscope.report import miopen as report
    from gemmscope.workflows import miopen

    result = miopen.diff(old, new, output.warn)
    output.print_result(result, report.diff(result), as_json)


def audit(
    database: Annotated[Path, Argument(metavar="DB", help="A find-db.", readable=False)],
    perf_db: Annotated[list[Path] | None, options.text("FILE", "May be repeated. [the one beside DB]")] = None,
    log: Annotated[list[Path] | None, options.text("FILE", "MIOpen's log, for the rows that it refused.")] = None,
    write_clean: Annotated[Path | None, options.text("FOLDER", "Write copies there, without the stale rows.")] = None,
    as_json: options.Json = False,
) -> None:
    """Find stale and missing rows, and write a copy without the stale."""
    from gemmscope.report import miopen as report
    from gemmscope.workflows import miopen

    result = miopen.audit(database, perf_db or [], output.warn, log or [], write_clean)
    output.print_result(result, report.audit(result), as_json)


COMMANDS = (diff, audit)
