"""A sweep's part of the summary."""

import math
from typing import Any

import numpy as np

from gemmscope.analysis.attribute.cliffs import CliffCase, cases
from gemmscope.analysis.explain import cliffs as explain
from gemmscope.analysis.measure.figures import rounded
from gemmscope.analysis.sweep.points import SweptShape, points
from gemmscope.analysis.sweep.suspects import Survey
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import WorkerInfo
from gemmscope.model.summary import Cliff, SweepPoint


def surveyed(recording: Recording) -> tuple[Survey, list[CliffCase]]:
    survey = Survey(points(recording))
    return survey, cases(survey, next(iter(recording.meta.workers), WorkerInfo()))


def _point(point: SweptShape, counted: bool) -> SweepPoint:
    first, time_ns = point.first, point.time_ns
    return SweepPoint(
        *(*point.sizes, point.name, point.series),
        time_us=rounded(time_ns / 1e3),
        tflops=rounded(point.gemm.flop / time_ns / 1e3),
        cycles=rounded(math.exp(np.median(point.values(in_cycles=True))) if counted else None),
        kernel=first.kernel,
        solution=first.solution,
        correct=first.correct,
    )


def _cliff(case: CliffCase) -> Cliff:
    slowdown = case.time.ratio()
    return Cliff(
        *(*case.point.sizes, case.point.name, case.reference.name),
        *(slowdown.value, slowdown.low, slowdown.high, case.cause),
        kernel=case.point.first.kernel,
        evidence=list(explain.evidence(case)),
        next_steps=list(explain.next_steps(case)),
    )


def of_sweep(recording: Recording) -> dict[str, Any]:
    """Return the summary's points, cliffs, findings and notes."""
    survey, found = surveyed(recording)
    return {
        "points": [_point(point, survey.counted) for point in survey.points],
        "cliffs": [_cliff(case) for case in found],
        "findings": [explain.finding(survey, found)] if survey.points else [],
        "notes": [
            *map(str, recording.meta.notes),
            *(explain.notes(survey, recording.samples) if survey.points else ()),
        ],
    }
