"""`gemmscope sweep`."""

import sys
from typing import Annotated

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import levels, text

Levels = list[str] | None


def sweep(
    shape: Annotated[
        Levels,
        text("RANGES", "MxNxK with ranges, such as 4096x496:592:16x4096, or 2040:2064:8 for m = n = k. Repeatable."),
    ] = None,
    dtype: Annotated[Levels, text("A,B", "fp32, tf32, fp16, bf16, fp64, fp8. [bf16; CPU: fp32]")] = None,
    trans: Annotated[Levels, text("A,B", "Transposes of A and B: NN, NT, TN, TT. [TN]")] = None,
    pad: Annotated[Levels, text("A,B", "Elements added to each leading dimension, such as 0,64. [0]")] = None,
    batch: options.Batch = None,
    data: Annotated[str | None, text("PATTERN", "The values in the matrices, such as ones or normal. [normal]")] = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    budget: Annotated[
        str | None,
        text(
            "TIME",
            "The time limit for measuring. [one pass over all shapes, then twice that pass's time, or 15s if that is"
            " more, to examine the slow ones]",
        ),
    ] = None,
    name: options.Name = None,
    as_json: options.Json = False,
) -> None:
    """Time a range of shapes, and explain the unusually slow ones.

    A range is FIRST:LAST:STEP, with both ends included. A shape that is over 10% slower than its neighbours is
    reported as a cliff.
    """
    from gemmscope.workflows import sweep as workflow

    settings = {"device": device, "python": python, "launcher": launcher, "budget": budget, "name": name}
    lists = levels(dtype), levels(trans), levels(pad)
    request = workflow.SweepRequest(shape or (), *lists, batch, data, settings, sys.argv[1:])
    output.print_run(measuring.in_session(workflow.sweep, request), as_json)
