"""Results go to stdout; everything else to stderr."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from typer import Exit

from gemmscope.report.text import printable

if TYPE_CHECKING:
    from gemmscope.model.recording import Recording
    from gemmscope.model.summary import Summary


def warn(message: str) -> None:
    print("\n".join(map(printable, f"gemmscope: {message}".split("\n"))), file=sys.stderr)


def print_json(document: object) -> None:
    """Print it, with each dataclass as its fields."""
    from gemmscope.model.recording import as_dict

    # Streamed, because the text of many records takes several times their memory.
    json.dump(document, sys.stdout, allow_nan=False, indent=2, default=as_dict)
    print()


def print_result(document: object, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        print("".join(f"{printable(line)}\n" for line in lines), end="")


def as_shown(recording: "Recording", as_json: bool) -> "Recording":
    from gemmscope.report.titles import titled

    return recording if as_json else titled(recording)


def print_summary(summary: "Summary", as_json: bool, verbose: bool = False) -> None:
    if as_json:
        print_json(summary)
        return
    from rich.console import Console

    from gemmscope.report import terminal

    Console(highlight=False, soft_wrap=True).print(terminal.render(summary, verbose), end="")


def print_run(recording: "Recording", as_json: bool, verbose: bool = False) -> None:
    """Print the summary of a run that has just ended, well or not."""
    from gemmscope.analysis.summarize import summarize

    summary = summarize(as_shown(recording, as_json))
    print_summary(summary, as_json, verbose)
    if summary.status != "done":
        warn(f"run {summary.run_id} {summary.status}: {summary.error}")
        raise Exit(1)
