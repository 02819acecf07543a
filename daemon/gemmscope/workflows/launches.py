"""`launches`: one command many times, and then with each side's kernels forced."""

import asyncio
import itertools
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gemmscope.analysis.kernels.launches import FAST, FORCED, LaunchStudy
from gemmscope.analysis.measure.grouping import LAUNCHES
from gemmscope.experiment.loop import StoppingRule, Target, run_rounds
from gemmscope.experiment.pins import HIPBLASLT_VARIABLE, REOPENED, forced
from gemmscope.experiment.session import RunSession, TrialResult
from gemmscope.experiment.spec.plan import MIN_ROUNDS
from gemmscope.experiment.stopping import by_count
from gemmscope.experiment.targets.command import CommandTarget, LaunchOptions, Program, TracedLaunch, running
from gemmscope.experiment.targets.command_rounds import first_traces
from gemmscope.jobs.command import FailedError
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Choice, Recording
from gemmscope.store import home

_OWN_DATA = "the program's own"
_MAY_FAIL = 0.25  # of the launches


@dataclass(frozen=True)
class Forcing:
    revision: str | None = None  # hipBLASLt's
    override_file: Path | None = None


class _NotObeyedError(Exception):
    """The library ran other kernels than the pinned ones."""


@dataclass
class _Launches:
    """A command of which some launches may fail."""

    command: CommandTarget
    titles: Iterator[str]
    may_fail: int
    pins: Sequence[Choice] = ()
    counted: bool = False  # if so, its longest region alone is a trial
    traced: bool = False

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        session = self.command.launcher.session
        session.watcher.step(title := next(self.titles))
        try:
            target = TracedLaunch(self.command, is_warm_up=True) if self.traced else self.command
            parts = [part async for part in target.measure(seconds)]
        except FailedError as error:
            if not self.may_fail:
                raise
            self.may_fail -= 1
            session.notes.append(f"{title} is left out: {' '.join(str(error).split())}")
            return
        if not parts:
            return
        if not forced.applied(self.pins, parts[0].choices):
            raise _NotObeyedError
        longest = max(parts, key=lambda part: part.batches.duration_ns.sum())
        if self.counted and len(parts) > 1:
            session.notes.append(f"The longest region, {longest.trial.part}, is judged; --region chooses another.")
            self.command.options = replace(self.command.options, regions=[str(longest.trial.part)])
        yield longest


async def _run_forced(session: RunSession, sides: Sequence[_Launches]) -> None:
    """Run each side with its pins. The launches are kept only if the library always obeyed, and few failed."""
    measured = await run_rounds(session, by_count(sides, MIN_ROUNDS), store=False)
    if all(sum(x.trial.arm == side.command.program.arm for x in measured) >= MIN_ROUNDS - 1 for side in sides):
        for result in measured:
            await session.save(result._replace(trial=replace(result.trial, part=FORCED)))


async def _confirm(session: RunSession, command: CommandTarget, forcing: Forcing) -> None:
    margin = command.options.margin
    study = await asyncio.to_thread(LaunchStudy.of, session.recording, margin)
    if not (study and study.sorting.tracking):
        return
    if not (wanted := forced.pins(study.sorting)):
        session.notes.append("Only hipBLASLt lets a choice be forced from outside, and only one for each shape.")
        return
    revision = forcing.revision if forcing.revision is not None else command.facts.get("hipblaslt_revision")
    if revision is None:
        revision = await forced.revision(command.launcher.libraries[command.program.label])
    with tempfile.TemporaryDirectory(prefix="gemmscope-") as folder:
        sides = []
        for side, pins in wanted.items():
            forced.write(path := Path(folder, side), revision, pins)
            program = replace(
                command.program, arm=f"{FORCED}-{side}", env={HIPBLASLT_VARIABLE: str(path)}, kernel_asked=side
            )
            titles = itertools.repeat(f"A launch of {program.arm}")
            sides.append(_Launches(replace(command, program=program), titles, MIN_ROUNDS, pins))
        try:
            await _run_forced(session, sides)
        except _NotObeyedError:
            session.notes.append(
                f"hipBLASLt did not obey an override file for its revision {revision!r}. If that is not the revision,"
                " give --hipblaslt-revision. A program that passes its own algorithm, as TunableOp does, cannot be"
                " forced."
            )
            return
    if (study := await asyncio.to_thread(LaunchStudy.of, session.recording, margin)) and study.accused:
        path = (forcing.override_file or home.home() / "overrides" / f"{session.recording.meta.run_id}.txt").absolute()
        forced.write(path, revision, wanted[FAST])
        session.notes.append(REOPENED)
        await session.save(override_file=str(path))


def _traces_of_both_groups(command: CommandTarget, recording: Recording, most: int) -> StoppingRule[Target]:
    """Trace further launches until a fast one and a slow one are among them, unless a logged choice explains it."""
    for _ in range(most):
        study = LaunchStudy.of(recording, command.options.margin) if command.may_trace else None
        if not (study and study.observed) or study.sorting.tracking or study.observed.slow.traced:
            return
        yield [(TracedLaunch(command), 0.0)]


async def launches(
    session: RunSession, argv: Sequence[str], count: int, forcing: Forcing, options: LaunchOptions
) -> Recording:
    if options.regions[1:]:
        raise InputError("--region: launches judges one region; `gemmscope compare` compares several")
    program = Program("launch", argv, data=_OWN_DATA)
    async with running(session, LAUNCHES, [program], options) as (command,):
        warm_up = _Launches(command, itertools.repeat("The warm-up"), int(_MAY_FAIL * count))
        traced = min(options.trace, options.warm_ups)
        await run_rounds(session, by_count([warm_up], options.warm_ups - traced), store=False)
        warm_up.traced = True
        await run_rounds(session, by_count([warm_up], traced))
        titles = (f"Launch {number} of {count}" for number in itertools.count(1))
        counted = _Launches(command, titles, warm_up.may_fail, counted=True)
        await run_rounds(session, by_count([counted], 1))
        await run_rounds(session, first_traces([command], session.recording), "Tracing")
        await run_rounds(session, by_count([counted], count - 1))
        await run_rounds(session, _traces_of_both_groups(command, session.recording, count // 2), "Tracing")
        await _confirm(session, command, forcing)
    return session.recording
