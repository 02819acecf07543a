"""`compare`: commands against each other."""

import itertools
import os
from collections.abc import Sequence

from gemmscope import system
from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import Budget, RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.programs import check_compared
from gemmscope.experiment.stopping import by_count, by_verdict
from gemmscope.experiment.targets.command import LaunchOptions, Program, running
from gemmscope.experiment.targets.command_rounds import warm_up, with_traces
from gemmscope.formats.text import legible
from gemmscope.jobs.setup import safe_words, script_words
from gemmscope.model.recording import Recording

_SECONDS_A_COMMAND = 42.0


def _names(scripts: Sequence[str]) -> list[str]:
    """Name each command by the words that set it apart."""
    words = [safe_words(script_words(legible(script))) for script in scripts]
    short = [[os.path.basename(word) or word for word in entry] for entry in words]  # noqa: PTH119
    names = plan.distinguishing("command", short if len(set(map(tuple, short))) == len(short) else words)
    return [name if name not in names[:at] else f"{name}-{at + 1}" for at, name in enumerate(names)]


def arms_of(scripts: Sequence[str], names: Sequence[str], data: Sequence[str], regions: int = 0) -> list[Program]:
    check_compared(scripts, names, data, regions)
    if regions > 1:
        return [Program("command", system.shell_command(scripts[0]), scripts[0], data=next(iter(data), None))]
    labels = itertools.cycle(data or [None])
    return [
        Program(name, system.shell_command(script), script, data=label)
        for name, script, label in zip(names or _names(scripts), scripts, labels, strict=False)
    ]


async def compare(
    session: RunSession, arms: Sequence[Program], rounds: int | None, options: LaunchOptions
) -> Recording:
    """Launch the commands for so many rounds, or else until more would not change a verdict."""
    budget = Budget(_SECONDS_A_COMMAND * len(arms))
    async with running(session, "compare", arms, options) as targets:
        await warm_up(session, targets)
        rule = by_count(targets, rounds) if rounds else by_verdict(targets, session.recording, budget)
        await run_rounds(session, with_traces(rule, targets, session.recording), "Comparing")
    return session.recording
