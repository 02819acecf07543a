"""`tune`: find each problem's best kernel, and pin it."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from gemmscope.analysis.kernels.tune import Tuning, tunings
from gemmscope.experiment import tuning
from gemmscope.experiment.pins import check_folder
from gemmscope.experiment.pins.tuned import FILES, Pin, Pinner
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.file import Experiment, Vary
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.model.errors import RunError
from gemmscope.model.recording import Recording
from gemmscope.workflows.flags import Request

_OWN_FACTORS = ("kernel", "regime", "process")


@dataclass
class TuneResult:
    recording: Recording
    problems: list[Tuning]
    notes: list[str]
    pins: list[Pin] = field(default_factory=list)
    failure: str | None = None


def _one_arm(experiment: Experiment) -> tuple[Experiment, list[str]]:
    """Return it with one level for each factor, and the factors whose given levels were set aside."""
    given = experiment.vary.model_dump(exclude_unset=True) if "vary" in experiment.model_fields_set else {}
    kept = {name: levels for name, levels in given.items() if len(levels) == 1 and name not in _OWN_FACTORS}
    name = experiment.name if "name" in experiment.model_fields_set else "tune"
    vary = Vary().model_copy(update=kept)
    return experiment.model_copy(update={"vary": vary, "name": name}), [x for x in given if x not in kept]


async def tune(session: RunSession, request: Request, folder: Path | None) -> TuneResult:
    (for_gpu, unused), (for_cpu, _) = map(_one_arm, request.experiments())
    notes = [f"tune varies only the kernel, so it ignored the levels of: {', '.join(unused)}."] if unused else []
    if folder:
        check_folder(folder, FILES)
    async with WorkerPool(session, for_gpu).running(for_cpu) as pool:
        recording = await tuning.run(pool)
        meta, result = recording.meta, TuneResult(recording, tunings(recording), notes)
        if meta.status != "done":
            result.failure = f"run {meta.run_id} {meta.status}: {meta.error}"
        elif folder:
            pinner = Pinner(pool, plan.arms(for_gpu)[0], result.pins, result.notes)
            gemms = [problem.gemm for problem in pool.experiment.problem]
            try:
                await pinner.pin(folder, list(zip(gemms, result.problems, strict=True)))
            except (RunError, asyncio.CancelledError) as error:  # what was measured is still reported
                result.failure = str(error) or "interrupted"
    return result
