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
    background_period_s: float = 0.0  # a longer period between runs, if the probe is costly or its fields change slowly


@dataclass(frozen=True)
class Device:
    address: str  # PCI, as 0000:03:00.0
    name: str | None
    driver: str | None
    source: str
    package: str  # the address of the device whose power budget this one shares, or its own
    probes: Sequence[Probe]
    remarks: Sequence[str] = ()  # what a user should know about these sensors, with the remedy where there is one
    # Returns JSON-ready readings that identify no card, host or user: all of them if passed True, or else only those
    # that change quickly.
    raw: Callable[[bool], dict[str, Any]] | None = None
    may_sleep: bool = False  # whether an absence of readings may only mean that the card is suspended
    ratings: dict[str, Any] = field(default_factory=dict)  # the card's own ratings, keyed as in DeviceInfo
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
    """Return the device with the sensors for `address`. A partition differs from its GPU only in the PCI function."""
    address = address.lower()
    by_address = {device.address: device for device in devices}
    return by_address.get(address) or by_address.get(address.rpartition(".")[0] + ".0")
