"""The factors: what may differ between arms besides the kernel, and what each can change."""

from typing import NamedTuple


class Factor(NamedTuple):
    moves_clock: bool
    moves_work: bool  # the time at equal clock


FACTORS = {
    "data": Factor(moves_clock=True, moves_work=False),
    "regime": Factor(moves_clock=True, moves_work=False),
    "device": Factor(moves_clock=True, moves_work=False),
    "device_name": Factor(moves_clock=True, moves_work=False),
    "cache": Factor(moves_clock=True, moves_work=True),  # traffic to the memory draws power
    "launch": Factor(moves_clock=False, moves_work=True),
    # It does not compete with the kernel as a cause, since it usually acts by choosing another kernel.
    "setup": Factor(moves_clock=False, moves_work=False),
}


def factor(name: str) -> Factor:
    """Return the factor's entry. One that is not listed may affect both clock and work."""
    return FACTORS.get(name, Factor(moves_clock=True, moves_work=True))
