"""Runs the real command: in a child process as users do, or in this one, which saves a second of imports."""

import contextlib
import gc
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

from gemmscope.cli import app
from gemmscope.store import home

ROOT = Path(__file__).parent.parent
COMMAND = (sys.executable, "-m", "gemmscope")
PID_NAMESPACE = "unshare --user --map-root-user --pid --fork --mount-proc"
# A user who may read this checkout, and has no other privilege. Empty without root.
_SETPRIV = (
    "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)
OTHER_USER = _SETPRIV.split() if shutil.which("setpriv") and os.geteuid() == 0 else []
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's shell or files")


def need(works, what):
    """A user's machine may lack it, but CI may not."""
    if not works:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def start(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def gemmscope(*arguments, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def as_json(*arguments, **options):
    return json.loads(gemmscope(*arguments, "--json", **options).stdout)


def in_process(*arguments, status=0, env=None):
    """As `gemmscope`, for a test of what a command says. Signals, streams and imports need a process of its own."""
    argv = ["gemmscope", *map(str, arguments)]
    out, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", argv),
        mock.patch.dict(os.environ, env or {}, clear=env is not None),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
    ):
        try:
            ended = app.run()
        finally:
            gc.enable()  # `analyze` turns it off
    done = subprocess.CompletedProcess(argv, ended, *(x.buffer.getvalue().decode() for x in (out, errors)))
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def json_in_process(*arguments, **options):
    return json.loads(in_process(*arguments, "--json", **options).stdout)


def experiment(folder, text):
    path = folder / "experiment.yaml"
    path.write_text(text)
    return path


def shown_on(page):
    """The first output that a page of the manual shows."""
    return (ROOT / "docs" / page).read_text().split("```text\n")[1].split("```")[0]


def unpacked(name, folder):
    """A stored run from tests/programs."""
    path = folder / f"{Path(name).name}.sqlite"
    path.write_bytes(lzma.decompress((ROOT / f"tests/programs/{name}.sqlite.xz").read_bytes()))
    return str(path)


def by_candidate(summary):
    return {comparison["candidate"]: comparison for comparison in summary["comparisons"]}


def workers():
    """The processes of this test's workers and launchers, found by the home that they inherited."""
    found = []
    for process in psutil.process_iter(["cmdline", "environ"]):
        ours = (process.info["environ"] or {}).get("GEMMSCOPE_HOME") == os.environ["GEMMSCOPE_HOME"]
        if ours and "gemmscope-worker" in (process.info["cmdline"] or []):
            found.append(process)
    return found


def wait_for(condition, limit_s=90):
    deadline_s = time.monotonic() + limit_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "the condition never held"
        time.sleep(0.05)
    return result


def stored_trials():
    return sum(run.trials for run in home.list_runs(print))
