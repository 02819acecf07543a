"""What an arm ran with, and what of that differs between two runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gemmscope.analysis.measure.arm import Arm
from gemmscope.analysis.measure.kernel_log import describe
from gemmscope.model.run_meta import DeviceInfo, RunMeta, WorkerInfo
from gemmscope.worker.protocol import alike_but_for_helpers

KERNEL, LIBRARY, VARIABLE = "kernel", "library", "variable"
Info = TypeVar("Info", DeviceInfo, WorkerInfo)
Facts = dict[str, dict[str, str]]  # by section, then by name; what is not known is left out
# Each of these is recorded whole, so an entry that only one run has was added or removed.
_COMPLETE = {"libraries": LIBRARY, "environment": VARIABLE}
_NO_SETTINGS = ("data", "device", "device_name")  # factors with a section of their own
_STEM = re.compile(r"(-\w{8})?\.so.*|[\d_]*(-\w+)?\.dll")


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    before: str | None
    after: str | None
    problem: str | None = None  # with `arm`, None if it holds for every arm
    arm: str | None = None


def _entry(entries: Sequence[Info], key: str, value: str | None) -> Info | None:
    """Return the one with that value, or the only one."""
    return next((x for x in entries if getattr(x, key) == value), entries[0] if len(entries) == 1 else None)


def facts(meta: RunMeta, arm: Arm) -> Facts:
    def levels(*columns: str) -> dict[str, str]:
        return {column: " or ".join(sorted(arm.levels(column))) for column in columns}

    device = _entry(meta.devices, "device", arm.level("device")) or DeviceInfo()
    worker = _entry(meta.workers, "setup", arm.level("setup")) or WorkerInfo()
    limit_w = arm.sensed("power_limit_w")
    logged = {site.label: describe(arm.log.picks[site]) for site in arm.log.heaviest_first()}
    trial_time = None if meta.experiment is None else meta.experiment.get("trial_time") or "auto"
    sections: dict[str, dict[str, Any]] = {
        KERNEL: levels("kernel", "solution") | logged,
        "driver": {"driver": device.driver},
        LIBRARY: worker.versions or {},
        "cap": {"power_limit_w": limit_w and f"{limit_w:.0f}"},
        "data": levels("data"),
        "device": levels("device_name") if arm.evidence.traced else levels("device_name", "device"),
        "setting": (worker.settings or {})
        | levels("kernel_asked", *(name for name in arm.factors if name not in _NO_SETTINGS))
        | {"trial_time": trial_time, "seed": meta.seed, "gemmscope": meta.gemmscope},
    }
    if isinstance(worker.libraries, list):
        sections["libraries"] = {_STEM.sub("", name): name for name in worker.libraries}
    if worker.environment is not None:
        sections["environment"] = worker.environment
    return {title: {name: str(x) for name, x in own.items() if x not in (None, "")} for title, own in sections.items()}


def changes(before: Facts, after: Facts) -> Iterator[Change]:
    for section in (section for section in before if section in after):
        for name in before[section] | after[section]:
            old, new = before[section].get(name), after[section].get(name)
            if section == KERNEL and old and new and alike_but_for_helpers(old, new):
                continue
            if old != new and (section in _COMPLETE or None not in (old, new)):
                yield Change(_COMPLETE.get(section, section), name, old, new)
