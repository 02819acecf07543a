"""The answer for an arm with nothing to compare it with: whether anything is abnormal, its speed, and what to do."""

import math
from collections.abc import Iterator, Sequence

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.alone import Health, health, most_clock_cost
from gemmscope.analysis.attribute.limiter import active
from gemmscope.analysis.cards import AMD, NVIDIA
from gemmscope.analysis.explain.card_faults import LIMITERS, default_limit, remedy
from gemmscope.analysis.explain.words import arm_on_problem, counted, duration, first_few
from gemmscope.analysis.measure.arm import ON_CHIP, Arm
from gemmscope.model.recording import CPU
from gemmscope.model.summary import Cause

_ANSWERED, _NAMED = 3, 5  # a sweep over shapes has an arm for each
_UNREAD = {"the cooling": "limited", "the power limit": "power_limit_w"}  # what a missing reading leaves open
_SHOW_PROCESSES = {AMD: "amd-smi process", NVIDIA: "nvidia-smi"}


def _limit(arm: Arm) -> str:
    limit_w = arm.sensed("power_limit_w")
    return f"its power limit of {limit_w:.0f} W" if limit_w else default_limit(arm.card)


def _clock(state: Health) -> str | None:
    if not state.clock_mhz:
        return None
    clock = f"{'' if state.arm.clock_sources[0] == ON_CHIP else 'a reported '}{state.clock_mhz:.0f} MHz"
    if state.under_top is None:
        return clock
    top = f"{state.under_top:.0%} under its top clock of {state.arm.card.max_core_mhz:.0f} MHz"
    return f"{clock}, {'its top clock' if state.at_top else top}"


def _draw(state: Health) -> str | None:
    if not (power_w := state.arm.sensed("power_w")):
        return None
    return f"{power_w:.0f} W of {_limit(state.arm)}" if state.load else f"{power_w:.0f} W"


def _faults(state: Health, causes: Sequence[Cause]) -> Iterator[str]:
    arm = state.arm
    for name, share in state.limiters.items():
        temp = f", at {temp_c:.0f} °C" if name == "thermal" and (temp_c := arm.sensed("temp_c")) else ""
        yield f"{LIMITERS[name]} held the clock down {share:.0%} of the time{temp}"
    if Cause.POWER_CAP in causes:
        limit_w = arm.sensed("power_limit_w")
        yield f"the GPU was held by a power limit of {limit_w:.0f} W, under {default_limit(arm.card)}"
    if Cause.LOW_CLOCK in causes:
        yield f"the busy GPU ran slowly although it drew only {_draw(state)}"
    if Cause.HOST in causes:
        yield f"the GPU waited for its host {state.idle_share:.0%} of the time"
    if Cause.NEIGHBOUR in causes:
        yield "another process had the GPU open, which costs time if it also ran work"


def _normal(state: Health) -> str:
    """Return what a card did on which nothing is abnormal."""
    arm, clock = state.arm, _clock(state)
    if state.at_limit and not state.at_top and arm.sensed("power_limit_w"):
        # Without the default, the limit itself cannot be called normal.
        usual = "as a busy card does" if arm.card.default_power_limit_w else "whose default was not recorded"
        return f"the GPU ran at {_limit(arm)}, {usual}" + (f", with the clock at {clock}" if clock else "")
    readings = " and ".join(filter(None, ((draw := _draw(state)) and f"drew {draw}", clock and f"ran at {clock}")))
    return f"the GPU {readings or 'reported no unusual limiter'}"


def _remarks(state: Health) -> Iterator[str]:
    """Yield what is not abnormal, but would be missed or misread."""
    arm, limiters = state.arm, active(state.arm)
    if state.lowered_limit:
        # A program's mean draw can hide phases at the limit.
        free = "power" not in limiters and arm.sensed("limited") is not None
        far = state.load is not None and state.load < thresholds.NEAR_LIMIT and arm.evidence.steady_loop
        outcome = (
            "which costs this load nothing" if far or free or state.at_limit else "which the load may have reached"
        )
        yield f"the limit is under {default_limit(arm.card)}, {outcome}"
    if state.doubtful_clock:
        yield "that clock is low for this much power, and may have been set"
    elif "current" in limiters:
        yield "it reached the board's current limit, as a heavy load can"
    elif "power" in limiters and not state.at_limit and state.load and arm.card.vendor == NVIDIA:
        yield "healthy cards also report their power limiter under such a load"
    if arm.sensed("limited") is None:
        yield "no limiter was recorded, so heat is not excluded"
    if state.may_wait:
        yield "the host was queueing work all the time, and the GPU may have waited for it"


def _took(state: Health) -> str:
    arm, problem, time = state.arm, state.arm.trials[0].problem, duration(state.arm.time_ns)
    if arm.evidence.steady_loop:
        took = f"{arm.name} took {time}"
    elif arm.evidence.of_step:
        took = f"{arm.name} took {time} a step"
    elif arm.evidence.placed:
        took = (
            f"In {arm.name}, the region {part} took {time}"
            if (part := arm.level("part"))
            else f"{arm.name} took {time} in its region"
        )
    else:
        busy = f", with the GPU busy for {arm.length_s:.1f} s" if arm.on_gpu else ""
        verb = "ran for" if arm.evidence.is_cut else "took" if arm.evidence.holds_all_calls else "reported"
        took = f"{arm.name} {verb} {time}{busy}"
    if not problem.flop:
        return took
    tflops = problem.flop / arm.time_ns / 1e3
    took += f": {tflops:{',.0f' if tflops >= 100 else '.3g'}} TFLOP/s"
    if (share := arm.card.peak_share(problem, arm.time_ns)) is None:
        return took
    took += f", {share:.{0 if share >= 0.1 else 1}%} of this card's {problem.dtype} peak"
    if state.over_peak:
        return f"{took}, so the shape, the type or the card must be misidentified"
    if share > 1:
        return f"{took}, which assumes {arm.card.peak_mhz:.0f} MHz"
    if (problem.reuse or math.inf) < thresholds.BALANCED_REUSE:
        return f"{took}, though memory bandwidth can keep such a shape far below it"
    return took


def _cost(state: Health, causes: Sequence[Cause]) -> Iterator[str]:
    if (cost := most_clock_cost(state)) is not None:
        yield f"the lower clock can have added at most {max(1, math.ceil(100 * math.expm1(cost)))}% to the time"
    if Cause.HOST in causes:
        yield f"the waiting can make up at most {state.idle_share:.0%} of the time"


def _next_step(state: Health, cause: Cause) -> str:
    arm, vendor = state.arm, state.arm.card.vendor
    if cause is Cause.HOST and arm.evidence.steady_loop:
        return "replay a graph, or batch the calls"
    if cause is Cause.HOST:
        return "profile the host: start-up, data loading, or many small launches"
    if cause is Cause.NEIGHBOUR:
        shown = f"; `{_SHOW_PROCESSES[vendor]}` lists its processes" if vendor else ""
        return f"repeat on a GPU that nothing else uses{shown}"
    unread = [part for part, name in _UNREAD.items() if arm.sensed(name) is None]
    return remedy(cause, arm.card, state.limiters, unread)


def _answer(state: Health) -> str:
    if not state.clock_contradicted:
        return _judged(state)
    read_mhz = state.arm.clock_mhz(state.arm.clock_sources[0])
    return (
        f"{_judged(state)} The clock's reading of {read_mhz:.0f} MHz does not fit that, so it is not trusted;"
        " `gemmscope doctor` checks its source."
    )


def _judged(state: Health) -> str:
    if state.causes is None:
        unjudged = state.arm.on_gpu and state.arm.level("device") != CPU
        return f"{_took(state)}." + (" There are no sensor readings to judge the card by." if unjudged else "")
    if not state.causes:
        doubts = state.doubtful_clock or state.may_wait or state.clock_contradicted
        outcome = "no clear fault" if doubts else "nothing abnormal"
        return f"The sensors show {outcome}: {'; '.join([_normal(state), *_remarks(state)])}. {_took(state)}."
    clock = [f"the clock was {text}"] if (text := _clock(state)) and state.causes[0] is not Cause.HOST else []
    return (
        f"Abnormal: {'; '.join([*_faults(state, state.causes), *clock])}."
        f" {'; '.join([_took(state), *_cost(state, state.causes)])}. Next: {_next_step(state, state.causes[0])}."
    )


def findings(groups: Sequence[Sequence[Arm]], only_abnormal: bool) -> Iterator[str]:
    """Yield an answer for the first few arms that have no partner, the abnormal ones first."""
    states = sorted(
        (health(group[0]) for group in groups if len(group) == 1), key=lambda x: not (x.causes or x.over_peak)
    )
    # A traced arm has an answer of its own, so here it gets only what the sensors add.
    states = [x for x in states if x.causes or not (only_abnormal or (x.arm.profile and x.causes is None))]
    for state in states[:_ANSWERED]:
        yield (f"For {state.arm.group}: " if groups[1:] and state.arm.group else "") + _answer(state)
    if rest := states[_ANSWERED:]:
        odd = first_few((arm_on_problem(x.arm.group, x.arm.name) for x in rest if x.causes), _NAMED, between="; ")
        outcome = f"something is abnormal in {odd}" if odd else "nothing abnormal was seen"
        yield f"Among {counted(len(rest), 'more arm')} with nothing to compare with, {outcome}."
