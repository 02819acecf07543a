"""The findings on a user's program that are not comparisons."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gemmscope.analysis.explain.logged import listed
from gemmscope.analysis.explain.words import counted, duration, percent
from gemmscope.analysis.kernels.launches import LaunchStudy, lone_launch
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.kernel_log import KernelLog, describe
from gemmscope.formats.shell import Shell

USE_OVERRIDE_FILE = "Start the program with the override file that this run wrote."


def _logged(log: KernelLog) -> str:
    sites = log.heaviest_first()
    calls, shapes = counted(sum(log.calls.values()), "call"), counted(len(sites), "shape")
    heaviest = f"The heaviest, {sites[0].label}, ran {describe(log.picks[sites[0]])}."
    return f"The libraries logged {calls} on {shapes}. {heaviest}"


def of_programs(groups: Sequence[Sequence[Arm]], alone: bool) -> Iterator[str]:
    """Yield the fallbacks that were logged; and if `alone`, what each arm that has no partner logged."""
    for group in groups:
        for arm in group:
            lost = {x.solution or x.kernel or "?" for trial in arm.log.trials for x in trial if x.fallback}
            if lost:
                yield (
                    f"Kernel selection: in {arm.name}, MIOpen refused its tuned entry for {', '.join(sorted(lost))} and"
                    " fell back. `gemmscope miopen audit` looks for such entries."
                )
        if alone and len(group) == 1 and group[0].log and not group[0].evidence.steady_loop:
            yield _logged(group[0].log)


def _suspects(study: LaunchStudy) -> Iterator[str]:
    sorting = study.sorting
    if sorting.tracking:
        odds = f"p = {sorting.chance:.2g}, allowing for every choice that varied"
        judged = "tracks the time" if sorting.beyond_chance else "separates the two groups"
        doubt = "" if sorting.beyond_chance else ", but with so few launches that may be chance"
        yield f"The choice of kernel for {listed([*sorting.tracking])} {judged}{doubt} ({odds})."
    if sorting.others:
        yield f"The choice for {counted(len(sorting.others), 'shape')} varied, and was not shown to track the time."
    elif not sorting.tracking:
        yield "No logged choice of kernel varied." if sorting.launches.log else "No library logged a choice of kernel."
    if lone := lone_launch(sorting, math.log1p(study.margin)):
        alone = f", and only it made its choice of kernel for {listed(lone[1])}" if lone[1] else ""
        trial = sorting.launches.trials[lone[0]].trial
        yield f"Trial {trial} stands out as slow{alone}; more launches can test that."
    if study.forced:
        size = (
            f"When forced, the slow side's kernels take {math.expm1(study.forced.value):+.1%} against the fast side's"
        )
        outcome = {True: "which confirms it", False: "so that choice is not the cause", None: "which is inconclusive"}
        yield f"{size}, {outcome[study.confirmed]}."
    elif study.accused:
        yield "The choice was not forced, so something that varies with it is not excluded."


def of_launches(study: LaunchStudy, override_file: str | None) -> Iterator[str]:
    arm = study.sorting.launches
    launches = counted(len(arm.trials), "launch")
    if study.observed:
        fast, slow = study.groups[0]
        first = (
            f"Of {launches}, {len(fast.trials)} were fast ({duration(fast.time_ns)})"
            f" and {len(slow.trials)} slow ({duration(slow.time_ns)})."
        )
    else:
        low, high = (duration(math.exp(end)) for end in (arm.log_time.min(), arm.log_time.max()))
        spread = percent(float(np.ptp(arm.log_time)))
        first = f"{launches} took {low} to {high}, {spread} apart, with no distinct fast and slow groups."
    yield " ".join([first, *_suspects(study)])
    if override_file:
        setting = Shell.SH.setting("HIPBLASLT_TUNING_OVERRIDE_FILE", override_file, export=False)
        yield f"To pin the fast kernels, set {setting}"
