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
    convolution: Annotated[Levels, text("KEY", "In place of a GEMM: a key of MIOpen's find-db.")] = None,
    tool: Annotated[
        Levels, text("A,B", "hipblaslt-bench, rocblas-bench, ck-gemm, ck-gemm-universal, miopendriver.")
    ] = None,
    data: Annotated[Levels, text("A,B", "Data patterns, such as ones,normal,sparse:0.9.")] = None,
    operands: Annotated[
        tuple[str, str] | None, text("A.npy B.npy", "Your own operands, as one more data level.")
    ] = None,
    kernel: Annotated[Levels, text("A,B", "default, first, alternative, or ids from `gemmscope kernels`.")] = None,
    library: Annotated[Levels, text("A,B", "default, rocblas, hipblaslt, cublas, cublaslt.")] = None,
    cache: Annotated[Levels, text("A,B", "warm, rotated.")] = None,
    launch: Annotated[Levels, text("A,B", "auto, graph, eager.")] = None,
    regime: Annotated[Levels, text("A,B", "sustained, burst.")] = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    precision: Annotated[str | None, text("SHARE", "Stop once the intervals are this tight. [1%]")] = None,
    budget: Annotated[str | None, text("TIME", "The most time for trials. [6s an arm, and at least 24s]")] = None,
    margin: options.Margin = None,
    seed: Annotated[int | None, text("N", "For the data and the order of trials. [0]")] = None,
    no_probe: Annotated[bool, Option("--no-probe", help="With --tool: leave out the clock probe.")] = False,
    name: options.Name = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Run an experiment, store it, and explain its gaps.

    With no arguments: constant against random data, on the library's default kernel and on its best alternative.
    """
    from gemmscope.workflows import run as workflow

    request = measuring.request(context)
    recording = measuring.in_session(workflow.run, *request.experiments(), notes=request.notes, probe=not no_probe)
    output.print_run(recording, as_json, verbose)
