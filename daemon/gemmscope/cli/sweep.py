"""`gemmscope sweep`."""

import sys
from typing import Annotated

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import levels, text

Levels = list[str] | None


def sweep(
    shape: Annotated[Levels, text("RANGES", "As 2040:2064:8 for cubes, or 4096x496:592:16x4096. Repeatable.")] = None,
    dtype: Annotated[Levels, text("A,B", "fp32, tf32, fp16, bf16, fp64, fp8. [bf16; CPU: fp32]")] = None,
    trans: Annotated[Levels, text("A,B", "Transposes of A and B: NN, NT, TN, TT. [TN]")] = None,
    pad: Annotated[Levels, text("A,B", "Elements added to each leading dimension, as 0,64. [0]")] = None,
    batch: options.Batch = None,
    data: Annotated[str | None, text("PATTERN", "The data that all shapes run on. [normal]")] = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    budget: Annotated[str | None, text("TIME", "The most time for trials. [twice the first pass]")] = None,
    name: options.Name = None,
    as_json: options.Json = False,
) -> None:
    """Time ranges of shapes, and explain the cliffs among them.

    A range is FIRST:LAST:STEP, with both ends included.
    """
    from gemmscope.workflows import sweep as workflow

    settings = {"device": device, "python": python, "launcher": launcher, "budget": budget, "name": name}
    lists = levels(dtype), levels(trans), levels(pad)
    request = workflow.SweepRequest(shape or (), *lists, batch, data, settings, sys.argv[1:])
    output.print_run(measuring.in_session(workflow.sweep, request), as_json)
