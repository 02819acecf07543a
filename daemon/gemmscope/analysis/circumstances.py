"""What an arm ran with, and what of that differs between two runs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gemmscope.analysis.arm import Arm
from gemmscope.analysis.choices import describe

KERNEL, LIBRARY, VARIABLE = "kernel", "library", "variable"
Facts = dict[str, dict[str, str]]  # by section, then by name; what is not known is left out
# Each of these is recorded whole, so an entry that only one run has was added or removed.
_COMPLETE = {"libraries": LIBRARY, "environment": VARIABLE}
_SETTINGS = ("kernel_asked", "launch", "cache", "regime", "setup")
_STEM = re.compile(r"(-\w{8})?\.so.*")


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    before: str | None
    after: str | None
    problem: str | None = None  # with `arm`, None if it holds for every arm
    arm: str | None = None


def _entry(entries: object, key: str, value: str | None) -> dict[str, Any]:
    """The one with that value, or the only one. run.json may have been written by anybody."""
    known = [x for x in entries if isinstance(x, dict)] if isinstance(entries, list) else []
    return next((x for x in known if x.get(key) == value), known[0] if len(known) == 1 else {})


def _texts(found: object) -> dict[str, str]:
    return {str(name): str(x) for name, x in found.items() if x not in (None, "")} if isinstance(found, dict) else {}


def facts(meta: Mapping[str, Any], arm: Arm) -> Facts:
    def levels(*columns: str) -> dict[str, str]:
        return {column: " or ".join(sorted(arm.levels(column))) for column in columns}

    device = _entry(meta.get("devices"), "device", arm.level("device"))
    worker = _entry(meta.get("workers"), "setup", arm.level("setup"))
    limit_w = arm.sensed("power_limit_w")
    logged = {site.label: describe(arm.log.picks[site]) for site in arm.log.heaviest_first()}
    timed = _texts(meta.get("experiment")).get("trial_time")
    found: dict[str, object] = {
        KERNEL: levels("kernel", "solution") | logged,
        "driver": {"driver": device.get("driver")},
        LIBRARY: worker.get("versions"),
        "cap": {"power_limit_w": limit_w and f"{limit_w:.0f}"},
        "data": levels("data"),
        "device": levels("device_name", "device"),
        "setting": _texts(worker.get("settings"))
        | levels(*_SETTINGS)
        | {"trial_time": ("experiment" in meta and (timed or "auto")) or None}
        | {key: meta.get(key) for key in ("seed", "gemmscope")},
    }
    if isinstance(files := worker.get("libraries"), list):
        found["libraries"] = {_STEM.sub("", str(name)): name for name in files}
    if "environment" in worker:
        found["environment"] = worker["environment"]
    return {section: _texts(entries) for section, entries in found.items()}


def changes(before: Facts, after: Facts) -> Iterator[Change]:
    for section in (section for section in before if section in after):
        for name in before[section] | after[section]:
            old, new = before[section].get(name), after[section].get(name)
            if old != new and (section in _COMPLETE or None not in (old, new)):
                yield Change(_COMPLETE.get(section, section), name, old, new)
