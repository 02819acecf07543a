"""Which of the tools' kernels wins on a problem, what its error is, and what split-K buys and costs."""

import re
from collections.abc import Iterator, Sequence

from gemmscope.analysis.attribute.differences import identity_of
from gemmscope.analysis.attribute.pair import Pair
from gemmscope.analysis.explain.words import duration
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.thresholds import MOST_BY_DATA
from gemmscope.model.run_meta import RunMeta

_LISTED = 8
_SPLIT_K = re.compile(r"KBatch (\d{1,9})")


def _passed(arm: Arm) -> bool:
    return all(trial.correct for trial in arm.trials)


def _check(arm: Arm) -> str:
    verdict = "FAILED" if arm.failed else "passed" if _passed(arm) else "not checked throughout"
    return verdict + (f", error {max(errors):.2g}" if (errors := arm.levels("error")) else "")


def _split_k(arm: Arm) -> int | None:
    return int(match[1]) if (match := _SPLIT_K.search(arm.level("solution") or "")) else None


def _winner(ranked: Sequence[Arm], margin: float) -> Iterator[str]:
    if not (fit := [arm for arm in ranked if _passed(arm)]):
        yield "No kernel passed its check, so none is the best."
        return
    best, *rest = fit
    yield f"{best.name} is the fastest that passed its check: {duration(best.time_ns)}."
    rivals = [Pair(best, arm, margin) for arm in rest]
    if tied := [pair.candidate.name for pair in rivals if not pair.time.beyond(pair.margin)]:
        yield f"Its lead over {' and '.join(tied)} is not established."
    unlike = [x for x in rivals if x.time.beyond(x.margin) and ("data" in x.differing or not x.data_known)]
    if close := [pair.candidate.name for pair in unlike if pair.time.low <= MOST_BY_DATA]:
        yield f"Its lead over {' and '.join(close)} may come from their data, which are not the same."
    if far := [pair.candidate.name for pair in unlike if pair.time.low > MOST_BY_DATA]:
        yield f"Its lead over {' and '.join(far)} is more than different data is known to cause."
    if wrong := [arm.name for arm in ranked[: ranked.index(best)] if arm.failed]:
        yield f"Do not use {' or '.join(wrong)}: faster, but wrong."


def _splitting(ranked: Sequence[Arm]) -> Iterator[str]:
    for setup in dict.fromkeys(arm.level("setup") for arm in ranked):
        own = [arm for arm in ranked if arm.level("setup") == setup]
        whole = next((arm for arm in own if _split_k(arm) == 1 and _passed(arm)), None)
        if not whole or not (split := [arm for arm in own if (_split_k(arm) or 1) > 1]):
            continue
        sentences = [f"Without split-K, {setup} takes {duration(whole.time_ns)}."]
        for arm in sorted(split, key=lambda arm: _split_k(arm) or 0):
            speed = f"{whole.time_ns / arm.time_ns:.2f} times as fast"
            sentences.append(f"Split {_split_k(arm)} ways it is {speed} ({_check(arm)}).")
        yield " ".join([*sentences, "Each part is rounded before the parts are added, in an order that may vary."])


def findings(groups: Sequence[Sequence[Arm]], meta: RunMeta, margin: float) -> Iterator[str]:
    """Rank the arms that were asked for the same data. Otherwise the data that draws least power would win."""
    if (levels := meta.data_asked) is None:
        return
    asked = [dict.fromkeys(str(levels.get(arm.name)) for arm in group) for group in groups]
    for group, names in zip(groups, asked, strict=True):
        for level in names:
            ranked = sorted((arm for arm in group if str(levels.get(arm.name)) == level), key=lambda arm: arm.time_ns)
            if all(identity_of(ranked[0], arm) is Identity.SAME for arm in ranked[1:]):
                continue
            scopes = group[0].group if groups[1:] else "", f"{level} data" if len(names) > 1 else ""
            scope = ", ".join(filter(None, scopes))
            yield " ".join([*([f"For {scope}:"] if scope else []), *_winner(ranked, margin)])
            listed = "; ".join(f"{arm.name} {duration(arm.time_ns)} ({_check(arm)})" for arm in ranked[:_LISTED])
            yield f"By time: {listed}{'; and more' if ranked[_LISTED:] else ''}."
            yield from _splitting(ranked)
