"""Runs a `watch` or `compare` from the config inside a runner, as if it were typed in its directory."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gemmscope import system
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec.programs import CompareSpec, ProgramSpec, WatchSpec, kind_of
from gemmscope.experiment.targets.command import LaunchOptions
from gemmscope.experiment.targets.launcher import chosen_gpus
from gemmscope.experiment.targets.stopwatch import TimePattern
from gemmscope.formats import settings
from gemmscope.jobs import gpus
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import CPU, Recording
from gemmscope.service.withholding import PrivateProgram, withheld
from gemmscope.store import home
from gemmscope.telemetry.sampler import Sampler
from gemmscope.workflows import compare, watch

_LIMIT_S = 3600.0  # default limit for a launch, since nobody is there to end one that hangs


async def _confining(session: RunSession, device: str) -> Mapping[str, str | None]:
    """Return the variables that keep a program on the job's device."""
    if device == "auto":  # the service has found no GPU
        return {}
    if device == CPU:
        return gpus.NONE_VISIBLE
    async with Sampler(session.sources) as sampler:
        (gpu,) = chosen_gpus(device, sampler.gpus)
        # Register the GPU now, or another process on it would be noticed only after the first launch.
        session.uses(None, gpu.address, gpu.name, gpu)
        return gpus.only_visible(gpu, sampler.gpus, device)


def _enter(spec: ProgramSpec, variables: Mapping[str, str | None]) -> None:
    # Set them in this process, so that the run records the libraries' variables as it would at a terminal.
    for name, value in {**spec.env, **variables, "GEMMSCOPE_HOME": str(home.home().absolute())}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    with bad_input("directory", OSError):
        os.chdir(spec.directory)


def _options(name: str, spec: ProgramSpec) -> LaunchOptions:
    return LaunchOptions(
        None if spec.pattern is None else TimePattern.parse(spec.pattern, spec.unit),
        spec.regions,
        limit_s=spec.timeout or (None if spec.for_time else _LIMIT_S),
        logs=spec.logs,
        margin=spec.margin,
        device=spec.device,
        name=name,
        typed=("submit", name),
        for_s=spec.for_time,
        trace=spec.trace and not spec.regions[1:],
    )


async def run(session: RunSession, name: str, content: dict[str, Any] | None) -> Recording:
    if not (kind := kind_of(content)):
        raise InputError(f"the service's config no longer has a program {name!r}")
    spec: WatchSpec | CompareSpec = settings.from_content(kind, content)
    _enter(spec, await _confining(session, spec.device))
    session.probe, options = spec.probe, _options(name, spec)
    session.censor = partial(withheld, str(session.run_id))
    if isinstance(spec, CompareSpec):
        # Use neutral names: the default ones come from the commands' arguments, which may hold secrets.
        names = spec.names or [f"command-{at}" for at, _ in enumerate(spec.compare, 1) if not spec.regions[1:]]
        given = compare.arms_of(spec.compare, names, spec.data or (), len(spec.regions))
        arms = [PrivateProgram(**vars(x)) for x in given]
        return await compare.compare(session, arms, spec.launches, replace(options, warm_ups=spec.warmup))
    # The program's output stays out of the journal, since it may hold secrets.
    program = PrivateProgram(name, system.shell_command(spec.watch), spec.watch, echo=lambda _: None)
    return await watch.once(session, program, options)
