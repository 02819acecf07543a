"""What MIOpen logs under MIOPEN_ENABLE_LOGGING_CMD and MIOPEN_LOG_LEVEL."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from gemmscope.external.miopen import miopen_key
from gemmscope.external.tools import fields
from gemmscope.external.tools.miopen_command import COMMAND, problem
from gemmscope.external.tools.tally import RECORD_LIMIT, Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "miopen-log"
_ROW = re.compile(r"\[GetValues\] (\d+x[\w-]+)=([^:\s]+):")
_INVALID = re.compile(r"Invalid (?:config|alternate record) loaded from Perf Db: (\S+): (?:(.*)\. Performance may)?")
_CORRUPT = re.compile(r"Perf db record is obsolete or corrupt: (?:(.*)\. Performance may)?")
_CHOSEN = re.compile(r"Chosen Algorithm: (\S+) ,")
_IMMEDIATE = re.compile(r"solver_id = (\S+), workspace")
_SELECTED = re.compile(r"Selected: (\S+): ([^:]*): (\S+), workspace")


class _Refusal(NamedTuple):
    solver: str
    config: str | None
    perf_key: str | None


def _perf_key(arguments: str) -> str | None:
    return miopen_key.perf_key(problem(arguments).details.get("db_key", ""))


class MiopenLog(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._arguments = ""
        self._is_pending = False  # a call was logged, and its solver may follow
        self._is_loading = False  # the last command may still load its settings
        self._row: re.Match[str] | None = None  # the perf-db row, if the last line showed one
        self._solvers: dict[str | None, str] = {}  # the solver that a search chose, by key
        self._commands: dict[str, None] = {}
        # Refusals with no command yet: compiling ahead loads a row before any command names its problem.
        self._early: Counter[_Refusal] = Counter()

    def read(self, line: str) -> str | None:
        if "MIOpen(" not in line:
            return None
        row, self._row = self._row, _ROW.search(line)
        if "Command [" in line:
            self._command(line)
        elif invalid := _INVALID.search(line):
            self._refused(_Refusal(invalid[1], invalid[2], row[1] if row and row[2] == invalid[1] else None))
        elif corrupt := _CORRUPT.search(line):
            self._refused(_Refusal(row[2] if row else "an unnamed solver", corrupt[1], row[1] if row else None))
        elif solver := _IMMEDIATE.search(line):
            self._is_pending, self._is_loading = False, True
            self.tally.call(problem(self._arguments, solver[1]), "call")
        elif "solver_id = " in line:  # a solver was only queried or compiled, for a later call
            self._is_loading = False
        elif solver := _CHOSEN.search(line):
            self._is_loading = False
            record = problem(self._arguments, solver[1])
            self.tally.call(record, "search")
            if record.key and self.tally.has_room():
                self._solvers[record.key] = solver[1]
        elif timed := _SELECTED.search(line):
            record = problem(self._arguments, timed[1])
            time_us = fields.microseconds(timed[3])
            self.tally.result(replace(record, kernel=timed[2] or None, time_us=time_us, details=dict(record.details)))
        return FORMAT

    def _command(self, line: str) -> None:
        self._end_call()
        command = None if isinstance(line, Unfinished) else COMMAND.search(line)
        self._arguments = command[1] if command and command[1].startswith("conv") else ""
        self._is_loading = "Find" in line
        self._is_pending = bool(self._arguments) and not self._is_loading
        if len(self._commands) < RECORD_LIMIT:
            self._commands[self._arguments] = None
        if isinstance(line, Unfinished):
            self.tally.cut_short()

    def _refused(self, refusal: _Refusal) -> None:
        arguments = self._arguments if self._is_loading else ""
        if not refusal.perf_key or (arguments and _perf_key(arguments) in (None, refusal.perf_key)):
            self._count(refusal, arguments)
        elif refusal in self._early or self.tally.has_room(len(self._early)):
            self._early[refusal] += 1

    def _count(self, refusal: _Refusal, arguments: str, count: int = 1) -> None:
        record = problem(arguments, refusal.solver).with_details(config=refusal.config, perf_key=refusal.perf_key)
        self.tally.call(replace(record, key=record.key or refusal.perf_key, fallback=True), "warning", count)

    def _end_call(self) -> None:
        if self._is_pending:
            self.tally.call(problem(self._arguments, self._solvers.get(problem(self._arguments).key)), "call")
        self._is_pending = False

    def finish(self) -> None:
        self._end_call()
        commands = {_perf_key(arguments): arguments for arguments in self._commands} if self._early else {}
        for refusal, count in self._early.items():
            self._count(refusal, commands.get(refusal.perf_key, ""), count)
