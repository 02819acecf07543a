"""Runs an experiment through the vendors' tools: one process a trial, interleaved."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from gemmscope.experiment import stopping
from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import Budget, RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import Experiment
from gemmscope.experiment.targets.launcher import Launcher
from gemmscope.experiment.targets.tool import ToolProblem, ToolTarget
from gemmscope.external.records import Record
from gemmscope.jobs.benches import miopen_driver
from gemmscope.jobs.benches.bench import ALTERNATIVE
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Recording

_TRIAL_S = 2.0
_SCREEN_SHARE = 0.25  # of a trial
_SWEEP_NOTE = (
    "ckProfiler times all its kernels in one process, each for a moment, so no clock or power is claimed for them."
    " Its error is the largest absolute one, and it prints none for a kernel that passes."
)
_BATCH_NOTE = (
    "gives one error for the whole batch. Here it could be coarse rounding in every matrix or a fault in a few, so the"
    " result counts as unchecked. A batch of 1 settles the first."
)
_NAMING_NOTE = "rocblas-bench names its kernel only by slowing every call, so the name comes from the check's process."


def _targets(launcher: Launcher, experiment: Experiment) -> list[list[ToolTarget]]:
    """Return each problem's targets. Nothing runs yet."""
    plan.admit_tools(experiment)  # before a missing program can hide a mistake
    subjects = [ToolProblem(x.gemm, plan.label(x.gemm), asdict(x.gemm), x.gemm.flop) for x in experiment.problem]
    for key in experiment.convolution:
        conv = miopen_driver.convolution(key)
        subjects.append(ToolProblem(conv, key, {"part": key, "dtype": conv.types.lower()}))
    groups = [[ToolTarget(launcher, experiment, x, arm) for arm in plan.all_arms(experiment)] for x in subjects]
    for group in groups:
        for tool in group:
            # Two installations may be two releases, so what their buffers hold is unknown.
            if tool.fill.by_release and any(x.fill == tool.fill and x.setup != tool.setup for x in group):
                tool.data = None
    return groups


def _data_warnings(group: Sequence[ToolTarget]) -> Iterator[str]:
    for level in dict.fromkeys(tool.plan.data_label for tool in group):
        held = {tool.bench.name: tool.fill.holds for tool in group if tool.plan.data_label == level}
        if len(set(held.values())) > 1:
            fills = [tool.bench.fills(tool.subject.problem) for tool in group]
            shared = set.intersection(*({fill.holds for fill in own.values()} for own in fills))
            alike = [name for name, fill in fills[0].items() if fill.holds in shared]
            yield (
                f"The tools' {level} data are only similar, and data alone can move a time:"
                f" {'; '.join(f'{name} has {holds}' for name, holds in held.items())}."
                + (f" All make the same data with: {', '.join(alike)}." if alike else " They share no pattern.")
            )
    if unknown := dict.fromkeys(tool.bench.name for tool in group if tool.data is None):
        yield f"The releases of {' and '.join(unknown)} differ in this data, so it counts as unknown."


async def _alternative(tool: ToolTarget, screen_s: float) -> str:
    """Return the fastest other solution that passed its check. It may have the name of the default's kernel."""
    default, *others = (await tool.time(screen_s)).results
    if not (fit := [x for x in others if x.solution not in (None, default.solution) and tool.passed(x)]):
        raise InputError(f"kernel: {tool.setup} offers no alternative that passes its check for {tool.subject.label}")
    return str(min(fit, key=lambda record: record.time_us or 0).solution)


async def _prepare(session: RunSession, tools: Sequence[ToolTarget], screen_s: float) -> None:
    """Try, check and screen each tool. The quick launches come first, since they may be refused."""
    for tool in tools:
        session.watcher.step(f"Trying {tool.plan.name}")
        await tool.time(0.0)
    # By problem, setup and kernel, so that every data level gets the same alternative, and a check runs once.
    checks: dict[tuple[str, str, str], tuple[str, dict[str | None, Record]]] = {}
    for tool in tools:
        if (key := (tool.subject.label, tool.setup, tool.kernel)) not in checks:
            session.watcher.step(f"Checking {tool.plan.name}")
            tool.checked = await tool.check()
            checks[key] = (
                await _alternative(tool, screen_s) if tool.kernel == ALTERNATIVE else tool.kernel,
                tool.checked,
            )
        tool.kernel, tool.checked = checks[key]
        # A first launch finds the clock low. And a sweep's winners are timed afresh, so luck here does not count.
        screen = await tool.time(screen_s)
        if tool.bench.sweeps:
            tool.pick(screen.results)
            wrong = sum(record.correct is False for record in tool.checked.values())
            tally = f"{wrong} of the {len(tool.checked)} kernels of {tool.plan.name} failed their check"
            session.notes += [_SWEEP_NOTE, f"{tool.subject.label}: {tally}."]
        if any(record.correct is None and record.error for record in tool.checked.values()):
            session.notes.append(f"{tool.subject.label}: {tool.setup} {_BATCH_NOTE}")
        if tool.bench.naming_variables and any(record.kernel for record in tool.checked.values()):
            session.notes.append(_NAMING_NOTE)
    levels = {arm: tool.plan.data_label for tool in tools for arm in tool.arms}
    await session.save(arms=list(levels), data_asked=levels)


async def run(session: RunSession, experiment: Experiment) -> Recording:
    launcher, trial_s = Launcher(session), experiment.trial_time or _TRIAL_S
    groups = _targets(launcher, experiment)
    warnings = dict.fromkeys(text for group in groups for text in _data_warnings(group))
    for text in warnings:
        session.watcher.step(f"Warning: {text}")
    # An index counts as the runtime does, and the sensors may not; the tool shows which GPU it is.
    device = "auto" if experiment.device.isdigit() else experiment.device
    async with launcher.running(device, **plan.run_meta(experiment)):
        session.notes += warnings
        await _prepare(session, [tool for group in groups for tool in group], _SCREEN_SHARE * trial_s)
        default_s = len(groups) * plan.default_budget_s(plan.all_arms(experiment), on_cpu=False)
        for group, budget in Budget(experiment.budget or default_s).shared(groups):
            title = group[0].subject.label
            study = stopping.Study(experiment, session.recording, budget, session.noting(title))
            await run_rounds(session, stopping.by_precision(group, study, group[0].arms[0], trial_s), title)
    return session.recording
