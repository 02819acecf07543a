"""The reason for a check's outcome, in a sentence."""

from gemmscope.analysis.attribute.causes import Attribution
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.explain.words import percent
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.runs.regression import Ground, Outcome
from gemmscope.model.summary import Verdict

WRONG_RESULT = "It failed its result check."
NO_LIKE_ARM = "The new run has no matching arm."
NOTHING_IN_COMMON = "The two runs have nothing in common."
AGAINST_ITSELF = "The run was checked against itself."
_BY_GROUND = {
    Ground.WRONG_RESULT: WRONG_RESULT,
    Ground.WRONG_REFERENCE: "The reference failed its result check, so its time means little.",
    Ground.OTHER_DEVICE: "The reference ran on another kind of device.",
    Ground.SHARED_GPU: "Another process shared the GPU, so the two times cannot be compared.",
    Ground.MORE_WORK: "{it} takes {work} longer at equal clock, whatever causes the rest of the gap.",
    Ground.HIDDEN_WORK: "{it} takes {work} longer at equal clock. A higher clock hides that in the time.",
    Ground.NO_SLOWER: "It is no slower, within the margin.",
    Ground.CLOCK_UNSEEN: "It is no slower, but no clock was seen, and a higher one could hide more work{rivals}.",
    Ground.CLOCK_HIGHER: "The clock was higher, which makes it look faster{rivals}.",
    Ground.MAY_HIDE_KERNEL: "Another kernel ran, and a higher clock may hide what it costs{rivals}.",
    Ground.MAY_HIDE_WORK: "It is no slower, but a higher clock may hide more work{rivals}.",
    Ground.FOLLOWS_DRIVER: "The time follows the driver's clock, which cannot exclude more work{rivals}.",
    Ground.CLOCK_ALONE: "Only the clock moved{rivals}.",
    Ground.CLOCK_OR_KERNEL: "The clock was lower, and a kernel that draws more power is not excluded.",
}
_REGRESSED = {
    Verdict.KERNEL_SELECTION: "The cause is another kernel.",
    Verdict.LAUNCH_OVERHEAD: "The GPU waited longer for the host.",
    Verdict.OTHER_WORK: "It is slower by more than the clock accounts for.",
}
_UNDECIDED = {
    Reason.ONE_TRIAL: "One trial has no interval.",
    Reason.ONE_STEP: "One step has no interval.",
    Reason.COLLECTIVES: "It spends longer in collectives, and the traces do not show why.",
    Reason.IDLE_THOUGH_QUEUED: "The GPU idles longer with work queued, and the traces do not show why.",
    Reason.HOST_BOUND: "It is slower, and the host sets the pace.",
    Reason.STEP_UNCLEAR: "The steps may not be of one length.",
    Reason.ACROSS_MARGIN: "The interval crosses the margin.",
    Reason.NO_CLOCK: "It is slower, and no clock was seen that could say why.",
}


def message(result: Attribution, outcome: Outcome, ground: Ground) -> str:
    pair = result.pair
    if ground is Ground.BY_REASON and outcome is Outcome.REGRESSION:
        return _REGRESSED[result.reason.verdict]
    if ground is Ground.BY_REASON:
        return _UNDECIDED.get(result.reason, "The clock is not shown to account for the gap.")
    return _BY_GROUND[ground].format(
        it="Another kernel ran, and it" if pair.identity is Identity.CHANGED else "It",
        work=pair.split and percent(pair.as_candidate(pair.split.work).value),
        rivals=f"; the runs differ in {' and '.join(pair.clock_reasons)}" if pair.clock_reasons else "",
    )
