"""How long each trial of a steady loop runs."""

from collections.abc import Sequence
from typing import Protocol

from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.window import SLOWEST_CONTROLLER_S, STEADY_WITHIN
from gemmscope.analysis.thresholds import NEAR_LIMIT, NVIDIA_CONTROLLER_S
from gemmscope.experiment.spec.plan import MOST_STRETCH

BURST_S = 0.015
BURST_PAUSE_S = 1.0  # the controller forgets the previous load in about this time
_FIRST_TRIAL_S = 1.5  # a lead-in of a third, and the usual period
# In periods of a controller that is known. Trials of 1.3 to 1.9 read highest, since they hold most of its first dip.
_QUICK_PERIODS, _QUICK_TRIALS = 1.17, 2
_SEARCH_S = 2 * NVIDIA_CONTROLLER_S  # shows that period twice
_QUIET_TRIAL_S = NVIDIA_CONTROLLER_S + 0.2
LIGHT_TRIAL_S = 0.75  # after a heavier load, the clock takes a third of this to recover
_SLOW_SCATTER = 0.015  # three times that of real trials over whole periods
_LONGEST_TRIAL_S = 30.0
_SHORTEST_TRIAL_S = 0.02
_CPU_TRIAL_S = 0.25
_ROOMY = 0.75  # of a round's budget; the rest is kept for further rounds


class Goal(Protocol):
    """The settings by which trials are paced and stopped."""

    precision: float
    margin: float
    trial_time: float | None
    seed: int


class Paced(Protocol):
    name: str
    burst: bool


def _light(arm: Arm) -> bool:
    return arm.load is not None and arm.load < NEAR_LIMIT


def _swings_slowly(arm: Arm) -> bool:
    """Return whether a swing near the power limit shows no period, or trials differ as if each caught a part."""
    if _light(arm) or arm.longest_s > SLOWEST_CONTROLLER_S:
        return False
    scattered = len(arm.trials) > 1 and arm.log_time.std(ddof=1) > _SLOW_SCATTER
    return bool(scattered or (not arm.period_s and arm.swing > 2 * STEADY_WITHIN))


def _wanted_s(seen: Arm | None, brief: bool = False, controller_s: float | None = None) -> float:
    """Return the time for the lead-in and one whole period after it; or more each time, until that period shows."""
    quick_s = controller_s and _QUICK_PERIODS * controller_s
    if seen is None:
        return quick_s or _FIRST_TRIAL_S
    too_short = seen.overdrawn or _swings_slowly(seen) or (seen.unsettled and not seen.period_s)
    # Even far under the limit, an H200 can take a second to regain the last step of its clock.
    creeps = bool(quick_s) and seen.unseen_step * (len(seen.trials) + 1) > STEADY_WITHIN
    if not (too_short or seen.unsettled or creeps) and seen.swing < STEADY_WITHIN / (1 if _light(seen) else 2):
        usual_s = LIGHT_TRIAL_S if _light(seen) else _QUIET_TRIAL_S
        return usual_s if seen.longest_s < 1.5 * _SEARCH_S else seen.longest_s
    if quick_s and (len(seen.trials) < _QUICK_TRIALS or (brief and not too_short)):
        return quick_s  # two of each arm are enough to name the cause
    if seen.longest_s < 0.9 * _SEARCH_S:
        return _SEARCH_S
    if too_short or not seen.period_s:
        return seen.longest_s * (2 if too_short else 1)
    # A brief trial's period holds the controller's first and deepest dip, so its allowance is larger.
    lead_in_s = 0.0 if brief and seen.lead_in_s <= NVIDIA_CONTROLLER_S else max(NVIDIA_CONTROLLER_S, seen.lead_in_s)
    return max(_FIRST_TRIAL_S, max(lead_in_s, seen.period_s / 2) + seen.period_s)


def stretch(seen: Sequence[Arm]) -> float:
    """Return how many times longer than under the usual controller the trials near the power limit must be."""
    return min(MOST_STRETCH, max((_wanted_s(arm) for arm in seen if not _light(arm)), default=0.0) / _SEARCH_S)


def pauses_s(arms: Sequence[Paced]) -> float:
    return BURST_PAUSE_S * sum(arm.burst for arm in arms)


def trial_times_s(
    goal: Goal,
    due: Sequence[Paced],
    seen: Sequence[Arm],
    on_cpu: bool,
    round_budget_s: float,
    controller_s: float | None = None,
) -> dict[str, float]:
    """Return the next round's lengths by arm. The longest shrink so that the round keeps to its budget."""
    by_name = {arm.name: arm for arm in seen}
    names = [arm.name for arm in due if not arm.burst]
    room_s = 0.95 * (round_budget_s - pauses_s(due))
    brief = sum(_wanted_s(by_name.get(name), False, controller_s) for name in names) > _ROOMY * room_s
    sustained = {
        name: _CPU_TRIAL_S if on_cpu else min(_wanted_s(by_name.get(name), brief, controller_s), _LONGEST_TRIAL_S)
        for name in names
    }
    times_s: dict[str, float] = {}
    for name in sorted(sustained, key=sustained.__getitem__):
        fair_s = max(_SHORTEST_TRIAL_S, room_s / (len(sustained) - len(times_s)))
        times_s[name] = goal.trial_time or min(sustained[name], fair_s)
        room_s -= times_s[name]
    return {arm.name: times_s.get(arm.name, BURST_S) for arm in due}
