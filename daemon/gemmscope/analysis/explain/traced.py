"""The evidence, the next steps and the notes for traced arms."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.causes import Attribution
from gemmscope.analysis.attribute.kernel_changes import merged_rows
from gemmscope.analysis.attribute.kernel_clock import ClockProof
from gemmscope.analysis.attribute.limiter import held_back
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.attribute.step_account import Effect
from gemmscope.analysis.attribute.traced_pair import TracedPair
from gemmscope.analysis.attribute.traced_rules import SEEN_IN_KERNELS
from gemmscope.analysis.explain import advice, evidence
from gemmscope.analysis.explain.words import counted, duration, first_few
from gemmscope.analysis.kernel_names import purpose, short_name
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.profile import Load, Profile
from gemmscope.analysis.measure.steps import FoundBy
from gemmscope.formats.shell import Shell
from gemmscope.model.recording import Problem, Recording
from gemmscope.model.summary import KernelChangeKind as Change
from gemmscope.model.summary import PartKind, Verdict

_RUNNABLE = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
_MUCH_LEFT_OUT = 0.35  # of a trace's work; the first step and a cut one are less, from six steps on
_TELEMETRY = "Log the clock while you trace, and give the log with --telemetry."
_MORE_STEPS = "Trace a second or more of steady steps, three times for each side."
_SHAPES = "Trace with record_shapes=True to get the GEMM's shape, which `gemmscope tune` can then try."
_BY_REASON = {
    Reason.ONE_STEP: _MORE_STEPS,
    Reason.ACROSS_MARGIN: _MORE_STEPS,
    Reason.OTHER_CARD: advice.ONE_KIND_OF_CARD,
    Reason.COLLECTIVES: "Put every rank's trace in the folder: a GPU that is not here, or the link, was slower.",
    Reason.HOST_UNCLEAR: "Trace both the same way, and without the CPU's activity, which delays every launch.",
    Reason.IDLE_THOUGH_QUEUED: "Look for another process on the GPU, or a stream that waits for another GPU.",
    Reason.HOST_BOUND: "Trace without the CPU's activity, or replay a graph, so that the kernels set the pace.",
    Reason.STEP_UNCLEAR: "Mark the steps, with the profiler's step() or a range named step.",
    Reason.NEIGHBOUR: "Repeat on a GPU that nothing else uses.",
    Reason.NEIGHBOUR_UNCLEAR: "Repeat on a GPU that nothing else uses.",
}
_MORE_LAUNCHES = "Launch more often with -n, or let the program run for longer."
_FOR_PROGRAMS = {
    **dict.fromkeys((Reason.ONE_STEP, Reason.ACROSS_MARGIN, Reason.HOST_UNCLEAR), _MORE_LAUNCHES),
    Reason.HOST_BOUND: "Replay a graph, or enlarge the batch, so that the kernels set the pace.",
    Reason.STEP_UNCLEAR: "Give the time of one step with --pattern, or mark it with `gemmscope.region`.",
    Reason.COLLECTIVES: "Trace every rank with torch.profiler, and give the two folders to `gemmscope diff`.",
    Reason.NOT_IN_TRACES: "Run `gemmscope launches` on each command, to see whether its launches differ.",
    **dict.fromkeys(
        (Reason.CLOCK_UNPROVEN, Reason.NO_CLOCK, Reason.CONFOUNDED),
        "Run both on the same data, or for longer, so that the clock's share can be told from the kernels'.",
    ),
}
_DOUBTS = {
    Reason.NOT_IN_TRACES: "The traced launches do not show the gap that the timed ones have.",
    Reason.IDLE_THOUGH_QUEUED: "The GPU idled although its next kernels were queued, so it did not wait for the host.",
    Reason.HOST_BOUND: "The host sets the pace for much of the step, so longer kernels may have cost nothing.",
    Reason.STEP_UNCLEAR: "Nearly all kernels run more often on one side, so its step may be several of the program's.",
}


def _command(problem: Problem) -> str | None:
    """Return the command that tries other kernels on it, if we can run it."""
    if problem.dtype not in _RUNNABLE:
        return None
    given = {name: value for name, value in problem._asdict().items() if value and (name, value) != ("batch", 1)}
    if problem.lda or problem.ldb or problem.ldc:  # which have no flags
        keys = ", ".join(f"{name}: {value}" for name, value in given.items())
        return Shell.SH.given_file(["gemmscope", "tune"], f"problem: {{{keys}}}")
    flags = {
        "shape": f"{problem.m}x{problem.n}x{problem.k}",
        "dtype": problem.dtype,
        "trans": problem.trans_a and problem.trans_b and problem.trans_a + problem.trans_b,
        "batch": given.get("batch"),
    }
    words = (str(word) for flag, value in flags.items() if value for word in (f"--{flag}", value))
    return Shell.SH.command(["gemmscope", "tune", *words])


def _experiment(load: Load, arm: Arm) -> Iterator[str]:
    if load.problem and (command := _command(load.problem)):
        yield f"To try other kernels on this GEMM: `{command}`"
    elif not (load.problem or load.launch.in_graph or load.launch.shapes or arm.launched):
        yield _SHAPES


def _unchanged(pair: TracedPair) -> Iterator[str]:
    rows = [row for row in merged_rows(pair) if row.effects[0].row.launch.kind == "kernel"]
    same = {row.candidate[0].launch.name for row in rows if row.change is Change.SAME}
    if same and pair.steps.clock.proof is not ClockProof.CONTRADICTED:
        other = "other " if any(row.change is not Change.SAME for row in rows) else ""
        at = " at equal clock" if pair.steps.clock.seen else ""
        yield f"{counted(len(same), f'{other}kernel')} {'is' if len(same) == 1 else 'are'} unchanged{at}."


def _clock(result: Attribution, pair: TracedPair) -> Iterator[str]:
    steps, clock = pair.steps, pair.steps.clock
    matters = abs(clock.stretch.value) > thresholds.NVIDIA_DRIVER_NOISE
    if clock.proof is ClockProof.CONTRADICTED:
        before, after = (arm.traces.clock_mhz(steps.gauge.source) for arm in (pair.baseline, pair.candidate))
        yield (
            f"The unchanged kernels all took about {math.expm1(clock.reach):+.0%}, but the clock read {before:.0f} and"
            f" {after:.0f} MHz. The log is stuck or out of step, or something else slowed them all."
        )
    elif clock.proof is ClockProof.NONE and result.reason not in (Reason.WITHIN_MARGIN, Reason.OTHER_CARD):
        yield "Nothing shows the clock, so its share of the gap is not separated."
    elif clock.proof is ClockProof.UNCONFIRMED and matters:
        unread = "No telemetry covers both sides" if not steps.gauge.reading else "The sensors do not confirm that"
        yield f"{unread if clock.gauges else 'No unchanged kernels confirm the reading'}, so the clock is not proven."
    if pair.split and steps.gauge.reading and matters:
        before_w, after_w = (arm.sensed("power_w") for arm in (pair.baseline, pair.candidate))
        limit_w = pair.by_clock[0].sensed("power_limit_w")
        if before_w and after_w:
            limit = f"; the limit is {limit_w:.0f} W" if limit_w else ""
            yield f"Power went from {before_w:.0f} to {after_w:.0f} W{limit}."
        yield from evidence.of_limiter(result.limiter, result.reason.verdict is not Verdict.INCONCLUSIVE)
    if steps.memory_stretch:
        before, after = (arm.traces.sensed("mem_mhz") or 0.0 for arm in (pair.baseline, pair.candidate))
        yield f"The memory clock went from {before:.0f} to {after:.0f} MHz."


def of_gap(result: Attribution, pair: TracedPair) -> Iterator[str]:
    if "device_name" in pair.differing:
        before, after = (arm.level("device_name") for arm in (pair.baseline, pair.candidate))
        yield f"{after} is another kind of card than {before}, so no kernel's change is a cause by itself."
    if (pair.extra_neighbours or 0.0) >= thresholds.NEIGHBOUR_STEP:
        yield f"{pair.slow.name} shared the GPU with another process, more than {pair.fast.name} did."
    if result.reason in _DOUBTS:
        yield _DOUBTS[result.reason]
    yield from _unchanged(pair)
    yield from _clock(result, pair)


def _faster_shape(pair: TracedPair, swap: Effect) -> str | None:
    """Return the faster side's shape, if the two sides gave the swapped GEMM different ones."""
    problems = [load.problem for load in swap.row.sides if load.problem]
    if not problems and purpose(swap.row.launch.name) == "gemm":
        # A trace without shapes still has the libraries' logs, in which some shapes may have given way to others.
        logs = [(arm.log or arm.traces.log).heaviest_first() for arm in (pair.baseline, pair.candidate)]
        old, new = ([x.problem for x in own if x not in other and x.problem.flop] for own, other in (logs, logs[::-1]))
        problems = [old[0], new[0]] if old and len(old) == len(new) else []
    shapes = ["×".join(map(str, problem[:3])) for problem in problems]
    return shapes[pair.fast is pair.candidate] if len(set(shapes)) > 1 else None


def _remedy(pair: TracedPair, part: PartKind) -> str | None:
    source, fast = pair.largest(part).source, pair.fast.name
    if part is PartKind.CLOCK:
        if pair.held_by_own_draw and not pair.clock_reasons and held_back(pair.slow, pair.fast):
            return f"Compare their data: kernels draw less power on zeros or constants, as they may in {fast}."
        return advice.clock_advice(pair, whole_gap=False)
    if part is PartKind.IDLE:
        return f"Look at what the host does meanwhile in {pair.slow.name}: a synchronisation, data loading or launches."
    if not isinstance(source, Effect):
        return f"Look for a new synchronisation between the streams of {pair.slow.name}."
    if part is PartKind.KERNEL_SELECTION:
        kind = {"gemm": "GEMM ", "attention": "attention ", "convolution": "convolution "}
        what = kind.get(purpose(source.row.launch.name), "")
        if better := _faster_shape(pair, source):
            return f"The shape of {fast}, {better}, gets the faster kernel; pad to one like it."
        return f"Use the {what}kernel of {fast}."
    operator = source.row.launch.operator
    if part is PartKind.ADDED_WORK:
        return f"Remove or fuse the work that only {pair.slow.name} does{f', first {operator}' if operator else ''}."
    if source.row.resized:
        return "The two do not run the same sizes; compare them on one workload."
    return f"Compare {short_name(source.row.launch.name)} in a kernel profiler: its data, layout or caches differ."


def next_steps(result: Attribution, pair: TracedPair) -> Iterator[str]:
    reason = result.reason
    if reason is Reason.WITHIN_MARGIN:
        return
    if pair.slow.launched and reason in _FOR_PROGRAMS:
        yield _FOR_PROGRAMS[reason]
    elif reason in _BY_REASON:
        yield _BY_REASON[reason]
    elif reason.verdict is Verdict.INCONCLUSIVE:
        checked = "Check the logger's clock and --timezone, or count cycles with `gemmscope compare`."
        yield checked if pair.steps.gauge.reading else _TELEMETRY
        # Swapped or added kernels need no proof of the clock, and can fail a check by themselves.
        sure = (x for x, ns in pair.leading if x in SEEN_IN_KERNELS and ns.low > pair.margin * pair.steps.step_ns)
        yield from filter(None, (_remedy(pair, part) for part in islice(sure, 1)))
    else:
        parts = (
            [PartKind.CLOCK, PartKind.KERNEL_SELECTION] if reason is Reason.KERNEL_AND_CLOCK else pair.leading[0][:1]
        )
        yield from filter(None, (_remedy(pair, part) for part in parts))
    side = int(pair.slow is pair.candidate)
    for effect in pair.costliest:
        load = (effect.row.baseline, effect.row.candidate)[side]
        large = abs(effect.own_ns.value) >= thresholds.NAMED_SHARE * pair.steps.step_ns
        if load and large and effect.change is not Change.SAME and purpose(load.launch.name) == "gemm":
            yield from _experiment(load, pair.slow)
            return


def _worst_gemm(arm: Arm, profile: Profile) -> Load | None:
    """Return the GEMM that loses most time against the card's peak, or without a peak the heaviest."""

    def lost_ns(load: Load) -> float:
        share = load.problem and arm.card.peak_share(load.problem, max(1.0, load.time_ns / load.calls))
        return load.time_ns * (1 - (share or 0.0))

    gemms = [load for load in profile.heaviest if purpose(load.launch.name) == "gemm"]
    return max([load for load in gemms if load.problem] or gemms, key=lost_ns, default=None)


def alone(groups: Sequence[Sequence[Arm]]) -> Iterator[str]:
    """Yield where the time went, for each traced arm that has no partner."""
    for arm, profile in ((x[0], x[0].profile) for x in groups if len(x) == 1 and x[0].profile):
        top = min(profile.heaviest, key=lambda load: load.launch.kind != "kernel")
        step_ns = arm.untraced_step_ns or profile.time_ns
        idle_ns = max(0.0, float(profile.idle_ns.mean()) + step_ns - profile.time_ns)
        traced = " under the tracer" if arm.traced and not arm.untraced_step_ns else ""
        shared = sum(x.exposed_ns for x in profile.heaviest if x.launch.kind == "collective") / profile.time_ns
        collectives = (
            f" For {shared:.1%} it runs only collectives, which include waiting for other GPUs." if shared else ""
        )
        launch, wait_ns = profile.longest_wait
        where = f", mostly before {short_name(launch.name)}" if wait_ns > idle_ns / 2 > profile.time_ns / 100 else ""
        whole = profile.traces[0].found_by is FoundBy.NOTHING
        yield (
            f"{arm.name} takes {duration(step_ns)} {'in all' if whole else 'a step'}{traced}, and the GPU idles for"
            f" {idle_ns / step_ns:.1%} of it{where}.{collectives}"
            f" The heaviest kernel is {short_name(top.launch.name)}"
            f"{f' on {top.problem.label}' if top.problem else ''}, with {top.time_ns / step_ns:.1%}."
        )
        if worst := _worst_gemm(arm, profile):
            share = worst.problem and arm.card.peak_share(worst.problem, max(1.0, worst.time_ns / worst.calls))
            peak = f", at {share:.0%} of this card's peak" if share and share <= 1 else ""
            named = [f"The GEMM with most to gain is {worst.problem.label}{peak}."] if worst.problem else []
            yield from filter(None, [" ".join([*named, *_experiment(worst, arm)])])


def _of_steps(arm: Arm, profile: Profile) -> Iterator[str]:
    if profile.traces[0].found_by is FoundBy.NOTHING:
        yield f"No step is marked or repeats throughout, so the whole trace is used for {arm.name}."
    elif (left_out := max(x.left_out_share for x in profile.traces)) > _MUCH_LEFT_OUT and len(profile) > 5:
        yield f"{left_out:.0%} of the work in a trace of {arm.name} lies before or after its steady steps."


def notes(recording: Recording, arms: Sequence[Arm]) -> Iterator[str]:
    for arm in arms:
        if not arm.profile:
            continue
        yield from _of_steps(arm, arm.profile)
        if arm.launched:
            continue
        own = [x for x in recording.trials if (x.arm, x.part) == (arm.trials[0].arm, arm.trials[0].part)]
        if others := [str(x.device) for x in own if x.device != arm.trials[0].device]:
            shown = f"{arm.name} is shown for {arm.trials[0].device}, and not for {first_few(others, 3)}"
            yield f"{shown}: of several GPUs, the one that sets the slowest pace is taken."
        if unused := sum(x.device == arm.trials[0].device for x in own) - len(arm.trials):
            yield f"Left out of {arm.name}, since no step was found in it: {counted(unused, 'trace')}."
        if recording.samples and not arm.clock_sources and arm.length_s < thresholds.NVIDIA_RESOLVES_S:
            yield f"The steps of {arm.name} last under {thresholds.NVIDIA_RESOLVES_S} s, too short for the sensors."
