"""Numbers and lists as they stand in sentences."""

import math
import re
from collections.abc import Iterable
from typing import Any

from gemmscope.analysis.kernel_names import short_name

_NAME_CHARACTERS = 51  # NVIDIA's names up to this length say all that their short form does
_COMPARED_CHARACTERS, _NAMED_PARTS = 4096, 3


class Detail(str):
    """A sentence that a short answer leaves out: it repeats the account, or tells of the method. Never a doubt."""

    __slots__ = ()


def with_details(key: str, sentences: Iterable[str]) -> dict[str, Any]:
    """Return two fields of a summary: all the sentences under `key`, and the details among them."""
    found = list(sentences)
    return {key: [*map(str, found)], "details": [str(x) for x in found if isinstance(x, Detail)]}


def percent(log_ratio: float) -> str:
    return f"{math.expm1(min(log_ratio, 700)):.1%}"


def signed(ratio: float) -> str:
    return f"{round(ratio - 1, 3) + 0.0:+.1%}"


def duration(time_ns: float) -> str:
    scale, unit = next((x for x in ((1e9, "s"), (1e6, "ms")) if time_ns >= x[0]), (1e3, "µs"))
    return f"{time_ns / scale:.4g} {unit}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 'es' if noun.endswith('ch') else 's'}"


def first_few(names: Iterable[str], most: int, more: str = "more", between: str = ", ") -> str:
    """Return the first distinct names, and how many are left."""
    distinct = list(dict.fromkeys(names))
    shown = between.join(distinct[:most])
    return f"{shown} and {len(distinct) - most} {more}" if distinct[most:] else shown


def arm_on_problem(problem: str | None, name: str) -> str:
    return f"{name} on {problem}" if problem else name


def in_place_of(new: str, old: str, settings: bool) -> str:
    """Name a change. Of `settings`, such as a cuBLASLt solution's dozen, only those that differ are given."""
    if settings:
        new, old = (
            " ".join(word for word in a.split() if word not in b.split()) or "the defaults"
            for a, b in ((new, old), (old, new))
        )
    return f"{new} in place of {old}"


def own_parts(name: str, others: Iterable[str]) -> str:
    """Return the first few parts of a kernel's name that one of the others lacks."""
    parts, *rest = (re.findall(r"[^\W_]+", text[:_COMPARED_CHARACTERS]) for text in (name, *others))
    return first_few((x for x in parts if any(x not in other for other in rest)), _NAMED_PARTS, between=" ")


def kernel_in_place_of(new: str, old: str, splits: tuple[int | None, int | None] = (None, None)) -> str | None:
    """Name a change of kernel by what differs, and never by the start of a long name. None if nothing does."""
    after, before = (
        short_name(name, split) if len(name) > _NAME_CHARACTERS or split else name
        for name, split in zip((new, old), splits, strict=True)
    )
    if after == before:
        own, other = own_parts(new, [old]), own_parts(old, [new])
        if not (own or other):
            return None
        after, before = f"{after} with {own}" if own else after, f"one with {other}" if other else "one without"
    return in_place_of(after, before, settings=False)


def unfinished(subject: str, status: str | None, error: str | None) -> str | None:
    """Return a sentence on a run that did not end well, or None."""
    if status in (None, "done"):
        return None
    state = {"running": "is still running", "interrupted": "was interrupted"}.get(str(status), status)
    return f"{subject} {state}: {error.splitlines()[0].rstrip('.')}." if error else f"{subject} {state}."
