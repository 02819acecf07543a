"""What the libraries' logs say about two arms, in sentences."""

from collections.abc import Iterator, Sequence

from gemmscope.analysis.attribute.differences import one_build
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.explain.words import counted, in_place_of
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.kernel_log import Site, describe

_NAMED = 3


def listed(sites: Sequence[Site]) -> str:
    more = f"; and {len(sites) - _NAMED} more" if len(sites) > _NAMED else ""
    return "; ".join(site.label for site in sites[:_NAMED]) + more


def unseen_kernel(reason: Reason) -> str:
    return "a kernel that draws more power" if reason is Reason.CLOCK else "another kernel"


def _changes(pair: Pair, reason: Reason) -> Iterator[str]:
    changed = pair.logged.changed or pair.logged.mixed
    if pair.tf32_arm:
        yield f"TF32 was switched on in {pair.tf32_arm.name} alone, which keeps 10 bits of each FP32 operand's 23."
    by_change: dict[str, list[Site]] = {}
    for site in changed:
        old, new = ([*{*arm.log.picks.get(site, [frozenset()])}] for arm in (pair.baseline, pair.candidate))
        settings = all(len(side) == 1 and any("=" in (x.solution or "") for x in side[0]) for side in (old, new))
        by_change.setdefault(in_place_of(describe(new), describe(old), settings), []).append(site)
    for change, sites in list(by_change.items())[:_NAMED]:
        yield f"Another kernel ran ({change}) for {listed(sites)}."
    if rest := sum(map(len, list(by_change.values())[_NAMED:])):
        yield f"Another kernel also ran for {counted(rest, 'more shape')}."
    if (share := pair.slow.log.share(changed)) is not None and share < 0.995:
        yield f"That is {share:.{0 if share >= 0.1 else 2}%} of the logged work."
    ran = [x for site in changed for pick in pair.slow.log.picks.get(site, []) for x in pick]
    if not one_build(pair.slow, pair.fast) and any((x.solution or "").isdigit() and not x.name for x in ran):
        yield "That is based on solution indices, so it assumes that both loaded the same build of the library."
    if reason is Reason.KERNEL_MINOR:
        yield "Those calls seem too few or too small to make this gap; calls that a graph replays are logged only once."


def logged_evidence(pair: Pair, reason: Reason) -> Iterator[str]:
    logged = pair.logged
    if pair.identity is Identity.CHANGED:
        yield from _changes(pair, reason)
    elif pair.identity is Identity.MIXED:
        yield f"The kernel varied from launch to launch for {listed(logged.changed + logged.mixed)}."
    elif pair.identity is Identity.SAME:
        if logged.same:
            yield f"No other kernel was chosen for the {counted(len(logged.same), 'logged shape')}."
    else:
        silent = [arm.name for arm in (pair.baseline, pair.candidate) if not arm.log]
        what = "The logs do not name the kernels of all the work"
        if silent:
            what = f"No library logged a choice of kernel{f' in {silent[0]}' if len(silent) == 1 else ''}"
        yield f"{what}, so {unseen_kernel(reason)} is not excluded."
    if logged.harmless:
        yield f"Ignored, since the time did not follow their choice of kernel: {listed(logged.harmless)}."
    if logged.unshared and pair.baseline.log and pair.candidate.log:
        yield f"Only one of the two asked for {listed(logged.unshared)}."
