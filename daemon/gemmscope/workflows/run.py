"""`run`: an experiment, through our worker or the vendors' tools."""

from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec.file import Experiment
from gemmscope.experiment.targets import worker
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.model.recording import Recording


async def run(session: RunSession, experiment: Experiment, for_cpu: Experiment | None = None) -> Recording:
    """Run and store the experiment, or `for_cpu` if the worker turns out to have no GPU."""
    if any(experiment.vary.tool):
        from gemmscope.experiment.targets import tool_run  # here, since it loads the reader of every tool's output

        return await tool_run.run(session, experiment)
    async with WorkerPool(session, experiment).running(for_cpu) as pool:
        return await worker.run(pool)
