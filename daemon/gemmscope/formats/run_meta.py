"""A run's description, as run.json and the store hold it."""

import json
import math
import re
from pathlib import Path
from typing import Any

from gemmscope.model.errors import InputError

_MAX_DEPTH, _MAX_DIGITS = 32, 40
_TYPES: dict[str, type] = {
    **dict.fromkeys(("run_id", "name", "baseline", "status", "error"), str),
    **dict.fromkeys(("notes", "arms"), list),
    "margin": float,
}
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")  # as from a file name that is not UTF-8


def _number(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None


def _integer(text: str) -> float | None:
    return int(text) if len(text) <= _MAX_DIGITS else _number(text)


def _writable(value: Any, depth: int = 0) -> Any:
    """Reports walk it, and write it as UTF-8."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {_writable(key): _writable(x, depth + 1) for key, x in value.items()}
    if isinstance(value, list):
        return [_writable(x, depth + 1) for x in value]
    return _HALF_CHARACTER.sub("\ufffd", value) if isinstance(value, str) else value


def parse(text: str, path: Path) -> dict[str, Any]:
    """A number that no float holds is unknown."""
    try:
        meta = _writable(json.loads(text, parse_constant=_number, parse_float=_number, parse_int=_integer))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: line {error.lineno}: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {_MAX_DEPTH} levels deep") from None
    if not isinstance(meta, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return meta


def check(meta: dict[str, Any], path: Path) -> None:
    for key, kind in _TYPES.items():
        if meta.get(key) is not None and not isinstance(meta[key], kind):
            raise InputError(f"{path}: {key}: must be of type {kind.__name__}, not {meta[key]!r:.60}")
    if meta.get("margin") is not None and not 0 < meta["margin"] < 1:
        raise InputError(f"{path}: margin: must lie between 0 and 1, as 0.01 for 1%")
