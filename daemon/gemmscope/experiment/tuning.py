"""Tunes one problem: a screen, bursts, a race, and a final against the default.

The final's trials are fresh ones, so the luck that helped a kernel win the race does not count in its gain.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, replace

from gemmscope.analysis.kernels import race
from gemmscope.analysis.kernels.race import BURST, DEFAULT, RACE
from gemmscope.analysis.kernels.tune import stage
from gemmscope.analysis.measure.window import Timeline
from gemmscope.analysis.thresholds import NVIDIA_CONTROLLER_S
from gemmscope.experiment import pacing, stopping
from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import Budget
from gemmscope.experiment.spec.plan import MIN_ROUNDS
from gemmscope.experiment.targets import worker
from gemmscope.experiment.targets.worker import WorkerTarget
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.model.recording import Problem, Recording
from gemmscope.model.run_meta import Screen

# With PyTorch's import and the report, one problem then takes under a minute.
_GPU_BUDGET_S, _CPU_BUDGET_S = 43.0, 8.0
_SCREEN_SHARE, _FINAL_SHARE = 0.25, 0.4  # of the budget, at most
_FIRST_ROUND_SHARE = 0.75  # of the race's time
_FULL_TRIAL_S = 2 * NVIDIA_CONTROLLER_S
_CPU_RACE_TRIAL_S = 0.1
_FEWEST_FINALISTS, _MOST_FINALISTS = 3, 32
_BURST_ROUNDS = 2
_BURST_PAUSE_S = 0.03  # as between one kernel and the next in a quick tuner


class _Tuner:
    def __init__(self, default: WorkerTarget) -> None:
        self._default, self._problem = default, Problem(**asdict(default.gemm))
        self._pool, self._session, self._experiment = default.pool, default.pool.session, default.pool.experiment
        self._note = self._session.noting(self._problem.label)

    def _target(self, kernel: str, part: str | None = None, **levels: str) -> WorkerTarget:
        name = f"kernel{kernel}" if kernel.isdigit() else kernel
        arm = replace(self._default.plan.with_levels(kernel=kernel, **levels), name=name)
        return WorkerTarget(self._pool, self._default.gemm, arm, kernel, _BURST_PAUSE_S, part)

    async def tune(self, budget: Budget) -> None:
        full_trials_s = MIN_ROUNDS * (self._experiment.trial_time or _FULL_TRIAL_S)  # of one arm
        final_s = min(_FINAL_SHARE * budget.total_s, 2 * full_trials_s)
        race_budget = Budget(budget.left_s - final_s)
        screen = await self._screen(_SCREEN_SHARE * budget.total_s)
        challenger = burst_pick = None
        if contenders := race.contenders(screen.kernels):
            trial_s = await self._warm_up(contenders[0])
            room = int(_FIRST_ROUND_SHARE * race_budget.left_s / trial_s) - 1
            finalists = contenders[: min(max(room, _FEWEST_FINALISTS), _MOST_FINALISTS)]
            if len(finalists) < len(contenders):
                advice = ". A larger --budget lets more in" if room < _MOST_FINALISTS else ""
                self._note(
                    f"{len(contenders)} kernels were close when screened; the best {len(finalists)} went on{advice}"
                )
            correct = await self._bursts(finalists)
            burst_pick = next(iter(correct), None)
            challenger = await self._race([x for x in finalists if x in correct], burst_pick, trial_s, race_budget)
        final = Budget(max(final_s, budget.left_s))
        roomy = final.total_s >= 3 * full_trials_s
        kernels = dict.fromkeys(x for x in (DEFAULT, challenger, roomy and challenger and burst_pick) if x)
        await worker.to_precision([self._target(kernel) for kernel in kernels], final, elastic=False)
        stored = self._session.recording.meta.tuning[-1]
        stored.challenger, stored.finished = challenger, True

    async def _screen(self, seconds: float) -> Screen:
        """Time and check all kernels briefly, and add that to the run's metadata."""
        self._session.watcher.step(f"{self._problem.label}, screening")
        arm, gemm = self._default.plan, self._default.gemm
        timeouts = worker.SCREEN_TIMEOUTS + seconds / self._pool.limit_s(gemm)
        reply = await self._pool.ask(arm.setup, gemm, "survey", timeouts, seconds=seconds, levels=arm.levels)
        screen = Screen(problem=asdict(gemm), **reply)
        if screen.left_out:
            self._note(
                f"the screening ran out of its {seconds:.3g} s with {screen.left_out} kernels untried."
                " A larger --budget gives it more time"
            )
        earlier = self._session.recording.meta.tuning
        await self._session.save(tuning=[*earlier, screen], baseline=DEFAULT, arms=[DEFAULT])
        return screen

    async def _warm_up(self, kernel: str) -> float:
        """Load the GPU with the screen's leader, and return how long a trial of the race must be."""
        if self._experiment.trial_time or self._pool.on_cpu:
            return self._experiment.trial_time or _CPU_RACE_TRIAL_S
        rule = stopping.by_count([self._target(kernel)], 1, _FULL_TRIAL_S)
        ((trial, batches, *_),) = await run_rounds(self._session, rule, store=False)
        await self._session.save()
        alone = Recording([trial], {trial.trial: batches}, self._session.recording.samples)
        return race.trial_length_s(stage(alone, self._problem, None)[kernel], Timeline(batches))

    async def _bursts(self, finalists: Sequence[str]) -> list[str]:
        """Time them on constant data, as a quick tuner would. Return those that were correct, the fastest first."""
        targets = [self._target(kernel, BURST, data="ones", regime="burst") for kernel in (DEFAULT, *finalists)]
        for target in targets:  # meanwhile the controller forgets the warm-up
            await target.prepare()
        rule = stopping.by_count(targets, _BURST_ROUNDS, pacing.BURST_S, self._experiment.seed)
        await run_rounds(self._session, rule, f"{self._problem.label}, bursts")
        so_far = self._session.recording
        seen = await asyncio.to_thread(stage, Recording(so_far.trials, so_far.batches), self._problem, BURST)
        return sorted((key for key in seen if seen[key].level("correct")), key=lambda key: seen[key].time_ns)

    async def _race(self, leaders: list[str], burst_pick: str | None, trial_s: float, budget: Budget) -> str | None:
        """Return the best kernel besides the default."""
        targets = {kernel: self._target(kernel, RACE) for kernel in (DEFAULT, *leaders)}
        study = stopping.Study(self._experiment, self._session.recording, budget, self._note)
        rule = stopping.by_race(targets, study, leaders, burst_pick, trial_s)
        await run_rounds(self._session, rule, f"{self._problem.label}, race")
        return next(iter(leaders), None)


async def run(pool: WorkerPool) -> Recording:
    """Tune each problem of the pool's experiment, whose one arm has the default kernel."""
    budget_s = _CPU_BUDGET_S if pool.on_cpu else _GPU_BUDGET_S
    return await worker.run(pool, lambda targets, budget: _Tuner(targets[0]).tune(budget), budget_s)
