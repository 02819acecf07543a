"""GEMMs in our own worker."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from gemmscope.analysis import cards
from gemmscope.experiment import pacing, stopping
from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import Budget, TrialResult
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.plan import ArmPlan
from gemmscope.experiment.targets.worker_pool import WorkerPool, naming
from gemmscope.model.errors import InputError
from gemmscope.model.recording import CPU, Batch, Batches, Recording, Trial
from gemmscope.model.timing import OWN_LOOP
from gemmscope.worker.problem import Gemm
from gemmscope.worker.protocol import CHECKS

SCREEN_TIMEOUTS = 5  # for a request that times many kernels


@dataclass
class WorkerTarget:
    pool: WorkerPool
    gemm: Gemm
    plan: ArmPlan
    kernel_id: str  # by which any process of the arm's setup finds its kernel
    burst_pause_s: float = pacing.BURST_PAUSE_S
    part: str | None = None
    checks: Sequence[str] = CHECKS

    def __post_init__(self) -> None:
        self.name, self.burst = self.plan.name, self.plan.burst

    async def prepare(self) -> dict[str, Any]:
        """Load the arm, and return the columns that the worker observed."""
        levels = self.plan.levels | {"kernel": self.kernel_id}
        return await self.pool.ask(self.plan.setup, self.gemm, "prepare", levels=levels, checks=self.checks)

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        observed, session, limit_s = await self.prepare(), self.pool.session, self.pool.limit_s(self.gemm)
        ours = await self.pool.loaded(self.plan.setup, self.gemm, limit_s)
        show = partial(session.show_pace, self.name, ours.gpu, flop=self.gemm.flop)
        pause_s = self.burst_pause_s if self.burst else 0.0
        reply = await ours.worker.ask("trial", limit_s + seconds + pause_s, show, seconds=seconds, pause_s=pause_s)
        rows = [Batch(start_ns + ours.offset_ns, *rest) for start_ns, *rest in reply["batches"]]
        span_ns = rows[0].start_ns, rows[-1].start_ns + rows[-1].duration_ns
        columns: dict[str, Any] = asdict(self.gemm) | self.plan.trial_columns() | observed | {"timing": OWN_LOOP.name}
        trial = Trial("", self.name, *span_ns, ours.device, ours.device_name, part=self.part, **columns)
        yield TrialResult(trial, Batches(rows))
        await self.pool.end_fresh()


def blind_spots(pool: WorkerPool) -> Iterator[str]:
    for ours in pool.first.values():
        if ours.device == CPU:
            yield (
                "This ran on the CPU, where gemmscope sees no cycles, clock, power or limiters: it can show another"
                " kernel, but not power management. `gemmscope analyze example` explains a recording from a real GPU."
            )
        elif ours.remote:
            yield (
                "The worker ran on another machine, so there is no telemetry, and its GPU was not locked."
                " Start gemmscope itself there to get both."
            )
        elif not ours.gpu:
            yield f"No sensors were found for GPU {ours.device}: power, heat and other processes are unknown."


async def _checked_targets(pool: WorkerPool, gemm: Gemm) -> list[WorkerTarget]:
    """Return the problem's targets, after trying everything that can be refused."""
    arms, targets = plan.arms(pool.experiment), []
    ids: dict[object, str] = {}
    alternative: list[str | None] | None = None
    for arm in arms:
        kernel = arm.levels["kernel"]
        try:
            if (key := (arm.setup, kernel)) not in ids:
                # A near tie must not give each setup another alternative, which would pass for a finding.
                like = alternative if kernel == "alternative" else None
                reply = await pool.ask(arm.setup, gemm, "find", SCREEN_TIMEOUTS, kernel=kernel, like=like)
                ids[key] = reply["id"]
                alternative = alternative or (reply["identity"] if kernel == "alternative" else None)
        except InputError as error:
            if kernel != "alternative" or sum(other.levels["kernel"] != kernel for other in arms) < 2:
                raise
            pool.session.notes.append(f"The arms with the alternative kernel were left out: {error}.")
            continue
        targets.append(WorkerTarget(pool, gemm, arm, ids[key]))
        await targets[-1].prepare()
    return targets


async def to_precision(targets: Sequence[WorkerTarget], budget: Budget, elastic: bool = True) -> None:
    """Run one problem's arms until they are precise enough. Only a default budget can be elastic."""
    pool, title = targets[0].pool, plan.label(targets[0].gemm)
    study = stopping.Study(pool.experiment, pool.session.recording, budget, pool.session.noting(title))
    periods_s = {cards.controller_s(x.device_name) for x in pool.first.values()}
    known_s = None if len(periods_s) > 1 else periods_s.pop()
    elastic = elastic and not pool.experiment.budget
    rule = stopping.by_paced_precision(targets, study, pool.on_cpu, elastic, known_s, pool.session.show_cause)
    await run_rounds(pool.session, rule, title)


async def run(
    pool: WorkerPool,
    measure: Callable[[Sequence[WorkerTarget], Budget], Awaitable[None]] = to_precision,
    problem_budget_s: float | None = None,
) -> Recording:
    """Check every problem of the pool's experiment, and then `measure` each in a stored run."""
    session, experiment, checked = pool.session, pool.experiment, []
    session.notes += blind_spots(pool)
    session.watcher.step("Checking data and kernels")
    for problem in experiment.problem:
        with naming(problem.gemm):
            checked.append(await _checked_targets(pool, problem.gemm))
    await pool.end_fresh()
    problem_budget_s = problem_budget_s or plan.default_budget_s(plan.arms(experiment), pool.on_cpu)
    async with session.storing(**plan.run_meta(experiment)):
        session.budget = Budget(experiment.budget or len(checked) * problem_budget_s)
        for targets, budget in session.budget.shared(checked):
            with naming(targets[0].gemm):
                await measure(targets, budget)
    return session.recording
