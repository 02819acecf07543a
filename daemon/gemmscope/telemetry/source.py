"""What every sensor source looks like to the sampler."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from gemmscope.model.errors import Warn

HOST = "host"
# Not a column: the processes on a GPU, from which the sampler counts `other_processes`.
PIDS = "pids"

Reading = dict[str, Any]  # by column name; a field that is left out or None is unknown


class UnavailableError(Exception):
    """The source cannot work here. Without a message, the machine simply lacks its hardware."""


@dataclass(frozen=True)
class Probe:
    """Fields that are read together."""

    name: str
    period_s: float
    read: Callable[[], Reading]
    background_period_s: float = 0.0  # between runs, for a probe that is costly or whose fields change slowly


@dataclass(frozen=True)
class Device:
    address: str  # PCI, as 0000:03:00.0
    name: str | None
    driver: str | None
    source: str
    package: str  # the address of the device whose power budget this one shares, or its own
    probes: Sequence[Probe]
    remarks: Sequence[str] = ()  # what a user should know about these sensors, with the remedy where there is one
    # JSON-ready readings that identify no card, host or user: all of them, or only those that change quickly.
    raw: Callable[[bool], dict[str, Any]] | None = None
    may_sleep: bool = False  # whether giving no readings can just mean that it is suspended
    ratings: dict[str, Any] = field(default_factory=dict)  # what the card says of itself, by DeviceInfo's keys
    vendor: str | None = None  # nvidia or amd; None where no real card is behind it


class Source(Protocol):
    """Devices that are opened, read and closed on one thread."""

    devices: Sequence[Device]

    def close(self) -> None:
        return


OpenSource = Callable[[Warn], Source]


def sysfs_root() -> Path:
    return Path(os.environ.get("GEMMSCOPE_SYSFS_ROOT") or "/sys")


def read_text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    except OSError:
        return None


def read_int(path: Path, base: int = 10) -> int | None:
    try:
        return int(read_text(path) or "", base)
    except ValueError:
        return None


def device_at(address: str, devices: Sequence[Device]) -> Device | None:
    """Return the device that holds a job's sensors. A partition differs from its GPU in the function digit alone."""
    address = address.lower()
    by_address = {device.address: device for device in devices}
    return by_address.get(address) or by_address.get(address.rpartition(".")[0] + ".0")
