"""`gemmscope inspect`."""

import glob
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmscope.cli import options, output
from gemmscope.cli.options import text
from gemmscope.model.errors import InputError

Paths = list[Path] | None


def _following(flag: str, files: list[Path]) -> list[Path]:
    """Return the files that were typed in a row after the flag. The parser gives it only the first."""
    typed: set[Path] = set()
    last_flag = ""
    for word in sys.argv[1:]:
        if word.startswith("-"):
            last_flag = word.partition("=")[0]
        elif last_flag == flag:
            typed |= {*map(Path, (word, *glob.glob(word)))}  # noqa: PTH207 (on Windows, the parser expands patterns)
    return [file for file in files if file in typed]


def inspect(
    files: Annotated[
        Paths,
        Argument(
            metavar="FILE",
            help="Benchmark output, library or monitor logs, or tuning files.",
            readable=False,
            show_default=False,
        ),
    ] = None,
    experiment: Annotated[
        Path | None, text("OUT.yaml", "Write the heaviest shapes as an experiment file for `run` or `tune`.")
    ] = None,
    timezone: options.Timezone = None,
    as_json: options.Json = False,
    fast: Annotated[
        Paths,
        Option(
            metavar="LOG...", help="Library logs of a program's fast launches, or a folder of them.", readable=False
        ),
    ] = None,
    slow: Annotated[
        Paths, Option(metavar="LOG...", help="Library logs of its slow launches, or a folder of them.", readable=False)
    ] = None,
    pin: Annotated[
        Path | None, text("DIR", "Write hipBLASLt override files there that force each side's kernels.")
    ] = None,
    hipblaslt_revision: Annotated[
        str | None, text("REV", "With --pin: hipBLASLt's git revision, which logs do not state.")
    ] = None,
) -> None:
    """Read and compare vendors' benchmarks, logs and tuning files.

    To force the kernels of a fast or a slow launch: gemmscope inspect FAST.log SLOW.log --pin DIR
    """
    from gemmscope.report import inspect as report
    from gemmscope.workflows import inspect as workflow

    files, sides = files or [], None
    if hipblaslt_revision is not None and not pin:
        raise InputError("--hipblaslt-revision: it is for the files of --pin")
    if fast or slow or pin:
        from gemmscope.report import sides as sides_report
        from gemmscope.workflows.sides import inspect_sides, logs  # which loads NumPy

        if experiment:
            options.require_new_file("--experiment", experiment)
        fast, slow = [*(fast or ()), *_following("--fast", files)], [*(slow or ()), *_following("--slow", files)]
        result, sides = inspect_sides(*logs(files, fast, slow), pin, hipblaslt_revision, timezone, output.warn)
    elif files:
        result = workflow.inspect(files, timezone, output.warn)
    else:
        raise InputError("Missing argument 'FILE...'. See --help.")
    said = workflow.write_experiment(result.files, experiment) if experiment else []
    if as_json:
        for sentence in said:
            output.warn(sentence)
    document = result.document() | (sides.document() if sides else {"sides": None, "pins": []})
    output.print_result(document, sides_report.lines(sides, said) if sides else report.lines(result, said), as_json)
