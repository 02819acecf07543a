"""The kernel trace that rocprofv3 writes as CSV, and the results.csv of its forerunners."""

import re
from pathlib import Path

from gemmscope.external.tools import fields
from gemmscope.external.tools.rocprof import Dispatch, DispatchRows
from gemmscope.external.tools.tally import Tally
from gemmscope.external.traces import assemble
from gemmscope.external.traces.gathering import Gathering
from gemmscope.formats.text import read_lines
from gemmscope.model.errors import InputError
from gemmscope.model.trace import Launch, Trace

_GRID, _BLOCK = ([f"{name}_size{axis}" for axis in ("", "_x", "_y", "_z")] for name in ("grid", "workgroup"))
_NUMBER = re.compile(r"\d{1,18}")  # an agent is written as 2, Agent 2 or GPU 2


class _Timeline(DispatchRows):
    def __init__(self, tally: Tally, gathering: Gathering) -> None:
        super().__init__(tally)
        self._gathering = gathering

    def add(self, dispatch: Dispatch) -> bool:
        kernel, start_ns, end_ns, cells = dispatch
        if start_ns is None or end_ns is None:
            return False
        agent = _NUMBER.search(cells.get("agent_id", ""))
        stream = fields.size(cells.get("stream_id", cells.get("queue_id")))
        key = kernel, tuple(map(cells.get, _GRID)), tuple(map(cells.get, _BLOCK))
        self._gathering.event(start_ns, end_ns, int(agent[0]) if agent else 0, stream or 0, key)
        return True


def _launch(kernel: str, *sizes: tuple[str | None, ...]) -> Launch:
    # The older tools give only the product of the three sizes.
    grid, block = ([*map(fields.size, (product, "1", "1") if product else axes)] for product, *axes in sizes)
    return assemble.amd_kernel(kernel, grid, block)


def read(path: Path, format: str) -> Trace:
    tally, gathering = Tally(), Gathering(path)
    tally.feed(_Timeline(tally, gathering), read_lines(path))
    notes = tally.contents().notes
    if notes and not len(gathering):
        raise InputError(f"{path}: no row can be read. {' '.join(notes).removesuffix('.')}")
    return gathering.trace(
        *(format, [_launch(*key) for key in gathering.launch_keys]),
        range_names=[],
        gpus={},
        vendor="amd",
        how_to_record="rocprofv3 --kernel-trace",
        notes=[*notes, "This CSV holds no copies, so their time counts as idle."],
    )
