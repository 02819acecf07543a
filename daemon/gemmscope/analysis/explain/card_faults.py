"""The words for what can be wrong with a card, and what to do about it. The resident service uses this too."""

from collections.abc import Collection, Sequence

from gemmscope.analysis.cards import AMD, NVIDIA, Ratings
from gemmscope.model.summary import Cause

LIMITERS = {"thermal": "heat", "hardware": "a hardware slowdown", "clock_setting": "a clock setting"}
_UNLOCK = {
    AMD: "look for a set clock or performance level; as root, `amd-smi set --perf-level AUTO` lifts it",
    NVIDIA: "look for a locked or set clock; as root, `nvidia-smi -rgc` and `nvidia-smi -rac` lift them",
    None: "look for a locked clock or a performance level that someone has set",
}
_RAISE_LIMIT = {AMD: "amd-smi set --gpu ID --power-cap {:.0f}", NVIDIA: "nvidia-smi -i ID -pl {:.0f}"}
_SHOW_LIMITS = {AMD: "amd-smi static --limit", NVIDIA: "nvidia-smi -q -d POWER"}


def default_limit(card: Ratings) -> str:
    watts = f"{card.default_power_limit_w:.0f} W"
    return f"the {watts} that is usual for this card" if card.limit_by_name else f"its default of {watts}"


def remedy(cause: str, card: Ratings, limiters: Collection[str], unread: Sequence[str] = ()) -> str:
    """Return the next step for a cause of a low clock. `unread` is what missing readings leave open."""
    if cause == Cause.HEAT:
        return "check the cooling: air flow, inlet temperature and the neighbouring cards"
    if cause == Cause.LIMITER and "hardware" in limiters:
        return "check the power supply, its cables and the system's kernel log"
    if cause == Cause.POWER_CAP and card.limit_by_name:
        shown = f" (`{_SHOW_LIMITS[card.vendor]}`)" if card.vendor else ""
        return f"see which limit this board allows{shown}, and have it raised to that"
    if cause == Cause.POWER_CAP:
        command = f"; as root, `{_RAISE_LIMIT[card.vendor].format(card.default_power_limit_w)}`" if card.vendor else ""
        return f"have the limit set back to its default{command}"
    if cause == Cause.LOW_CLOCK and unread:
        return f"check {' and '.join(unread)}, and {_UNLOCK[card.vendor]}"
    return _UNLOCK[card.vendor]
