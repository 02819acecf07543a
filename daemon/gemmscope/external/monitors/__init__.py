"""Telemetry logs of the vendors' tools. A new format is one file, and one entry in _FORMATS."""

import re
from collections.abc import Sequence
from pathlib import Path

from gemmscope.external import timestamps
from gemmscope.external.monitors import amd_smi, dcgmi_dmon, nvidia_dmon, nvidia_query, own_telemetry, rocm_smi
from gemmscope.external.monitors.log import LogFormat, LogText, contents
from gemmscope.external.records import FileContents
from gemmscope.formats.text import read_text, split_lines, without_colour
from gemmscope.model.errors import InputError, Warn

_LIMIT_BYTES = 2**28
_HEAD_LINES = 200
_FORMATS = (*nvidia_query.FORMATS, *nvidia_dmon.FORMATS, *dcgmi_dmon.FORMATS, *amd_smi.FORMATS, *rocm_smi.FORMATS)
# What srun, mpirun, pdsh, docker and the like put before each line: a time, the writer's label, or both.
_PREFIX = re.compile(
    r"(?:\[?(?P<time>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)\]? )?"
    r"(?P<label>\[[\w,:./-]+\](?:<\w+>)?:? ?| *[\w.-]+:(?: |$)|[\w.-]+ +\| )?"
)


def _format(lines: Sequence[str]) -> LogFormat | None:
    return next((entry for entry in _FORMATS if entry.recognises(lines[:_HEAD_LINES])), None)


def _split_prefix(line: str) -> tuple[str | None, str | None, str]:
    """Split a line into its time, its writer's label (empty if there is only a time) and the rest."""
    if not (prefix := _PREFIX.match(line)) or not prefix[0]:
        return None, None, line
    return prefix["time"], (prefix["label"] or "").strip(), line[prefix.end() :]


def _writers(lines: Sequence[str]) -> list[str]:
    written: dict[str, list[str]] = {}
    for _, label, rest in map(_split_prefix, lines[:_HEAD_LINES]):
        if label is not None:
            written.setdefault(label, []).append(rest)
    return [label for label, own in written.items() if len(own) > 1 and _format(own)]


def _remove_prefixes(source: LogText) -> None:
    if len(writers := _writers(source.lines)) > 1:
        raise InputError(f"{source.path}: mixes the logs of {writers[0]!r} and {writers[1]!r}; save each by itself")
    for at, (time, label, rest) in enumerate(map(_split_prefix, source.lines) if writers else ()):
        source.lines[at] = rest if label == writers[0] else ""
        if time:
            source.stamps[at + 1] = time


def recognises(head: Sequence[str]) -> bool:
    lines = [without_colour(line) for line in head]
    return bool(own_telemetry.recognises(lines) or _format(lines) or _writers(lines))


def read(path: Path, warn: Warn, zone: str | None = None) -> FileContents:
    """Read a monitor's log. `zone` applies to times without a zone, and defaults to this machine's.

    The facts hold each GPU's name under its `device`, and `timezone` where one was applied. Where the log has no dates,
    `times` is `assumed` and `t_ns` counts from 0.
    """
    # Text that was pasted from a web page has no-break spaces.
    lines = split_lines(without_colour(read_text(path, _LIMIT_BYTES)).replace("\xa0", " "))
    source = LogText(path, lines, warn)
    zone_of_times = timestamps.zone_named(zone)
    if own_telemetry.recognises(lines):
        return own_telemetry.read(source)
    _remove_prefixes(source)
    if not (kind := _format(source.lines)):
        raise InputError(
            f"{path}: not a log of nvidia-smi (--query-gpu with its header, or dmon), dcgmi dmon, "
            "amd-smi (metric or monitor), rocm-smi or `gemmscope telemetry`"
        )
    return contents(source, kind, zone_of_times)
