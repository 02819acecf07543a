"""What changed between two MIOpen find-dbs, and what is stale in one. Field names are the keys of the JSON."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

from gemmscope.external.miopen import miopen_key
from gemmscope.external.miopen.miopen_db import Configs, Times

_LIMIT = 2**31
# Both lists follow MIOpen's conv/solvers.hpp. The other ConvHipImplicitGemm solvers do not call Composable Kernel.
_CK = re.compile(r"ConvHipImplicitGemm(3D)?(Group|F16F8F16)?(Fwd|Bwd|Wrw)Xdlops")
_TUNABLE = re.compile(
    r"Conv(HipImplicitGemm.*|MlirIgemm.*|CkIgemm.*|AsmImplicitGemmGTCDynamic...(XdlopsNHWC|DlopsNCHWC)"
    r"|Asm(3x3U|1x1U|1x1UV2|BwdWrW3x3|BwdWrW1x1)|OclDirectFwd(1x1)?|OclBwdWrW2<\d+>|BinWinogradRxSf\dx\d"
    r"|MPBidirectWinograd_xdlops.*)"
)


@dataclass(frozen=True, slots=True)
class WinnerChange:
    key: str
    before: str
    after: str
    slowdown: float | None
    basis: str | None  # old_file, scaled or across_files


@dataclass(frozen=True)
class FindDbDiff:
    shared_keys: int
    lost_winners: list[WinnerChange]  # no longer listed
    overtaken_winners: list[WinnerChange]  # still listed, but no longer the fastest
    removed_keys: list[str]
    added_keys: list[str]


@dataclass(frozen=True, slots=True)
class InGap:
    key: str
    elements: int
    bytes: int
    winner: str
    ck_listed: bool
    ck_winner: bool
    fallback: str | None  # the fastest solver that is not CK's, where CK's is the winner
    slowdown: float | None


@dataclass(frozen=True, slots=True)
class MissingRow:
    key: str
    solver: str
    perf_key: str


@dataclass(frozen=True, slots=True)
class RefusedRow:
    """Tuned settings that MIOpen's log says it could not use."""

    perf_key: str | None  # None where the log does not name the problem
    solver: str
    config: str | None
    perf_dbs: list[str]  # the perf-dbs that hold this exact row


@dataclass(frozen=True, slots=True)
class LeftOut:
    key: str
    solver: str
    values: str
    reason: str  # size_gap or refused


@dataclass(frozen=True)
class CleanCopy:
    source: str
    path: str
    variable: str  # the environment variable that points MIOpen to the copy's folder
    left_out: list[LeftOut]


@dataclass(frozen=True)
class Audit:
    keys: int
    size_gap: list[InGap]
    missing_perf_rows: list[MissingRow] | None  # None without a perf-db
    perf_dbs: list[str]
    notes: list[str]
    refused_rows: list[RefusedRow] | None = None  # None without a log
    written: list[CleanCopy] | None = None  # None unless asked for


def is_ck(solver: str) -> bool:
    return bool(_CK.fullmatch(solver))


def takes_large_tensors(config: str) -> bool:
    return "Large_Tensor" in config  # MIOpen's own test of a CK instance


def _winner(times: Times) -> str:
    return min(times, key=times.__getitem__)  # the files are not always sorted


def _ratio(time_ms: float, base_ms: float) -> float | None:
    return time_ms / base_ms if max(time_ms, base_ms) < math.inf else None


def _change(key: str, old: Times, new: Times) -> WinnerChange:
    # The files may come from different machines, so prefer a ratio of two times within one file.
    before, after = _winner(old), _winner(new)
    # But not if the new file still lists the old winner, since the old file's ranking is then what is in doubt.
    if before not in new and (within := _ratio(old.get(after, math.inf), old[before])):
        return WinnerChange(key, before, after, within, "old_file")
    if not (between_files := _ratio(new[after], old[before])):
        return WinnerChange(key, before, after, None, None)
    bystanders = (old.keys() & new.keys()) - {before, after}
    if drifts := [drift for solver in bystanders if (drift := _ratio(new[solver], old[solver]))]:
        return WinnerChange(key, before, after, between_files / median(drifts), "scaled")
    return WinnerChange(key, before, after, between_files, "across_files")


def diff(old: Mapping[str, Times], new: Mapping[str, Times]) -> FindDbDiff:
    shared = [key for key in old if key in new]
    changed = [
        _change(key, old[key], new[key])
        for key in shared
        if (before := _winner(old[key])) not in new[key] or new[key][before] > min(new[key].values())
    ]
    changed.sort(key=lambda change: -(change.slowdown or 0))
    return FindDbDiff(
        len(shared),
        [change for change in changed if change.before not in new[change.key]],
        [change for change in changed if change.before in new[change.key]],
        [key for key in old if key not in new],
        [key for key in new if key not in old],
    )


def _in_gap(key: str, times: Times, elements: int, size_bytes: int) -> InGap:
    winner = _winner(times)
    others = {solver: time_ms for solver, time_ms in times.items() if not is_ck(solver)}
    fallback = _winner(others) if others and winner not in others else None
    slowdown = _ratio(times[fallback], times[winner]) if fallback else None
    return InGap(key, elements, size_bytes, winner, len(others) < len(times), winner not in others, fallback, slowdown)


def audit(entries: Mapping[str, Times], perf_dbs: Mapping[str, Configs]) -> Audit:
    rows = {row for configs in perf_dbs.values() for row in configs}
    tuned = {solver for _, solver in rows}  # covers tunable solvers that are newer than _TUNABLE
    in_gap, missing, unknown = [], [], []
    for key, times in entries.items():
        if not (convolution := miopen_key.parse(key)):
            unknown.append(key)
            continue
        elements, size_bytes = convolution.largest_tensor()
        if elements < _LIMIT <= size_bytes:
            in_gap.append(_in_gap(key, times, elements, size_bytes))
        winner = _winner(times)
        if perf_dbs and (winner in tuned or _TUNABLE.fullmatch(winner)):
            perf_key = convolution.perf_key()
            if rows.isdisjoint({(perf_key, winner), (key, winner)}):  # the oldest perf-dbs use the find-db's keys
                missing.append(MissingRow(key, winner, perf_key))
    in_gap.sort(key=lambda entry: (not entry.ck_winner, not entry.ck_listed, -(entry.slowdown or 0)))
    notes = [f"Keys of an unknown form were not checked: {len(unknown)}, such as {unknown[0]}."] if unknown else []
    large = {row for configs in perf_dbs.values() for row, config in configs.items() if takes_large_tensors(config)}
    if safe := sum((miopen_key.perf_key(entry.key), entry.winner) in large for entry in in_gap):
        notes.append(f"Keys in the size gap that are safe, since their CK solver uses a Large_Tensor instance: {safe}.")
    return Audit(len(entries), in_gap, missing if perf_dbs else None, list(perf_dbs), notes)
