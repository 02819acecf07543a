"""The control socket: one JSON request and one JSON answer for each connection."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gemmscope.model.errors import InputError, RunError
from gemmscope.store import home

NAME = "control.sock"
PACKAGED_HOME = Path("/var/lib/gemmscope")
_PATIENCE_S = 120.0


@contextlib.contextmanager
def address(folder: Path) -> Iterator[str]:
    """Through the folder's descriptor, because a socket's path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{NAME}"
    finally:
        os.close(descriptor)


def _connect() -> socket.socket:
    folders = [home.home()] if os.environ.get("GEMMSCOPE_HOME") else [home.home(), PACKAGED_HOME]
    for folder in folders:
        channel = socket.socket(socket.AF_UNIX)
        try:
            with address(folder) as path:
                channel.connect(path)
            return channel
        except OSError as error:
            channel.close()
            if isinstance(error, PermissionError):
                raise RunError(f"{folder / NAME} is for the service's user and group alone; join that group") from None
    raise RunError(f"no service is running for {' or '.join(map(str, folders))}; start one with `gemmscope serve`")


def ask(op: str, **arguments: Any) -> dict[str, Any]:
    with _connect() as channel, channel.makefile("rb") as answers:
        channel.settimeout(_PATIENCE_S)
        try:
            with contextlib.suppress(ConnectionError):  # a refusal may come before all has been sent
                channel.sendall(json.dumps({"op": op, **arguments}).encode() + b"\n")
            answer = json.loads(answers.readline())
        except (OSError, ValueError):
            raise RunError(f"the service did not answer '{op}'") from None
    if "error" in answer:
        raise (InputError if answer["bad_input"] else RunError)(answer["error"])
    return dict(answer["result"])
