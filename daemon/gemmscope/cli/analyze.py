"""`gemmscope analyze`."""

import gc

from gemmscope.cli import options, output


def analyze(
    run: options.Run,
    baseline: options.Baseline = None,
    margin: options.StoredMargin = None,
    telemetry: options.Telemetry = None,
    timezone: options.Timezone = None,
    device: options.LoggedDevice = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Explain a stored run, or show where a trace's time goes."""
    gc.disable()  # a large recording is millions of objects that all live until the exit
    from gemmscope.analysis.summarize import summarize
    from gemmscope.report.titles import arm_name
    from gemmscope.workflows import stored

    share = options.margin_share(margin)
    logs = options.trace_telemetry(telemetry, timezone, device)
    recording = stored.load(run, output.warn, logs)
    baseline = arm_name(recording, baseline, as_title=not as_json)
    output.print_summary(summarize(output.as_shown(recording, as_json), baseline, share), as_json, verbose)
