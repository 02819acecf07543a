import contextlib
import struct

import pytest
from amd_rig import Rig
from hypothesis import given, settings
from hypothesis import strategies as st

from amd_tree import POWER_BIT, table_bytes
from gemmscope.telemetry.amd import table

INSTINCT = ["1.4", "1.5", "1.6", "1.7", "1.8", "1.9"]
GOOD = table_bytes("1.6", {"current_socket_power": 400})
TAGGED = table_bytes("1.9", {"current_socket_power": 400})
FAULTS = {
    "empty": b"",
    "half a header": GOOD[:3],
    "truncated": GOOD[:300],
    "truncated 1.9": TAGGED[:-1],
    "all ones": b"\xff" * 120,
    "all ones after the header": table_bytes("1.3", {}),
    "all ones in 1.9": table_bytes("1.9", {}),
    "all zeros": bytes(120),
    "all zeros after the header": GOOD[:4] + bytes(1660),
    "newer": GOOD[:3] + b"\x0a" + GOOD[4:],
    "another size": struct.pack("<H", 1672) + GOOD[2:] + bytes(8),
    "too many entries": TAGGED[:4] + b"\xff" * 4 + TAGGED[8:],
    "unknown type of entry": TAGGED[:10] + b"\xf0" + TAGGED[11:],
}
HWMON = {"hwmon/hwmon7/freq1_input": 800_000_000, "hwmon/hwmon7/power1_input": 9_500_000}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch)


@pytest.mark.parametrize("version", INSTINCT)
def test_instinct_tables(rig, version):
    clocks_mhz = [1400, 1410, 1420, 1430, 1440, 1450, 1460, 1390]
    rig.mi300(version=version, core_mhz=clocks_mhz, power_w=740, temp_c=81, power_share=0.4, thermal_share=0.01)
    rig.read()
    limits = {"limiters": ("power",), "power_limited_share": 0.4, "thermal_limited_share": 0.01}
    assert rig.read(after_s=1) == {
        "core_mhz": 1425,
        "core_min_mhz": 1390,
        "mem_mhz": 1300,
        "power_w": 740,
        "power_limit_w": 750,
        "energy_j": 5740,
        "temp_c": 81,
        "busy_share": 1,
        **({} if version in ("1.4", "1.5") else limits),
    }
    assert rig.warnings == []


def test_table_1_9_with_a_memory_clock_for_each_die_and_wide_counters():
    entries = {11: "Q:ppt_residency_acc", 37: "2H:current_uclk"}  # as the driver's SMU 15.0.8 has them
    fields = {"current_uclk": [1900, 1800], "accumulation_counter": 2**40, "ppt_residency_acc": 2**33}
    metrics = table.decode(table_bytes("1.9", fields, entries))
    assert (metrics.mem_mhz, metrics.residency[:2]) == (1800, (2**40, 2**33))


def test_an_entry_in_a_unit_that_we_do_not_know_is_left_out():
    fields = {"current_socket_power": 4000, "temperature_hotspot": 60}
    metrics = table.decode(table_bytes("1.9", fields, units={3: 11}))
    assert (metrics.power_w, metrics.temp_c) == (None, 60)


def test_radeon_table(rig):
    rig.radeon(limiter_bits=POWER_BIT, busy_percent=0)
    expected = {"core_mhz": 2400, "mem_mhz": 1249, "temp_c": 60, "limiters": ("power",), "busy_share": 0}
    assert rig.read() == expected | {"power_w": 250, "power_avg_w": 250, "power_limit_w": 290}


def test_absent_chiplets_are_not_averaged(rig):
    rig.mi300(core_mhz=[1500] * 5 + [1200, 0])
    reading = rig.read()
    assert (reading["core_mhz"], reading["core_min_mhz"]) == (1450, 1200)


@pytest.mark.parametrize("version", ["1.3", *INSTINCT])
def test_unset_fields_are_missing(rig, version):
    rig.captured({}, table_bytes(version, {"temperature_hotspot": 50}) + bytes(100))
    assert rig.read() == rig.read(after_s=1) == {"temp_c": 50}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_table_gives_missing_values_and_one_warning(rig, fault):
    rig.captured({}, FAULTS[fault])
    assert [rig.read() for _ in range(3)] == [{}] * 3
    [warning] = rig.warnings
    assert warning.startswith("0000:03:00.0: gpu_metrics ")


def test_an_unknown_table_leaves_hwmon(rig):
    rig.captured(HWMON, FAULTS["newer"])
    assert rig.read() == rig.read() == {"core_mhz": 800, "power_w": 9.5}
    [warning] = rig.warnings
    assert "version 1.10" in warning


@pytest.mark.parametrize("data", [None, struct.pack("<HBB", 120, 2, 1) + b"\x01" * 116], ids=["no table", "APU"])
def test_hwmon_alone_is_no_fault_where_nothing_else_is_expected(rig, data):
    rig.captured(HWMON | {"hwmon/hwmon7/temp1_input": 41_500, "gpu_busy_percent": 37}, data)
    assert rig.read() == {"core_mhz": 800, "power_w": 9.5, "temp_c": 41.5, "busy_share": 0.37}
    assert rig.warnings == []


@pytest.mark.parametrize("text", ["", "0", "4294967295", "-273150", "N/A", "\0\0"])
def test_hwmon_sentinels(rig, text):
    names = ["freq1_input", "freq2_input", "power1_input", "power1_average", "power1_cap", "temp1_input"]
    rig.captured({f"hwmon/hwmon0/{name}": text for name in names})
    assert rig.read() == {}


def test_hwmon_does_not_fill_a_gap_between_tables(rig):
    gpu = rig.mi300(core_mhz=[2000] + [1200] * 7)
    for _ in range(2):
        assert rig.read(after_s=0.1)["core_mhz"] == 1300
        gpu.write("gpu_metrics", b"")
        assert rig.read() == {"power_limit_w": 750}
    assert rig.warnings == ["0000:05:00.0: gpu_metrics is empty; clocks, power and temperature are missing."]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["1.3", "1.6", "1.9"]), st.integers(0, 320), st.binary(max_size=40))
def test_damage_gives_a_table_error_or_plausible_values(version, offset, noise):
    data = table_bytes(version, {"temperature_hotspot": 50, "current_gfxclks": [1000] * 8, "current_gfxclk": 1000})
    with contextlib.suppress(table.TableError):
        metrics = table.decode(data[:offset] + noise + data[offset + len(noise) :])
        assert all(0 < mhz < 10_000 for mhz in metrics.core_mhz)
        assert metrics.temp_c is None or 0 < metrics.temp_c < 200
