"""Lists each AMD GPU once, chooses amdsmi or sysfs to read it, and writes the remarks on its sensors."""

import math
import os
import platform
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from gemmscope.model.errors import Warn
from gemmscope.telemetry.amd import dies, kfd, library, table
from gemmscope.telemetry.amd.bundle import raw_readings
from gemmscope.telemetry.amd.card import MI200_CHIPS, Card, find_cards
from gemmscope.telemetry.amd.hwmon import Hwmon
from gemmscope.telemetry.amd.library import LibraryError, Smi
from gemmscope.telemetry.amd.sensors import CardSensors
from gemmscope.telemetry.source import PIDS, Device, Probe, Reading, UnavailableError, read_text, sysfs_root

AMDSMI, SYSFS = "amdsmi", "amdgpu sysfs"
# amdsmi is read less often: it converts every field for Python, which would take much of a core for eight GPUs.
_PERIOD_S = {AMDSMI: 0.05, SYSFS: 0.02}
_PROCESSES_PERIOD_S = 0.25
_TOPOLOGY_PERIOD_S = 5.0  # partitioning a GPU gives it new ids
_SEND = "`gemmscope doctor --bundle FILE` saves what is needed to add support"


class AmdSource:
    # Tests can pass `amdsmi` to replace ROCm's package, and `clock_s` to replace the monotonic clock.
    def __init__(self, warn: Warn, amdsmi: Any = None, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._warn, self._module, self._clock_s = warn, amdsmi, clock_s
        self._root = sysfs_root()
        self._cards = find_cards(self._root)
        if not self._cards:
            raise UnavailableError
        self._smi: Smi | None = None
        self._gpu_ids: dict[str, tuple[float, set[int]]] = {}
        self._tables = {card.address: card.first_table() for card in self._cards}
        self._first_dies = dies.first_dies(self._cards, self._tables)
        self.devices: Sequence[Device] = [self._device(card) for card in self._cards]

    def close(self) -> None:
        if self._smi:
            self._smi.close()

    def _device(self, card: Card) -> Device:
        smi, choice = self._choose(card)
        source = AMDSMI if smi else SYSFS
        read, package, about_package = self._reader(card, smi)
        remarks = [*choice, *_about_card(card, self._tables[card.address], smi is not None), *about_package]
        if PIDS not in self._processes(card):
            remarks.append(
                "Other processes cannot be seen, because KFD does not show this GPU. "
                "In a container or a batch job, ask for /dev/kfd and the GPU's render node."
            )
        probes = [
            Probe("metrics", _PERIOD_S[source], read),
            Probe("processes", _PROCESSES_PERIOD_S, partial(self._processes, card)),
        ]
        name = None if card.asleep() else read_text(card.folder / "product_name")
        name = name or (f"AMD GPU {card.chip_id:04x}" if card.chip_id else "AMD GPU")
        # Only AMD's own build of the driver has a version. The in-tree driver goes by the kernel's release.
        driver = read_text(self._root / "module/amdgpu/version") or platform.release()
        raw, ratings = partial(self._raw, card), self._ratings(card)
        return Device(
            card.address,
            name,
            driver,
            source,
            package,
            probes,
            remarks,
            raw,
            may_sleep=True,
            ratings=ratings,
            vendor="amd",
        )

    def _ratings(self, card: Card) -> dict[str, Any]:
        """Return the card's ratings from sysfs. amdsmi would read the same files."""
        if card.asleep():
            return {}
        version = table.version_of(self._tables[card.address]) or (0, 0)
        # A Radeon boosts far above its highest clock level, so that level is the top clock only on an Instinct.
        instinct = card.chip_id in MI200_CHIPS or (1, 4) <= version < (2, 0)
        return {
            "default_power_limit_w": Hwmon(self._first_dies.get(card.address) or card).default_cap_w(),
            "max_core_mhz": card.max_core_mhz() if instinct else None,
            "partition": card.partition_mode(),
        }

    def _choose(self, card: Card) -> tuple[Smi | None, list[str]]:
        data = self._tables[card.address]
        version = table.version_of(data)
        if version == (1, 3):
            return None, ["Read through sysfs, because amdsmi drops the limiter bits of this table."]
        if version is None or version[0] != 1 or version < (1, 3):
            return None, []
        try:
            if isinstance(smi := self._library, LibraryError):
                raise smi
            through_library = smi.metrics(card.address).present
            try:
                lost = table.decode(data).present - through_library
            except table.TableError:
                lost = set()
            if lost:
                raise LibraryError(f"amdsmi {smi.version} leaves out {', '.join(sorted(lost))}; update ROCm")
        except LibraryError as error:
            return None, [f"Read through sysfs, because {error}."]
        return smi, [f"Read through amdsmi {smi.version}."]

    @cached_property
    def _library(self) -> Smi | LibraryError:
        if self._module is None and os.environ.get("GEMMSCOPE_SYSFS_ROOT"):
            return LibraryError("GEMMSCOPE_SYSFS_ROOT is set, and amdsmi would read the real /sys")
        if any(card.asleep() for card in self._cards):
            return LibraryError("starting amdsmi would wake a suspended card")
        try:
            self._smi = Smi(self._module or library.load(library.rocm_roots()))
        except LibraryError as error:
            return error
        return self._smi

    def _reader(self, card: Card, smi: Smi | None) -> tuple[Callable[[], Reading], str, list[str]]:
        """Return a function that reads the card, the address of its package, and remarks about the package."""
        own = CardSensors(card, smi, self._warn, self._clock_s)
        if card.address not in self._first_dies:
            return own.read, card.address, []
        if (first := self._first_dies[card.address]) is None:
            remark = (
                "The second die of an MI250 whose first die was not identified. Power, cap and energy are missing, "
                "and a job on the other die is not held off. Measure on a first die, or make all dies visible."
            )
            self._warn(f"{card.address}: {remark}")
            return lambda: dies.with_package(own.read(), {}), card.address, [remark]
        package = CardSensors(first, None, lambda _: None, self._clock_s)  # the first die reports its own faults
        remark = f"The second die of an MI250. Power, cap and energy are those of both dies, read at {first.address}."
        return lambda: dies.with_package(own.read(), package.read()), first.address, [remark]

    def _processes(self, card: Card) -> Reading:
        read_s, ids = self._gpu_ids.get(card.address, (-math.inf, set()))
        if self._clock_s() - read_s >= _TOPOLOGY_PERIOD_S:
            ids = kfd.gpu_ids(self._root, card.address, self._tables.keys())
            self._gpu_ids[card.address] = self._clock_s(), ids
        if not ids or (pids := kfd.pids(self._root, ids)) is None:
            return {}
        # List the pids even while the card is suspended. KFD's files do not wake it, and telling a worker from other
        # processes needs the list from before the worker started.
        return {PIDS: pids, "other_processes": None} if card.asleep() else {PIDS: pids}

    def _raw(self, card: Card, whole: bool = True) -> dict[str, Any]:
        raw = raw_readings(card, self._smi, whole)
        if first := self._first_dies.get(card.address):
            raw["first_die"] = {"address": first.address, **raw_readings(first, None, whole)}
        return raw | {"kfd": kfd.raw_readings(self._root, whole)}


def _about_card(card: Card, data: bytes, through_library: bool) -> list[str]:
    if card.asleep():
        return ["The card is suspended and is not woken; it has no readings until a job runs on it."]
    remarks = [_about_table(card, data, through_library)]
    if mode := card.partition_mode():
        remarks.append(
            f"The GPU is partitioned ({mode}). Sensors and processes are those of the whole package, and the clock "
            "is the mean of the chiplets that are awake. Keep the other partitions idle while measuring."
        )
    if (level := read_text(card.folder / "power_dpm_force_performance_level")) not in (None, "", "auto"):
        remarks.append(
            f"The performance level is `{level}`, which can hold the clock without showing as a limiter. "
            "As root, write `auto` to power_dpm_force_performance_level."
        )
    return remarks


def _about_table(card: Card, data: bytes, through_library: bool) -> str:
    path, version = card.folder / "gpu_metrics", table.version_of(data)
    if version is None:
        if os.path.exists(path) and not os.access(path, os.R_OK):  # noqa: PTH110 (Path.exists raises when denied)
            return "No permission to read gpu_metrics, so only hwmon is read. Ask for read access to the card in /sys."
        return "The driver gives no gpu_metrics table, so only hwmon is read: no energy and no limiters."
    name = f"Metrics table {version[0]}.{version[1]}"
    if table.is_apu(version):
        return f"{name}, of an APU. Only hwmon is read: no energy, no limiters, and the power includes the CPU's."
    if version in ((1, 4), (1, 5)):
        return f"{name} does not say what limits the clock. A newer amdgpu driver (table 1.6 or later) does."
    try:
        table.decode(data)
    except table.TableError as error:
        if not through_library:
            return f"The metrics table {error}, so only hwmon is read, which has one chiplet's clock; {_SEND}."
    return f"{name}."
