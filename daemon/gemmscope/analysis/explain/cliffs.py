"""The sentences on a sweep."""

import math
from collections.abc import Iterator, Sequence

from gemmscope.analysis.attribute.cliffs import CliffCase
from gemmscope.analysis.explain.words import counted, first_few
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.kernel_names import short_name
from gemmscope.analysis.sweep.points import Stage, SweptShape
from gemmscope.analysis.sweep.suspects import Survey
from gemmscope.analysis.thresholds import LEAST_CLIFF, SWEEP_NEIGHBOURS
from gemmscope.model.recording import CPU, Sample
from gemmscope.model.summary import CliffCause

_WORTH_IT = 0.03
_NAMED = 4
_LEAST_CLIFF = f"{math.expm1(LEAST_CLIFF):.0%}"
_OTHERWISE = {
    CliffCause.CLOCK: "Compare the two in sustained use, with `gemmscope run`: a burst's clock does not last.",
    CliffCause.CACHE: "Split the work into pieces that fit the cache, if your operands are in it at all.",
}


def _shape(point: SweptShape) -> str:
    return "×".join(map(str, point.sizes))


def _tflops(point: SweptShape) -> str:
    return f"{point.gemm.flop / point.time_ns / 1e3:.3g} TFLOP/s"


def _saving(log_factor: float) -> str:
    return f"{-math.expm1(-log_factor):.0%} less time"


def _kernels(case: CliffCase) -> Iterator[str]:
    own, other = (short_name(x.first.kernel or "", x.first.split_k) for x in (case.point, case.reference))
    if case.kernels is Identity.CHANGED:
        yield f"It runs {own} in place of {other}." if own != other else f"It runs another variant of {own}."
    elif case.kernels is Identity.SAME:
        yield f"Both run {own}."


def evidence(case: CliffCase) -> Iterator[str]:
    point, reference = case.point, case.reference
    yield f"It reaches {_tflops(point)}, against {_tflops(reference)}."
    yield from _kernels(case)
    if case.cause is CliffCause.CLOCK:
        yield f"In cycles, the gap is {math.expm1(case.work.value):+.0%}."
    elif case.cause is CliffCause.ALIGNMENT:
        own, other = point.alignment_bytes, reference.alignment_bytes
        yield f"Its leading dimensions are multiples of {own} bytes, and the other's of {other}."
        if case.gain(Stage.PADDED) and not case.removes_half(Stage.PADDED):
            yield "Padding those alone does not close the gap; the sizes count too."
    elif case.cause is CliffCause.CACHE and case.cold_slowdown:
        sizes = " and ".join(f"{x.gemm.size_bytes / 2**20:.0f}" for x in (point, reference))
        yield f"Their data take {sizes} MiB. With cold caches, the gap is {math.expm1(case.cold_slowdown.value):+.0%}."
    elif case.cause is CliffCause.LAST_WAVE and (waves := case.waves(point)) and (others := case.waves(reference)):
        yield (
            f"Its {waves.tiles} tiles take {counted(waves.count, 'wave')} on {waves.multiprocessors} multiprocessors,"
            f" and the last is {waves.last_fill:.0%} full, against {others.last_fill:.0%}."
        )
    elif case.untried:
        yield f"It was not tried with {' or '.join(case.untried)} operands."


def _larger_and_faster(case: CliffCase) -> SweptShape | None:
    """Return the nearest size that it can be padded to, of those that gain about as much as any."""
    point = case.point
    reach = max(SWEEP_NEIGHBOURS, *(math.log(a / b) for a, b in zip(case.reference.sizes, point.sizes, strict=True)))
    larger = [
        other
        for other in case.survey.points
        if other.series == point.series
        and all(0 <= math.log(a / b) <= reach for a, b in zip(other.sizes, point.sizes, strict=True))
        and other.first.correct is not False
        and math.log(point.time_ns / other.time_ns) > LEAST_CLIFF
    ]
    least_ns = min((other.time_ns for other in larger), default=0.0)
    return next((other for other in larger if math.log(other.time_ns / least_ns) <= _WORTH_IT), None)


def next_steps(case: CliffCase) -> Iterator[str]:
    point = case.point
    if larger := _larger_and_faster(case):
        yield f"Pad it to {_shape(larger)}, which takes {_saving(math.log(point.time_ns / larger.time_ns))}."
    if case.reference is not larger and (case.suspect.more_work or not larger):
        yield f"Use {_shape(case.reference)} if you can, which takes {_saving(case.time.value)} for each FLOP."
    for stage in (Stage.PADDED, Stage.CANDIDATE):
        if (gain := case.gain(stage)) and gain.low > _WORTH_IT:
            tried = point.bursts[stage][0].trial
            if stage is Stage.PADDED:
                yield f"With lda {tried.lda}, ldb {tried.ldb} and ldc {tried.ldc}, it takes {_saving(gain.value)}."
            else:
                flags = f"--shape {_shape(point).replace('×', 'x')} --dtype {tried.dtype}"
                flags += f" --trans {tried.trans_a}{tried.trans_b}" + f" --batch {tried.batch}" * (point.gemm.batch > 1)
                name = short_name(tried.kernel or "other kernel", tried.split_k)
                yield (
                    f"The library's {name} takes {_saving(gain.value)};"
                    f" `gemmscope tune {flags}` tries them all in sustained use."
                )
    if case.cause in _OTHERWISE:
        yield _OTHERWISE[case.cause]


def finding(survey: Survey, cliffs: Sequence[CliffCase]) -> str:
    shapes = counted(len(survey.points), "shape")
    if not cliffs and (unsure := [x for x in survey.suspects if survey.is_cliff(x) is None]):
        return f"No cliff was confirmed among {shapes}, and {counted(len(unsure), 'suspect')} stayed undecided."
    if not cliffs:
        return f"No cliff among {shapes}: none was shown to be over {_LEAST_CLIFF} slower than a neighbour."
    return f"{counted(len(cliffs), 'cliff')} among {shapes}."


def notes(survey: Survey, samples: Sequence[Sample]) -> Iterator[str]:
    device = survey.points[0].first.device
    if any(sample.other_processes for sample in samples if sample.device == device):
        yield "Another process had the GPU open. Its load is unknown, and could look like a cliff."
    if device != CPU:
        yield "These times are from short bursts. Sustained load may lower the clock; `gemmscope run` measures that."
        if not survey.counted:
            yield "No cycles were counted, so a lower clock cannot be told from more work."
    if wrong := [x.name for x in survey.points if x.first.correct is False]:
        yield f"These failed their result check: {first_few(wrong, _NAMED, between='; ')}."
    if unsure := [x.point.name for x in survey.suspects if survey.is_cliff(x) is None]:
        yield (
            f"These seemed slow, but were not shown to be over {_LEAST_CLIFF} slower than a"
            f" neighbour: {first_few(unsure, _NAMED, between='; ')}."
        )
