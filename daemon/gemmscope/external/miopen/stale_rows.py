"""Decides which rows of MIOpen's databases a clean copy leaves out. A row in doubt is kept."""

from collections.abc import Iterable, Mapping, Sequence

from gemmscope.external.miopen import miopen_key
from gemmscope.external.miopen.find_db import InGap, RefusedRow, is_ck, takes_large_tensors
from gemmscope.external.miopen.miopen_db import FIND_DB, Configs
from gemmscope.external.records import Record

SIZE_GAP, REFUSED = "size_gap", "refused"


def refused(records: Iterable[Record], perf_dbs: Mapping[str, Configs]) -> list[RefusedRow]:
    """Find the rows that a log complains of. Settings without a key match no row: they may suit another problem."""
    rows = {}
    for record in records:
        if record.fallback and (solver := record.solution):
            key, config = record.details.get("db_key", ""), record.details.get("config")
            perf_key = record.details.get("perf_key") or miopen_key.perf_key(key)
            holders = [
                name
                for name, configs in perf_dbs.items()
                if config is not None and configs.get((perf_key or "", solver)) == config
            ]
            rows[perf_key, solver, config] = RefusedRow(perf_key, solver, config, holders)
    return list(rows.values())


class StaleRows:
    """Judges rows. With a log, only those that MIOpen refused are stale; without one, CK's rows in the size gap."""

    def __init__(
        self,
        keys: Iterable[str],
        size_gap: Sequence[InGap],
        perf_dbs: Mapping[str, Configs],
        refused_rows: Sequence[RefusedRow] | None,
    ) -> None:
        self._has_log = refused_rows is not None
        self._refused = {(row.perf_key, row.solver, row.config) for row in refused_rows or ()}
        self._perf_dbs = perf_dbs
        self._gap = {entry.key: miopen_key.perf_key(entry.key) or "" for entry in size_gap}
        # A perf-db's key lacks the second tensor's size, so it may also serve a problem outside the gap.
        shared = {miopen_key.perf_key(key) for key in keys if key not in self._gap} if self._gap and perf_dbs else set()
        self._perf_gap = {*self._gap.values(), *self._gap} - shared  # the oldest perf-dbs use the find-db's keys

    def reason(self, kind: str, key: str, solver: str, values: str) -> str | None:
        if kind == FIND_DB:
            return SIZE_GAP if key in self._gap and is_ck(solver) and self._is_too_large(key, solver) else None
        if self._has_log:
            return REFUSED if (key, solver, values) in self._refused else None
        return SIZE_GAP if key in self._perf_gap and is_ck(solver) and not takes_large_tensors(values) else None

    def _is_too_large(self, key: str, solver: str) -> bool:
        perf_key = self._gap[key]
        tuned = [x for configs in self._perf_dbs.values() if (x := configs.get((perf_key, solver)))]
        if any(map(takes_large_tensors, tuned)):
            return False
        return not self._has_log or any(row[:2] == (perf_key, solver) for row in self._refused)
