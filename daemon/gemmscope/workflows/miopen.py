"""Compares two MIOpen find-dbs, or audits one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gemmscope.external import tool_files
from gemmscope.external.miopen import clean_copies, find_db, stale_rows
from gemmscope.external.miopen.miopen_db import FIND_DB, PERF_DB, read_find_db, read_perf_db
from gemmscope.external.records import Record
from gemmscope.external.tools import miopen_log
from gemmscope.formats.text import read_lines
from gemmscope.model.errors import InputError, Warn

_GPU = re.compile(r"gfx[0-9a-f_]+(?=\.)")  # the architecture and its count of compute units


def diff(old: Path, new: Path, warn: Warn) -> find_db.FindDbDiff:
    changes = find_db.diff(read_find_db(old, warn), read_find_db(new, warn))
    gpus = [match[0] for path in (old, new) if (match := _GPU.match(path.name))]
    if len(set(gpus)) > 1:
        warn(f"the files are named for different GPUs, {gpus[0]} and {gpus[1]}, which need not have the same solvers")
    return changes


def _perf_db_beside(path: Path) -> list[Path]:
    name = path.name.removesuffix(".bz2")
    if name.endswith(".ufdb.txt"):
        names = [name.removesuffix("ufdb.txt") + "udb.txt"]
    else:
        base = re.sub(r"(\.HIP|\.OpenCL)?\.fdb\.txt$", "", name)
        names = [base + ending for ending in (".db.txt", ".db", ".db.txt.bz2", ".db.bz2", ".cd.pdb.txt")]
    present = {other.name for other in path.parent.glob("*db*")}
    return [path.with_name(name) for name in names if name in present][:1]


def _logged(logs: Sequence[Path]) -> Iterator[Record]:
    for path in logs:
        contents = tool_files.scan(read_lines(path))
        if miopen_log.FORMAT not in contents.format:
            raise InputError(f"--log: {path}: has no line of MIOpen's log, which it writes to standard error")
        yield from contents.records


def audit(
    path: Path, perf_dbs: Sequence[Path], warn: Warn, logs: Sequence[Path] = (), clean_folder: Path | None = None
) -> find_db.Audit:
    entries = read_find_db(path, warn)
    configs = {str(x): read_perf_db(x, warn) for x in perf_dbs or _perf_db_beside(path)}
    result = find_db.audit(entries, configs)
    if result.missing_perf_rows and ".ufdb." in path.name:
        note = (
            "In a user's find-db that is normal, and not a fault: a search times the default settings unless it tunes."
        )
        both = " MIOpen looks in the system's perf-db as well as the user's: give each with --perf-db."
        result.notes.append(note + ("" if perf_dbs else both))
    if logs:
        result = replace(result, refused_rows=stale_rows.refused(_logged(logs), configs))
    if clean_folder:
        stale = stale_rows.StaleRows(entries, result.size_gap, configs, result.refused_rows)
        sources = [(path, FIND_DB), *((Path(name), PERF_DB) for name in configs)]
        result = replace(result, written=clean_copies.write(sources, clean_folder, stale))
    return result
