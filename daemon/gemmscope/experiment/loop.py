"""The trial loop: a stopping rule names the trials of each round, and targets run them."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Protocol, TypeVar

from gemmscope.experiment.session import RunSession, TrialResult

T = TypeVar("T")


class Target(Protocol):
    """One arm of whatever is measured."""

    def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        """Run once, for about that long if its length is ours to set, and yield each trial that this gives."""


# Yields each round's targets with their seconds. It is resumed once that round is stored, and ends when it has enough.
StoppingRule = Iterator[Sequence[tuple[T, float]]]


def is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def run_rounds(
    session: RunSession, rule: StoppingRule[Target], title: str | None = None, store: bool = True
) -> list[TrialResult]:
    """Run rounds until the rule ends, and return their trials. Warm-ups pass `store=False`."""
    measured: list[TrialResult] = []
    number = 0
    # In a thread, since a rule may analyse the whole run.
    while trials := await asyncio.to_thread(lambda: next(rule, None)):
        number += 1
        if title:
            session.watcher.step(f"{title}, round {number}")
        for target, seconds in trials:
            async for result in target.measure(seconds):
                measured.append(result)
                if store:
                    await session.save(result)
            if is_cancelled():  # a target may hold that back, to yield what it has so far
                raise asyncio.CancelledError
        if store and measured:
            await session.unlock_unused()
    return measured
