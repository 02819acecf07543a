"""The stopping rules: which arms run in each round, and when there have been enough rounds."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.kernels import race
from gemmscope.analysis.kernels.tune import stage
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.measure.interval import Interval, contrast
from gemmscope.analysis.summarize import compare, pairs, summarize
from gemmscope.experiment import pacing
from gemmscope.experiment.loop import StoppingRule
from gemmscope.experiment.session import Budget
from gemmscope.experiment.spec.plan import MIN_ROUNDS
from gemmscope.model.errors import Warn
from gemmscope.model.recording import Recording
from gemmscope.model.summary import Verdict
from gemmscope.report import wording

T = TypeVar("T")
P = TypeVar("P", bound=pacing.Paced)
_MOST_VERDICT_ROUNDS, _MOST_RACE_ROUNDS = 10, 4
_TRACED_ROUNDS = 3
_MORE_MAY_HELP = (Reason.ACROSS_MARGIN.code, Reason.MIXED_KERNELS.code)
_LEAST_ATTENDANCE = 2 / 3  # of the rounds
_LEAST_GAIN = 1 / 3  # of the other arm's


class Study(NamedTuple):
    """One problem's part of a run, as a rule needs it."""

    goal: pacing.Goal
    recording: Recording  # it grows between the rounds
    budget: Budget
    warn: Warn


def orders(targets: Sequence[T], seed: int) -> Iterator[list[T]]:
    """Yield a random order and then its reverse, so that steady drift cancels, without end."""
    chance = random.Random(seed)
    while True:
        order = chance.sample(targets, len(targets))
        yield order
        yield order[::-1]


def by_count(targets: Sequence[T], count: int | None, seconds: float = 0.0, seed: int = 0) -> StoppingRule[T]:
    """Run each target once a round, for `count` rounds or without end."""
    for order in itertools.islice(orders(targets, seed), count):
        yield [(target, seconds) for target in order]


def by_verdict(targets: Sequence[T], recording: Recording, budget: Budget) -> StoppingRule[T]:
    """Run until more rounds would not change a verdict. The budget ends only the further rounds of traced programs."""
    for done, trials in enumerate(by_count(targets, _MOST_VERDICT_ROUNDS), 1):
        began_s = budget.spent_s
        yield trials
        # After every second round, when the order is balanced; fewer looks also leave less to chance.
        due = done >= MIN_ROUNDS and done % 2 == 0
        if done >= _TRACED_ROUNDS and recording.kernel_times:
            summary = summarize(recording)
            # A trace is further evidence, and the time of a step is far steadier than that of a process.
            if all(x.kernels is not None for x in summary.comparisons):
                due = True
                if budget.left_s < budget.spent_s - began_s:
                    return
        if due and all(comparison.reason not in _MORE_MAY_HELP for comparison in summarize(recording).comparisons):
            return


def _tight(interval: Interval, precision: float) -> bool:
    # In the percentage points that a summary prints; for a gap of over half, in proportion to it.
    ratio = interval.ratio()
    return ratio.half_width is not None and ratio.half_width <= precision * max(1, ratio.value / 1.5)


def _settled(pair: Pair, precision: float) -> bool:
    enough = min(len(pair.slow.trials), len(pair.fast.trials)) >= MIN_ROUNDS
    clear = pair.time.beyond(pair.margin) or pair.time.reach <= pair.margin
    return enough and clear and _tight(pair.as_candidate(pair.time), precision)


def precise_enough(arms: Sequence[Arm], compared: Sequence[Pair], precision: float) -> bool:
    """Return whether every interval is tight, and clear of the margin's edge."""
    if compared:
        return all(_settled(pair, precision) for pair in compared)
    alone = contrast([(1, arms[0].log_time - arms[0].log_time.mean())], arms[0].bias)
    return len(arms[0].trials) >= MIN_ROUNDS and _tight(alone, precision)


def _shortfall(budget: Budget, rounds: int, precision: float) -> str:
    return (
        f"the budget of {budget.total_s:.3g} s ended after round {rounds}, before every interval was within"
        f" ±{100 * precision:g}% and clear of the margin"
    )


def by_precision(targets: Sequence[T], study: Study, baseline: str, seconds: float) -> StoppingRule[T]:
    """Run whole rounds of trials of one length, until they are precise enough or another would pass the budget."""
    goal, recording, budget, warn = study
    first_trial = len(recording.trials)
    for done, trials in enumerate(by_count(targets, None, seconds, goal.seed), 1):
        yield trials
        groups = arm_groups(Recording(recording.trials[first_trial:], recording.batches))
        if all(precise_enough(arms, pairs(arms, baseline, goal.margin), goal.precision) for arms in groups):
            return
        if budget.spent_s * (done + 1) / done > budget.total_s:
            warn(_shortfall(budget, done, goal.precision))
            return


def _worth_a_trial(pair: Pair) -> list[Arm]:
    """Return those of the two in which a second of GPU time narrows the interval most."""
    arms = [pair.baseline, pair.candidate]
    if min(len(arm.trials) for arm in arms) < MIN_ROUNDS:
        return arms
    gains = [x.log_time.var(ddof=1) / len(x.trials) ** 2 / max(x.length_s, pacing.LIGHT_TRIAL_S) for x in arms]
    return [arm for arm, gain in zip(arms, gains, strict=True) if gain >= _LEAST_GAIN * max(gains)]


def _decided(compared: Sequence[Pair], arms: Sequence[Arm], told: set[str], margin: float) -> Iterator[str]:
    """Yield a line for each comparison that has a cause for the first time."""
    for pair in compared:
        if pair.candidate.name not in told and pair.time.beyond(pair.margin):
            found = compare(pair, arms)
            if found.verdict is not Verdict.INCONCLUSIVE:
                told.add(pair.candidate.name)
                wrong = "".join(f" {x.name} gave a wrong result." for x in (pair.baseline, pair.candidate) if x.failed)
                yield f"So far: {wording.headline(found, margin)}{wrong}"


def by_paced_precision(
    targets: Sequence[P],
    study: Study,
    on_cpu: bool,
    elastic: bool,
    controller_s: float | None = None,
    show_cause: Callable[[str], None] | None = None,
) -> StoppingRule[P]:
    """Run to precision as `by_precision` does, with trial lengths that follow the GPU's power controller.

    The first target is the baseline. An `elastic` budget grows where trials must be longer than usual.
    """
    goal, recording, budget, warn = study
    first_trial, first_sample, precision = len(recording.trials), len(recording.samples), goal.precision
    usual_s, elastic = budget.total_s, elastic and not on_cpu and not goal.trial_time
    attended: Counter[str] = Counter()
    seen: list[Arm] = []
    told: set[str] = set()
    due, spent_s, overhead_s = targets, budget.spent_s, 0.0
    for done, order in enumerate(orders(targets, goal.seed)):
        needed = MIN_ROUNDS - done
        room_s = (budget.total_s - spent_s) / needed - overhead_s if needed > 0 else budget.total_s / MIN_ROUNDS
        times_s = pacing.trial_times_s(goal, due, seen, on_cpu, room_s, controller_s)
        planned_end_s = spent_s + sum(times_s.values()) + pacing.pauses_s(due)
        if done and planned_end_s + overhead_s > budget.total_s:
            warn(_shortfall(budget, done, precision))
            return
        attended.update(list(times_s))
        yield [(target, times_s[target.name]) for target in order if target.name in times_s]

        spent_s = budget.spent_s
        overhead_s = max(0.0, spent_s - planned_end_s)
        own = Recording(recording.trials[first_trial:], recording.batches, recording.samples[first_sample:])
        seen = arm_groups(own)[0]
        compared = pairs(seen, targets[0].name, goal.margin)
        if precise_enough(seen, compared, precision):
            return
        if show_cause:
            for line in _decided(compared, seen, told, goal.margin):
                show_cause(line)
        # An arm that another trial would add little to may sit out, but not so long that drift could set it apart.
        wanted = {arm.name for pair in compared if not _settled(pair, precision) for arm in _worth_a_trial(pair)}
        least = _LEAST_ATTENDANCE * (done + 2)
        due = [x for x in targets if not compared or x.name in wanted or attended[x.name] < least]
        if elastic:
            budget.grow_to(max(budget.total_s, pacing.stretch(seen) * usual_s))


def by_race(
    targets: Mapping[str, T], study: Study, leaders: list[str], burst_pick: str | None, seconds: float
) -> StoppingRule[T]:
    """Race the kernels in `leaders`, and narrow that list after each round to those that may win, the fastest first.

    `targets` holds one for each of these kernels, and one for the default.
    """
    goal, recording, budget, _ = study
    running = list(leaders)
    for done, order in enumerate(itertools.islice(orders(running, goal.seed), _MOST_RACE_ROUNDS)):
        kernels = [kernel for kernel in order if kernel in running]
        if not done:  # the default's one trial comes first, and warms the GPU again after the bursts
            kernels.insert(0, race.DEFAULT)
        began_s = budget.spent_s
        yield [(targets[kernel], seconds) for kernel in kernels]

        seen = stage(Recording(recording.trials, recording.batches), recording.trials[-1].problem, race.RACE)
        room = int(budget.left_s / ((budget.spent_s - began_s) / len(kernels)))
        leaders[:] = race.survivors([seen[kernel] for kernel in leaders], goal.margin)[: max(1, room)]
        if len(leaders) < 2:
            return
        # A second trial gives an interval to what the burst's winner costs.
        again = not done and len(leaders) < room and burst_pick in running and burst_pick not in leaders
        running = [*leaders, str(burst_pick)] if again else list(leaders)
