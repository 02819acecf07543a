"""The shapes that the ledger's JSON must have. SQLite has no checksums, so any stored value may be damaged."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gemmscope.model.episode import Episode


class _QueuedExperiment(Struct):
    """The keys that the queue reads. The runner checks the rest."""

    device: str = "auto"
    env: dict[str, str] = {}
    program: str = ""


class QueuedJob(Struct, forbid_unknown_fields=True):
    run_id: str
    name: str
    origin: Literal["submit", "mqtt", "schedule"]
    experiment: _QueuedExperiment
    configured: bool = False
    uid: int | None = None
    start_by_s: float | None = None
    limit_s: float | None = None


class StoredOutcome(Struct):
    status: Literal["done", "failed", "interrupted", "cancelled"]
    error: str | None
    summary: dict[str, Any] | None
    text: str | None


class _ResultArm(Struct):
    problem: str
    name: str
    time_us: float | None
    tflops: float | None
    core_mhz: float | None
    power_w: float | None


class _ResultRatio(Struct):
    value: float | None


class _ResultComparison(Struct):
    problem: str
    candidate: str
    verdict: str
    time_ratio: _ResultRatio


class StoredResult(Struct):
    finished_s: float
    device: str
    done: bool
    arms: list[_ResultArm]
    comparisons: list[_ResultComparison]


def read(stored: bytes, shape: type = dict) -> dict[str, Any] | None:
    """Return the content, or None if it is damaged."""
    try:
        content: dict[str, Any] = json.loads(stored.decode())
        msgspec.convert(content, shape)
    except (ValueError, RecursionError):
        return None
    return content


def _keys_known(stored: object, known: Any) -> bool:
    if not isinstance(stored, dict):
        return True
    return all(key in known and _keys_known(value, known[key]) for key, value in stored.items())


def episode(stored: bytes) -> Episode | None:
    if (content := read(stored, Episode)) is None:
        return None
    found = msgspec.convert(content, Episode)
    # Reject unknown keys: if a key is damaged, its field would silently get the default.
    return found if _keys_known(content, msgspec.to_builtins(found)) else None
