"""Helpers that are the same on every operating system."""

import asyncio
import contextlib
from typing import TypeVar

import psutil

Protocol = TypeVar("Protocol", bound=asyncio.SubprocessProtocol)


def process_tree(pid: int) -> set[int]:
    """Return the ids of a process and its descendants; none if it is gone."""
    with contextlib.suppress(psutil.Error):
        return {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    return set()


def has_argument(pid: int, word: str) -> bool:
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        return word in psutil.Process(pid).cmdline()
    return False
