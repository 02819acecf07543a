"""A made-up sysfs tree of AMD GPUs, complete enough for the real amdsmi library.

    tree = AmdTree(tmp_path / "sys")          # point GEMMSCOPE_SYSFS_ROOT at tree.root
    gpu = tree.mi300(version="1.6")           # "1.4" to "1.9"; or tree.radeon(), or first, second = tree.mi250()
    with tree.running():                      # energy and residency counters follow the wall clock
        gpu.set(core_mhz=1400, power_w=750, power_share=0.9)     # any field of State

Without `running`, `tree.advance(seconds)` moves the counters and `tree.clock_s`. Every file is replaced atomically.
"""

import contextlib
import dataclasses
import os
import shutil
import struct
import threading
import time
from pathlib import Path

TICKS_PER_J = 2**16
POWER_BIT, CURRENT_BIT, MEMORY_HEAT_BIT, HOTSPOT_BIT = 1, 1 << 16, 1 << 34, 1 << 36
RESIDENCIES = [f"{kind}_residency_acc" for kind in ("prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm")]

# Members in order, as struct formats with native alignment, so that offsets are not the reader's own figures.
# A member with no name stays all ones, as in the driver.
_HEAD = "H:temperature_hotspot 2H H:current_socket_power H:average_gfx_activity H"
_COUNTERS = "Q:energy_accumulator Q"
_RESIDENCY = "I:accumulation_counter " + " ".join(f"I:{name}" for name in RESIDENCIES)
_LINKS = "I 4H 2I 5Q"
_CLOCKS = "Q 8H:current_gfxclks 12H H:current_uclk H"
_MEMBERS = {
    "1.3": "H H:temperature_hotspot 4H H:average_gfx_activity 2H H:average_socket_power Q:energy_accumulator Q 7H "
    "H:current_gfxclk H H:current_uclk 4H I 4H 2I 4H Q 4H Q:indep_throttle_status",
    "1.4": f"{_HEAD} 4H {_COUNTERS} I:throttle_status {_LINKS} 16Q {_CLOCKS}",
    "1.5": f"{_HEAD} 36H {_COUNTERS} I:throttle_status {_LINKS} 2I 16Q {_CLOCKS}",
    "1.6": f"{_HEAD} {_COUNTERS} {_RESIDENCY} {_LINKS} 2I 16Q {_CLOCKS} {8 * 21}Q I",
    "1.7": f"{_HEAD} Q {_COUNTERS} {_RESIDENCY} {_LINKS} 2I 16Q 9H {_CLOCKS} {8 * 29}Q I",
    "1.8": f"{_HEAD} Q {_COUNTERS} {_RESIDENCY} {_LINKS} 2I 16Q 9H {_CLOCKS} {8 * 55}Q I",
}
_ENTRIES = {  # of table 1.9, by id
    0: "H:temperature_hotspot",
    1: "H",
    3: "H:current_socket_power",
    4: "H:average_gfx_activity",
    7: "Q:energy_accumulator",
    8: "Q",
    9: "Q:accumulation_counter",
    **{10 + index: f"I:{name}" for index, name in enumerate(RESIDENCIES)},
    29: "8Q",
    33: "8H:current_gfxclks",
    37: "H:current_uclk",
    40: "8I",
}
_UNITS = {0: 2, 1: 2, 3: 3, 4: 10, 8: 4, 29: 9, 33: 1, 37: 1, 40: 10}  # by id; counters have none


def _member(member, fields):
    code, _, name = member.partition(":")
    ones = 256 ** struct.calcsize(code[-1]) - 1
    given = fields.get(name, [])
    values = [value & ones for value in (given if isinstance(given, list) else [given])]
    return code, values + [ones] * (int(code[:-1] or 1) - len(values))


def table_bytes(version, fields, entries=None, units=None):
    """A gpu_metrics table. Fields have amdsmi's names, and wrap at their width. The rest are changes to 1.9."""
    if version == "1.9":
        entries, units = _ENTRIES | (entries or {}), _UNITS | (units or {})
        body = struct.pack("<i", len(entries))
        for entry_id, member in entries.items():
            code, values = _member(member, fields)
            tag = units.get(entry_id, 0) << 24 | "B.H.I.Q".index(code[-1]) << 20 | entry_id << 10 | len(values)
            body += struct.pack(f"<Q{code}", tag, *values)
    else:
        members = [_member(member, fields) for member in _MEMBERS[version].split()]
        layout = "I" + "".join(code for code, _ in members) + "0Q"
        body = struct.pack(layout, 0, *(value for _, values in members for value in values))[4:]
    return struct.pack("<HBB", len(body) + 4, *map(int, version.split("."))) + body


def _replace(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
    draft.replace(path)


@dataclasses.dataclass
class State:
    core_mhz: float | list[float] = 2100  # on an MI300, one for all eight chiplets or a list
    mem_mhz: int = 1300
    power_w: float = 400
    cap_w: float = 750
    temp_c: int = 60
    busy_percent: int = 100
    power_share: float = 0.0  # of the time, on tables 1.6 and later
    thermal_share: float = 0.0
    limiter_bits: int = 0  # on table 1.3
    energy_j: float = 5000.0  # a counter at 0 stays there, as on RDNA3
    steps: float = 3_000_000.0
    power_steps: float = 500_000.0
    thermal_steps: float = 2000.0
    suspended: bool = False


class FakeGpu:
    def __init__(self, folder, version, state, energy_bits=64):
        self.folder, self.address, self.version, self.state = folder, folder.name, version, state
        self.gpu_ids = []
        self._energy_bits, self._default_cap_w = energy_bits, state.cap_w
        self._lock, self._written = threading.Lock(), {}
        self.set()

    def write(self, name, content):
        """Replaces any file below the device's folder, until `set` or `advance` next writes it."""
        # Most stay the same, and `set` may come a hundred times a second.
        if self._written.get(name) != repr(content) or not os.access(f"{self.folder}/{name}", os.F_OK):
            _replace(self.folder / name, content)
            self._written[name] = repr(content)

    def set(self, **changes):
        with self._lock:
            state = self.state = dataclasses.replace(self.state, **changes)
            fields = self.fields()
            self.write("gpu_metrics", table_bytes(self.version, fields))
            self.write("gpu_busy_percent", state.busy_percent)
            self.write("power/runtime_status", "suspended" if state.suspended else "active")
            for name, value in {
                "freq1_input": fields["current_gfxclk"] * 10**6,
                "freq2_input": state.mem_mhz * 10**6,
                "power1_average" if self.version == "1.3" else "power1_input": round(state.power_w) * 10**6,
                "power1_cap": round(state.cap_w * 10**6),
                "power1_cap_default": round(self._default_cap_w * 10**6),
                "temp2_input": state.temp_c * 1000,
            }.items():
                self.write(f"hwmon/hwmon3/{name}", value)

    def advance(self, seconds):
        with self._lock:
            state = self.state
            state.energy_j += state.power_w * seconds if state.energy_j else 0
            state.steps += 1000 * seconds
            state.power_steps += 1000 * seconds * state.power_share
            state.thermal_steps += 1000 * seconds * state.thermal_share
            self.write("gpu_metrics", table_bytes(self.version, self.fields()))

    def fields(self):
        """What the table holds, by amdsmi's names."""
        state = self.state
        clocks = [round(mhz) for mhz in (state.core_mhz if isinstance(state.core_mhz, list) else [state.core_mhz] * 8)]
        fields = {
            "temperature_hotspot": state.temp_c,
            "average_gfx_activity": state.busy_percent,
            "energy_accumulator": round(state.energy_j * TICKS_PER_J) % 2**self._energy_bits,
            "current_gfxclk": clocks[0],
            "current_uclk": state.mem_mhz,
        }
        if self.version == "1.3":
            return fields | {"average_socket_power": round(state.power_w), "indep_throttle_status": state.limiter_bits}
        fields |= {"current_socket_power": round(state.power_w), "current_gfxclks": clocks}
        if self.version in ("1.4", "1.5"):
            return fields | {"throttle_status": 0}
        counts = [0, round(state.power_steps), round(state.thermal_steps), 0, 0]
        return fields | {"accumulation_counter": round(state.steps), **dict(zip(RESIDENCIES, counts, strict=True))}


class AmdTree:
    def __init__(self, root):
        self.root = Path(root)
        self.gpus = []
        self.clock_s = 0.0
        self._kfd = self.root / "class/kfd/kfd"
        self._cards = self._nodes = 0
        for folder in ("class/drm", "class/kfd/kfd/proc", "class/net", "class/scsi_host"):
            (self.root / folder).mkdir(parents=True)
        _replace(self.root / "module/amdgpu/initstate", "live")
        self.add_node(0, {"cpu_cores_count": 2, "simd_count": 0, "location_id": 0, "domain": 0})

    def mi300(self, address="0000:05:00.0", version="1.6", partitions=1, **state):
        gpu = self._gpu(address, 0x74A1, version, State(**state), partitions=partitions)
        gpu.write("product_name", "AMD Instinct MI300X OAM")
        gpu.write("current_compute_partition", {1: "SPX", 2: "DPX", 4: "QPX", 8: "CPX"}[partitions])
        return gpu

    def mi250(self, first="0000:c1:00.0", second="0000:c6:00.0", **state):
        """Two dies. Set power, cap and energy on the first; the second has 0 for all three."""
        whole = State(**{"core_mhz": 1700, "mem_mhz": 1600, "cap_w": 560} | state)
        half = dataclasses.replace(whole, power_w=0, cap_w=0, energy_j=0, limiter_bits=0)
        return self._gpu(first, 0x740C, "1.3", whole), self._gpu(second, 0x740C, "1.3", half)

    def radeon(self, address="0000:03:00.0", **state):
        """Its hotspot limit is 110 °C. Give `energy_j` for the 32-bit counter of RDNA2."""
        usual = {"core_mhz": 2400, "mem_mhz": 1249, "power_w": 250, "cap_w": 290, "energy_j": 0}
        return self._gpu(address, 0x744C, "1.3", State(**usual | state), energy_bits=32)

    def captured(self, files, table=None, address="0000:03:00.0"):
        """A card with these texts, by path, and this table: a capture, or `files` and `gpu_metrics` of a bundle."""
        folder = self._card(address)
        for name, content in {"vendor": "0x1002", **files, "gpu_metrics": table}.items():
            if content is not None:
                _replace(folder / name, content)
        return folder

    def start_process(self, pid, gpu, partition=0):
        """Gives the process a compute queue on the GPU."""
        self.add_queue(pid, gpu.gpu_ids[partition])

    def add_queue(self, pid, gpu_id):
        queues = self._kfd / f"proc/{pid}/queues"
        _replace(queues / f"{len(list(queues.glob('*')))}/gpuid", gpu_id)

    def end_process(self, pid):
        shutil.rmtree(self._kfd / f"proc/{pid}")

    def advance(self, seconds):
        self.clock_s += seconds
        for gpu in self.gpus:
            gpu.advance(seconds)

    @contextlib.contextmanager
    def running(self, period_s=0.01):
        stop = threading.Event()

        def follow():
            origin_s = time.monotonic() - self.clock_s
            while not stop.wait(period_s):
                self.advance(time.monotonic() - origin_s - self.clock_s)

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def _card(self, address):
        folder = self.root / "devices/pci0000:00" / address
        if folder.exists():
            return folder
        for name in (f"card{self._cards}", f"renderD{128 + self._cards}"):
            (folder / "drm" / name).mkdir(parents=True)
            (folder / "drm" / name / "device").symlink_to(f"../../../{address}")
            (self.root / "class/drm" / name).symlink_to(f"../../devices/pci0000:00/{address}/drm/{name}")
        self._cards += 1
        return folder

    def _gpu(self, address, chip_id, version, state, partitions=1, energy_bits=64):
        unique_id, render_minor = 0x9A3C5E7F1B2D4C00 + self._cards, 128 + self._cards
        files = {
            "device": hex(chip_id),
            "revision": "0x00",
            "subsystem_vendor": "0x1002",
            "subsystem_device": hex(chip_id),
            "unique_id": f"{unique_id:x}",
            "power_dpm_force_performance_level": "auto",
            "pp_dpm_sclk": "0: 500Mhz\n1: 2100Mhz *",
            "hwmon/hwmon3/name": "amdgpu",
            "hwmon/hwmon3/temp2_label": "junction",
            "hwmon/hwmon3/temp2_crit": 110_000,
        }
        gpu = FakeGpu(self.captured(files, address=address), version, state, energy_bits)
        domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
        for partition in range(partitions):
            gpu.gpu_ids.append(40_000 + self._nodes)
            place = {"location_id": bus << 8 | slot << 3 | function | partition, "domain": domain}
            size = {"simd_count": 1216, "array_count": 32, "simd_arrays_per_engine": 1, "cu_per_simd_array": 10}
            identity = {"vendor_id": 0x1002, "unique_id": unique_id, "drm_render_minor": render_minor}
            self.add_node(gpu.gpu_ids[-1], {"cpu_cores_count": 0, "hive_id": 0} | place | size | identity)
        self.gpus.append(gpu)
        return gpu

    def add_node(self, gpu_id, properties):
        node = self._kfd / f"topology/nodes/{self._nodes}"
        _replace(node / "gpu_id", gpu_id)
        _replace(node / "name", "gpu" if gpu_id else "")
        _replace(node / "properties", "\n".join(f"{name} {value}" for name, value in properties.items()))
        _replace(node / "io_links/0/properties", f"type 2\nnode_from {self._nodes}\nnode_to 0\nweight 20")
        self._nodes += 1
