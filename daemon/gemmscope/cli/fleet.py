"""`gemmscope fleet`."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gemmscope.cli import options, output
from gemmscope.model.errors import InputError, RunError

Config = Annotated[
    Path, options.text("FILE", "A service config file. Its mqtt section names the broker and the account.")
]
Run = Annotated[str, Argument(metavar="RUN", help="A fleet run's id or a prefix of it, or `last`.")]
Timeout = Annotated[str, Option(metavar="TIME", help="How long to wait. Jobs that have not begun by then expire.")]
_TIMEOUT, _TELL_PERIOD_S = "20min", 2.0


def _page(path: Path | None) -> Path | None:
    # Before the run, which may be long.
    if path and (path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir()):
        raise InputError(f"--output: {path}: must end in .html, in a folder that exists")
    return path


Page = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE.html", help="Also write an HTML report.", readable=False, callback=_page),
]


def _timeout_s(text: str) -> float:
    from gemmscope.experiment.spec import values

    return options.parsed("--timeout", values.seconds, text) or 0.0


def _show(path: Path, page: Path | None, as_json: bool) -> bool:
    """Print a stored fleet run, and return whether any job is done."""
    from gemmscope.fleet import stored
    from gemmscope.report import fleet as report

    result = stored.result(path)
    if page:
        from gemmscope.report.html import fleet as html
        from gemmscope.workflows.report import save

        try:
            save(html.render(result), page)
        except InputError as error:
            raise InputError(f"{error}. The results are stored: `gemmscope fleet show {path.stem}`") from None
    output.print_result(result.document(), report.lines(result), as_json)
    return any(job.state == "done" for job in result.jobs)


def _follow(path: Path, config: Path | None, timeout_s: float, page: Path | None, as_json: bool) -> None:
    from gemmscope.fleet import gather
    from gemmscope.report.fleet import counts

    told, told_s = Counter[str](), 0.0

    def tell(states: Counter[str]) -> None:
        nonlocal told, told_s
        if states != told and time.monotonic() - told_s > _TELL_PERIOD_S:
            told, told_s = states, time.monotonic()
            output.warn(f"jobs: {counts(states)}")

    again = f"`gemmscope fleet resume {path.stem}` picks it up"
    try:
        output.warn(f"fleet run {path.stem}; if this is cut off, {again}")
        gather.follow(path, config, timeout_s, tell, output.warn)
    except KeyboardInterrupt:
        raise RunError(f"interrupted; the nodes go on, and {again}") from None
    if not _show(path, page, as_json):
        output.warn("no job is done")
        raise Exit(1)


def nodes(config: Config, as_json: options.Json = False) -> None:
    """List the nodes that the MQTT broker knows, with their GPUs."""
    from gemmscope.fleet import gather
    from gemmscope.report import fleet as report

    rows = [{"node": name, **x.model_dump()} for name, x in gather.nodes(gather.broker_of(config)).items()]
    output.print_result({"nodes": rows}, report.nodes(rows), as_json)


def run(
    experiment: Annotated[Path, Argument(metavar="EXPERIMENT.yaml", help="An experiment file.", readable=False)],
    config: Config,
    nodes: Annotated[list[str] | None, options.text("A,B", "Node names, or globs such as 'rack1-*'. [all]")] = None,
    timeout: Timeout = _TIMEOUT,
    page: Page = None,
    as_json: options.Json = False,
) -> None:
    """Run an experiment on the nodes' GPUs, and find the slow ones."""
    from gemmscope.fleet import gather

    timeout_s = _timeout_s(timeout)
    _follow(gather.plan(experiment, config, options.levels(nodes)), config, timeout_s, page, as_json)


def resume(
    run: Run = "last",
    config: Annotated[Path | None, options.text("FILE", "A service config file. [the one that the run used]")] = None,
    timeout: Timeout = _TIMEOUT,
    page: Page = None,
    as_json: options.Json = False,
) -> None:
    """Continue a fleet run that was interrupted or is missing nodes."""
    from gemmscope.store import fleet_file

    _follow(fleet_file.locate(run), config, _timeout_s(timeout), page, as_json)


def _show_node(path: Path, node: str, as_json: bool) -> None:
    from gemmscope.fleet import stored
    from gemmscope.report import terminal

    sent = list(stored.summaries(path, node))
    unread = "This release cannot show that summary; --json prints it.\n"
    text = "\n".join(terminal.render(x).plain if x else unread for _, x in sent)
    output.print_result({"summaries": [document for document, _ in sent]}, text.splitlines(), as_json)


def show(
    run: Run = "last",
    node: Annotated[str | None, options.text("NAME", "Show that node's own results instead of the fleet's.")] = None,
    page: Page = None,
    as_json: options.Json = False,
) -> None:
    """Show a stored fleet run. It needs no broker."""
    from gemmscope.store import fleet_file

    if node is None:
        _show(fleet_file.locate(run), page, as_json)
    elif page:
        raise InputError("--output: a page shows the whole fleet; leave out --node")
    else:
        _show_node(fleet_file.locate(run), node, as_json)


def runs(as_json: options.Json = False) -> None:
    """List the stored fleet runs, newest first."""
    from gemmscope.fleet import stored
    from gemmscope.report import fleet as report

    rows = list(stored.runs(output.warn))
    output.print_result({"runs": rows}, report.runs(rows), as_json)


CLIENTS = (nodes, run, resume)
COMMANDS = (*CLIENTS, show, runs)
