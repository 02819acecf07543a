"""How long each trial runs, and when an experiment has run enough."""

from collections.abc import Sequence

from gemmscope.analysis.arm import Arm
from gemmscope.analysis.interval import contrast
from gemmscope.analysis.pair import Pair
from gemmscope.analysis.window import CONTROLLER_S, STEADY_WITHIN
from gemmscope.experiment.plan import MIN_ROUNDS, ArmPlan
from gemmscope.experiment.spec import Experiment

BURST_S = 0.015
BURST_PAUSE_S = 1.0  # the controller forgets the previous load in about this time
_FIRST_TRIAL_S = 2 * CONTROLLER_S
_QUIET_TRIAL_S = CONTROLLER_S + 0.2
_LONGEST_TRIAL_S = 30.0
_SHORTEST_TRIAL_S = 0.02
_CPU_TRIAL_S = 0.25


def _wanted_s(seen: Arm | None) -> float:
    """Long enough for the lead-in and one whole period after it."""
    if seen is None:
        return _FIRST_TRIAL_S
    if seen.period_s:
        return max(CONTROLLER_S, seen.lead_in_s) + max(CONTROLLER_S, 1.1 * seen.period_s)
    if seen.unsettled:
        return 2 * seen.length_s
    return _QUIET_TRIAL_S if seen.swing < STEADY_WITHIN / 2 else max(seen.length_s, _FIRST_TRIAL_S)


def trial_times_s(
    experiment: Experiment, plans: Sequence[ArmPlan], seen: Sequence[Arm], on_cpu: bool, round_budget_s: float
) -> dict[str, float]:
    """For the next round, by arm. The longest trials shrink so that the round keeps to its budget."""
    by_name = {arm.name: arm for arm in seen}
    sustained = {
        plan.name: _CPU_TRIAL_S if on_cpu else min(_wanted_s(by_name.get(plan.name)), _LONGEST_TRIAL_S)
        for plan in plans
        if plan.regime != "burst"
    }
    room_s = 0.95 * (round_budget_s - BURST_PAUSE_S * (len(plans) - len(sustained)))
    times_s: dict[str, float] = {}
    for name in sorted(sustained, key=sustained.__getitem__):
        fair_s = max(_SHORTEST_TRIAL_S, room_s / (len(sustained) - len(times_s)))
        times_s[name] = experiment.trial_time or min(sustained[name], fair_s)
        room_s -= times_s[name]
    return {plan.name: times_s.get(plan.name, BURST_S) for plan in plans}


def precise_enough(arms: Sequence[Arm], pairs: Sequence[Pair], precision: float) -> bool:
    """Every interval is tight, and clear of the margin's edge."""
    if min(len(arm.trials) for arm in arms) < MIN_ROUNDS:
        return False
    alone = contrast([(1, arms[0].log_time - arms[0].log_time.mean())], arms[0].bias)
    intervals = [pair.as_candidate(pair.time) for pair in pairs] or [alone]
    # In the percentage points that a summary prints; for a gap of over half, in proportion to it.
    ratios = [interval.ratio() for interval in intervals]
    tight = all(x.half_width is not None and x.half_width <= precision * max(1, x.value / 1.5) for x in ratios)
    return tight and all(pair.time.beyond(pair.margin) or pair.time.reach <= pair.margin for pair in pairs)
