"""`run` and `kernels`: the commands that put GEMMs on a device."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gemmscope.experiment import benches
from gemmscope.experiment.crew import Crew
from gemmscope.experiment.orchestrator import Orchestrator, assembled, naming
from gemmscope.experiment.progress import Watcher
from gemmscope.experiment.spec import Experiment
from gemmscope.model.recording import CPU, Problem, Recording
from gemmscope.store import home
from gemmscope.telemetry.source import OpenSource
from gemmscope.telemetry.sources import SOURCES
from gemmscope.workflows.flags import Request

_SCREEN_TIMEOUTS = 10


def _fitting(crew: Crew, for_gpu: Experiment, for_cpu: Experiment) -> Experiment:
    return for_cpu if any(member.device == CPU for member in crew.first.values()) else for_gpu


async def run(request: Request, watcher: Watcher, sources: Sequence[OpenSource] = SOURCES) -> Recording:
    experiments = request.experiments()
    if any(experiments[0].vary.tool):
        return await benches.run(experiments[0], sources, watcher)
    async with assembled(experiments[0], sources, watcher) as (crew, sampler):
        return await Orchestrator(_fitting(crew, *experiments), crew, sampler, watcher).run(home.new_run_id())


async def kernels(request: Request, watcher: Watcher) -> tuple[list[dict[str, Any]], list[str]]:
    """Each problem's default kernel and candidates, briefly timed and checked; and the worker's notes."""
    experiments = request.experiments()
    found = []
    async with assembled(experiments[0], SOURCES, watcher) as (crew, _):
        experiment = _fitting(crew, *experiments)
        limit_s = _SCREEN_TIMEOUTS * experiment.timeout
        for gemm in (problem.gemm for problem in experiment.problem):
            with naming(gemm):
                member = await crew.member(next(iter(crew.first)), gemm, limit_s)
                label = Problem(**asdict(gemm)).label
                found += [{"problem": label, **x} for x in (await member.worker.ask("kernels", limit_s))["kernels"]]
    return found, crew.notes
