"""`gemmscope run`."""

from typing import Annotated

from typer import Context, Option

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import text

Levels = list[str] | None


def run(
    context: Context,
    file: options.File = None,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    trans: options.Trans = None,
    batch: options.Batch = None,
    convolution: Annotated[
        Levels, text("KEY", "Time a convolution instead of a GEMM, given as a key of MIOpen's find-db.")
    ] = None,
    tool: Annotated[
        Levels,
        text("A,B", "Time with AMD's tools: hipblaslt-bench, rocblas-bench, ck-gemm, ck-gemm-universal, miopendriver."),
    ] = None,
    data: Annotated[Levels, text("A,B", "The values in the matrices, such as ones,normal,sparse:0.9.")] = None,
    operands: Annotated[
        tuple[str, str] | None, text("A.npy B.npy", "Your own matrices, in addition to any --data.")
    ] = None,
    kernel: Annotated[
        Levels,
        text(
            "A,B",
            "default (PyTorch's choice), first (the library's first candidate), alternative (the best other one),"
            " or ids from `gemmscope kernels`.",
        ),
    ] = None,
    library: Annotated[
        Levels, text("A,B", "The library that PyTorch should prefer: default, rocblas, hipblaslt, cublas, cublaslt.")
    ] = None,
    cache: Annotated[
        Levels, text("A,B", "warm (reuse the matrices), rotated (cycle through copies to miss the cache).")
    ] = None,
    launch: Annotated[
        Levels, text("A,B", "graph (replay a graph), eager (plain calls), auto (a graph for small GEMMs).")
    ] = None,
    regime: Annotated[Levels, text("A,B", "sustained (continuous load), burst (15 ms of work after a pause).")] = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    precision: Annotated[str | None, text("SHARE", "Stop once the confidence intervals are this tight. [1%]")] = None,
    budget: Annotated[
        str | None,
        text(
            "TIME",
            "The time limit for measuring, without start-up. [for each shape: 6s an arm and at least 24s, plus 40s"
            " for each arm with --tool or `process: fresh`; CPU: 4s an arm and at least 12s. Up to five times that if"
            " the GPU needs longer trials to settle]",
        ),
    ] = None,
    margin: options.Margin = None,
    seed: Annotated[int | None, text("N", "The random seed for the data and the order of trials. [0]")] = None,
    no_probe: Annotated[
        bool, Option("--no-probe", help="With --tool: do not start the process that measures the GPU's clock.")
    ] = False,
    name: options.Name = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Time a GEMM under several conditions, and explain the gaps.

    Flags shown with A,B take a list of values to compare. Each combination of values is one side of the comparison,
    called an arm, and the first is the baseline. The run is stored.

    With no arguments, it compares constant with random data, on the library's default kernel and its best alternative.
    """
    from gemmscope.workflows import run as workflow

    request = measuring.request(context)
    recording = measuring.in_session(workflow.run, *request.experiments(), notes=request.notes, probe=not no_probe)
    output.print_run(recording, as_json, verbose)
