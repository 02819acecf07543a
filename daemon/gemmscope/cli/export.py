"""`gemmscope export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gemmscope.cli import options, output


def export(
    run: options.Run,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: options.Json = False,
) -> None:
    """Write a run as a folder of CSV files, which `analyze` can read."""
    from gemmscope.workflows import export as workflow

    run_id = workflow.export(run, folder, output.warn)
    output.print_result({"run_id": run_id, "folder": str(folder)}, [f"Wrote run {run_id} to {folder}"], as_json)
