"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from gemmscope.model.errors import InputError, bad_input

if TYPE_CHECKING:
    from gemmscope.workflows.traces import TraceTelemetry

T = TypeVar("T")


def text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


def as_text(given: Any) -> Any:
    """Return what was typed, with bytes that are not UTF-8 read as Latin-1."""
    if not given:
        return given
    from gemmscope.formats.text import legible

    return legible(given) if isinstance(given, str) else [*map(legible, given)]


def words(metavar: str, help: str) -> Any:
    """Return an option that holds text. A path or a command must keep its bytes."""
    return Option(metavar=metavar, help=help, show_default=False, callback=as_text)


Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Also print the details: all evidence, notes and columns.")]
Run = Annotated[
    str, Argument(metavar="RUN", help="A run's id or its start, last, example, a recording folder, or traces.")
]
File = Annotated[
    Path | None, Argument(metavar="EXPERIMENT.yaml", help="Flags replace its keys.", show_default=False, readable=False)
]
Shape = Annotated[list[str] | None, text("MxNxK", "Column-major sizes, or one for all. Repeatable. [8192; CPU: 512]")]
Dtype = Annotated[str | None, text("TYPE", "fp32, tf32, fp16, bf16, fp64 or fp8. [bf16; CPU: fp32]")]
Trans = Annotated[str | None, text("XY", "Transposes of A and B: NN, NT, TN or TT. [TN]")]
Batch = Annotated[int | None, text("N", "GEMMs in one strided batch.")]
Device = Annotated[str | None, text("DEV", "auto, cpu, an index or a PCI address. [auto]")]
Python = Annotated[str | None, text("PATH", "The Python that has PyTorch. [searched for]")]
Launcher = Annotated[str | None, text("CMD", "A prefix for the worker, such as 'docker run -i ...' or srun.")]
Name = Annotated[str | None, words("TEXT", "A name for the list of runs.")]
Baseline = Annotated[str | None, words("ARM", "The arm to compare the others with.")]
Margin = Annotated[str | None, text("SHARE", "Gaps within this count as no difference. [1%]")]
RunsMargin = Annotated[str | None, text("SHARE", "Gaps within this do not count. [2%; 10% if the host sets the pace]")]
StoredMargin = Annotated[str | None, text("SHARE", "Gaps within this count as no difference. [the run's own]")]
Telemetry = Annotated[
    list[Path] | None,
    Option(metavar="LOG", help="For traces: a monitor's log. Repeatable. [the service's history]", readable=False),
]
Timezone = Annotated[str | None, text("ZONE", "Of times that name none: UTC, +02:00, Asia/Tokyo. [local]")]
LoggedDevice = Annotated[
    str | None, text("DEV", "The traced GPU in the log: label, index or PCI address. [the busy one]")
]


def history_folder() -> Path:
    from gemmscope.service import client

    return client.history_folder()


def trace_telemetry(logs: list[Path] | None, timezone: str | None, device: str | None) -> "TraceTelemetry":
    from gemmscope.cli import output
    from gemmscope.workflows.traces import TraceTelemetry

    return TraceTelemetry(output.warn, logs or (), timezone, device, history_folder)


def levels(flags: list[str] | None) -> list[str]:
    """A flag may be repeated, and may hold several levels between commas."""
    return [level.strip() for flag in flags or [] for level in flag.split(",")]


def require_new_file(flag: str, path: Path) -> None:
    """Before the work, so that its result has a place and replaces nothing."""
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"{flag}: {path}: {'exists already' if path.exists() else 'there is no such folder'}")


def parsed(flag: str, parse: Callable[[object], T], value: str | None) -> T | None:
    with bad_input(flag, ValueError):
        return None if value is None else parse(value)


def margin_share(margin: str | None) -> float | None:
    from gemmscope.experiment.spec import values

    return parsed("--margin", values.share, margin)
