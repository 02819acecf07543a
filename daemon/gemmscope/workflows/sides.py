"""`inspect` of fast and slow launches' logs: finds each side's logs, and writes the files that pin its solutions."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from gemmscope.analysis.explain.logged import listed
from gemmscope.analysis.kernels.launches import FAST, SLOW
from gemmscope.analysis.measure.kernel_log import site_of
from gemmscope.experiment.pins import HIPBLASLT_FILE, HIPBLASLT_VARIABLE, REOPENED, check_folder, forced, write_new
from gemmscope.external.inspection import Inspected
from gemmscope.external.records import FileContents
from gemmscope.external.sides import LoggedSides, RevisionSource, SidePin, named_calls
from gemmscope.external.tools import hipblaslt_override
from gemmscope.model.errors import InputError, Warn, bad_input
from gemmscope.workflows.inspect import inspect

_FILES = {FAST: HIPBLASLT_FILE, SLOW: "hipblaslt-override-slow.txt"}
_HOW_TO_LOG = "From ROCm 6.4, hipBLASLt logs that with HIPBLASLT_LOG_MASK=160, to standard error or HIPBLASLT_LOG_FILE"


def _found(path: Path) -> list[Path]:
    """Return the file, or those of a folder, or of a pattern that no shell expanded."""
    with bad_input(path, OSError):
        if not path.is_dir():
            matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207 (it may be absolute)
            return [*map(Path, matches)] or [path]
        if not (files := sorted(x for x in path.iterdir() if x.is_file() and not x.name.startswith("."))):
            raise InputError(f"{path}: the folder holds no file")
        return files


def _distinct(paths: Sequence[Path]) -> dict[Path, Path]:
    """Return the logs by where they really are. One that counted twice would pass for more evidence."""
    with bad_input("a log's path", OSError, RuntimeError):  # the latter for a loop of links
        return {log.resolve(): log for path in paths for log in _found(path)}


def logs(unflagged: Sequence[Path], fast: Sequence[Path], slow: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return each side's logs. Those without a flag are on the side that has none, or else are FAST and SLOW."""
    if not (fast or slow):
        if len(unflagged) != 2:
            raise InputError(
                "--pin: give a fast launch's log and a slow one's, or a folder for each, or --fast LOG... --slow LOG..."
            )
        unflagged, fast, slow = (), unflagged[:1], unflagged[1:]
    sides = {FAST: _distinct(fast), SLOW: _distinct(slow)}
    if both := [log for place, log in sides[FAST].items() if place in sides[SLOW]]:
        raise InputError(f"{both[0]} is given as both fast and slow")
    rest = {place: log for place, log in _distinct(unflagged).items() if place not in sides[FAST] | sides[SLOW]}
    if rest and fast and slow:
        raise InputError(f"{next(iter(rest.values()))}: put it after --fast or --slow")
    for side, found in sides.items():
        if not (found or rest):
            raise InputError(f"no log is {side}; name some with --{side}")
    return [*(sides[FAST] or rest).values()], [*(sides[SLOW] or rest).values()]


def _telling(side: str, files: Sequence[tuple[str, FileContents]], warn: Warn) -> list[tuple[str, FileContents]]:
    silent = [name for name, contents in files if not named_calls(contents)]
    if len(silent) == len(files):
        raise InputError(f"{silent[0]}: no {side} log says which solution a call ran. {_HOW_TO_LOG}")
    for name in silent:
        warn(f"{name} is left out: it does not say which solution a call ran")
    return [(name, contents) for name, contents in files if name not in silent]


def _revision(sides: LoggedSides, given: str | None) -> tuple[str, RevisionSource]:
    if given is not None:
        return given, "given"
    if sides.revisions:
        return min(sides.revisions), "log"
    installed = forced.installed_revision()
    return ("", "unknown") if installed is None else (installed, "installed")


def _pin(sides: LoggedSides, folder: Path, given_revision: str | None) -> None:
    if not sides.sorting.tracking:
        sides.notes.append("Nothing was written, since no choice of kernel separates the sides.")
        return
    if sides.several_builds:
        sides.notes.append("Nothing was written, since an index holds for one build only.")
        return
    if not (wanted := forced.pins(sides.sorting)):
        sides.notes.append(
            "Nothing was written, since no file can hold most of that work. Only hipBLASLt's choices can be forced:"
            " one index for each plain GEMM, where both sides asked for the same types."
        )
        return
    revision, source = _revision(sides, given_revision)
    for side, pins in wanted.items():
        # Without the rows of this shell's own override file, which may well be the last one that was tried.
        write_new(path := (folder / _FILES[side]).absolute(), forced.file_text(revision, pins))
        variables = {HIPBLASLT_VARIABLE: str(path)}
        sides.pins.append(SidePin(side, hipblaslt_override.FORMAT, str(path), variables, revision, source))
    sides.pinned = [*map(site_of, wanted[FAST])]
    if left := [site for site in sides.sorting.tracking if site not in sides.pinned]:
        sides.notes.append(f"The files cannot hold the choice for {listed(left)}.")
    sides.notes.append(REOPENED)


def inspect_sides(
    fast: Sequence[Path], slow: Sequence[Path], folder: Path | None, revision: str | None, zone: str | None, warn: Warn
) -> tuple[Inspected, LoggedSides]:
    if revision is not None and not re.fullmatch(r"[!-~]*", revision):
        raise InputError(f"--hipblaslt-revision: {revision!r} is not a revision, such as de5c1aebb6-dirty")
    if folder:
        check_folder(folder, _FILES.values())
    result = inspect([*fast, *slow], zone, warn)
    files = list(zip(result.names, result.files, strict=True))
    sides = LoggedSides.of(_telling(FAST, files[: len(fast)], warn), _telling(SLOW, files[len(fast) :], warn))
    if folder:
        _pin(sides, folder, revision)
    sides.notes += [f"{name}: {note}" for name, contents in files for note in contents.notes]
    return result, sides
