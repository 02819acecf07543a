"""Our worker as a child process, under a time limit."""

import asyncio
import json
import os
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, Self

from gemmscope import system
from gemmscope.jobs.child import Child, describe_end
from gemmscope.jobs.setup import Setup
from gemmscope.model.errors import InputError, RunError
from gemmscope.worker.protocol import MARKER

# Remove the working folder from sys.path first, so that a user's json.py or queue.py cannot shadow Python's.
_BOOTSTRAP = (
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
def _program() -> bytes:
    """Return the worker's source as one line of text, so that it needs no install where it runs."""
    sources = {
        f"gemmscope_worker.{file.name.removesuffix('.py')}".removesuffix(".__init__"): file.read_text("utf-8")
        for file in files("gemmscope.worker").iterdir()
        if file.name.endswith(".py")
    }
    return json.dumps(f"MARKER = {MARKER!r}\nSOURCES = {sources!r}\n{_LOADER}").encode() + b"\n"


class UnfitError(RunError):
    """The interpreter lacks what the worker needs."""


class Worker:
    def __init__(self, child: Child) -> None:
        assert child.stdin and child.stdout
        self._child, self._input, self._output = child, child.stdin, child.stdout
        self._input.write(_program())
        self.notes: list[str] = []

    @classmethod
    async def start(cls, setup: Setup, python: str) -> Self:
        command, variables = setup.command([python, "-c", _BOOTSTRAP, "gemmscope-worker"], {})
        try:
            return cls(await Child.start(command, env={**os.environ, **variables}))
        except OSError as error:
            what = "launcher" if setup.launcher else "python"
            raise InputError(f"{what}: cannot start {command[0]}: {error.strerror}") from None

    def pids(self) -> set[int]:
        return system.process_tree(self._child.pid)

    async def _line(self) -> bytes:
        try:
            return await self._output.readline()
        except ValueError:
            raise RunError("the worker or its launcher wrote a line of over 256 MiB, the limit") from None

    async def _reply(self) -> dict[str, Any]:
        while line := await self._line():
            before, marker, reply = line.partition(MARKER.encode())
            if marker and reply.endswith(b"\n"):
                return dict(json.loads(reply))
            self._child.tail.add(before)
        raise RunError(f"the worker {describe_end(await self._child.wait(2, 2))}{self._child.tail}")

    async def ask(
        self, op: str, limit_s: float, on_progress: Callable[[float], None] | None = None, **arguments: Any
    ) -> dict[str, Any]:
        self._input.write(json.dumps({"op": op, **arguments}).encode() + b"\n")
        try:
            async with asyncio.timeout(limit_s):
                while "progress" in (reply := await self._reply()):
                    if on_progress:
                        on_progress(reply["progress"])
        except TimeoutError:
            cause = f"the worker hung: no answer to '{op}' within {limit_s:.0f} s (see `timeout`)"
            raise RunError(f"{cause}{self._child.tail}") from None
        except ValueError as error:
            raise RunError(f"the worker's reply was garbled, perhaps by its launcher: {error}") from None
        if "error" in reply:
            kinds = {"refused": InputError, "unfit": UnfitError}
            raise kinds.get(reply["error"], RunError)(reply["message"])
        self.notes += reply["notes"]
        return dict(reply["result"])

    async def close(self) -> None:
        await self._child.end()
