"""Talks to systemd, if it started us."""

import contextlib
import logging
import os
import sys

from gemmscope import system
from gemmscope.report.text import printable

_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError):
            system.send_datagram(address, message.encode())


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line, stderr = printable(super().format(record)), os.fstat(sys.stderr.fileno())
        if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
            # The journal stamps the time itself, and reads a priority from the prefix.
            return f"<{_PRIORITIES.get(record.levelno, 3)}>{line}"
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()}: {line}"


def set_up_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("gemmscope").setLevel(logging.INFO)
