"""Copies MIOpen's databases into another folder without their stale rows. Either all files are written, or none."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gemmscope.external.miopen import miopen_db
from gemmscope.external.miopen.find_db import CleanCopy, LeftOut
from gemmscope.external.miopen.stale_rows import StaleRows
from gemmscope.model.errors import InputError, bad_input

_FLAG = "--write-clean"


def _targets(sources: Sequence[Path], folder: Path) -> list[Path]:
    """Return the path of each copy. It keeps its name, by which MIOpen finds it, but not .bz2, which it cannot read."""
    targets = [folder / source.name.removesuffix(".bz2") for source in sources]
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{_FLAG}: {folder}: not a folder; name one, since the copies must keep their names")
    for source, target in zip(sources, targets, strict=True):
        if not source.is_file():
            raise InputError(f"{source}: a pipe cannot be cleaned; save it under the name that MIOpen gave it")
        if folder.is_dir() and any(folder.samefile(x.parent) for x in (source, source.resolve())):
            raise InputError(f"{_FLAG}: {folder}: holds {source.name}, which is never cleaned in place; name another")
        if os.path.lexists(target):
            raise InputError(f"{_FLAG}: {target}: exists, and is never overwritten; name another folder")
        if targets.count(target) > 1:
            raise InputError(f"{_FLAG}: two of the databases would become {target}; give only one of them")
    return targets


def _clean(source: Path, kind: str, draft: Path, stale: StaleRows) -> list[LeftOut]:
    left_out = []

    def is_stale(key: str, solver: str, values: str) -> bool:
        if reason := stale.reason(kind, key, solver, values):
            left_out.append(LeftOut(key, solver, values, reason))
        return bool(reason)

    miopen_db.copy_without(source, kind, draft, is_stale)
    return left_out


def _publish(drafts: Path, targets: Sequence[Path]) -> None:
    with contextlib.ExitStack() as undo:
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
            with (drafts / target.name).open("rb") as draft, target.open("xb") as file:
                undo.callback(target.unlink)  # MIOpen would read half a database without complaint
                shutil.copyfileobj(draft, file)
        undo.pop_all()


def write(sources: Sequence[tuple[Path, str]], folder: Path, stale: StaleRows) -> list[CleanCopy]:
    """Copy each (path, kind) in `sources` without its stale rows. If no row is stale, write nothing."""
    copies = []
    with bad_input(f"{_FLAG}: {folder}", OSError), tempfile.TemporaryDirectory() as drafts:
        folder = Path(os.path.realpath(folder))  # otherwise `absent/..` would resolve only once `absent` exists
        targets = _targets([source for source, _ in sources], folder)
        for (source, kind), target in zip(sources, targets, strict=True):
            owner = "USER" if {".ufdb", ".udb", ".updb"} & set(target.suffixes) else "SYSTEM"
            left_out = _clean(source, kind, Path(drafts, target.name), stale)
            copies.append(CleanCopy(str(source), str(target), f"MIOPEN_{owner}_DB_PATH", left_out))
        if not any(copy.left_out for copy in copies):
            return []
        _publish(Path(drafts), targets)
    return copies
