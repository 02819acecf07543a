"""What a tuning run found, in sentences."""

from collections.abc import Sequence

from gemmscope.analysis.kernels.race import DEFAULT
from gemmscope.analysis.kernels.tune import Tuning
from gemmscope.model.summary import Ratio


def _name(key: str | None) -> str:
    return "the default" if key == DEFAULT else f"kernel {key}"


def _gap(ratio: Ratio, more: str, less: str) -> str:
    spread = "no interval" if ratio.half_width is None else f"±{100 * ratio.half_width:.1f}"
    return f"{abs(ratio.value - 1):.1%} ({spread}) {more if ratio.value >= 1 else less}"


def _speed(gain: Ratio) -> str:
    # Twice the time is 100% slower, as in every other summary.
    if gain.value < 1:
        gain = Ratio(1 / gain.value, gain.high and 1 / gain.high, gain.low and 1 / gain.low)
        return _gap(gain, "slower", "faster")
    return _gap(gain, "faster", "slower")


def headline(tuning: Tuning, margin: float) -> str:
    if tuning.outcome == "unfinished":
        return "No pick: the tuning did not finish."
    if not tuning.gain:
        no_other = "Keep the default: no other kernel ran and passed its check."
        return no_other if tuning.pick else "No kernel passed its check."
    speed, within = _speed(tuning.gain), f"the {100 * margin:g}% margin"
    advice = "Keep the default" if tuning.pick == DEFAULT else f"Pick {_name(tuning.pick)}"
    best = f"The best other kernel, {tuning.challenger}, is {speed}"
    return {
        "faster": f"{advice}: {speed} than the default.",
        "default_wrong": f"{advice}: the default failed its check. The pick is {speed}.",
        "default_as_good": f"{advice}: none beats it by more than {within}. {best}.",
        "inconclusive": f"{advice}, but no gain beyond {within} is proven or ruled out. {best} than the default.",
    }[tuning.outcome]


def burst(tuning: Tuning) -> str:
    if not (tuning.pick and tuning.burst_pick):
        return ""
    if tuning.burst_pick == tuning.pick:
        return "A short benchmark on all-ones data would have picked the same kernel."
    cost = f", which takes {_gap(x, 'more', 'less')} time in sustained use" if (x := tuning.burst_cost) else ""
    return f"A short benchmark on all-ones data would have picked {_name(tuning.burst_pick)}{cost}."


def findings(tunings: Sequence[Tuning], margin: float) -> list[str]:
    return [f"{x.problem}. {headline(x, margin)} {burst(x)}".strip() for x in tunings]
