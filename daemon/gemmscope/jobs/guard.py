"""A guard process that ends the running command and removes its files if we are killed."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from gemmscope import system

# The guard's script. It imports gemmscope only if it has to clean up, and runs with -P so that it cannot import a
# user's file by mistake.
_WAIT = """import sys
session, line = 0, ""
for line in sys.stdin:
    session = int(line)
if line != "-1\\n":
    from gemmscope.jobs.guard import clean_up
    clean_up(session, sys.argv[1])
"""


def clean_up(session: int, folder: str) -> None:
    for force in (False, True) if session else ():
        system.end_session(session, force)
        system.wait_for_session(session, 1.0)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def guarded_folder() -> Iterator[tuple[Path, Callable[[int], None]]]:
    """Yield a temporary folder, and a function to call with the running command's session id, or 0 once it ends."""
    with tempfile.TemporaryDirectory(prefix="gemmscope-", ignore_cleanup_errors=True) as folder:
        argv = [sys.executable, "-P", "-c", _WAIT, folder]
        with Popen(argv, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, **system.NEW_SESSION) as guard:

            def tell(session: int) -> None:
                with contextlib.suppress(OSError):
                    assert guard.stdin
                    guard.stdin.write(b"%d\n" % session)

            try:
                yield Path(folder), tell
            finally:
                tell(-1)
