"""Keeps a program's arguments, variables and output out of its run, since runs reach MQTT and the journal."""

import contextlib
import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any

from gemmscope.experiment.targets.command import Program
from gemmscope.store import home

_FOLDER = "failures"
_QUOTES_OUTPUT = re.compile(r"^--pattern: (?!nothing in the output matches).*")
_WHY_NO_TRACE = re.compile(r"(has no kernel times), since (?:under the tracer|the tracer failed|its trace is unread).*")


def _stand_in(text: object) -> str:
    """Return a short digest, so that a change still shows from run to run. It is too short to confirm a guess."""
    return f"(withheld {hashlib.sha256(str(text).encode(errors='replace')).hexdigest()[:4]})"


@dataclass(frozen=True)
class PrivateProgram(Program):
    @property
    def label(self) -> str:
        return f"{self.arm} {_stand_in(super().label)}"


def _error(run_id: str, whole: str) -> str:
    """Return the error without the program's output. The full error is saved in a file that only the owner can read."""
    told = _QUOTES_OUTPUT.sub("--pattern: what it caught in the output is not a usable time", whole.partition("\n")[0])
    if told != whole:
        with contextlib.suppress(OSError):
            (folder := home.home() / _FOLDER).mkdir(exist_ok=True)
            with open(folder / f"{run_id}.txt", "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(f"{whole}\n".encode(errors="replace"))
            return f"{told}; see {_FOLDER}/{run_id}.txt in the service's home"
    return told


def withheld(run_id: str, meta: dict[str, Any]) -> dict[str, Any]:
    """Return these fields of a run's metadata with the private parts withheld."""
    workers = [
        x.model_copy(update={"environment": {name: _stand_in(value) for name, value in (x.environment or {}).items()}})
        for x in meta["workers"]
    ]
    notes = [_WHY_NO_TRACE.sub(r"\1, since its traced launch failed.", note) for note in meta["notes"]]
    error = {"error": _error(run_id, meta["error"])} if meta.get("error") else {}
    return meta | {"workers": workers, "notes": notes} | error
