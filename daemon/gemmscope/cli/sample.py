"""`gemmscope sample`."""

import math
from typing import Annotated

from typer import Option

from gemmscope.cli import options, output
from gemmscope.model.errors import InputError


def sample(
    seconds: Annotated[float, Option(metavar="S", help="How long to sample, in seconds.")] = 2.0,
    as_json: options.Json = False,
) -> None:
    """Read every GPU's sensors, without running any work."""
    from gemmscope.experiment.session import run_interruptibly
    from gemmscope.report import listings
    from gemmscope.workflows import sample as workflow

    if not 0 <= seconds < math.inf:
        raise InputError(f"--seconds: {seconds} is not a time")
    gpus, samples, host = run_interruptibly(workflow.sample(seconds, output.warn))
    titles = {gpu.address: f"{gpu.address} {gpu.name or ''} ({gpu.source})" for gpu in gpus}
    output.print_result({"samples": samples, "host": host}, listings.samples(titles, samples, host), as_json)
