"""`watch`: any command, once."""

from collections.abc import Sequence
from pathlib import Path

from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.stopping import by_count
from gemmscope.experiment.targets.command import LaunchOptions, Program, running
from gemmscope.formats.text import legible
from gemmscope.jobs.command import Echo
from gemmscope.model.recording import Recording


async def watch(session: RunSession, argv: Sequence[str], options: LaunchOptions, echo: Echo) -> Recording:
    return await once(session, Program(legible(Path(argv[0]).name) or "command", argv, echo=echo), options)


async def once(session: RunSession, program: Program, options: LaunchOptions) -> Recording:
    async with running(session, "watch", [program], options) as targets:
        await run_rounds(session, by_count(targets, 1))
    return session.recording
