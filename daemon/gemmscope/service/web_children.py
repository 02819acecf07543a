"""Renders the dashboard's heavy pages in a child process, one at a time, so that the service stays small."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import IO

from gemmscope.jobs.child import Child, describe_end
from gemmscope.model.errors import RunError
from gemmscope.service.web_reply import HTML, Turns, WebReply

log = logging.getLogger(__name__)

LIMIT_S = 120
NOT_FOUND_STATUS = 4
_PIECE_BYTES = 2**16


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(_PIECE_BYTES):
            yield piece


class Renderers:
    def __init__(self, home: Path) -> None:
        self._home, self._turns = home, Turns()

    async def page(self, path: str, asked: Mapping[str, str], with_users: bool) -> WebReply:
        order = json.dumps({"path": path, "asked": asked, "with_users": with_users})
        async with self._turns.mine():
            try:
                # The page goes through a file, so that a large one is never in our memory.
                file = tempfile.TemporaryFile()  # noqa: SIM115  # `_pieces` closes it
                child, status = await self._run(order, file)
            except OSError as error:
                raise RunError(f"This page cannot be made: {error.strerror}.") from None
        if status == 0:
            return WebReply(HTTPStatus.OK, HTML, os.fstat(file.fileno()).st_size, _pieces(file))
        file.close()
        if status == NOT_FOUND_STATUS:
            return WebReply.text(HTTPStatus.NOT_FOUND, str(child.tail).strip())
        end = f"took over {LIMIT_S} s" if status is None else describe_end(status)
        log.warning("The process that makes the dashboard's %s %s.%s", path, end, child.tail)
        raise RunError(f"The process that makes this page {end}. `gemmscope report` and `history` have no limits.")

    async def _run(self, order: str, file: IO[bytes]) -> tuple[Child, int | None]:
        env = os.environ | {"GEMMSCOPE_HOME": str(self._home), "OPENBLAS_NUM_THREADS": "1"}
        argv = [sys.executable, "-P", "-m", "gemmscope.service.web_renderer", order]
        child = await Child.start(argv, stdin=subprocess.DEVNULL, stdout=file, env=env)
        try:
            return child, await child.wait(LIMIT_S, drain_s=1.0)
        finally:
            await child.end()
