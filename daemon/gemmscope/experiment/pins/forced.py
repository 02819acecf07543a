"""Forces the kernels of the fast or the slow launches, through hipBLASLt's override file."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from gemmscope.analysis.kernels.launches import FAST, SLOW, SortedChoices
from gemmscope.analysis.measure.kernel_log import Site, site_of
from gemmscope.experiment.pins import HIPBLASLT_VARIABLE, write_new
from gemmscope.external.records import Record
from gemmscope.external.tools import hipblaslt_override
from gemmscope.model.recording import Choice, columns
from gemmscope.worker.environment import library_name

_ASK = """import os, sys
from gemmscope.worker.lt import HIPBLASLT, Lt
for folder in sys.argv[2:] if os.name == "nt" else ():  # a DLL does not know where those are that it needs
    os.add_dll_directory(folder)
print(Lt(sys.argv[1], HIPBLASLT).version().partition(" ")[2])
"""
_ASK_LIMIT_S = 60
_MOST = 0.9  # of the work


def _pin(sorting: SortedChoices, site: Site, slow: bool) -> Choice | None:
    indexed = [x for x in sorting.picks(site, slow)[0] if x.library == "hipblaslt" and (x.solution or "").isdigit()]
    if len(indexed) != 1:  # two in one process differ in something that the file cannot match, such as the bias
        return None
    logged = (x for trial in sorting.log.trials for x in trial if site_of(x) == site and x.types)
    return next((x for x in logged if (x.library, x.solution) == indexed[0][:2]), None)


def _is_swap(fast: Choice, slow: Choice) -> bool:
    """Return whether the choices differ in solution alone. An override file cannot change types, as for TF32."""
    return fast.types == slow.types and fast.solution != slow.solution


def pins(sorting: SortedChoices) -> dict[str, list[Choice]]:
    """Return each side's commonest solutions, or none if the file cannot hold most: that would test nothing."""
    both = {site: (_pin(sorting, site, False), _pin(sorting, site, True)) for site in sorting.tracking}
    held = {site: (fast, slow) for site, (fast, slow) in both.items() if fast and slow and _is_swap(fast, slow)}
    log = sorting.log
    if not held or (log.share([*held]) or 0.0) < _MOST * (log.share([*both]) or 1.0):
        return {}
    return {FAST: [fast for fast, _ in held.values()], SLOW: [slow for _, slow in held.values()]}


def applied(wanted: Sequence[Choice], logged: Sequence[Choice]) -> bool:
    return all(
        {x.solution for x in logged if site_of(x) == site_of(pin) and x.library == pin.library} == {pin.solution}
        for pin in wanted
    )


def _from_library(path: Path, folders: Iterable[Path]) -> str | None:
    """Ask the library for its revision, in a separate process, since it opens the GPU."""
    argv: list[str | Path] = [sys.executable, "-P", "-c", _ASK, path, *folders]
    try:
        done = subprocess.run(argv, capture_output=True, timeout=_ASK_LIMIT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").rstrip("\r\n").rpartition("\n")[2]


def installed_revision() -> str | None:
    header = Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "include/hipblaslt/hipblaslt-version.h"
    try:
        match = re.search(r"define\s+HIPBLASLT_VERSION_TWEAK[ \t]*(\S*)", header.read_text(errors="replace"))
    except OSError:
        return None
    return match and match[1]


async def revision(libraries: Collection[Path]) -> str:
    """Return the revision of the hipBLASLt that the command loaded, or else of the installed one. Debian's is empty."""
    for path in sorted(x for x in libraries if library_name(x.name) == "hipblaslt"):
        if (told := await asyncio.to_thread(_from_library, path, {x.parent for x in libraries})) is not None:
            return told
    return installed_revision() or ""


def _with_own_rows(text: str) -> str:
    """Add the user's own pins, which must go on holding if the library loads them."""
    version, _, rows = text.partition("\n")
    try:
        own = Path(os.environ[HIPBLASLT_VARIABLE]).read_bytes().decode().replace(os.linesep, "\n")  # as it reads them
    except (KeyError, OSError, ValueError):
        return text
    own_version, _, own_rows = own.partition("\n")
    return f"{version}\n{own_rows.rstrip()}\n{rows}" if own_version == version and own_rows.strip() else text


def file_text(revision: str, wanted: Sequence[Choice]) -> str:
    records = [Record(**{name: getattr(pin, name) for name in columns(Choice)[1:]}) for pin in wanted]
    return hipblaslt_override.text(revision, records)


def write(path: Path, revision: str, wanted: Sequence[Choice]) -> None:
    write_new(path, _with_own_rows(file_text(revision, wanted)))
