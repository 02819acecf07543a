"""Runs as `sitecustomize` in every Python of the user's command, however old, and then gives way to the user's own."""

import os
import sys

if __name__ == "sitecustomize":
    if sys.hexversion >= (0x030A0000 if os.name == "nt" else 0x03080000):  # older ones there share no clock with us
        __import__("_gemmscope_tracer").install()
    here = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    ours = sys.modules.pop(__name__)  # Python 2 empties a module that nothing holds
    __import__(__name__)  # where there is none, `site` expects just this ImportError
