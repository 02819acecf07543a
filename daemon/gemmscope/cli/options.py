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


RUN_FORMS = "A run's id or a prefix of it, `last`, `example`, a folder from `export`, or a trace or folder of traces."
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Also print the details: all evidence, notes and columns.")]
Run = Annotated[str, Argument(metavar="RUN", help=RUN_FORMS)]
File = Annotated[
    Path | None,
    Argument(
        metavar="EXPERIMENT.yaml",
        help="An experiment file. Flags override its keys.",
        show_default=False,
        readable=False,
    ),
]
Shape = Annotated[
    list[str] | None,
    text("MxNxK", "Column-major sizes, as in BLAS, or one number for all three. Repeatable. [8192; CPU: 512]"),
]
Dtype = Annotated[str | None, text("TYPE", "fp32, tf32, fp16, bf16, fp64 or fp8. [bf16; CPU: fp32]")]
Trans = Annotated[str | None, text("XY", "Transposes of A and B: NN, NT, TN or TT. [TN; in a file: NN]")]
Batch = Annotated[int | None, text("N", "The number of GEMMs in a strided batch. [1]")]
Device = Annotated[str | None, text("DEV", "Where to run: auto, cpu, or a GPU's index or PCI address. [auto]")]
Python = Annotated[
    str | None, text("PATH", "The Python that runs the GEMMs. On a GPU it needs PyTorch. [auto-detected]")
]
Launcher = Annotated[str | None, text("CMD", "A command that starts that Python, such as 'docker run -i ...' or srun.")]
Name = Annotated[str | None, words("TEXT", "A name for the run, which `runs` lists and `history` groups by.")]
Baseline = Annotated[str | None, words("NAME", "The side to compare the others with, as the output names it.")]
Margin = Annotated[str | None, text("SHARE", "Gaps smaller than this count as no difference. [1%]")]
RunsMargin = Annotated[
    str | None, text("SHARE", "Gaps smaller than this count as no difference. [2%; 10% if host-bound]")
]
StoredMargin = Annotated[str | None, text("SHARE", "Gaps smaller than this count as no difference. [the run's own]")]
Telemetry = Annotated[
    list[Path] | None,
    Option(
        metavar="LOG",
        help="For traces: a log from nvidia-smi, amd-smi or a similar tool. Repeatable. [the service's history]",
        readable=False,
    ),
]
Timezone = Annotated[
    str | None, text("ZONE", "The zone of timestamps that have none, such as UTC, +02:00 or Asia/Tokyo. [local]")
]
LoggedDevice = Annotated[
    str | None, text("DEV", "Which GPU in the telemetry was traced: label, index or PCI address. [the busy one]")
]


def history_folder() -> Path:
    from gemmscope.service import client

    return client.history_folder()


def trace_telemetry(logs: list[Path] | None, timezone: str | None, device: str | None) -> "TraceTelemetry":
    from gemmscope.cli import output
    from gemmscope.workflows.traces import TraceTelemetry

    return TraceTelemetry(output.warn, logs or (), timezone, device, history_folder)


def levels(flags: list[str] | None) -> list[str]:
    """Return a flag's values. It may be repeated, and may hold several between commas."""
    return [level.strip() for flag in flags or [] for level in flag.split(",")]


def require_new_file(flag: str, path: Path) -> None:
    """Refuse a path that exists or has no folder. Call it before the work, so that no result is lost."""
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"{flag}: {path}: {'exists already' if path.exists() else 'there is no such folder'}")


def parsed(flag: str, parse: Callable[[object], T], value: str | None) -> T | None:
    with bad_input(flag, ValueError):
        return None if value is None else parse(value)


def margin_share(margin: str | None) -> float | None:
    from gemmscope.experiment.spec import values

    return parsed("--margin", values.share, margin)
