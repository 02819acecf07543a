"""Where the times of traced programs came from, and what their traces leave out."""

from collections.abc import Iterable, Iterator, Sequence

from gemmscope.analysis import thresholds
from gemmscope.analysis.explain.words import Detail, duration, first_few
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.interval import mean
from gemmscope.analysis.measure.programs import outside_steps

_NAMED = 10
_WORTH_SAYING = 0.01
_OTHER_COUNT = 1.1  # the last count comes up to 60 ms before the end
_FIXED_TIME = "If the programs run for a fixed time, only --pattern or a region can compare them."


def _each(entries: Iterable[tuple[Arm, str]]) -> str:
    return first_few((f"{text} in {arm.name}" for arm, text in entries), _NAMED)


def _step_counts(arms: Sequence[Arm]) -> str:
    """Return how many steps each ran, if that is known and differs."""
    counts = [x.steps_run or 0.0 for x in arms]
    differ = min(counts) and max(counts) > _OTHER_COUNT * min(counts)
    return _each((x, f"{x.steps_run:,.0f}") for x in arms) if differ else ""


def _process_time(arm: Arm) -> str:
    return duration(mean([x.end_ns - x.start_ns for x in (arm.whole or arm).trials]) or 0.0)


def outside(first: Arm, second: Arm) -> Iterator[str]:
    """Yield that the processes differ in a way that their steps do not."""
    if way := outside_steps(first, second):
        yield (
            f"As a whole process {second.name} is {'slower' if way > 0 else 'faster'} than {first.name}"
            f" ({_process_time(second)} against {_process_time(first)}), and the time of its step does not explain"
            " that. Look at the start-up, and at the number of steps."
        )


def findings(groups: Sequence[Sequence[Arm]]) -> Iterator[str]:
    return (text for first, *others in groups for arm in others for text in outside(first, arm))


def _tracer(arms: Sequence[Arm]) -> Iterator[str]:
    if moved := _each((x, f"{x.tracing_cost:+.1%}") for x in arms if x.tracing_cost is not None):
        yield Detail(f"The times are from launches without the tracer, which changed the step's time by {moved}.")
    if bounds := _each(
        (x, f"{x.profile.most_by_tracer_ns / x.time_ns:.1%}") for x in arms if x.whole and x.profile and not x.traced
    ):
        yield Detail(f"The times are from traces in which the GPU hardly waited. Tracing added at most {bounds}.")
    if unknown := first_few((x.name for x in arms if x.traced and x.profile and not x.untraced_step_ns), _NAMED):
        yield f"The time is from launches without the tracer. The tracer's overhead is unknown for: {unknown}."


def _of_group(arms: Sequence[Arm]) -> Iterator[str]:
    wholes = [x.whole for x in arms if x.whole and not x.whole.evidence.is_cut]
    if len(wholes) == len(arms):
        took = _each((x, _process_time(x)) for x in arms)
        yield Detail(f"The time is that of one step. The whole process took {took}.")
        if ran := _step_counts(arms):
            yield f"The number of steps is about {ran}. If both sides do the same job, compare it with --no-trace."
    if arms[1:] and all(x.traced and not x.profile for x in arms):
        steps = _each((x, duration(x.untraced_step_ns or x.traces.time_ns)) for x in arms)
        traced = "" if all(x.untraced_step_ns for x in arms) else " under the tracer"
        yield f"The traces are not used, since the times do not follow their steps. A step took {steps}{traced}."
        if all(x.evidence.holds_all_calls for x in arms):
            ran = _step_counts(arms)
            about = f": about {ran}" if ran else ""
            yield f"What the steps do not explain lies in the start-up, or in the number of steps{about}."
            if ran:
                yield _FIXED_TIME
    elif arms[1:] and all(x.evidence.holds_all_calls and x.allocations for x in arms):
        counts = [x.allocations or 0.0 for x in arms]
        if max(counts) > _OTHER_COUNT * min(counts):
            made = _each((x, f"{x.allocations:,.0f} allocations") for x in arms)
            yield f"These times may cover different amounts of work: PyTorch made {made}. {_FIXED_TIME}"


def _logging_share(arm: Arm) -> float:
    """Return the share of the time that the logs may have cost a program whose GPU waits for the host."""
    if not (arm.launched and arm.log and arm.on_gpu) or arm.evidence.traced:
        return 0.0
    idle = 1 - (arm.sensed("busy_share") or 1.0)
    calls_ns = sum(arm.log.calls.values()) * thresholds.NVIDIA_LOGGED_CALL_NS
    return min(idle, calls_ns / 1e9 / (arm.whole or arm).length_s) if idle > 1 - thresholds.GPU_BUSY else 0.0


def notes(groups: Sequence[Sequence[Arm]]) -> Iterator[str]:
    arms = [arm for group in groups for arm in group]
    yield from _tracer(arms)
    for group in groups:
        yield from _of_group(group)
    if cut := first_few((x.name for x in arms if x.evidence.is_cut), _NAMED):
        yield f"The time of {cut} is only how long it ran. To time its work, use --pattern, a region or a trace."
    if slowed := _each((x, f"{share:.0%}") for x in arms if (share := _logging_share(x)) > _WORTH_SAYING):
        yield f"The libraries' logs slow the host. Their share of the time may be {slowed}; --no-logs leaves them off."
