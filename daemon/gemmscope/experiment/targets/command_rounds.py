"""Where traced launches go among a command's timed ones."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.experiment.loop import StoppingRule, Target, run_rounds
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.targets.command import CommandTarget, TracedLaunch
from gemmscope.model.errors import RunError
from gemmscope.model.recording import Recording

_QUEUE_FULL = 0.97  # of the time, busy; only behind a full queue do the logs cost nothing
_FEWEST_TRACES = 3  # two give an interval so wide that it decides nothing
NO_LOGS = (
    "The timed launches ran without the libraries' logs, since the GPU waits for the host, which logging slows down."
)


async def warm_up(session: RunSession, commands: Sequence[CommandTarget]) -> None:
    """Run the warm-up launches, which fill the caches. The last is traced, since its time does not count."""
    options = commands[0].options
    traced = min(options.trace, options.warm_ups)
    plain = itertools.repeat([(x, 0.0) for x in commands], options.warm_ups - traced)
    await run_rounds(session, plain, "Warming up", store=False)
    last = itertools.repeat([(TracedLaunch(x, is_warm_up=True), 0.0) for x in commands], traced)
    await run_rounds(session, last, "Warming up")
    if options.logs and all(x.last for x in commands) and any(map(_waits_for_host, commands)):
        for command in commands:
            command.options = replace(command.options, logs=False)
        session.notes.append(NO_LOGS)


def _waits_for_host(command: CommandTarget) -> bool:
    return bool(command.last and (command.last.busy_share or 1.0) < _QUEUE_FULL)


def first_traces(commands: Sequence[CommandTarget], recording: Recording) -> StoppingRule[Target]:
    """Trace those that have no trace yet; but none if one cannot have any, since a comparison needs both sides'."""
    while all(x.traces or x.may_trace for x in commands) and (due := [x for x in commands if not x.traces]):
        yield [(TracedLaunch(x), 0.0) for x in due]
    for arm in (arm for group in arm_groups(recording) for arm in group if arm.evidence.is_cut):
        raise RunError(
            f"--for ended {arm.name}, and nothing else gives its time: give --pattern, or mark a `gemmscope.region`"
        )


def with_traces(
    rule: StoppingRule[CommandTarget], commands: Sequence[CommandTarget], recording: Recording
) -> StoppingRule[Target]:
    """Add the first traces after the first round. Where they also give the time, most further rounds are traced."""
    for done, trials in enumerate(rule):
        arms = (arm for group in arm_groups(recording) for arm in group) if done and recording.counts else ()
        # The others show whether the processes differ apart from their steps.
        by_trace = {x.name for x in arms if x.evidence.traced and (len(x.trials) < _FEWEST_TRACES or done % 2 == 0)}
        yield [(TracedLaunch(x) if x.program.arm in by_trace and x.may_trace else x, s) for x, s in trials]
        if not done:
            yield from first_traces(commands, recording)
