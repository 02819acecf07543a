"""What the readers find in one stream of lines. Logged calls are counted, not kept, so that memory is bounded."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from gemmscope.external.records import FileContents, Record
from gemmscope.external.tools.plain_lines import plain_lines
from gemmscope.formats.text import Unfinished
from gemmscope.model.recording import Problem, group_by

UNKNOWN = "unknown"
BENCH = "bench"  # the kind of log line after which Tensile prints the kernel's name
RECORD_LIMIT = 50_000
_TEXT_LIMIT = 200  # the most facts, and the most notes, that are kept
_problem = attrgetter("library", "m", "n", "k", *Problem._fields[3:], "types", "key", "fallback")


class _Call(NamedTuple):
    problem: tuple[Any, ...]
    solution: str | None
    kernel: str | None


class Tally:
    def __init__(self) -> None:
        self.formats: dict[str, None] = {}
        self.facts: dict[str, str] = {}
        self.results: list[Record] = []
        self._loose_kernels: Counter[str] = Counter()  # kernels named with no logged call before them
        self._notes: dict[str, None] = {}
        # One call may be logged by several kinds of line, so each kind has its own count.
        self._calls: dict[_Call, tuple[Record, dict[str, int]]] = {}
        self._partial: list[Record] = []
        self._last: _Call | None = None
        self._has_ignored = False

    def note(self, text: str) -> None:
        if len(self._notes) < _TEXT_LIMIT:
            self._notes[text] = None

    def note_ignored(self, text: str) -> None:
        self._has_ignored = True
        self.note(text)

    def fact(self, name: str, value: str) -> None:
        if len(self.facts) < _TEXT_LIMIT:
            self.facts.setdefault(name, value)

    def has_room(self, held: int = 0) -> bool:
        if len(self.results) + len(self._calls) + len(self._partial) + held < RECORD_LIMIT:
            return True
        self.note(f"Only the first {RECORD_LIMIT:,} distinct records were kept.")
        return False

    def cut_short(self) -> None:
        self.note("A line may be cut short, so its last value was not read. If the file is whole, add a line end.")

    def loaded_as_is(self, line: str) -> None:
        # A library reads a tuning file's last line even if it is cut short, so we do too, with a note.
        if isinstance(line, Unfinished):
            last = line.rpartition(",")[2]
            self.note(f"The last line has no line end. It was read as the library would, up to {last[-40:]!r}.")

    def result(self, record: Record) -> bool:
        if room := self.has_room():
            self.results.append(record)
        return room

    def call(self, record: Record, kind: str, count: int = 1) -> None:
        call = _Call(_problem(record), record.solution, record.kernel)
        is_kept = self._count(call, record, kind, count)
        if kind == BENCH:
            self._last = call if is_kept else None

    def _count(self, call: _Call, record: Record, kind: str, count: int) -> bool:
        if not (entry := self._calls.get(call)):
            if not self.has_room():
                return False
            entry = self._calls[call] = (record, {})
        entry[1][kind] = entry[1].get(kind, 0) + count
        return True

    def partial(self, record: Record | None) -> None:
        """Add a cut-short call. It is kept only if its shape is new, since it could be mistaken for another choice."""
        self.cut_short()
        self._last = None
        if record and self.has_room():
            self._partial.append(record)

    def forget_call(self) -> None:
        self._last = None

    def name_kernel(self, kernel: str) -> None:
        """Name the kernel of the call that was logged last."""
        if self._last:
            call, self._last = self._last, None
            record, counts = self._calls[call]
            if self._count(call._replace(kernel=kernel), record, BENCH, 1):
                counts[BENCH] -= 1
                if not any(counts.values()):
                    del self._calls[call]
        elif kernel in self._loose_kernels or self.has_room(len(self._loose_kernels)):
            self._loose_kernels[kernel] += 1

    def take_kernel(self) -> str | None:
        """Return the kernel that ran since the last result, or None unless there was exactly one."""
        kernels, self._loose_kernels = list(self._loose_kernels), Counter()
        return kernels[0] if len(kernels) == 1 else None

    def _merge(self, calls: list[_Call]) -> None:
        """Merge each record of one problem that lacks a solution or kernel into a fuller record of the same calls."""
        for vague in [call for call in calls if not (call.solution and call.kernel)][:100]:
            fuller = [
                call
                for call in calls
                if call != vague and call in self._calls
                if vague.solution in (None, call.solution) and vague.kernel in (None, call.kernel)
            ]
            record, counts = self._calls[vague]
            other_lines = not any(counts.keys() & self._calls[call][1].keys() for call in fuller)
            if len(fuller) == 1 and (other_lines or fuller[0].solution == vague.solution):
                kept, totals = self._calls[fuller[0]]
                kept = replace(kept, details=record.details | kept.details)
                self._calls[fuller[0]] = kept, dict(Counter(totals) + Counter(counts))
            elif not (fuller and other_lines):
                continue
            del self._calls[vague]

    def feed(self, reader: "Reader", lines: Iterable[str]) -> None:
        """Give all the lines to one reader."""
        for line in plain_lines(lines):
            reader.read(line)
        reader.finish()

    def contents(self) -> FileContents:
        by_problem = group_by(attrgetter("problem"), self._calls)
        for calls in by_problem.values():
            self._merge(calls)
        records = self.results + [
            replace(record, kernel=call.kernel, calls=max(counts.values()), details=dict(record.details))
            for call, (record, counts) in self._calls.items()
        ]
        shapes = {problem[:4] for problem in by_problem}
        for record in self._partial:
            if (shape := _problem(record)[:4]) not in shapes:
                shapes.add(shape)
                records.append(record)
        records += [Record(kernel=kernel, calls=calls) for kernel, calls in self._loose_kernels.items()]
        name = "+".join(self.formats) or UNKNOWN
        return FileContents(name, records, [], self.facts, list(self._notes), "some" if self._has_ignored else None)


class Reader:
    """Reads one format's lines from mixed output. The lines may have any prefix."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    def read(self, line: str) -> str | None:
        """Read a line, and return the format's name if the line belongs to it."""
        raise NotImplementedError

    def finish(self) -> None:
        pass
