"""Topics and payloads. config/schemas holds a JSON Schema for each."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

SCHEMA = 1
# A valid topic level has no wildcard, separator or control character.
LEVEL = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}")
NO_ID = "_"  # the reply topic for a job without a usable id
# A node remembers a job with this id prefix for this long after it expires, so that its sender can reconnect late.
FLEET_PREFIX, FLEET_MEMORY_S = "fleet-", 365 * 86400


def root(node: str) -> str:
    return f"gemmscope/{node}"


def encode(payload: Mapping[str, Any]) -> bytes:
    return json.dumps({"schema": SCHEMA, **payload}, separators=(",", ":")).encode()


def encode_samples(batch: Mapping[str, Any]) -> bytes:
    """Encode as `encode` does, but ten times faster. This rejects invalid Unicode, which other payloads can hold."""
    return msgspec.json.encode({"schema": SCHEMA, **batch})


def status(online: bool, facts: Mapping[str, Any]) -> bytes:
    return encode({"state": "online" if online else "offline", **facts})
