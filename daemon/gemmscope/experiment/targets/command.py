"""A user's own command, one launch a trial."""

import asyncio
import contextlib
import math
import shlex
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gemmscope.analysis.measure.steps import FoundBy, find_steps
from gemmscope.experiment.loop import is_cancelled
from gemmscope.experiment.session import RunSession, TrialResult
from gemmscope.experiment.targets import stopwatch
from gemmscope.experiment.targets.launcher import Launched, Launcher, Watching
from gemmscope.experiment.targets.tracing import (
    FROM_START,
    ONLY_COUNTING,
    UNSEEN,
    Journal,
    NoTraceError,
    TracePlan,
    Tracing,
)
from gemmscope.external.records import Record
from gemmscope.formats import shell
from gemmscope.formats.text import legible
from gemmscope.jobs.command import Echo, FailedError
from gemmscope.jobs.setup import safe_words, script_words
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import DEFAULT_MARGIN, Batch, Batches, Trial
from gemmscope.model.timing import TRACE
from gemmscope.telemetry.source import device_at

T = TypeVar("T")
InTime = Callable[[], bool]

_READING_S = 2.0  # that an interruption leaves for the logs
_TRACED_TIMES, _TRACED_MORE_S = 3, 90.0  # a traced launch that takes longer than this allows has hung
_NO_SOLUTION = "NO solution found"  # hipblaslt-bench


@dataclass(frozen=True)
class Program:
    arm: str
    argv: Sequence[str]
    script: str | None = None  # if `argv` only hands this to a shell
    env: Mapping[str, str] = field(default_factory=dict)
    echo: Echo | None = None
    data: str | None = None
    kernel_asked: str | None = None

    @property
    def label(self) -> str:
        """The command, without its secrets."""
        return legible(_safe_script(self.script) if self.script else shell.local()[0].command(safe_words(self.argv)))


@dataclass(frozen=True)
class LaunchOptions:
    """The flags that `watch`, `compare` and `launches` share."""

    pattern: stopwatch.TimePattern | None = None
    regions: Sequence[str] = ()  # several are compared with each other
    limit_s: float | None = None
    logs: bool = True
    margin: float = DEFAULT_MARGIN
    device: str = "auto"
    name: str | None = None
    warm_ups: int = 0
    typed: Sequence[str] = ()  # our own command line
    for_s: float | None = None
    trace: bool = False


async def _despite_interruption(read: Callable[[InTime], T]) -> T:
    """Run `read` in a thread and return its result. An interruption only gives it a deadline."""
    until_s = time.monotonic() + _READING_S if is_cancelled() else math.inf
    reading = asyncio.ensure_future(asyncio.to_thread(read, lambda: time.monotonic() < until_s))
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        until_s = time.monotonic() + _READING_S
        return await reading


@dataclass
class CommandTarget:
    """Its launches are timed, and have no tracer; those of `TracedLaunch` are the reverse."""

    launcher: Launcher
    program: Program
    options: LaunchOptions
    facts: dict[str, str] = field(default_factory=dict)  # what the logs say of the libraries
    last: Tracing | None = None  # of its last launch, if PyTorch opened a GPU in that
    length_s: float | None = None  # of its last timed launch
    traces: int = 0
    plan: TracePlan | None = FROM_START  # for its next trace; None for the middle of its work
    no_trace: str | None = None  # why no further trace is tried

    @property
    def may_trace(self) -> bool:
        return self.options.trace and self.last is not None and not self.no_trace

    @contextlib.asynccontextmanager
    async def launch(self, tracing: Tracing | None, limit_s: float | None) -> AsyncIterator[Launched]:
        program, options = self.program, self.options
        for again in (not program.echo, False):  # `watch` launches only once
            how = Watching(options.logs, program.echo, options.for_s, True, tracing)
            async with self.launcher.launch(program.label, program.argv, program.env, limit_s, how) as done:
                if not (done.crowded_out and again):
                    yield done
                    return

    def check(self, done: Launched) -> None:
        label = self.program.label
        if failure := done.ended.failure:
            raise FailedError(f"`{label}` {failure}")
        if _NO_SOLUTION in done.ended.tail:
            raise FailedError(f"`{label}` ran no GEMM, though its status is 0{done.ended.tail}")
        if done.ended.left_running:
            self.launcher.session.notes.append(
                f"`{label}` left work running when it ended. That was stopped, and is not in its time; wait for it."
            )

    def logged(self, done: Launched, in_time: InTime) -> list[Record]:
        records, facts = stopwatch.logged(done, in_time) if self.options.logs else ([], {})
        self.facts |= facts
        return records

    def placed(self, result: TrialResult, done: Launched) -> TrialResult:
        """Return it with its arm and its device."""
        program, trial, device, name = self.program, result.trial, done.device, done.device_name
        if trial.device:  # a region knows its own
            gpu = device_at(trial.device, self.launcher.session.sampler.gpus)
            device, name = (gpu.address, gpu.name) if gpu else (trial.device, None)
        arm, part = (str(trial.part), None) if self.options.regions[1:] and trial.part else (program.arm, trial.part)
        trial = replace(trial, arm=arm, part=part, setup=program.label, device=device, device_name=name)
        return result._replace(trial=replace(trial, data=program.data, kernel_asked=program.kernel_asked))

    def trace_of(self, tracing: Tracing, journal: Journal, result: TrialResult) -> TrialResult:
        """Return the trial of a launch's trace, with the choices of `result`."""
        times = tracing.kernel_times(journal)
        if find_steps(times).found_by is FoundBy.NOTHING:
            raise NoTraceError("no step repeats in its kernels")
        self.traces += 1
        start_ns, end_ns = int(times.start_ns[0]), int(times.end_ns.max())
        batches = Batches([Batch(start_ns, max(1, end_ns - start_ns))])
        return TrialResult(
            Trial("", "", start_ns, end_ns, timing=TRACE), batches, result.choices, journal.counts, times
        )

    def give_up(self, why: str) -> None:
        self.no_trace = " ".join(why.split()).rstrip(".")
        if not self.traces:
            self.launcher.session.notes.append(f"`{self.program.label}` has no kernel times, since {self.no_trace}.")

    def _timed(self, done: Launched, tracing: Tracing | None, in_time: InTime) -> list[TrialResult]:
        options, records = self.options, self.logged(done, in_time)
        journal = tracing.journal(done.device) if tracing else None
        self.last, traced = tracing if journal else None, []
        if not (tracing and journal) or tracing.called_ns is None:
            parts = stopwatch.read(done, records, options.pattern, options.regions)
        else:  # only what came before the tracer counts
            before = replace(done, ended=replace(done.ended, end_ns=tracing.called_ns, stopped=True))
            try:
                parts = stopwatch.read(before, records, options.pattern, options.regions, tracing.output_bytes)
            except FailedError:
                parts = [stopwatch.whole(before, records)]
        if tracing and journal:
            parts[0] = parts[0]._replace(counts=[x for x in journal.counts if x.t_ns <= parts[0].trial.end_ns])
            try:
                if tracing.plan != ONLY_COUNTING:
                    traced = [self.trace_of(tracing, journal, parts[0])]
                elif "profiles" in journal.said and not self.no_trace:
                    raise NoTraceError("it runs a profiler of its own")
            except NoTraceError as error:
                self.give_up(str(error))
        elif tracing and self.program.label in self.launcher.with_torch and not self.no_trace:
            self.give_up("its PyTorch opened no GPU, or the command sets PYTHONPATH without `:$PYTHONPATH` at its end")
        if traced and not done.ended.stopped:
            length_s, until_s = ((x - done.ended.start_ns) / 1e9 for x in (done.ended.end_ns, traced[0].trial.end_ns))
            self.launcher.session.notes.append(
                f"The time and the kernels come from the first {until_s:.1f} s of the {length_s:.1f} s that it ran."
            )
        return [self.placed(result, done) for result in (*parts, *traced)]

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        """Launch it, and yield a trial for each part that was timed. A watched one is traced late in that launch."""
        tracing = Tracing(UNSEEN if self.program.echo else ONLY_COUNTING) if self.options.trace else None
        async with self.launch(tracing, self.options.limit_s) as done:
            if done.ended.failure and tracing and tracing.called_ns:
                self.launcher.session.notes.append("It failed after tracing had begun; try it without --trace.")
            self.check(done)
            self.length_s = (done.ended.end_ns - done.ended.start_ns) / 1e9
            try:
                results = await _despite_interruption(lambda in_time: self._timed(done, tracing, in_time))
            except (InputError, RunError):
                if not is_cancelled():
                    raise
                results = [self.placed(stopwatch.whole(done, ()), done)]
        for result in results:
            # A launch that was cut short cannot be compared with complete ones.
            if not (result.trial.evidence.is_cut and is_cancelled() and not self.program.echo):
                yield result


@dataclass
class TracedLaunch:
    """A launch for the kernels' times. As a warm-up it also serves a command that turns out to have no PyTorch."""

    command: CommandTarget
    is_warm_up: bool = False

    def _trial(self, done: Launched, tracing: Tracing, in_time: InTime) -> TrialResult | None:
        command, journal = self.command, tracing.journal(done.device)
        if done.ended.failure and journal and "tracing" in journal.said:
            raise NoTraceError(f"under the tracer it {done.ended.failure}")
        if self.is_warm_up:
            command.check(done)
            command.last = tracing if journal else None
            if not done.ended.stopped:  # so that a wrong flag shows at once
                stopwatch.read(done, [], command.options.pattern, command.options.regions)
        if not journal or done.ended.failure:
            return None
        whole = stopwatch.whole(done, command.logged(done, in_time))
        return command.placed(command.trace_of(tracing, journal, whole), done)

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        command, options, result = self.command, self.command.options, None
        work_s = command.last.work_s if command.last else 0.0
        tracing = Tracing(command.plan if command.plan and work_s <= FROM_START.seconds else TracePlan.within(work_s))
        limit_s = _TRACED_TIMES * command.length_s + _TRACED_MORE_S if command.length_s else options.limit_s
        async with command.launch(tracing, limit_s) as done:
            try:
                result = await _despite_interruption(lambda in_time: self._trial(done, tracing, in_time))
            except NoTraceError as error:
                if tracing.plan != FROM_START and not is_cancelled():
                    command.give_up(str(error))
        if result:
            yield result
        elif command.plan:
            command.plan = None
        elif not command.no_trace and not is_cancelled():
            command.give_up("its traced launch failed")


def _safe_script(script: str) -> str:
    words = script_words(script)
    return script if safe_words(words) == words else " ".join(safe_words(words))


def _safe_line(words: Sequence[str]) -> list[str]:
    """Return the words with secrets hidden. In a word that is itself a command, only the secrets are hidden."""
    return [
        _safe_script(x) if " " in x and _safe_script(x) != x else safe
        for x, safe in zip(words, safe_words(words), strict=True)
    ]


@contextlib.asynccontextmanager
async def running(
    session: RunSession, kind: str, programs: Sequence[Program], options: LaunchOptions
) -> AsyncIterator[list[CommandTarget]]:
    """Store a run of these programs within the block, and yield a target for each."""
    name = options.name or f"{kind} {' | '.join(program.label for program in programs)}"[:60]
    arms = list(options.regions) if options.regions[1:] else [x.arm for x in programs]
    typed = shlex.join(["gemmscope", *_safe_line(options.typed)])
    meta = {"kind": kind, "name": name, "arms": arms, "margin": options.margin, "command": typed}
    async with Launcher(session).running(options.device, **meta) as launcher:
        yield [CommandTarget(launcher, program, options) for program in programs]
