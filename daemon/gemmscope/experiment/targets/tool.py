"""A vendor's tool, with one problem, data and kernel: its launches, and which of its results become arms."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gemmscope.experiment.session import TrialResult
from gemmscope.experiment.spec.file import Experiment
from gemmscope.experiment.spec.plan import ArmPlan
from gemmscope.experiment.targets import SLOW_CPU_FLOPS, SLOW_GPU_FLOPS, START_TIMEOUTS
from gemmscope.experiment.targets.launcher import Launched, Launcher
from gemmscope.external import tool_files
from gemmscope.external.records import Record
from gemmscope.formats.text import read_lines
from gemmscope.jobs.benches import BENCHES, start
from gemmscope.jobs.benches.bench import DEFAULT, Call
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import CPU, Batch, Batches, Trial
from gemmscope.model.timing import REPORTED

_FIRST_ITERATIONS = 10
_MOST_ITERATIONS = 10**7
_SWEPT_KERNELS = 100
_SWEPT_SPAN_NS = 10**6  # too short to be given a clock


@dataclass(frozen=True)
class ToolProblem:
    """A GEMM or a convolution."""

    problem: Any
    label: str
    columns: dict[str, Any]
    flop: int = 0


@dataclass(frozen=True)
class ToolOutput:
    launch: Launched
    results: list[Record]
    iterations: int
    loop_s: float  # of one iteration. A sweep runs all its kernels, whichever was asked for


@dataclass
class ToolTarget:
    """An arm, or for a sweep several. Making one refuses whatever can be refused before a launch."""

    launcher: Launcher
    experiment: Experiment
    subject: ToolProblem
    plan: ArmPlan
    loop_s: float = 0.0  # what one iteration of every kernel takes
    checked: dict[str | None, Record] = field(default_factory=dict)  # by solution
    picks: dict[str, str | None] = field(default_factory=dict)  # of a sweep: each arm's solution

    def __post_init__(self) -> None:
        plan, self.bench = self.plan, BENCHES[self.plan.tool or ""]
        self.kernel: str = plan.levels["kernel"]
        self.fill = self.bench.admit(self.subject.problem, plan.data_label, self.kernel)
        self.data: str | None = self.fill.holds
        self.setup = f"{self.bench.name} {plan.setup.label}".removesuffix(" default")
        self._prefix = start.prefix(self.bench.program, plan.setup)
        self._variables = {**start.showing(self.experiment.device, plan.setup), start.TUNING_FILE: None}

    @property
    def arms(self) -> list[str]:
        return list(self.picks) or [self.plan.name]

    def _limit_s(self, call: Call[Any]) -> float:
        if self.loop_s and not call.check:
            return self.experiment.timeout + 10 * self.loop_s * call.iterations
        gemms = (call.iterations + call.warm_ups) * (_SWEPT_KERNELS if self.bench.sweeps else 1)
        slow_s = self.subject.flop * (gemms / SLOW_GPU_FLOPS + call.check / SLOW_CPU_FLOPS)
        return START_TIMEOUTS * self.experiment.timeout + slow_s

    async def _launch(self, call: Call[Any]) -> ToolOutput:
        variables = {**self._variables, **(self.bench.naming_variables if call.check else {})}
        argv, env = self.plan.setup.command([*self._prefix, *self.bench.arguments(call)], variables)
        async with self.launcher.launch(self.setup, argv, env, self._limit_s(call)) as done:
            records = (await asyncio.to_thread(tool_files.scan, read_lines(done.output))).records
        timed = [record for record in records if (record.time_us or 0) > 0]
        if any(record.details.get("impossible") for record in timed):
            raise self._failure(done, call, "reported a rate that no such GPU reaches, so it did not do the work")
        results = self.bench.results(timed, call)
        # A wrong result is a finding. But a sweep that stops before its last line may have crashed in a kernel.
        whole = not self.bench.sweeps or any(record.details.get("best") for record in records)
        excused = whole and (done.ended.status or 0) > 0 and any(record.correct is False for record in timed)
        if not results or (done.ended.failure and not excused):
            raise self._failure(done, call, done.ended.failure or f"gave no time for it{done.ended.tail}")
        refused = {record.solution for record in records if record.fallback}
        if refused:
            self.launcher.session.notes.append(
                f"In {self.plan.name}, MIOpen refused its tuned entry for {', '.join(sorted(map(str, refused)))}."
                " `gemmscope miopen audit` looks for such entries."
            )
        results = [replace(record, fallback=record.solution in refused) for record in results]
        ran = timed if self.bench.sweeps else results
        loop_s = sum(max(record.time_us or 0, self.bench.call_us) for record in ran) / 1e6
        return ToolOutput(done, results, call.iterations, loop_s)

    def _failure(self, done: Launched, call: Call[Any], what: str) -> Exception:
        ended = done.ended
        if "Invalid value for --initialization" in ended.tail:
            nearest = self.bench.nearest(call.problem, self.plan.data_label)
            return InputError(
                f"data: this release of {self.setup} cannot make {self.plan.data_label}. The nearest is {nearest}"
            )
        if call.kernel != DEFAULT and not self.checked and ended.status is not None and ended.status >= 0:
            return InputError(f"{self.subject.label}: kernel {call.kernel} did not run: {self.setup} {what}")
        return RunError(f"{self.subject.label}: {self.setup} {what}")

    async def time(self, seconds: float) -> ToolOutput:
        """Run a hot loop of about that length, going by the last one. The first is short."""
        iterations = _FIRST_ITERATIONS
        if self.loop_s:
            fewest = _FIRST_ITERATIONS if self.bench.sweeps else 2
            iterations = min(max(fewest, round(seconds / self.loop_s)), _MOST_ITERATIONS)
        outcome = await self._launch(Call(self.subject.problem, self.fill, self.kernel, iterations))
        self.loop_s = outcome.loop_s
        return outcome

    async def check(self) -> dict[str | None, Record]:
        """Check the kernels on the tool's random data, whatever the arm's: on zeros, any kernel is right."""
        fill = self.bench.fills(self.subject.problem)[DEFAULT]
        call = Call(self.subject.problem, fill, self.kernel, 1, check=True)
        if (decoy := self.bench.decoy(call)) and await self._runs(decoy):
            raise InputError(f"kernel: this release of {self.setup} runs its default in place of {self.kernel}")
        return {record.solution: record for record in (await self._launch(call)).results}

    async def _runs(self, call: Call[Any]) -> bool:
        try:
            await self._launch(call)
        except InputError:
            return False
        return True

    def passed(self, record: Record) -> bool:
        return bool((checked := self.checked.get(record.solution)) and checked.correct)

    def pick(self, screen: Sequence[Record]) -> None:
        """Choose a sweep's arms: the fastest that pass, without and with split-K, and a wrong one that beats them."""
        ranked = sorted(screen, key=lambda record: record.time_us or 0)
        whole = [record for record in ranked if record.details.get("split_k", 1) == 1]
        split = [record for record in ranked if record.details.get("split_k", 1) > 1]
        for suffix, records in (("", whole or split), ("+split-k", split if whole else [])):
            if best := next(filter(self.passed, records), None):
                self.picks[self.plan.name + suffix] = best.solution
        if not self.passed(ranked[0]):
            self.picks[self.plan.name + "+failed"] = ranked[0].solution

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        outcome = await self.time(seconds)
        launch, by_solution = outcome.launch, {record.solution: record for record in outcome.results}
        start_ns, end_ns = launch.ended.start_ns, launch.ended.end_ns
        if self.bench.sweeps:
            # When in the process each kernel ran is unknown, so no trial may claim its telemetry.
            start_ns = (start_ns + end_ns) // 2
            end_ns = start_ns + _SWEPT_SPAN_NS
        picks = self.picks or {self.plan.name: outcome.results[0].solution}
        if missing := [solution for solution in picks.values() if solution not in by_solution]:
            raise RunError(f"{self.setup} no longer timed {missing[0]}")
        for arm, solution in picks.items():
            # The default kernel may be another in this process than in the one that was checked.
            record, checked = by_solution[solution], self.checked.get(solution, Record())
            trial = Trial(
                trial="",
                arm=arm,
                start_ns=start_ns,
                end_ns=end_ns,
                device=None if launch.device == CPU else launch.device,
                device_name=launch.device_name,
                data=self.data,
                kernel=record.kernel or checked.kernel,
                solution=f"{solution} (untuned)" if record.fallback else solution,
                split_k=None if self.bench.sweeps else record.details.get("split_k"),  # a sweep's solutions say it
                kernel_asked=self.plan.levels["kernel"],
                setup=self.setup,
                error=checked.error,
                correct=checked.correct,
                timing=REPORTED,
                **self.subject.columns,
            )
            duration_ns = max(1, round(1e3 * (record.time_us or 0) * outcome.iterations))
            yield TrialResult(trial, Batches([Batch(start_ns, duration_ns, outcome.iterations)]))
