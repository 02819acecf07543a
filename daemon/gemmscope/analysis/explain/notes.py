"""What a reader should know about a run before trusting its figures."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gemmscope.analysis.explain.words import arm_on_problem, duration, first_few, unfinished
from gemmscope.analysis.measure.alignment import Shift
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import mean
from gemmscope.analysis.runs.matching import Matching
from gemmscope.analysis.thresholds import NVIDIA_CONTROLLER_S
from gemmscope.model.recording import CPU, Recording
from gemmscope.model.run_meta import RunMeta

_NAMED = 10


def _names(arms: Iterable[Arm]) -> str:
    return first_few((arm.name for arm in arms), _NAMED)


def unfinished_run(meta: RunMeta) -> str | None:
    return unfinished(f"Run {meta.run_id}", meta.status, meta.error)


def of_shift(shift: Shift) -> str:
    subject, check = f"The telemetry{f' of {shift.device}' if shift.device else ''}", "Check the logger's clock."
    if shift.offset_s is None:
        return f"{subject} is out of step with the trials, and no single shift fits, so it is not used. {check}"
    drift = f", and {shift.offset_s + shift.drift_s:+.1f} s by the last" if shift.drift_s else ""
    return (
        f"{subject} was {shift.offset_s:+.1f} s out of step with the first trial{drift}."
        f" It was aligned by where power, clock and load change. {check}"
    )


def left_out(recording: Recording, groups: Sequence[Sequence[Arm]], baseline: str | None) -> Iterator[str]:
    if empty := [trial.trial for trial in recording.trials if not recording.batches.get(trial.trial)]:
        yield f"Trials without batches were left out: {first_few(empty, _NAMED)}."
    known = {arm.name for group in groups for arm in group}
    lone = (x[0] for x in groups if len(x) == 1 and not x[0].evidence.is_cut)
    if len(known) > 1 and (alone := [f"{arm.name} ({arm.group or 'no shape'})" for arm in lone]):
        yield f"Only arms of one problem are compared, and these have no counterpart: {'; '.join(alone[:_NAMED])}."
    if baseline and any(len(group) > 1 and all(arm.name != baseline for arm in group) for group in groups):
        yield f"Where the baseline {baseline} has no trials, the first arm is used instead."


def of_arms(recording: Recording, arms: Sequence[Arm]) -> Iterator[str]:
    yield from map(str, recording.meta.notes)
    arms = [arm for arm in arms if not arm.evidence.traced]  # traced.py has their notes
    if by_window := [arm for arm in arms if arm.evidence.holds_all_calls and not arm.evidence.holds_start_up]:
        whole = {x.name: duration(float(np.mean([t.end_ns - t.start_ns for t in x.trials]))) for x in by_window}
        yield (
            "The time is that of the GPU's busy window, since the rest of each process did not differ beyond chance."
            f" Whole processes took: {', '.join(f'{name} {time}' for name, time in whole.items())}."
        )
    on_gpu = [arm for arm in arms if arm.level("device") != CPU and arm.on_gpu]
    doubts = {
        "The cycles and the driver's clock contradict each other, so neither is used for": (
            x for x in arms if x.clocks_conflict
        ),
        "These failed their result check, so their times mean little": (x for x in arms if x.failed),
        "These have no sensor readings, since no single stretch of GPU work could be matched to them": (
            x for x in arms if not x.on_gpu and x.level("device") != CPU
        ),
        "Measured in bursts, which sustained load may not match": (x for x in on_gpu if x.regime == "burst"),
        f"The power controller may not have reacted, since the GPU worked for under {NVIDIA_CONTROLLER_S} s, in": (
            x for x in on_gpu if x.regime != "burst" and not x.whole and x.longest_s < NVIDIA_CONTROLLER_S
        ),
        "Trials too short to cover the clock's oscillation were left out of": (x for x in arms if x.left_out),
        "The time was still changing when the trials ended, so longer trials may differ for": (
            x for x in on_gpu if x.unsettled
        ),
    }
    yield from (f"{doubt}: {names}." for doubt, concerned in doubts.items() if (names := _names(concerned)))
    if on_gpu and recording.samples and all(x.sensed("temp_c") is None and not x.sensed("core_mhz") for x in on_gpu):
        yield "No telemetry matches the trials' times and devices."
    if on_gpu and (load := mean([sample.cpu_share for sample in recording.host]) or 0.0) > 0.9:
        yield f"The host's processors were {load:.0%} busy, which can delay launches."


def of_matching(matching: Matching, margins: Sequence[float]) -> Iterator[str]:
    if renamed := [
        f"{old.name} with {new.name}" for old, new in matching.pairs if old.name != new.name and not old.evidence.traced
    ]:
        pairs = "; ".join(dict.fromkeys(renamed))
        yield f"Arms whose names do not match were paired with the most similar arm of their problem: {pairs}."
    for arms, which in ((matching.missing, "first"), (matching.added, "second")):
        if arms:
            yield f"Only the {which} run has: {'; '.join(arm_on_problem(arm.group, arm.name) for arm in arms)}."
    if (least := min(margins)) < max(margins):
        yield f"That margin is for host-bound arms; for the others it is {100 * least:g}%."
