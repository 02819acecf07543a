"""Telemetry logs of the vendors' tools. A new format is one file, and one entry in _FORMATS."""

from collections.abc import Sequence
from pathlib import Path

from gemmscope.formats import timestamps
from gemmscope.formats.monitors import amd_smi, amd_smi_text, nvidia_dmon, nvidia_query, rocm_smi
from gemmscope.formats.monitors.log import Format, Source, findings
from gemmscope.formats.text import read_text, without_colour
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.outside import Findings

_LIMIT_BYTES = 2**28
_HEAD_LINES = 200
_FORMATS = (*nvidia_query.FORMATS, *nvidia_dmon.FORMATS, *amd_smi.FORMATS, *amd_smi_text.FORMATS, *rocm_smi.FORMATS)


def _format(head: Sequence[str]) -> Format | None:
    lines = [without_colour(line).rstrip("\r\n") for line in head[:_HEAD_LINES]]
    return next((entry for entry in _FORMATS if entry.recognises(lines)), None)


def recognises(head: Sequence[str]) -> bool:
    return _format(head) is not None


def read(path: Path, warn: Warn, zone: str | None = None) -> Findings:
    """`zone` is that of times which name none; by default, this machine's.

    The facts hold each GPU's name under its `device`, and `timezone` where one was applied. Where the log has no
    dates, `times` is `assumed` and `t_ns` counts from 0.
    """
    source = Source(path, without_colour(read_text(path, _LIMIT_BYTES)), warn)
    if not (found := _format(source.lines)):
        raise InputError(
            f"{path}: not a log of nvidia-smi (--query-gpu with its header, or dmon), amd-smi (metric or monitor) "
            "or rocm-smi (--json or --csv)"
        )
    return findings(source, found, timestamps.zone_named(zone))
