"""`gemmscope watch`."""

import contextlib
import sys

from typer import Context

from gemmscope.cli import measuring, options, output


def _echo(chunk: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed log must not end the run
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()


def watch(
    context: Context,
    argv: measuring.Argv,
    pattern: measuring.Pattern = None,
    unit: measuring.Unit = None,
    region: measuring.Region = None,
    timeout: measuring.Timeout = None,
    for_time: measuring.For = None,
    trace: measuring.Trace = False,
    no_probe: measuring.NoProbe = False,
    no_logs: measuring.NoLogs = False,
    device: measuring.Device = None,
    name: options.Name = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Run a command once, and show its time, kernels and telemetry."""
    from gemmscope.workflows import watch as workflow

    settings = measuring.launch_options(context)
    # Not live, since a bar would draw over the command's output.
    recording = measuring.in_session(workflow.watch, argv, settings, _echo, live=False, probe=not no_probe)
    output.print_run(recording, as_json, verbose)
