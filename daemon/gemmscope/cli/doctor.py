"""`gemmscope doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from gemmscope.cli import measuring, options, output
from gemmscope.cli.options import text
from gemmscope.model.errors import bad_input


def doctor(
    bundle: Annotated[
        Path | None,
        text("FILE", "Also save the raw readings as JSON for a bug report, without serial numbers or names."),
    ] = None,
    python: options.Python = None,
    launcher: options.Launcher = None,
    as_json: options.Json = False,
) -> None:
    """Check what can be measured here, and how to fix the rest.

    It tests each GPU for about ten seconds.
    """
    from gemmscope.report import doctor
    from gemmscope.workflows import doctor as workflow

    if bundle:
        options.require_new_file("--bundle", bundle)
    report, readings = measuring.in_session(workflow.doctor, {"python": python, "launcher": launcher})
    if bundle:
        with bad_input(f"--bundle: {bundle}", OSError), bundle.open("x", encoding="utf-8") as file:
            json.dump(readings, file)
    output.print_result(report, doctor.lines(asdict(report)), as_json)
    if as_json:  # whoever saves the document must still see these
        for alarm in doctor.alarms(asdict(report)):
            output.warn(alarm)
