"""Whether a pair of separate runs shows a regression, and on what ground. docs/regressions.md states the rules."""

from enum import Enum, StrEnum, auto

from gemmscope.analysis.attribute import rules
from gemmscope.analysis.attribute.differences import WORKLOAD
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.thresholds import NEIGHBOUR_STEP
from gemmscope.model.summary import Verdict


class Outcome(StrEnum):
    """The result of a check, the worst first."""

    REGRESSION = "regression"
    UNDECIDED = "undecided"
    WARNING = "warning"
    PASS = "pass"


class Ground(Enum):
    WRONG_RESULT = auto()
    WRONG_REFERENCE = auto()
    OTHER_DEVICE = auto()
    SHARED_GPU = auto()
    BY_REASON = auto()  # the pair's own reason says it all
    MORE_WORK = auto()
    HIDDEN_WORK = auto()  # by a higher clock
    NO_SLOWER = auto()
    CLOCK_UNSEEN = auto()
    CLOCK_HIGHER = auto()
    MAY_HIDE_KERNEL = auto()
    MAY_HIDE_WORK = auto()
    FOLLOWS_DRIVER = auto()
    CLOCK_ALONE = auto()
    CLOCK_OR_KERNEL = auto()


Ruling = tuple[Outcome, Ground]
_SLOWER_BY = (Verdict.KERNEL_SELECTION, Verdict.LAUNCH_OVERHEAD, Verdict.OTHER_WORK)


def _unfit(pair: Pair, reason: Reason) -> Ground | None:
    """Return why the two say nothing about each other, if so."""
    old, new = pair.baseline, pair.candidate
    if old.failed:
        return Ground.WRONG_REFERENCE
    if min(len(x.profile if x.profile and x.evidence.traced else x.trials) for x in (old, new)) < 2:
        return Ground.BY_REASON
    if "device_name" in pair.differing:
        return Ground.OTHER_DEVICE
    # A neighbour may have slowed the reference by just as much as a regression slows the new run.
    crowded = (old.sensed("other_processes") or 0.0) - (new.sensed("other_processes") or 0.0) >= NEIGHBOUR_STEP
    return Ground.SHARED_GPU if crowded or reason in (Reason.NEIGHBOUR, Reason.NEIGHBOUR_UNCLEAR) else None


def _regression(pair: Pair, reason: Reason) -> Ground | None:
    # Traces are judged beyond the margin by their work, since the clock's phase blurs their time.
    decided = bool(pair.slow.profile) and reason.verdict not in (Verdict.INCONCLUSIVE, Verdict.NO_DIFFERENCE)
    slower = pair.as_candidate(pair.time).low > pair.margin or (decided and pair.slow is pair.candidate)
    if slower and reason.verdict in _SLOWER_BY:
        return Ground.BY_REASON
    if not pair.split or pair.as_candidate(pair.split.work).low <= pair.margin:
        return None
    if slower:
        return Ground.MORE_WORK
    # A kernel may need more cycles and draw less power; the clock that it wins that way is its own.
    return Ground.HIDDEN_WORK if pair.identity is Identity.SAME or pair.clock_reasons else None


def _same_work(pair: Pair) -> bool:
    split = pair.split
    return bool(split and pair.as_candidate(split.work).high <= pair.margin) and WORKLOAD not in pair.differing


def _not_slower(pair: Pair, reason: Reason) -> Ruling:
    split, rivals, same_work = pair.split, pair.clock_reasons, _same_work(pair)
    if not split and rivals:
        return Outcome.WARNING, Ground.CLOCK_UNSEEN
    if not split or pair.as_candidate(split.clock).value >= -pair.margin:
        return Outcome.PASS, Ground.NO_SLOWER
    if rivals and not same_work and pair.identity in (Identity.CHANGED, Identity.MIXED):
        return Outcome.UNDECIDED, Ground.MAY_HIDE_KERNEL
    if reason.verdict is Verdict.POWER_MANAGEMENT or (rivals and split.clock.beyond(pair.margin)):
        return Outcome.WARNING, Ground.CLOCK_HIGHER
    # Only another kernel, on like data and under like conditions, has surely earned its higher clock.
    if same_work or (pair.identity is Identity.CHANGED and pair.data_known and not rivals):
        return Outcome.PASS, Ground.NO_SLOWER
    return Outcome.WARNING, Ground.MAY_HIDE_WORK


def _maybe_slower(pair: Pair, reason: Reason) -> Ruling:
    if not (_same_work(pair) or reason.verdict is Verdict.POWER_MANAGEMENT):
        if rules.follows_the_driver(pair):
            return Outcome.WARNING, Ground.FOLLOWS_DRIVER
        return Outcome.UNDECIDED, Ground.BY_REASON
    if pair.identity is Identity.SAME or (pair.identity is Identity.UNKNOWN and pair.clock_reasons):
        return Outcome.WARNING, Ground.CLOCK_ALONE
    return Outcome.UNDECIDED, Ground.CLOCK_OR_KERNEL


def rule_on(pair: Pair, reason: Reason) -> Ruling:
    if pair.candidate.failed:
        return Outcome.REGRESSION, Ground.WRONG_RESULT
    if ground := _unfit(pair, reason):
        return Outcome.UNDECIDED, ground
    if ground := _regression(pair, reason):
        # Both runs may have had a neighbour, and its load is unknown.
        shared = (pair.candidate.sensed("other_processes") or 0.0) >= NEIGHBOUR_STEP
        own = pair.identity is Identity.CHANGED
        return (Outcome.UNDECIDED, Ground.SHARED_GPU) if shared and not own else (Outcome.REGRESSION, ground)
    return (_not_slower if pair.as_candidate(pair.time).high <= pair.margin else _maybe_slower)(pair, reason)
