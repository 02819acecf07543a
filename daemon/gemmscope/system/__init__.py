"""Code that differs between operating systems, except the worker's. `linux` and `windows` define the same names."""

import sys
import time

from gemmscope.system.common import has_argument as has_argument
from gemmscope.system.common import process_tree as process_tree

if sys.platform == "win32":
    from gemmscope.system.windows import *  # noqa: F403
else:
    from gemmscope.system.linux import *  # noqa: F403


def wait_for_session(session: int, limit_s: float) -> bool:
    """Wait for the session's processes to end, and return whether they all did within `limit_s`."""
    until_s = time.monotonic() + limit_s
    while (left := session_members(session)) and time.monotonic() < until_s:  # noqa: F405
        time.sleep(0.01)
    return not left
