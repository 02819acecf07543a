"""`watch`: any command, once."""

from collections.abc import Sequence

from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec import command_names
from gemmscope.experiment.stopping import by_count
from gemmscope.experiment.targets.command import LaunchOptions, Program, running
from gemmscope.formats.text import legible
from gemmscope.jobs.command import Echo
from gemmscope.jobs.setup import safe_words
from gemmscope.model.recording import Recording


async def watch(session: RunSession, argv: Sequence[str], options: LaunchOptions, echo: Echo) -> Recording:
    name = command_names.of_one(safe_words([*map(legible, argv)]))
    return await once(session, Program(name, argv, echo=echo), options)


async def once(session: RunSession, program: Program, options: LaunchOptions) -> Recording:
    async with running(session, "watch", [program], options) as targets:
        await run_rounds(session, by_count(targets, 1))
    return session.recording
