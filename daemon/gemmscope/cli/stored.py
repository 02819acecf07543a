"""The commands that work on stored runs. Each imports its work when called, so that --help stays quick."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from gemmscope.cli import options, output


def analyze(
    run: options.Run,
    baseline: Annotated[str | None, options.text("ARM", "The arm to compare the others with.")] = None,
    margin: options.StoredMargin = None,
    as_json: options.Json = False,
) -> None:
    """Explain the gaps of a stored run or a recording folder."""
    gc.disable()  # a large recording is millions of objects that all live until the exit
    from gemmscope.analysis.summarize import summarize
    from gemmscope.workflows import stored

    share = options.margin_share(margin)
    output.print_summary(summarize(stored.load(run, output.warn), baseline, share), as_json)


def runs(as_json: options.Json = False) -> None:
    """List the stored runs, newest first."""
    from gemmscope.report import listings
    from gemmscope.store import fleet_file, home

    keys = ("run_id", "status", "name", "started_ns", "trials", "error")
    found = [{key: meta.get(key) for key in keys} for meta in home.list_runs(output.warn)]
    if fleet_file.paths():
        from gemmscope.fleet import stored

        found += [dict.fromkeys(keys) | entry for entry in stored.runs(output.warn)]
        found.sort(key=lambda entry: -(entry["started_ns"] or 0))
    output.print_result({"runs": found}, listings.runs(found), as_json)


def export(
    run: options.Run,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: options.Json = False,
) -> None:
    """Write a run as a recording folder of CSV files."""
    from gemmscope.report.text import printable
    from gemmscope.workflows import stored

    run_id = stored.export(run, folder, output.warn)
    output.print_result(
        {"run_id": run_id, "folder": str(folder)}, [printable(f"Wrote run {run_id} to {folder}")], as_json
    )


def register(app: Typer) -> None:
    for command in (analyze, runs, export):
        app.command()(command)
