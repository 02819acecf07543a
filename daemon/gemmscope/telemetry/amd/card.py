"""A GPU's folder in sysfs."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from gemmscope.telemetry.source import read_int, read_text

_AMD = 0x1002
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
MI200_CHIPS = (0x7408, 0x740C, 0x740F, 0x7410)
TWO_DIE_CHIPS = (0x7408, 0x740C)  # MI250X and MI250


@dataclass(frozen=True)
class Card:
    address: str
    folder: Path
    chip_id: int | None

    def asleep(self) -> bool:
        # Call this before reading a sensor, which wakes the card on some kernels. Reading this file never does.
        return read_text(self.folder / "power/runtime_status") in ("suspended", "suspending", "resuming")

    def table(self) -> bytes:
        return (self.folder / "gpu_metrics").read_bytes()

    def first_table(self) -> bytes:
        """Return the metrics table, or b"". Retry an empty read, since this table decides how the card is read."""
        for _ in range(3):
            try:
                if self.asleep():
                    break
                if data := self.table():
                    return data
            except OSError:
                break
            time.sleep(0.005)
        return b""

    def max_core_mhz(self) -> int | None:
        """Return the top core clock level, or None if a performance level is forced, which can lower the levels."""
        if read_text(self.folder / "power_dpm_force_performance_level") != "auto":
            return None
        levels = re.findall(r"(?i)\b(\d{3,4})mhz", read_text(self.folder / "pp_dpm_sclk") or "")
        return max(map(int, levels), default=None)

    def partition_mode(self) -> str | None:
        mode = read_text(self.folder / "current_compute_partition")
        return mode if mode in ("DPX", "TPX", "QPX", "CPX") else None


def find_cards(root: Path) -> list[Card]:
    # Connectors and the extra cards of partitions have no `vendor` of their own.
    cards: dict[str, Card] = {}
    for entry in sorted((root / "class/drm").glob("card*")):
        folder = (entry / "device").resolve()
        if not entry.name[4:].isdigit() or read_int(folder / "vendor", 16) != _AMD:
            continue
        uevent = read_text(folder / "uevent") or ""
        match = _PCI_ADDRESS.fullmatch(folder.name) or _PCI_ADDRESS.search(uevent)
        address = match[0] if match else entry.name
        pci_id = re.search(r"PCI_ID=1002:([0-9A-Fa-f]{4})", uevent)
        chip_id = int(pci_id[1], 16) if pci_id else read_int(folder / "device", 16)
        cards.setdefault(address, Card(address, folder, chip_id))
    return [cards[address] for address in sorted(cards)]
