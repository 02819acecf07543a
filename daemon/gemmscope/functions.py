"""`gemmscope.bench`. docs/functions.md describes it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gemmscope.cli.progress import Display
from gemmscope.experiment.session import RunSession
from gemmscope.experiment.spec.functions import BenchSpec
from gemmscope.experiment.targets.function import CallersThread
from gemmscope.formats import settings
from gemmscope.model.errors import InputError
from gemmscope.notebook import Analysis
from gemmscope.worker.functions import FunctionBench
from gemmscope.workflows import bench as workflow
from gemmscope.workflows.report import Report

Function = Callable[..., Any]
Levels = str | Sequence[str] | None


def _named(functions: Mapping[str, Function] | Iterable[Function] | Function) -> dict[str, Function]:
    if isinstance(functions, Mapping):
        named = {str(name).encode(errors="replace").decode(): x for name, x in functions.items()}
        if len(named) < len(functions) or not all(map(str.strip, named)):
            raise InputError("functions: each needs a name of its own")
    else:
        listed = [functions] if callable(functions) or not isinstance(functions, Iterable) else list(functions)
        names = [getattr(x, "__name__", type(x).__name__).strip("<>") for x in listed]
        named = {
            f"{name}#{place}" if names.count(name) > 1 else name: x
            for place, (name, x) in enumerate(zip(names, listed, strict=True), 1)
        }
    if not named:
        raise InputError("functions: there is none")
    for name, function in named.items():
        if not callable(function):
            raise InputError(f"functions: {name} is a {type(function).__name__}; give the function, without calling it")
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise InputError(f"functions: calling {name} only starts it; give a plain function that runs it to its end")
    return named


def _listed(levels: Levels) -> list[str] | None:
    return levels.split(",") if isinstance(levels, str) else list(levels) if isinstance(levels, Iterable) else levels


def bench(
    functions: Mapping[str, Function] | Iterable[Function] | Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    data: Levels = None,
    cache: Levels = None,
    launch: Levels = None,
    regime: Levels = None,
    budget: str | float | None = None,
    precision: str | float | None = None,
    margin: str | float | None = None,
    trial_time: str | float | None = None,
    tolerance: float | None = None,
    kernels: bool = True,
    seed: int = 0,
    name: str | None = None,
    progress: bool = True,
) -> Analysis:
    """Time the functions in turns, on copies of the same arguments, and explain their gaps. The first is the baseline.

    `data` (as "ones", "normal" or "given"), `cache` ("warm", "rotated"), `launch` ("eager", "graph") and `regime`
    ("sustained", "burst") each take one level or several. The run is stored, and its analysis returned.
    """
    if not isinstance(args, tuple | list):
        raise InputError(f"args: must be a tuple, as in args=(a,), and not a {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs: must be a dict, and not a {type(kwargs).__name__}")
    levels = {"data": data, "cache": cache, "launch": launch, "regime": regime}
    limits = {"budget": budget, "precision": precision, "margin": margin, "trial_time": trial_time}
    others = {"tolerance": tolerance, "kernels": kernels, "seed": seed, "name": name}
    spec = settings.from_content(BenchSpec, {key: _listed(x) for key, x in levels.items()} | limits | others)
    with Display(quiet=not progress) as display:
        thread, session = CallersThread(), RunSession(display, show_cause=display.cause)
        ready = FunctionBench(_named(functions), tuple(args), dict(kwargs or {}), spec.seed)
        with ready.on_its_gpu():
            recording = thread.run(workflow.bench(session, thread, ready, spec))
    return Analysis(Report(recording, recording.meta.run_id))
