"""Talks to systemd, if it started us."""

import contextlib
import logging
import os
import socket
import sys

from gemmscope.report.text import printable

_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def _on_journal() -> bool:
    found = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}"


class _OneLine(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._journal = _on_journal()

    def format(self, record: logging.LogRecord) -> str:
        # The journal stamps the time itself, and reads a priority from the prefix.
        stamp = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()}: "
        return (f"<{_PRIORITIES.get(record.levelno, 3)}>" if self._journal else stamp) + printable(
            super().format(record)
        )


def set_up_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("gemmscope").setLevel(logging.INFO)
