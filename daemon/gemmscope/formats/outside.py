"""Files that other people's tools wrote: tells the format, and reads it."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from gemmscope.formats.lines import read_lines
from gemmscope.formats.tools import hipblaslt_override
from gemmscope.formats.tools.cublaslt_log import CublasltLog
from gemmscope.formats.tools.hipblaslt_log import HipblasltLog
from gemmscope.formats.tools.tally import Tally
from gemmscope.model.errors import Warn
from gemmscope.model.outside import Findings

_READERS = (CublasltLog, HipblasltLog)
_HEAD_LINES = 60


def scan(lines: Iterable[str]) -> Findings:
    """Reads mixed output. With nothing known in it, the format is `unknown`."""
    tally = Tally()
    readers = [kind(tally) for kind in _READERS]
    for line in lines:
        for reader in readers:
            if name := reader.read(line):
                tally.formats[name] = None
                break
    for reader in readers:
        reader.finish()
    return tally.findings()


def read(path: Path, warn: Warn) -> Findings:
    rest = read_lines(path)
    head = list(itertools.islice(rest, _HEAD_LINES))
    lines = itertools.chain(head, rest)
    return hipblaslt_override.read(path, lines) if hipblaslt_override.recognises(head) else scan(lines)
