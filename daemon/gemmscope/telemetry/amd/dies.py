"""An MI250 is two GPUs on one power budget. Only its first die reports power, cap and energy, for both."""

from collections.abc import Mapping, Sequence

from gemmscope.telemetry.amd import table
from gemmscope.telemetry.amd.card import TWO_DIE_CHIPS, Card
from gemmscope.telemetry.source import Reading

_OF_THE_PACKAGE = ("power_w", "power_avg_w", "power_limit_w", "energy_j")


def _is_second(data: bytes) -> bool | None:
    try:
        metrics = table.decode(data)
    except table.TableError:
        return None
    return metrics.power_avg_w is None and metrics.energy_ticks is None


def first_dies(cards: Sequence[Card], tables: Mapping[str, bytes]) -> dict[str, Card | None]:
    """Map each second die's address to its package's first die, or to None if the pairing is uncertain.

    The driver does not say which dies belong together. They are adjacent in address order, either way round, so the
    pairing is accepted only if it gives every package one die of each kind.
    """
    dies = [card for card in cards if card.chip_id in TWO_DIE_CHIPS]
    second = {card: _is_second(tables[card.address]) for card in dies}
    firsts: dict[str, Card | None] = {card.address: None for card in dies if second[card]}
    pairs = list(zip(dies[::2], dies[1::2], strict=False))
    if len(dies) % 2 == 0 and all({second[one], second[other]} == {True, False} for one, other in pairs):
        for one, other in pairs:
            firsts |= {one.address: other} if second[one] else {other.address: one}
    return firsts


def with_package(own: Reading, first: Reading) -> Reading:
    """Add the package's readings to a second die's. Without the first die's limiters, a power limit stays possible."""
    if not own:
        return {}
    limiters, of_first = own.get("limiters"), first.get("limiters")
    if of_first is None:
        limiters = limiters or None
    elif "power" in of_first:
        limiters = tuple(dict.fromkeys(("power", *(limiters or ()))))
    return own | {name: first.get(name) for name in _OF_THE_PACKAGE} | {"limiters": limiters}
