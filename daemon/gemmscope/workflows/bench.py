"""`gemmscope.bench`: functions against each other."""

import contextlib
import os
from collections.abc import Sequence

from gemmscope.analysis import cards
from gemmscope.experiment import stopping
from gemmscope.experiment.loop import run_rounds
from gemmscope.experiment.session import Budget, RunSession
from gemmscope.experiment.spec import plan
from gemmscope.experiment.spec.functions import BenchSpec
from gemmscope.experiment.spec.plan import ArmPlan
from gemmscope.experiment.targets.function import CallersThread, FunctionPlace, FunctionTarget
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import CPU, Recording
from gemmscope.model.run_meta import BENCH, WorkerInfo
from gemmscope.telemetry.source import device_at
from gemmscope.worker.arguments import GIVEN
from gemmscope.worker.functions import FunctionBench, FunctionError
from gemmscope.worker.protocol import RefusedError

_ON_CPU = "This ran on the CPU, where gemmscope sees no kernels, clock or power: it gives the gap, but not its cause."


def _admit(bench: FunctionBench, spec: BenchSpec) -> None:
    if spec.data != [GIVEN] and not bench.has_floats:
        raise InputError("data: there is no array of floating type in `args` or `kwargs` to fill")
    if "rotated" in spec.cache and not bench.has_arrays:
        raise InputError("cache: there is no array in `args` or `kwargs` to rotate")


def _require_one(bench: FunctionBench) -> None:
    if not bench.functions:
        raise InputError(f"no function ran: {'; '.join(map(str, bench.errors))}") from bench.errors[0].__cause__


def _prepare(bench: FunctionBench, spec: BenchSpec, arms: Sequence[ArmPlan]) -> None:
    """Try everything that can fail, and do the slow set-up that would otherwise delay the first trial."""
    observed = set()
    for arm in reversed(arms):  # so that the baseline's data is left loaded
        function, data = arm.levels["kernel"], arm.levels["data"]
        try:
            if function in bench.functions:
                if bench.gpu and spec.kernels and (function, data) not in observed:
                    bench.observe(function, data)
                    observed.add((function, data))
                bench.ready(arm.levels)
        except FunctionError as error:
            bench.leave_out(function, error)
    _require_one(bench)


async def _measure(place: FunctionPlace, spec: BenchSpec, arms: Sequence[ArmPlan]) -> None:
    """Run to precision; and again with the others, each time that a function raises."""
    session, bench, on_cpu = place.session, place.bench, place.device == CPU
    session.budget = Budget(spec.budget or plan.default_budget_s(arms, on_cpu))
    known_s = cards.controller_s(place.device_name)
    while targets := [FunctionTarget(place, arm) for arm in arms if arm.levels["kernel"] in bench.functions]:
        ((_, budget),) = session.budget.shared([targets])
        study = stopping.Study(spec, session.recording, budget, session.noting("Timing"))
        rule = stopping.by_paced_precision(targets, study, on_cpu, not spec.budget, known_s, session.show_cause)
        with contextlib.suppress(FunctionError):
            await run_rounds(session, rule, "Timing")
            return
    _require_one(bench)


async def bench(session: RunSession, thread: CallersThread, functions: FunctionBench, spec: BenchSpec) -> Recording:
    arms = spec.arms(list(functions.functions))
    _admit(functions, spec)
    session.watcher.step("Checking results")
    with bad_input("data", RefusedError):
        for data in dict.fromkeys(spec.data):
            await thread.call(functions.check, data, spec.tolerance)
    _require_one(functions)
    about = await thread.call(functions.open)
    address, name = about.pop("device"), about.pop("name")
    if "graph" in spec.launch and address == CPU:
        raise InputError("launch: a graph needs functions that run on a GPU")
    async with session.sampling():
        gpu = device_at(address, session.sampler.gpus)
        place = FunctionPlace(session, thread, functions, gpu.address if gpu else address, name, gpu)
        await session.lock([gpu.package if gpu else address])
        session.uses(BENCH, place.device, name, gpu)
        session.workers[BENCH] = WorkerInfo(setup=arms[0].setup.label, device=place.device, **about)
        if not gpu:
            unsensed = f"No sensors were found for GPU {address}: power, heat and other processes are unknown."
            session.notes.append(_ON_CPU if address == CPU else unsensed)
        async with session.sampler.own_worker(place.device, [os.getpid()], is_open=True):
            await thread.call(_prepare, functions, spec, arms)
        names = [arm.name for arm in arms if arm.levels["kernel"] in functions.functions]
        settings = {"name": spec.name, "margin": spec.margin, "seed": spec.seed, "bench": spec.model_dump(mode="json")}
        async with session.storing(kind=BENCH, baseline=names[0], arms=names, **settings):
            try:
                await _measure(place, spec, arms)
            finally:
                session.notes += [*(f"{x}. It was left out." for x in functions.errors), *functions.notes]
    return session.recording
