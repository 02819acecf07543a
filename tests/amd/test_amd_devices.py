"""Finding GPUs, their packages and their processes, and leaving those that sleep alone."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
from amd_rig import Rig

from amd_tree import MEMORY_HEAT_BIT, POWER_BIT, table_bytes
from gemmscope.telemetry.amd.source import AmdSource
from gemmscope.telemetry.sampler import Sampler
from gemmscope.telemetry.source import PIDS, UnavailableError, device_at
from gemmscope.telemetry.sources import SOURCES


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch)


def test_a_machine_without_amd_gpus_is_silent(rig):
    rig.captured({"vendor": "0x10de"})
    with pytest.raises(UnavailableError, match=r"^$"):
        rig.open()


def test_each_gpu_is_listed_once_in_order_of_address(rig):
    gpu = rig.mi300("0001:05:00.0")
    rig.radeon("0000:0c:00.0")
    for name, target in (("card0-DP-1", gpu.folder), ("card7", gpu.folder), ("card9", rig.root / "module")):
        (rig.root / "class/drm" / name).mkdir()
        (rig.root / "class/drm" / name / "device").symlink_to(target)
    found = [(device.address, device.name, device.source) for device in rig.open()]
    assert found == [
        ("0000:0c:00.0", "AMD GPU 744c", "amdgpu sysfs"),
        ("0001:05:00.0", "AMD Instinct MI300X OAM", "amdgpu sysfs"),
    ]


@pytest.mark.parametrize(("uevent", "address"), [("PCI_SLOT_NAME=0000:0f:00.0\n", "0000:0f:00.0"), ("", "card1")])
def test_a_plain_folder_will_do(rig, uevent, address):
    folder = rig.root / "class/drm/card1/device"
    folder.mkdir(parents=True)
    (folder / "vendor").write_text("0x1002\n")
    (folder / "uevent").write_text(uevent)
    (folder / "gpu_metrics").write_bytes(table_bytes("1.3", {"current_gfxclk": 900}))
    assert rig.read() == {"core_mhz": 900}
    assert rig.source.devices[0].address == address


def test_a_partition_gets_its_package(rig):
    gpu = rig.mi300("0000:c5:00.0", partitions=8, core_mhz=[132, 132, 132, 1600, 132, 132, 132, 132])
    rig.start_process(77, gpu, partition=3)
    [device] = rig.open()
    assert device_at("0000:C5:00.3", [device]) is device
    assert device_at("0000:c6:00.0", [device]) is None
    assert device.package == gpu.address
    assert "CPX" in " ".join(device.remarks)
    assert rig.read()["core_mhz"] == rig.read()["core_min_mhz"] == 1600
    assert rig.read(probe="processes") == {PIDS: [77]}


def test_hwmon_s_one_chiplet_does_not_stand_for_a_partition(rig):
    rig.mi300(partitions=8).write("gpu_metrics", b"\x04\x00\x01\x0a")
    assert rig.read() == {"mem_mhz": 1300, "power_w": 400, "power_limit_w": 750, "temp_c": 60, "busy_share": 1}


def test_second_dies_carry_their_package_s_power(rig):
    first, second = rig.mi250("0000:c1:00.0", "0000:c6:00.0", power_w=555, limiter_bits=POWER_BIT)
    rig.mi250("0000:ce:00.0", "0000:c9:00.0", power_w=90)
    second.set(core_mhz=1500, temp_c=71, limiter_bits=MEMORY_HEAT_BIT)
    assert [device.package[5:7] for device in rig.open()] == ["c1", "c1", "ce", "ce"]
    assert rig.read(after_s=1, index=1) == {
        "busy_share": 1,
        "core_mhz": 1500,
        "mem_mhz": 1600,
        "temp_c": 71,
        "power_w": 555,
        "power_avg_w": 555,
        "power_limit_w": 560,
        "energy_j": 5555,
        "limiters": ("power", "thermal"),
    }
    assert rig.read(index=0)["core_mhz"] == first.state.core_mhz
    assert rig.read(index=2)["power_w"] == 90
    assert rig.warnings == []


def test_a_second_die_is_not_paired_by_guess(rig):
    first, _ = rig.mi250("0000:c1:00.0", "0000:c6:00.0")
    rig.mi250("0000:c9:00.0", "0000:ce:00.0")
    shutil.rmtree(first.folder)
    assert [device.package[5:7] for device in rig.open()] == ["c6", "c9", "ce"]
    assert rig.read() == {"core_mhz": 1700, "mem_mhz": 1600, "temp_c": 60, "busy_share": 1}
    assert len(rig.warnings) == 2


def test_only_processes_with_a_queue_on_the_gpu_count(rig):
    one, other = rig.mi300("0000:05:00.0"), rig.mi300("0000:15:00.0")
    for pid, gpu in ((10, one), (10, one), (11, other), (12, other), (12, one), (13, one)):
        rig.start_process(pid, gpu)
    (rig.root / "class/kfd/kfd/proc/14").mkdir()  # one that is ending
    rig.end_process(13)
    assert [rig.read(index=index, probe="processes")[PIDS] for index in (0, 1)] == [[10, 12], [11, 12]]


def test_a_container_that_hides_kfds_class_still_shows_its_processes(rig):
    rig.start_process(10, rig.mi300())
    (rig.root / "devices/virtual").mkdir()
    (rig.root / "class/kfd").rename(rig.root / "devices/virtual/kfd")
    assert rig.read(probe="processes") == {PIDS: [10]}
    shutil.rmtree(rig.root / "devices/virtual/kfd/kfd/proc")
    assert rig.read(probe="processes") == {}


def test_processes_are_unknown_where_kfd_hides_the_gpu(rig):
    rig.mi300()
    shutil.rmtree(rig.root / "class/kfd/kfd/topology/nodes/1")
    assert rig.read(probe="processes") == {}
    assert "/dev/kfd" in " ".join(rig.source.devices[0].remarks)


def test_a_suspended_card_is_left_alone(rig, monkeypatch):
    gpu = rig.radeon(suspended=True)
    touched, read_bytes = set(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: touched.add(path) or read_bytes(path))
    assert rig.read() == {}
    assert rig.source.devices[0].raw()["gpu_metrics"] is None
    assert rig.read(probe="processes") == {PIDS: []}
    on_the_card = {path.name for path in touched if path.is_relative_to(gpu.folder)}
    assert on_the_card == {"vendor", "device", "revision", "uevent", "runtime_status"}
    assert rig.warnings == []


def test_the_clock_is_left_out_just_after_a_wake(rig):
    gpu = rig.radeon(suspended=True)
    rig.read()
    gpu.set(suspended=False)
    for reading in (rig.read(after_s=1), rig.read(after_s=10)):
        assert (reading["power_w"], reading.get("core_mhz")) == (250, None)
    assert rig.read(after_s=5)["core_mhz"] == 2400
    assert len(rig.warnings) == 1
    gpu.set(suspended=True)
    assert rig.read() == {}


def test_a_bundle_rebuilds_the_card(rig, tmp_path, monkeypatch):
    rig.mi300(version="1.9", core_mhz=[1300, 1500] * 4)
    reading = rig.read()
    raw = json.loads(json.dumps(rig.source.devices[0].raw()))
    copy = Rig(tmp_path / "copy", monkeypatch)
    copy.captured(raw["files"], bytes.fromhex(raw["gpu_metrics"]))
    assert copy.read() == reading


def test_a_bundle_does_not_identify_the_card(rig):
    unique_id, serial = 0x1122334455667788, "692251001124"
    body = unique_id.to_bytes(8, "little") + serial.encode() + b"\x2a"
    rig.captured({"unique_id": f"{unique_id:x}", "serial_number": serial}, bytes([4 + len(body), 0, 1, 20]) + body)
    assert rig.open()[0].raw() == {
        "files": {"vendor": "0x1002"},
        "gpu_metrics": "19000114" + "ff" * 20 + "2a",
        "amdsmi": None,
        "kfd": {"nodes": {}, "queues": {}},
    }


async def test_the_sampler_follows_a_changing_gpu(rig):
    async def until(wanted):
        async with asyncio.timeout(20):
            while not wanted(sample := sampler.latest[gpu.address]):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return sample

    assert AmdSource in SOURCES
    gpu = rig.mi300()
    with rig.running():
        async with Sampler([AmdSource]) as sampler:
            assert (await until(lambda sample: sample.limiters == ())).other_processes == 0
            gpu.set(core_mhz=1400, power_w=750, power_share=0.9)
            rig.start_process(99, gpu)
            loaded = await until(lambda sample: sample.limiters == ("power",) and sample.other_processes)
    assert (loaded.core_mhz, loaded.power_w, loaded.other_processes) == (1400, 750, 1)
    energies_j = [sample.energy_j for sample in sampler.drain()[0] if sample.energy_j]
    assert len(energies_j) > 1
    assert energies_j == sorted(set(energies_j))
    assert sampler.warnings == []
