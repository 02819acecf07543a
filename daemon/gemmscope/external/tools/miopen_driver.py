"""What MIOpenDriver prints for a convolution: a solver and a time for each direction, and later its checks."""

import re
from dataclasses import replace
from typing import Any

from gemmscope.external.tools import fields, miopen_command
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "miopen-driver"
_DIRECTION = r"(Forward|Backward Data|Backward Weights) Conv\."
_SOLUTION = re.compile(rf"MIOpen {_DIRECTION} Algorithm: -?\d+, Solution: (\d+)/(\S+)")
_TIME = re.compile(rf"GPU Kernel Time {_DIRECTION} Elapsed: (\S+) ms")
_CHECK = re.compile(r"(Forward|Backward) Convolution( Data| Weights)? (?:Verifies OK[^(]*\(?|(FAILED):? ?)(\S+?[ )])?")
_STATS = re.compile(r"stats: (fwd|bwdd|bwdw)(-conv\w*),((?: *\d+,){10,12}) *[^,]*,[^,]*, *[^,]*$")
_DIRECTIONS = {"fwd": "Forward", "bwdd": "Backward Data", "bwdw": "Backward Weights"}
_SIZES = {7: "n c ho wo - - k", 9: "n c do ho wo - - - k"}  # the filter's sizes are in the name
_FLAGS = {"Forward": 1, "Backward Data": 2, "Backward Weights": 4}


def _stated_key(stats: re.Match[str]) -> str | None:
    """Return a key for the problem in a stats row. The FLOP distinguish group counts, and the bytes types."""
    *sizes, flop, bytes_read, _ = stats[3].replace(",", " ").split()
    if len(sizes) not in _SIZES:
        return None
    named = (f"{name}={size}" for name, size in zip(_SIZES[len(sizes)].split(), sizes, strict=True) if name != "-")
    read = f", {bytes_read} bytes read" if bytes_read != "0" else ""
    return f"{stats[1]}{stats[2]} {' '.join(named)}, {flop} FLOP{read}"


class MiopenDriverOutput(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._arguments = ""
        self._places: dict[str, int] = {}  # the index of this run's result, by direction

    def read(self, line: str) -> str | None:
        if "MIOpenDriver" in line and (command := miopen_command.COMMAND.search(line)):
            self._arguments, self._places = miopen_command.as_logged(command[1]), {}
            return None
        if "stats: " in line and (stats := _STATS.search(line)):
            if not self._arguments:
                self._update(_DIRECTIONS[stats[1]], key=_stated_key(stats))
            return FORMAT
        if " Conv" not in line:
            return None
        if match := _SOLUTION.search(line):
            if isinstance(line, Unfinished):
                self.tally.cut_short()
            else:
                # The driver prints 0/UNKNOWN if the search left no find-db entry, as when it lacked workspace.
                self._begin(match[1], None if match[2] == "0" else match[3], fields.size(match[2]))
        elif match := _TIME.search(line):
            if match[1] not in self._places or self.tally.results[self._places[match[1]]].time_us is not None:
                self._begin(match[1], None, None)
            self._update(match[1], time_us=fields.microseconds(match[2]))
        elif match := _CHECK.search(line):
            self._update(match[1] + (match[2] or ""), correct=not match[3], error=fields.number((match[4] or "")[:-1]))
        else:
            return None
        return FORMAT

    def _begin(self, direction: str, solver: str | None, solver_id: int | None) -> None:
        if direction in self._places:  # another run has begun, whose command line is missing
            self._arguments, self._places = "", {}
        record = miopen_command.problem(self._arguments and f"{self._arguments} -F {_FLAGS[direction]}", solver)
        if self.tally.result(record.with_details(solver_id=solver_id, direction=direction.lower())):
            self._places[direction] = len(self.tally.results) - 1

    def _update(self, direction: str, **values: Any) -> None:
        if (at := self._places.get(direction)) is not None:
            self.tally.results[at] = replace(self.tally.results[at], **values)
