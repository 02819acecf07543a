"""What hipBLASLt logs under HIPBLASLT_LOG_MASK."""

import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache

from gemmscope.external.records import Record
from gemmscope.external.tools import fields, lt_trace
from gemmscope.external.tools.tally import BENCH, Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "hipblaslt-log"
_OVERRIDE_FAILURES = (
    "No valid solution index found in override file.",
    "No valid entries found in override file.",
    "The hipBLASLt git version and the override file git version are not the same.",
)
_OVERRIDE_INDEX = re.compile(r"Find solution with index: (\d{1,18})\b")
_WRITER = re.compile(r"\[HIPBLASLT\]\[(\d{1,18})\]")
_SHAPE = re.compile(r" -m (\d+) +-n (\d+) +-k (\d+)(?= )")
_PROFILE = re.compile(r"\{ ?function:+ ?[\"']?matmul")


def _record(named: dict[str, str]) -> Record | None:
    return fields.gemm(
        "hipblaslt",
        named,
        solution=fields.index(named.get("solution_index")),
        kernel=named.get("kernel_name"),
        details=fields.known(solution_name=named.get("solution_Name")),
    )


@lru_cache(4096)
def _command(text: str, is_cut: bool) -> Record | None:
    named = fields.flags(text, is_cut)
    # The library's log always has one of these flags, and a user's echoed command seldom does.
    record = _record(named) if is_cut or named.keys() & {"scale_type", "stride_a", "api_method"} else None
    if record and text.count(" -m ") > 1:
        key = "grouped GEMM " + ", ".join("×".join(shape) for shape in _SHAPE.findall(text))
        return replace(record, m=None, n=None, k=None, lda=None, ldb=None, ldc=None, key=key)
    return record


def _writer(line: str) -> str:
    return writer[1] if (writer := _WRITER.search(line)) else ""


class HipblasltLog(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._looked_up: dict[str, str | None] = {}  # by writer: the override file's answer since its last matmul
        self._overridden: dict[tuple[object, ...], Record] = {}
        self._overridden_calls: Counter[tuple[object, ...]] = Counter()
        self._states_solutions = False

    def read(self, line: str) -> str | None:
        if (at := line.find("hipblaslt-bench -")) >= 0:
            return self._read_command(line[at:], isinstance(line, Unfinished))
        if "function:" in line and (start := _PROFILE.search(line)):
            self._read_profile(fields.pairs(line[start.start() :]))
        elif "[HIPBLASLT]" not in line:
            return None
        elif "[Trace][rocblaslt_matmul]" in line:
            self._read_trace(line)
        elif "with index: " in line and (index := _OVERRIDE_INDEX.search(line)):
            self._look_up(line, None if isinstance(line, Unfinished) else index[1])
        elif "override file" in line:
            self._look_up(line, None)
            for message in (message for message in _OVERRIDE_FAILURES if message in line):
                self.tally.note(f"hipBLASLt said: {message}")
        return FORMAT

    def _look_up(self, line: str, solution: str | None) -> None:
        # A lookup does not name its problem, so after two different answers, neither can be matched to a call.
        if self.tally.has_room(len(self._looked_up)):
            writer = _writer(line)
            self._looked_up[writer] = solution if self._looked_up.get(writer, solution) == solution else None

    def _read_trace(self, line: str) -> None:
        solution = self._looked_up.pop(_writer(line), None) if self._looked_up else None
        if not (record := lt_trace.call(line, "hipblaslt")):
            lt_trace.note_broken(line, self.tally)
            return
        self.tally.call(record, "trace")
        if solution and self.tally.has_room(len(self._overridden)):
            call = (record.problem, record.types, solution)
            self._overridden[call] = replace(record, solution=solution)
            self._overridden_calls[call] += 1

    def finish(self) -> None:
        # A program may ignore the lookup's answer, so use these only if no line says what really ran.
        if not self._states_solutions:
            for call, record in self._overridden.items():
                self.tally.call(record, "override", self._overridden_calls[call])

    def _read_command(self, command: str, is_cut: bool) -> str | None:
        if not (record := _command(command, is_cut)):
            return None
        lacks_index = not record.solution and (is_cut or "--algo_method" in command)
        if lacks_index or not record.types:
            self.tally.partial(replace(record, calls=1, batch=record.batch if record.types else None))
        else:
            self._add(record, BENCH)
        return FORMAT

    def _add(self, record: Record, kind: str, count: int = 1) -> None:
        if record.solution:
            self._states_solutions = True
        self.tally.call(record, kind, count)

    def _read_profile(self, named: dict[str, str]) -> None:
        record = _record(named)
        if record and (count := fields.size(named.get("call_count"))):
            self._add(record, "extended profile" if record.kernel else "profile", count)
        else:
            self.tally.partial(record and replace(record, batch=fields.size(named.get("batch_count"))))
