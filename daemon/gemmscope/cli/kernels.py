"""`gemmscope kernels`."""

from typer import Context

from gemmscope.cli import measuring, options, output


def kernels(
    context: Context,
    file: options.File = None,
    shape: options.Shape = None,
    dtype: options.Dtype = None,
    trans: options.Trans = None,
    batch: options.Batch = None,
    device: options.Device = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    as_json: options.Json = False,
) -> None:
    """List the kernels that the library offers for a GEMM."""
    from gemmscope.report import listings
    from gemmscope.workflows import kernels as workflow

    request = measuring.request(context)
    listed, notes = measuring.in_session(workflow.kernels, request, notes=request.notes)
    for note in notes:
        output.warn(note)
    output.print_result({"kernels": listed}, listings.kernels(listed), as_json)
