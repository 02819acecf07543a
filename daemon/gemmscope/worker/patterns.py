"""The data patterns: their names, and their values in memory order."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .problem import TYPES
from .protocol import RefusedError

if TYPE_CHECKING:  # the service checks names with this module, and needs no NumPy for that
    from .arrays import Array, Arrays

# A pattern's name, or the paths of the two operand files under "a" and "b".
Data = str | dict[str, str]

_PLAIN = ("zeros", "ones", "uniform", "normal", "sine", "sorted", "denormal")
_MAX_PERIOD = 2**26
# name: (default argument, test, what the test asks for)
_WITH_ARGUMENT: dict[str, tuple[float | None, Callable[[float], bool], str]] = {
    "constant": (None, math.isfinite, "a number, as in constant:0.5"),
    "periodic": (4, lambda x: x.is_integer() and 1 <= x <= _MAX_PERIOD, "a period from 1 to 2^26, as in periodic:4"),
    "integers": (2, lambda x: x.is_integer() and x >= 1, "the largest magnitude, as in integers:2"),
    "shifted": (None, math.isfinite, "the mean, as in shifted:1024"),
    "sparse": (0.5, lambda x: 0 <= x <= 1, "the share of zeros, as in sparse:0.9"),
}
NAMES = (*_PLAIN, *_WITH_ARGUMENT)


@dataclass(frozen=True)
class Pattern:
    name: str
    argument: float = 0.0


def parse(text: str) -> Pattern:
    """Read `name` or `name:argument`; the colon may be left out, as in `periodic4`."""
    match = re.fullmatch(r"([a-z]+)\s*:?\s*(.*)", text.strip().lower())
    name, rest = match.groups() if match else ("", "")
    if name in _PLAIN and not rest:
        return Pattern(name)
    if name not in _WITH_ARGUMENT:
        raise RefusedError(f"{text!r} is not a data pattern; there are {', '.join(NAMES)}")
    default, allowed, wanted = _WITH_ARGUMENT[name]
    try:
        argument = float(rest) if rest else default
    except ValueError:
        argument = None
    if argument is None or not allowed(float(argument)):
        raise RefusedError(f"{text!r}: {name} takes {wanted}")
    return Pattern(name, float(argument))


def generator(pattern: Pattern, dtype: str, arrays: Arrays) -> Callable[[int, int], Array]:
    """Return a function from (first position, count) to values. Seed `arrays` first."""
    argument, largest = pattern.argument, TYPES[dtype].largest
    if pattern.name in ("constant", "integers", "shifted") and abs(argument) > largest:
        raise RefusedError(f"{pattern.name}:{argument:g} does not fit {dtype}, which ends at {largest:g}")
    if pattern.name == "periodic":
        period = arrays.uniform(int(argument))
        return lambda start, count: period[arrays.positions(start, count) % int(argument)]
    if pattern.name in ("zeros", "ones", "constant"):
        value = 1.0 if pattern.name == "ones" else argument
        return lambda _, count: arrays.zeros((count,), "fp64") + value
    makers: dict[str, Callable[[int, int], Array]] = {
        "uniform": lambda _, count: arrays.uniform(count),
        "normal": lambda _, count: arrays.normal(count),
        "shifted": lambda _, count: arrays.normal(count) + argument,
        "integers": lambda _, count: arrays.uniform(count) * (2 * argument + 1) // 1 - argument,
        "sine": lambda start, count: arrays.sin(arrays.positions(start, count)),
        # Adding zero clears the sign bit that a negative value leaves behind.
        "sparse": lambda _, count: arrays.normal(count) * (arrays.uniform(count) >= argument) + 0.0,
        "sorted": lambda _, count: arrays.sort(arrays.normal(count)),
        # Clear of both ends, so that rounding gives neither zero nor a normal number.
        "denormal": lambda _, count: (arrays.uniform(count) * 0.65 + 0.2) * TYPES[dtype].smallest_normal,
    }
    return makers[pattern.name]
