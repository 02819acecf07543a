"""The problems of a sweep, from ranges of sizes."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from gemmscope.model.errors import InputError
from gemmscope.worker.problem import Gemm

MAX_POINTS = 1000
_RANGE = re.compile(r"([0-9]{1,10})(?::([0-9]{1,10})(?::([0-9]{1,10}))?)?")


def split(shape: str) -> list[str]:
    """Return the texts for m, n and k, or one text for all three."""
    sizes = re.split(r"\s*[x×,]\s*", shape.strip().lower())
    if len(sizes) not in (1, 3):
        raise InputError(f"--shape: {shape!r} is not MxNxK, or one size for all three; for several, repeat the flag")
    return sizes


def _range(text: str) -> range:
    if not (match := _RANGE.fullmatch(text.replace(" ", ""))):
        raise InputError(f"--shape: {text!r} is neither a size nor FIRST:LAST:STEP, as in 2040:2064:8")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if not (0 < first <= last and step):
        raise InputError(f"--shape: {text} must rise, from a size above 0 and by a step above 0")
    return range(first, last + 1, step)


def sizes(shapes: Sequence[str], variants: int) -> list[tuple[int, ...]]:
    """Return m, n and k for each. One range is a row of cubes, and several give every combination."""
    ranges = [[_range(text) for text in split(shape)] for shape in shapes]
    if (count := variants * sum(math.prod(map(len, each)) for each in ranges)) > MAX_POINTS:
        raise InputError(f"--shape: that makes {count:,} points, and the limit is {MAX_POINTS:,}; take larger steps")
    return list(dict.fromkeys(x * (3 // len(x)) for each in ranges for x in itertools.product(*each)))


def with_padding(gemm: Gemm, pads: Sequence[int]) -> Iterator[dict[str, Any]]:
    for pad in pads:
        leading = {name: x.rows + pad for name, x in zip(("lda", "ldb", "ldc"), gemm.layouts, strict=True) if pad}
        yield asdict(gemm) | leading
