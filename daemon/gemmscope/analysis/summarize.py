"""From a recording to its summary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gemmscope.analysis.attribute.account import account
from gemmscope.analysis.attribute.alone import abnormal
from gemmscope.analysis.attribute.causes import Attribution, attribute
from gemmscope.analysis.attribute.gap_split import interleaved
from gemmscope.analysis.attribute.grid import grid
from gemmscope.analysis.attribute.kernel_changes import traced_parts
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.separate_runs import drift_of
from gemmscope.analysis.attribute.traced_pair import TracedPair
from gemmscope.analysis.explain import alone, findings, notes, part_lines, programs, ranking, step_lines, traced, tune
from gemmscope.analysis.explain.advice import next_steps
from gemmscope.analysis.explain.evidence import evidence
from gemmscope.analysis.explain.words import with_details
from gemmscope.analysis.kernels.launches import LaunchStudy
from gemmscope.analysis.kernels.tune import tunings
from gemmscope.analysis.measure.alignment import aligned
from gemmscope.analysis.measure.arm import NO_CLOCK, Arm
from gemmscope.analysis.measure.figures import figures, varied_factors
from gemmscope.analysis.measure.grouping import LAUNCHES, arm_groups
from gemmscope.analysis.sweep.figures import of_sweep
from gemmscope.analysis.thresholds import MARGIN_DRIFTS, NVIDIA_DRIFT
from gemmscope.model.errors import InputError
from gemmscope.model.recording import DEFAULT_MARGIN, Recording
from gemmscope.model.run_meta import SWEEP, RunMeta
from gemmscope.model.summary import Comparison, Summary

SCHEMA = 1
_RUN_KEYS = ("run_id", "name", "status", "error")
_ENVIRONMENT_KEYS = ("gemmscope", "seed", "devices", "workers")


def _traced_pair(first: Arm, second: Arm, margin: float) -> Pair:
    both = first, second
    drift = min(map(drift_of, both)) if any(x.evidence.traced for x in both) else None
    return TracedPair(both, (first.name, second.name), margin, drift)


def pairs(arms: Sequence[Arm], baseline: str | None, margin: float) -> list[Pair]:
    first = next((arm for arm in arms if arm.name == baseline), arms[0])
    others = [arm for arm in arms if arm is not first]
    return [_traced_pair(first, x, margin) if first.profile else Pair(first, x, margin) for x in others]


def _explained(result: Attribution) -> dict[str, Any]:
    pair, verdict = result.pair, result.reason.verdict
    if not isinstance(pair, TracedPair):
        return {
            "parts": (parts := account(pair, verdict)),
            "account": part_lines.account_lines(result, parts),
            "next_steps": next_steps(result),
            **with_details("evidence", evidence(result)),
        }
    return {
        "parts": traced_parts(pair, verdict),
        "kernels": step_lines.kernel_changes(pair),
        "account": step_lines.account_lines(pair, verdict),
        "next_steps": list(traced.next_steps(result, pair)),
        **with_details("evidence", traced.of_gap(result, pair)),
    }


def comparison(result: Attribution) -> Comparison:
    pair, verdict = result.pair, result.reason.verdict
    split = pair.split if pair.split and pair.split.source != NO_CLOCK else None  # traces can show it without a source
    return Comparison(
        problem=pair.baseline.group,
        baseline=pair.baseline.name,
        candidate=pair.candidate.name,
        verdict=verdict,
        reason=result.reason.code,
        time_ratio=pair.as_candidate(pair.time).ratio(),
        clock_factor=pair.as_candidate(split.clock).ratio() if split else None,
        work_factor=pair.as_candidate(split.work).ratio() if split else None,
        clock_source=split.source if split else NO_CLOCK,
        limiter=result.limiter.name if result.limiter else None,
        clock_cause=result.clock_cause,
        likely=result.likely,
        **_explained(result),
    )


def compare(pair: Pair, arms: Sequence[Arm]) -> Comparison:
    return comparison(attribute(pair, arms))


def header(meta: RunMeta) -> dict[str, Any]:
    """Return the fields of a summary that describe its run."""
    environment = {key: value for key, value in meta.to_json().items() if key in _ENVIRONMENT_KEYS}
    return {key: getattr(meta, key) for key in _RUN_KEYS} | {"schema": SCHEMA, "environment": environment}


def grouped(recording: Recording, margin: float) -> tuple[list[list[Arm]], LaunchStudy | None]:
    """Return the arms under the names that the summary gives them."""
    study = LaunchStudy.of(recording, margin) if recording.meta.kind == LAUNCHES else None
    return study.groups if study else arm_groups(recording), study


def _default_margin(groups: Sequence[Sequence[Arm]]) -> float:
    """Return the margin of separate runs if one arm ran wholly after another: the usual one would be all drift."""
    if drifts := [drift_of(arm) for group in groups for arm in group if arm.evidence.traced]:
        return MARGIN_DRIFTS * min(drifts)
    apart = any(not interleaved(group[0], arm) for group in groups for arm in group[1:])
    return MARGIN_DRIFTS * NVIDIA_DRIFT if apart else DEFAULT_MARGIN


def arm_named(given: str, names: Sequence[str]) -> str:
    """Return the name given with --baseline, or refuse it if no arm has it."""
    if given not in names:
        known = ", ".join(dict.fromkeys(names)) or "none"
        raise InputError(f"--baseline: there is no arm {given!r}; the arms are: {known}")
    return given


def summarize(recording: Recording, baseline: str | None = None, margin: float | None = None) -> Summary:
    if recording.meta.kind == SWEEP:
        if baseline is not None:
            raise InputError("--baseline: a sweep has none; each shape is compared with its neighbours")
        own = header(recording.meta) | of_sweep(recording)
        return Summary(**own, margin=margin or DEFAULT_MARGIN, arms=[], effects=None, grids=[], comparisons=[])
    (recording, shifts), meta = aligned(recording), recording.meta
    groups, study = grouped(recording, margin or meta.margin or DEFAULT_MARGIN)
    margin = margin or meta.margin or _default_margin(groups)
    arms = [arm for group in groups for arm in group]
    baseline = meta.baseline if baseline is None else arm_named(baseline, [arm.name for arm in arms])
    compared = [(pair, group) for group in groups for pair in pairs(group, baseline, margin)]
    if study and study.observed and (study.sorting.tracking or not study.observed.slow.profile):
        compared[0] = Pair(compared[0][0].baseline, compared[0][0].candidate, margin, study.identity), groups[0]
    grids = [square for pair, group in compared if (square := grid(pair, group))]
    pinned = meta.override_file or None
    comparisons = [compare(pair, group) for pair, group in compared]
    if pinned and comparisons:
        comparisons[0] = replace(comparisons[0], next_steps=[findings.USE_OVERRIDE_FILE])
    noted = [
        *map(notes.of_shift, shifts),
        *notes.of_arms(recording, arms),
        *traced.notes(recording, arms),
        *programs.notes(groups),
        *notes.left_out(recording, groups, baseline),
    ]
    return Summary(
        **header(meta),
        margin=margin,
        arms=[
            figures(arm, varied, abnormal(arm))
            for group in groups
            for varied in [varied_factors(group)]
            for arm in group
        ],
        effects=grids[0].effects if grids else None,
        grids=grids,
        comparisons=comparisons,
        **with_details("notes", noted),
        findings=[
            *programs.findings(groups),
            *traced.alone(groups),
            *alone.findings(groups, only_abnormal=bool(study or meta.tuning)),
            *tune.findings(tunings(recording), meta.margin or DEFAULT_MARGIN),
            *ranking.findings(groups, meta, margin),
            *(findings.of_launches(study, pinned) if study else ()),
            *findings.of_programs(groups, alone=not study),
        ],
        launches=study.summary(pinned) if study else None,
    )
