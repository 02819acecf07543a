"""MIOpenDriver. Its problem is a convolution, named by its key in MIOpen's find-db."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gemmscope.external.miopen import miopen_key
from gemmscope.external.miopen.miopen_key import Convolution
from gemmscope.external.records import Record
from gemmscope.jobs.benches.bench import DEFAULT, Call, Fill, Tool, flags

_COMMANDS = {"FP32": "conv", "FP16": "convfp16", "BF16": "convbfp16"}
_DIRECTIONS = {"F": 1, "B": 2, "W": 4}
_LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
_EXAMPLE = "64-56-56-3x3-64-56-56-32-1x1-1x1-1x1-0-NCHW-FP16-F"


def _forward(conv: Convolution) -> Convolution:
    """Return the convolution with its input tensor first, whichever direction it runs in."""
    if conv.direction == "F":
        return conv
    return conv._replace(
        first_channels=conv.second_channels, first=conv.second, second_channels=conv.first_channels, second=conv.first
    )


def convolution(key: str) -> Convolution:
    """Parse a key. Raise ValueError if the driver's flags would not reproduce it."""
    if not (parsed := miopen_key.parse(key)):
        raise ValueError(f"{key!r:.80} is not a key of MIOpen's find-db, such as {_EXAMPLE}")
    conv = _forward(parsed)
    axes = conv.first, conv.filter, conv.pad, conv.stride, conv.dilation, conv.second
    plain = re.search(rf"-0-{conv.layout}(-{conv.layout}-{conv.layout})?-\w{{4}}-.(_g\d+)?$", key)
    if not plain or conv.types not in _COMMANDS or conv.layout not in _LAYOUTS[len(conv.first)]:
        raise ValueError(f"{key}: only FP32, FP16 and BF16 can be run, in one plain layout and without bias or casts")
    counts = conv.batch, conv.first_channels, conv.second_channels
    sizes = *counts, *conv.first, *conv.filter, *conv.stride, *conv.dilation, *conv.second
    if not (
        len(set(map(len, axes))) == 1
        and min(sizes) > 0
        and max(*sizes, *conv.pad) < 2**31
        and conv.first_channels % conv.groups == conv.second_channels % conv.groups == 0
        and all((x + 2 * p - d * (f - 1) - 1) // s + 1 == y for x, f, p, s, d, y in zip(*axes, strict=True))
    ):
        raise ValueError(f"{key}: its sizes do not fit each other")
    return conv


def size_bytes(conv: Convolution) -> int:
    images = conv.batch * (conv.first_channels * math.prod(conv.first) + conv.second_channels * math.prod(conv.second))
    weights = conv.first_channels * conv.second_channels // conv.groups * math.prod(conv.filter)
    return (images + weights) * (4 if conv.types == "FP32" else 2)


class MiopenDriver(Tool[Convolution]):
    name, program, convolves = "miopendriver", "MIOpenDriver", True
    kernel_form = r"(?!(first|alternative)$)[A-Za-z][\w<>-]{0,99}|[1-9]\d{0,8}"
    kernel_words = "default, or a solver's name or id"
    call_us = 30.0  # the driver waits for each kernel, to read its time

    def fills(self, problem: Convolution) -> dict[str, Fill]:
        return {DEFAULT: Fill("", "small uniform values", by_release=True), "zeros": Fill("/dev/zero", "zeros")}

    def arguments(self, call: Call[Convolution]) -> list[str]:
        conv = call.problem
        values: dict[str, object] = {"-n": conv.batch, "-c": conv.first_channels, "-k": conv.second_channels}
        by_axis = {"in": conv.first, "fil": conv.filter, "pad": conv.pad}
        for stem, sizes in (by_axis | {"conv_stride": conv.stride, "dilation": conv.dilation}).items():
            values |= {f"--{stem}_{axis}": size for axis, size in zip("dhw"[-len(sizes) :], sizes, strict=True)}
        values |= {f"--{tensor}_layout": conv.layout for tensor in ("in", "fil", "out")}
        values |= {"--spatial_dim": len(conv.first), "-g": conv.groups, "-F": _DIRECTIONS[conv.direction]}
        values |= {"-t": 1, "-i": call.iterations + 1, "-V": int(call.check)}  # its mean omits the first run
        if call.fill.argument:
            values |= dict.fromkeys(("--in_data", "--weights", "--dout_data"), call.fill.argument)
        if call.kernel != DEFAULT:
            values["-S"] = call.kernel
        return [_COMMANDS[conv.types], *flags(values)]

    def results(self, records: Sequence[Record], call: Call[Convolution]) -> list[Record]:
        # Given an unknown solver name, the driver silently runs its fastest solver.
        asked = [x for x in records if call.kernel in (DEFAULT, x.solution, str(x.details.get("solver_id")))]
        return [replace(record, kernel=record.solution) for record in asked if "solver_id" in record.details]
