"""Runs a coroutine so that Ctrl-C and its kin end it in order."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from gemmscope.model.errors import RunError

T = TypeVar("T")


def run_interruptibly(work: Coroutine[Any, Any, T]) -> T:
    async def guarded() -> T:
        task = asyncio.create_task(work, name="work")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup still holds
                # Once only: a second Ctrl-C must not cut the clean-up short.
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        try:
            return await task
        except asyncio.CancelledError:
            raise RunError("interrupted") from None

    return asyncio.run(guarded())
