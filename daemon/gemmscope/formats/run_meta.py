"""A run's description, as run.json and the store hold it."""

import json
import math
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError
from gemmscope.model.run_meta import RunMeta

_MAX_DEPTH, _MAX_DIGITS = 32, 40


def _integer(text: str) -> float:
    return int(text) if len(text) <= _MAX_DIGITS else float(text)


def _writable(value: Any, depth: int = 0) -> Any:
    """Return a value that reports can traverse and write as UTF-8 JSON. Non-finite numbers become None."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {_writable(key): _writable(x, depth + 1) for key, x in value.items()}
    if isinstance(value, list):
        return [_writable(x, depth + 1) for x in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return legible(value) if isinstance(value, str) else value


def parse(text: str, path: Path) -> dict[str, Any]:
    # Pydantic's parser rejects lone surrogates and very long numbers, which stored runs may hold.
    try:
        meta = _writable(json.loads(text, parse_int=_integer))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: line {error.lineno}: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {_MAX_DEPTH} levels deep") from None
    if not isinstance(meta, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return meta


def typed(content: dict[str, Any], path: Path) -> RunMeta:
    try:
        return RunMeta.from_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path}: {fault['loc'][0]}: {fault['msg']}, not {fault['input']!r:.60}") from None
