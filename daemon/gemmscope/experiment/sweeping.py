"""The stages of a sweep: screen every shape, confirm the suspects, and try remedies on the cliffs."""

import random
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gemmscope.analysis.attribute.cliffs import CliffCase, padded
from gemmscope.analysis.explain.words import counted, first_few
from gemmscope.analysis.sweep.figures import surveyed
from gemmscope.analysis.sweep.points import Stage, SweptShape, points
from gemmscope.analysis.sweep.suspects import MOST_ROUNDS, Survey
from gemmscope.experiment import pacing
from gemmscope.experiment.loop import StoppingRule, run_rounds
from gemmscope.experiment.session import Budget, TrialResult
from gemmscope.experiment.spec import plan
from gemmscope.experiment.targets.worker import SCREEN_TIMEOUTS, WorkerTarget
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.model.errors import InputError
from gemmscope.model.recording import group_by
from gemmscope.model.summary import CliffCause
from gemmscope.worker.problem import Gemm

_CPU_TRIAL_S = 0.03
_SCREEN_SHARE, _CONFIRM_SHARE = 0.7, 0.7  # of a budget that was given; and of what the screen left
_AFTER_SCREEN, _LEAST_AFTER_SCREEN_S = 2.0, 15.0  # without one: in multiples of the screen's time
_POINT_S = 0.25  # a guess, for the progress bar
_REMEDY_TRIALS = 2  # without cycles
_NAMED = 3


@dataclass
class _Shape:
    """One trial of a shape. The worker may refuse it, as for want of memory, and the sweep goes on."""

    sweep: "Sweep"
    gemm: Gemm
    stage: Stage
    name: str

    async def measure(self, seconds: float) -> AsyncIterator[TrialResult]:
        pool, kernel = self.sweep.pool, "default"
        arm = replace(self.sweep.arm, name=self.name)
        if self.stage is Stage.ROTATED:
            arm = arm.with_levels(cache="rotated")
        try:
            if self.stage is Stage.CANDIDATE:
                found = await pool.ask(arm.setup, self.gemm, "find", SCREEN_TIMEOUTS, kernel="alternative", like=None)
                arm, kernel = arm.with_levels(kernel="alternative"), found["id"]
            checks = ["result"] if self.stage in (Stage.SCREEN, Stage.PADDED, Stage.CANDIDATE) else []
            async for result in WorkerTarget(pool, self.gemm, arm, kernel, 0.0, self.stage, checks).measure(seconds):
                yield result
        except InputError as error:
            if self.stage is Stage.SCREEN:
                self.sweep.refused.append(f"{self.name} ({error})")


def _varied_first(cases: Sequence[CliffCase]) -> list[CliffCase]:
    """Return each kernel's worst cliff first, then each one's next, since the budget may not reach them all."""
    groups = group_by(lambda x: (x.point.series, x.point.first.kernel), cases).values()
    return [case for _, case in sorted((x for group in groups for x in enumerate(group)), key=lambda x: x[0])]


class Sweep:
    def __init__(self, pool: WorkerPool) -> None:
        self.pool, self._session, self._given_s = pool, pool.session, pool.experiment.budget
        self.arm = plan.arms(pool.experiment)[0].with_levels(regime="burst")
        self.refused: list[str] = []
        self._seconds = _CPU_TRIAL_S if pool.on_cpu else pacing.BURST_S

    def _until(self, end_s: float | None, shapes: Iterable[_Shape]) -> StoppingRule[_Shape]:
        for shape in shapes:
            if end_s is not None and self._session.budget.spent_s >= end_s:
                return
            yield [(shape, self._seconds)]

    def _screen(self, gemms: Sequence[Gemm]) -> StoppingRule[_Shape]:
        # In random order, so that neither drift nor a short budget favours one end.
        order = random.Random(self.pool.experiment.seed).sample(gemms, len(gemms))
        shapes = [_Shape(self, gemm, Stage.SCREEN, plan.label(gemm)) for gemm in order]
        yield [(shapes[0], self._seconds)]
        yield from self._until(self._given_s and _SCREEN_SHARE * self._given_s, shapes[1:])

    def _confirm(self, end_s: float) -> StoppingRule[_Shape]:
        """Run each open suspect beside its reference, the slowest first."""
        for _ in range(MOST_ROUNDS):
            survey = Survey(points(self._session.recording))
            still_open = [x for x in survey.suspects if survey.needs_trials(x)]
            if not still_open:
                return
            still_open.sort(key=lambda x: x.reference.time_ns / x.point.time_ns)
            due = dict.fromkeys(point for x in still_open for point in (x.reference, x.point))
            yield from self._until(end_s, (_Shape(self, x.gemm, Stage.CONFIRM, x.name) for x in due))

    def _remedies(self) -> Iterator[_Shape]:
        """Yield first those that can show a cause, and then those that only give a gain."""
        tried: set[tuple[str, Stage]] = set()
        survey, cases = surveyed(self._session.recording)

        def trials(stage: Stage, *swept: SweptShape) -> Iterator[_Shape]:
            for point in swept:
                gemm = padded(point.gemm) if stage is Stage.PADDED else point.gemm
                if gemm and (point.name, stage) not in tried:
                    tried.add((point.name, stage))
                    yield from [_Shape(self, gemm, stage, point.name)] * (1 if survey.counted else _REMEDY_TRIALS)

        for stage in (Stage.PADDED, Stage.ROTATED):
            for case in _varied_first(cases):
                if stage in case.untried and not case.shown_cause:
                    yield from trials(stage, case.point, case.reference)
            cases = surveyed(self._session.recording)[1]
        for case in _varied_first(cases):
            yield from trials(Stage.PADDED, case.point)
            if not self.pool.on_cpu and case.shown_cause not in (CliffCause.ALIGNMENT, CliffCause.CLOCK):
                yield from trials(Stage.CANDIDATE, case.point)

    async def run(self) -> None:
        session, gemms = self._session, [x.gemm for x in self.pool.experiment.problem]
        budget = session.budget = Budget(self._given_s or _POINT_S * len(gemms) + _LEAST_AFTER_SCREEN_S)
        session.watcher.step(f"Screening {counted(len(gemms), 'shape')}")
        screened = len(await run_rounds(session, self._screen(gemms)))
        if self.refused and not screened:
            raise InputError(f"problem {self.refused[0]}")
        if self.refused:
            session.notes.append(f"These cannot run: {first_few(self.refused, _NAMED, between='; ')}.")
        if missed := len(gemms) - screened - len(self.refused):
            session.notes.append(f"The budget left no time for {missed} of the {len(gemms)} shapes.")
        if not self._given_s:
            budget.grow_to(budget.spent_s + max(_LEAST_AFTER_SCREEN_S, _AFTER_SCREEN * budget.spent_s))
        session.watcher.step("Confirming the slow ones")
        await run_rounds(session, self._confirm(budget.spent_s + _CONFIRM_SHARE * budget.left_s))
        session.watcher.step("Trying remedies")
        await run_rounds(session, self._until(budget.total_s, self._remedies()))
