"""`sweep`: ranges of shapes, and the cliffs among them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gemmscope.analysis.explain.words import counted
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec import shapes, values
from gemmscope.experiment.spec.file import Experiment, from_flags
from gemmscope.experiment.sweeping import Sweep
from gemmscope.experiment.targets.worker import blind_spots
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.formats.shell import Shell
from gemmscope.formats.text import legible
from gemmscope.jobs.setup import safe_words
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import SWEEP
from gemmscope.worker.problem import Gemm
from gemmscope.workflows.flags import given, problem_flags, shape_notes


@dataclass(frozen=True)
class SweepRequest:
    shapes: Sequence[str]
    dtypes: Sequence[str]
    transposes: Sequence[str]
    pads: Sequence[str]
    batch: int | None
    data: str | None
    settings: dict[str, Any]
    typed: Sequence[str] = ()  # our own command line

    def _pads(self) -> list[int]:
        if unfit := [x for x in self.pads if not (x.isascii() and x.isdigit() and len(x) < 10)]:
            raise InputError(f"--pad: {unfit[0]!r} is not a number of elements, 0 or more")
        return list(dict.fromkeys(map(int, self.pads or ["0"])))

    def experiment(self, usual_dtype: str, notes: list[str]) -> Experiment:
        """Leave out the points that their type rules out, as fp8 does most, unless that is all of them."""
        if not self.shapes:
            raise InputError("--shape: give a range, as in --shape 2040:2064:8 or --shape 4096x496:592:16x4096")
        with bad_input("--dtype", ValueError):
            dtypes = dict.fromkeys(map(values.dtype, self.dtypes or [usual_dtype]))
        letters = (problem_flags(None, x, None) for x in self.transposes or ["TN"])
        kinds = list(itertools.product(dtypes, dict.fromkeys((x["trans_a"], x["trans_b"]) for x in letters)))
        pads = self._pads()
        batch, problems, refusals = 1 if self.batch is None else self.batch, [], []
        for (dtype, trans), (m, n, k) in itertools.product(kinds, shapes.sizes(self.shapes, len(kinds) * len(pads))):
            for problem in shapes.with_padding(Gemm(m, n, k, dtype, trans[0], trans[1], batch), pads):
                try:
                    from_flags({"problem": problem})
                    problems.append(problem)
                except InputError as error:
                    refusals.append(error)
        if not problems:
            raise refusals[0]
        notes += [f"{counted(len(refusals), 'point')} could not run: {x}." for x in refusals[:1]]
        settings = given(self.settings)
        return from_flags({"name": SWEEP, "problem": problems, "vary": {"data": [self.data or "normal"]}} | settings)


async def sweep(session: RunSession, request: SweepRequest) -> Recording:
    session.notes += shape_notes([shape for shape in request.shapes if ":" not in shape])
    for_gpu, for_cpu = request.experiment("bf16", session.notes), request.experiment("fp32", [])
    async with WorkerPool(session, for_gpu).running(for_cpu) as pool:
        session.notes += blind_spots(pool)
        await pool.opened(next(iter(pool.first)))
        command = Shell.SH.command(["gemmscope", *safe_words([legible(word) for word in request.typed])])
        async with session.storing(kind=SWEEP, name=for_gpu.name, seed=for_gpu.seed, command=command):
            await Sweep(pool).run()
    return session.recording
