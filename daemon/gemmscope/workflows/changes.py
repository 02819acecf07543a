"""`diff` and `check`: one run against another."""

from pathlib import Path

from gemmscope.analysis import gate
from gemmscope.analysis.diff import Runs
from gemmscope.formats import junit
from gemmscope.model.errors import InputError, Warn
from gemmscope.report.changes import as_junit
from gemmscope.workflows import stored


def runs(before: str, after: str, margin: float | None, warn: Warn) -> Runs:
    return Runs(stored.load(before, warn), stored.load(after, warn), margin)


def _save(text: str, file: Path) -> None:
    """Over nothing but an earlier result of ours."""
    try:
        if file.is_file():
            with file.open("rb") as old:
                if (start := old.read(256)) and not junit.is_ours(start):
                    raise InputError(f"--junit: {file}: exists already, and is not from gemmscope; choose another name")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--junit: {file}: {error.strerror or error}") from None


def check(run: str, against: str, margin: float | None, junit_file: Path | None, warn: Warn) -> gate.Check:
    try:
        found = gate.check(runs(against, run, margin, warn))
    except InputError as error:
        if junit_file:  # or the server would show the last result again
            _save(junit.write(run, [junit.Case("gemmscope", "input", "error", str(error), str(error))]), junit_file)
        raise
    if junit_file:
        _save(as_junit(found), junit_file)
    return found
