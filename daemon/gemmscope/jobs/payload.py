"""The worker's source as one line of text, so that it needs no install where it runs."""

import json
from functools import cache
from importlib.resources import files

from gemmscope.worker.protocol import MARKER

# The working folder leaves the path first, so that a user's own json.py or queue.py cannot stand in.
BOOTSTRAP = (
    "import sys; sys.path = [p for p in sys.path if p]; import json; exec(json.loads(sys.stdin.buffer.readline()))"
)

_LOADER = """
import importlib.util

if sys.version_info < (3, 10):
    sys.exit(print(MARKER + json.dumps({"error": "unfit", "message": "it is older than Python 3.10"})))

class Shipped:
    def find_spec(self, name, path=None, target=None):
        if name in SOURCES:
            return importlib.util.spec_from_loader(name, self, is_package="." not in name)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), module.__dict__)

    def get_source(self, name):
        return SOURCES[name]

sys.meta_path.insert(0, Shipped())
importlib.import_module("gemmscope_worker.serve").main()
"""


@cache
def program() -> bytes:
    sources = {
        f"gemmscope_worker.{file.name.removesuffix('.py')}".removesuffix(".__init__"): file.read_text("utf-8")
        for file in files("gemmscope.worker").iterdir()
        if file.name.endswith(".py")
    }
    return json.dumps(f"MARKER = {MARKER!r}\nSOURCES = {sources!r}\n{_LOADER}").encode() + b"\n"
