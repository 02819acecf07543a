"""Why a GPU of a fleet is slow, in sentences."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gemmscope.analysis.attribute.causes import GapPart, Share
from gemmscope.analysis.explain.words import first_few
from gemmscope.analysis.fleet.gap import FleetGap
from gemmscope.analysis.fleet.records import GpuResult
from gemmscope.analysis.measure.arm import ON_CHIP
from gemmscope.analysis.thresholds import CARD_HOTTER_C, NEIGHBOUR_STEP
from gemmscope.model.summary import Cause

_NAMED = 5


def _libraries(gap: FleetGap) -> str:
    return ", ".join(f"{name} {own} against {usual}" for name, own, usual in gap.other_libraries)


def _sensors(gap: FleetGap) -> str:
    clock_unit = "MHz" if gap.slow.clock_source == ON_CHIP else "MHz, by the driver,"
    readings = [
        f"{own:.0f} {unit} against {usual:.0f}"
        for name, unit in (("core_mhz", clock_unit), ("power_w", "W"), ("temp_c", "°C"))
        if (own := gap.slow.sensed(name)) is not None and (usual := gap.fast.sensed(name)) is not None
    ]
    return f"It ran at {', '.join(readings)}."


def _of_clock(gap: FleetGap, cause: Cause) -> Iterator[str]:
    gpu, signs = gap.slow, gap.signs
    if cause is Cause.POWER_CAP:
        yield f"It sat at its power limit, which is {gpu.power_limit_w:.0f} W against {gap.fast.power_limit_w:.0f}."
    elif signs.hot:
        yield f"Heat limited it {gpu.sensed('thermal'):.0%} of the time."
    elif signs.limiters:
        yield f"Only its driver reported: {', '.join(signs.limiters)}."
    elif cause is Cause.KERNEL:
        yield "All GPUs that ran its kernel clocked lower on no less power."
    yield _sensors(gap)
    if cause is not Cause.POWER_CAP and signs.near_lower_limit:
        yield f"Its power limit is lower, at {gpu.power_limit_w:.0f} W."
    if cause is Cause.CHIP:
        yield "The kernel was the same."
    elif cause is Cause.HEAT and not signs.hot:
        yield "Heat is inferred, since the node does not name its limiters."
    elif cause in (Cause.LOW_CLOCK, Cause.UNEXPLAINED) and gap.other_kernel:
        yield "It also ran another kernel, which may draw more power."
    elif cause is Cause.LOW_CLOCK and (signs.hotter_c or 0.0) >= CARD_HOTTER_C:
        yield "Heat may play a part."


def _unexplained(gap: FleetGap) -> Iterator[str]:
    yield "The clock does not account for it." if gap.split else "There is no clock to compare."
    if gap.other_kernel:
        yield "It ran another kernel."
    if gap.extra_neighbours is None:
        yield "It had other processes, which the other nodes do not count."
    elif gap.split and gap.slow.other_processes is None:
        yield "The node does not count other processes on the GPU."


def _of_work(gap: FleetGap, cause: Cause) -> Iterator[str]:
    gpu, usual = gap.slow, gap.fast
    if (gap.extra_neighbours or 0.0) >= NEIGHBOUR_STEP:
        yield f"Other processes on it: {gpu.other_processes:.1f} against {usual.other_processes:.1f}."
        if gap.other_kernel:
            yield f"It also ran {gpu.kernel_label}, and either may be the cause."
    elif cause is Cause.HOST:
        yield f"It idled {gpu.gpu_idle_share:.0%} of the time, against {usual.gpu_idle_share:.0%}."
    elif cause is Cause.KERNEL:
        yield f"It ran {gpu.kernel_label}, and the others {usual.kernel_label}."
    elif cause is Cause.MEMORY_CLOCK:
        yield f"Its memory ran at {gpu.mem_mhz:.0f} MHz against {usual.mem_mhz:.0f}."
    elif cause is Cause.UNEXPLAINED:
        yield from _unexplained(gap)
    if cause is Cause.LIBRARY:
        yield f"It has {_libraries(gap)}, and every GPU with those versions is slow."
    elif gap.other_libraries:
        yield f"It has {_libraries(gap)}."
    if gap.split and gap.split.clock.value < -gap.margin:
        yield f"A higher clock made up for {-math.expm1(gap.split.clock.value):.1%}."


def evidence(gap: FleetGap, part: GapPart) -> str:
    if part.share is Share.BEYOND_CAP:
        return "The clock fell further than that limit accounts for."
    lead = ["The clock can be neither confirmed nor ruled out as the cause."] if part.share is Share.UNSPLIT else []
    return " ".join([*lead, *(_of_work if part.share is Share.WORK else _of_clock)(gap, part.cause)])


def _differences(gap: FleetGap) -> Iterator[str]:
    own_w, usual_w = gap.slow.power_limit_w, gap.fast.power_limit_w
    if gap.other_libraries:
        yield _libraries(gap)
    if gap.other_kernel:
        yield "another kernel"
    if own_w and usual_w and round(own_w) != round(usual_w):
        yield f"a power limit of {own_w:.0f} W against {usual_w:.0f}"


def notes(healthy: Sequence[FleetGap], fast: Sequence[GpuResult], alone: Sequence[GpuResult]) -> Iterator[str]:
    def nodes(gpus: Iterable[GpuResult]) -> str:
        return first_few((gpu.node for gpu in gpus), _NAMED, "more nodes")

    if fast:
        yield f"GPUs of {nodes(fast)} are far faster than others of their model."
    differing: defaultdict[str, list[GpuResult]] = defaultdict(list)
    for gap in healthy:
        for what in _differences(gap):
            differing[what].append(gap.slow)
    for what, gpus in sorted(differing.items(), key=lambda entry: -len(entry[1]))[:_NAMED]:
        yield f"Not shown to cost time: {what}, on {nodes(gpus)}."
    if alone:
        yield f"Some arms have no comparable result from another GPU, on {nodes(alone)}."
