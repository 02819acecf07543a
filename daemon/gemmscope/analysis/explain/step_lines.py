"""The account of two traced arms, line by line."""

import math
from collections.abc import Iterator, Sequence

from gemmscope.analysis import kernel_names
from gemmscope.analysis.attribute.kernel_changes import MergedRow, merged_rows, part_names
from gemmscope.analysis.attribute.kernel_clock import ClockProof
from gemmscope.analysis.attribute.step_account import Beside, Effect, Term
from gemmscope.analysis.attribute.traced_pair import TracedPair
from gemmscope.analysis.explain.words import counted, own_parts
from gemmscope.analysis.kernel_names import short_name
from gemmscope.analysis.measure.arm import DRIVER
from gemmscope.analysis.measure.profile import Load
from gemmscope.model.recording import group_by
from gemmscope.model.summary import AccountLine, KernelChange, PartKind, Verdict
from gemmscope.model.summary import KernelChangeKind as Change
from gemmscope.model.trace import Launch

_MOST_NAMED, _MOST_TRAITS = 4, 2
_WORTH_A_LINE, _WORTH_A_LINE_OF_GAP = 0.003, 0.01  # of a step, and of the gap
_OTHERS = {
    PartKind.KERNEL_SELECTION: "swapped",
    PartKind.ADDED_WORK: "added or removed",
    PartKind.OTHER_WORK: "slower or faster",
    PartKind.UNEXPLAINED: "changed",
}


def _sizes(launch: Launch) -> dict[str, str | None]:
    grid, block = ("×".join(map(str, size)) if size else None for size in (launch.grid, launch.block))
    shape = "×".join(map(str, launch.problem[:3])) if launch.problem else launch.shapes
    sizes = {"shape": shape, "types": launch.types, "grid": grid, "block": block}
    used = {"registers": launch.registers, "shared bytes": launch.shared_bytes}
    return sizes | {name: str(value) if value else None for name, value in used.items()}


def _differences(row: MergedRow) -> list[str]:
    if not (row.baseline and row.candidate):
        return []
    old, new = row.baseline[0].launch, row.candidate[0].launch
    traits = (kernel_names.decode_launch(x.name, x.grid, x.problem) for x in (old, new))
    before, after = _sizes(old), _sizes(new)
    # Another kernel has another grid as a matter of course, and another operator other inputs.
    like = old.operator == new.operator or (old.problem and new.problem)
    launched = ("grid", "block", "registers", "shared bytes") if old.name == new.name else ()
    told = [*(("shape", "types") if like else ()), *launched]
    sizes = [f"{x} {before[x]} -> {after[x]}" for x in told if before[x] and after[x] and before[x] != after[x]]
    return [*sizes, *(change.label for change in kernel_names.differences(*traits))]


def _calls(loads: Sequence[Load]) -> float:
    return round(sum(load.calls for load in loads), 3)


def _us(loads: Sequence[Load]) -> float:
    return round(sum(load.time_ns for load in loads) / 1e3, 3)


def kernel_changes(pair: TracedPair) -> list[KernelChange]:
    def change(row: MergedRow) -> KernelChange:
        loads = [*row.candidate, *row.baseline]
        return KernelChange(
            row.change,
            baseline=row.baseline[0].launch.name if row.baseline else None,
            candidate=row.candidate[0].launch.name if row.candidate else None,
            problem=next((load.problem.label for load in loads if load.problem), None),
            us=round(row.own_ns / 1e3, 3) + 0.0,
            kind=row.load.launch.kind,
            operator=next((load.launch.operator for load in loads if load.launch.operator), None),
            baseline_calls=_calls(row.baseline),
            candidate_calls=_calls(row.candidate),
            baseline_us=_us(row.baseline),
            candidate_us=_us(row.candidate),
            clock_us=round(sum(x.clock_ns for x in row.effects) / 1e3, 3) + 0.0 if pair.steps.clock.seen else None,
            differences=_differences(row),
        )

    return [*map(change, merged_rows(pair))]


def _of_kernel(row: MergedRow, rows: Sequence[MergedRow]) -> str:
    load, before, after = row.load, _calls(row.baseline), _calls(row.candidate)
    name, calls = short_name(load.launch.name), after or before
    own = own_parts(load.launch.name, [x.load.launch.name for x in rows if short_name(x.load.launch.name) == name])
    if own.isalpha():  # a template's numbers would say nothing
        name += f" with {own}"
    tail = f"{calls:.3g} calls" if calls != 1 and calls < 1000 else counted(calls, "call")
    tail += f", {load.problem.label}" if load.problem else ""
    if row.change is Change.SWAPPED:
        old, differences = short_name(row.baseline[0].launch.name), _differences(row)
        if old != short_name(load.launch.name):  # short names show the tile, the split and the alignment
            return f"{name} ran in place of {old}, {tail}"
        return f"another variant of {name} ran ({', '.join(differences[:_MOST_TRAITS]) or 'see --json'}), {tail}"
    if row.change is Change.CALLS:
        return f"{name} ran {after:.4g} times in place of {before:.4g}"
    if row.change in (Change.ADDED, Change.REMOVED):
        return f"{row.change}: {name}, {tail}"
    share = abs(row.own_ns) / max(1.0, sum(x.exposed_ns for x in row.baseline) or _us(row.baseline) * 1e3)
    sizes = f" ({_differences(row)[0]})" if _differences(row) else ""
    return f"{name} took {share:.0%} {'longer' if row.own_ns > 0 else 'less'}{sizes}, {tail}"


def _of_clock(pair: TracedPair) -> str:
    clock, gauge = pair.steps.clock, pair.steps.gauge
    change = math.expm1(-clock.stretch.value)
    moved = f"{abs(change):.1%} {'higher' if change > 0 else 'lower'}"
    readings = ""
    if gauge.reading:
        before, after = (arm.traces.clock_mhz(gauge.source) for arm in (pair.baseline, pair.candidate))
        readings = f"{before:.0f} -> {after:.0f} MHz {'by the driver' if gauge.source == DRIVER else 'on the chip'}"
    doubt = "" if clock.proof is ClockProof.CONFIRMED else ", probably"
    if not clock.gauges or (readings and gauge.source != DRIVER):
        return f"clock{doubt}: {readings}"
    return f"clock{doubt}: {moved}, going by the unchanged kernels" + (f"; {readings}" if readings else "")


def _of_idle(pair: TracedPair, grew: bool) -> str:
    steps = pair.steps
    before, after = map(steps.idle_ns, range(2))
    launch, wait_ns = steps.profiles[grew].longest_wait
    where = f", mostly before {short_name(launch.name)}" if wait_ns > max(before, after) / 2 else ", in many short gaps"
    shares = f"{max(0.0, before) / steps.step_ns:.1%} -> {max(0.0, after) / (steps.step_ns + steps.gap_ns):.1%}"
    return f"GPU idle: {shares} of the step{where}"


def _of_beside(pair: TracedPair, source: Beside, grew: bool) -> str:
    if source is Beside.CLOCK:
        return _of_clock(pair)
    if source is Beside.IDLE:
        return _of_idle(pair, grew)
    if source is Beside.COLLECTIVES:
        return "in collectives, waiting for other GPUs or for the link"
    if source is Beside.UNTRACED:
        return "in the timed launches, but not in the traced ones"
    return f"the streams overlapped {'less' if grew else 'more'}"


def _of_rest(part: PartKind, terms: Sequence[Term], named: bool) -> str:
    effects = [term.source for term in terms if isinstance(term.source, Effect)]
    count = len({tuple(load.work for load in x.row.sides) for x in effects})
    if part is PartKind.UNEXPLAINED and all(x.change is Change.SAME for x in effects):
        return "unexplained, spread over the unchanged kernels"
    return f"{counted(count, 'more kernel' if named else 'kernel')}, {_OTHERS[part]}"


def _of_part(
    pair: TracedPair, part: PartKind, rows: Sequence[MergedRow], named: set[Effect | Beside]
) -> Iterator[tuple[float, str]]:
    terms = [term for term in pair.steps.terms if term.part is part]
    sizes = ((sum(x.own_ns.value for x in row.effects if x in named and x.part is part), row) for row in rows)
    lines = [(ns, _of_kernel(row, rows)) for ns, row in sizes if ns]
    any_named = bool(lines)
    rest = [term for term in terms if term.source not in named]
    has_kernels = any(isinstance(term.source, Effect) for term in rest)
    for term in terms:
        if isinstance(term.source, Beside) and (term.source in named or not has_kernels):
            lines.append((term.ns.value, _of_beside(pair, term.source, term.ns.value > 0)))
    yield from sorted(lines, key=lambda line: -abs(line[0]))
    if has_kernels:
        yield sum(term.ns.value for term in rest), _of_rest(part, rest, any_named)


def account_lines(pair: TracedPair, verdict: Verdict) -> list[AccountLine]:
    """Return lines that add up to the gap, the largest part first. What is too small to name comes last."""
    least_ns = max(_WORTH_A_LINE * pair.steps.step_ns, _WORTH_A_LINE_OF_GAP * abs(pair.steps.gap_ns))
    in_time = pair.steps.in_time
    rows = [x for x in merged_rows(pair) if x.change is not Change.SAME and abs(x.own_ns) >= least_ns][:_MOST_NAMED]
    named: set[Effect | Beside] = {x for row in rows for x in row.effects if x.change is not Change.SAME}
    named |= {x.source for x in pair.steps.terms if isinstance(x.source, Beside) and abs(x.ns.value) >= least_ns}
    lines = [
        AccountLine(name, round(ns * in_time / 1e3, 3), text)
        for part, name in part_names(pair, verdict).items()
        for ns, text in _of_part(pair, part, rows, named)
    ]
    by_size = group_by(lambda line: abs(line.us) * 1e3 >= least_ns * in_time, lines)
    small_us = round(sum(line.us for line in by_size.get(False, [])), 3)
    return by_size.get(True, []) + ([AccountLine(PartKind.UNEXPLAINED, small_us, "small changes")] if small_us else [])
