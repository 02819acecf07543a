"""The account of two arms without times for each kernel: a line for the clock, and one for each other part."""

from collections.abc import Sequence

from gemmscope.analysis.attribute.causes import Attribution
from gemmscope.analysis.explain import evidence
from gemmscope.model.summary import AccountLine, Part, PartKind, Verdict

_WORK = {
    PartKind.ADDED_WORK: ("added work", "less work"),
    PartKind.OTHER_WORK: ("more time at equal clock", "less time at equal clock"),
    PartKind.IDLE: ("the GPU waited longer for the host", "the GPU waited less for the host"),
    PartKind.CONTENTION: ("more time lost to another process", "less time lost to another process"),
    PartKind.UNEXPLAINED: ("the rest", "the rest"),
}


def _text(result: Attribution, part: Part) -> str:
    pair = result.pair
    if part.part is PartKind.CLOCK and pair.split:
        doubt = ", probably" if result.reason.verdict is Verdict.INCONCLUSIVE else ""
        return f"clock{doubt}: {evidence.clock_change(pair, pair.split)}"
    if part.part is PartKind.KERNEL_SELECTION:
        return f"another kernel: {evidence.kernel_change(pair)}" if evidence.names_swap(result) else "another kernel"
    return _WORK[part.part][part.us.value < 0]


def account_lines(result: Attribution, parts: Sequence[Part]) -> list[AccountLine] | None:
    """Return a line for each part, or None where the gap cannot be split."""
    if not evidence.has_account(result):
        return None
    return [AccountLine(part.part, part.us.value, _text(result, part)) for part in parts]
