"""Renders one of the dashboard's heavy pages. The request is its argument, in JSON, and the page goes to stdout."""

import json
import sys
from collections.abc import Mapping

from gemmscope import system
from gemmscope.model.errors import InputError
from gemmscope.service.web_children import LIMIT_S, NOT_FOUND_STATUS
from gemmscope.store import home, run_file

_MEMORY_BYTES = 4 * 2**30
_MOST_RUNS = 2000


def _ignore(warning: str) -> None:
    """Drop the warning about a damaged run, which `gemmscope runs` reports."""


def _report(run_id: str, with_users: bool) -> str:
    from gemmscope.workflows.report import Report

    # Accept only a stored run's full id, unlike the command line, where RUN can also be any path.
    if not (paths := [path for path in home.matching(run_id, _ignore) if path.stem == run_id]):
        raise InputError("There is no such run.")
    try:
        return Report(run_file.read(paths[0]), run_id).html(keep_names=with_users)
    except InputError:
        raise InputError(f"This run cannot be read; `gemmscope analyze {run_id}` says why.") from None


def _history(name: str, with_users: bool) -> str:
    from gemmscope.report.html import history as page
    from gemmscope.workflows import history

    try:
        return page.render(history.of_name(name, None, _ignore), with_users)
    except InputError:
        raise InputError("No run has this name yet.") from None


def _runs() -> str:
    from gemmscope.report.html.dashboard import RunRow, render_runs

    rows = [RunRow.of(x) for x in home.list_runs(_ignore)]
    return render_runs(rows[:_MOST_RUNS], len(rows[_MOST_RUNS:]))


def page_of(path: str, asked: Mapping[str, str], with_users: bool) -> str:
    if path == "/report":
        return _report(asked.get("run", ""), with_users)
    return _history(asked.get("name", ""), with_users) if path == "/history" else _runs()


def main() -> None:
    system.stay_modest(_MEMORY_BYTES, LIMIT_S)
    try:
        sys.stdout.buffer.write(page_of(**json.loads(sys.argv[1])).encode(errors="replace"))
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(NOT_FOUND_STATUS)


if __name__ == "__main__":
    main()
