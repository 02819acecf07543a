"""Collects events, calls and ranges for the formats in which an id links each GPU event to its launch on the host."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gemmscope.external.traces import assemble, host
from gemmscope.external.traces.host import NONE, Rows
from gemmscope.external.traces.operators import TorchOperator
from gemmscope.model.errors import InputError
from gemmscope.model.trace import Gpu, Launch, Trace

_CHECK_EVERY = 2**16  # events


def call_id(process: int, correlation: int | None) -> int:
    """Make a per-process correlation id unique in the file, by adding the pid, which has 22 bits on Linux."""
    return process % 2**23 << 40 | correlation % 2**40 if correlation else NONE


class Gathering:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._events, self._calls, self._ranges, self._operators = Rows(6), Rows(3), Rows(4), Rows(4)
        self._operator_keys = assemble.numbering()
        # A key is the launch or the name itself, or a placeholder for it until the file has given the names.
        self.launch_keys, self.range_keys = assemble.numbering(), assemble.numbering()

    def __len__(self) -> int:
        return len(self._events)

    def event(self, start_ns: int, end_ns: int, device: int, stream: int, key: Hashable, call: int = NONE) -> None:
        self._events.add((start_ns, end_ns, device, stream, self.launch_keys[key], call))
        if len(self) % _CHECK_EVERY == 0:
            assemble.check_counts(self._path, len(self), len(self.launch_keys))

    def call(self, at_ns: int, thread: int, call: int) -> None:
        self._calls.add((at_ns, thread, call))

    def range(self, start_ns: int, end_ns: int, thread: int, key: Hashable) -> None:
        self._ranges.add((start_ns, end_ns, thread, self.range_keys[key]))

    def operator(self, start_ns: int, end_ns: int, thread: int, operator: TorchOperator) -> None:
        self._operators.add((start_ns, end_ns, thread, self._operator_keys[operator]))

    def trace(
        self,
        format: str,
        launches: Sequence[Launch],
        range_names: Sequence[str],
        gpus: Mapping[int, Gpu],
        how_to_record: str,
        notes: Iterable[str] = (),
        **facts: Any,
    ) -> Trace:
        """Join what was collected into a Trace. `launches` and `range_names` follow the order of their keys."""
        assemble.check_counts(self._path, len(self), len(launches))
        if not len(self):
            raise InputError(f"{self._path}: the trace has no GPU work; record it with {how_to_record}")
        start_ns, end_ns, device, stream, launch, wanted = self._events.columns()
        assemble.check_gpus(self._path, device)
        at_ns, thread, ids = self._calls.columns()
        call = host.find(ids, wanted)
        calls = host.Calls(host.take(at_ns, call), host.take(thread, call))
        operator = host.innermost(host.Ranges(*self._operators.columns()), calls)
        pairs, launch = host.distinct_rows(launch, operator)
        operators = [*self._operator_keys, TorchOperator()]  # the index NONE (-1) selects the empty one
        launches = [assemble.within(launches[x], operators[y]) for x, y in pairs]
        marks = host.marks(host.Ranges(*self._ranges.columns()), range_names, calls, device, start_ns, end_ns)
        events = assemble.Events(start_ns, end_ns, device, stream, launch, calls.queued_ns(start_ns))
        return assemble.timeline(self._path, format, events, launches, gpus, marks, notes, **facts)
