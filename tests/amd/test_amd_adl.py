"""The source for Radeons on Windows, over a stand-in for AMD's library that is built for this system."""

import ctypes
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from alterations import TESTS, recorded, with_cycles_at
from commands import need
from gemmscope.analysis.summarize import summarize
from gemmscope.model.recording import Sample
from gemmscope.telemetry import meter
from gemmscope.telemetry.amd import adl
from gemmscope.telemetry.amd.windows import AdlSource
from gemmscope.telemetry.source import UnavailableError

STAND_IN = TESTS / "windows/atiadlxx.c"
APU, RADEON = 0, 3  # the stand-in's entries
LOADED = {1: 2950, 2: 2505, 8: 61, 19: 99, 23: 251, 27: 88, 35: 0, 55: 100, 73: 304}
READING = {"core_mhz": 2950, "mem_mhz": 2505, "power_w": 304, "temp_c": 88, "busy_share": 0.99}


def build(output, *arguments):
    need(shutil.which("cc"), "a C compiler")
    subprocess.run(["cc", "-o", output, *arguments], check=True)
    return output


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("adl") / "atiadlxx.so", "-shared", "-fPIC", STAND_IN)


class Driver:
    def __init__(self, path):
        self.library, self.now_s, self.warnings = ctypes.CDLL(str(path)), 0.0, []

    def open(self, warn=None):
        return AdlSource(warn or self.warnings.append, self.library, lambda: self.now_s)

    def refresh(self, entry, values):
        self.library.stand_in_refresh(entry, (ctypes.c_uint32 * 256)(*(values.get(x, 0) for x in range(256))))

    def read(self, device, after_s=0.02):
        self.now_s += after_s
        return {name: value for probe in device.probes for name, value in probe.read().items() if value is not None}


@pytest.fixture
def driver(built, tmp_path):
    return Driver(shutil.copy(built, tmp_path))  # a copy has a state of its own


def test_each_of_amds_cards_is_listed_once(driver):
    driver.library.stand_in_vendor(APU, -1002)
    source = driver.open()
    assert [(x.address, x.package, x.name, x.driver, x.source, x.vendor) for x in source.devices] == [
        ("0000:03:00.0", "0000:03:00.0", "AMD Radeon RX 9070 XT", "25.10.13.01", "adl", "amd"),
        ("0000:7a:00.0", "0000:7a:00.0", "AMD Radeon(TM) Graphics", "25.10.13.01", "adl", "amd"),
    ]
    assert driver.library.stand_in_held() == 5  # the context, and a device and a log for each card
    source.close()
    assert driver.library.stand_in_held() == 0
    assert driver.read(source.devices[0]) == {}


def test_readings_are_each_cards_own_and_name_no_limiter(driver):
    radeon, apu = driver.open().devices
    driver.refresh(RADEON, LOADED)
    driver.refresh(APU, {1: 600, 2: 3000, 19: 0, 23: 41, 28: 45})
    assert driver.read(radeon) == READING
    assert driver.read(apu) == {"core_mhz": 600, "mem_mhz": 3000, "power_w": 41, "temp_c": 45, "busy_share": 0}
    assert "whole board" in radeon.remarks[0]
    assert "the chip's" in apu.remarks[0]
    assert json.loads(json.dumps(radeon.raw(True)))["adl"] == {
        "stamp": 134000000000500000,
        "period_ms": 50,
        "values": {str(sensor): value for sensor, value in LOADED.items()},
    }


@pytest.mark.parametrize("unset", [0, 0xFFFF, 0xFFFFFFFF])
def test_an_unset_value_is_missing_and_no_other_sensor_fills_in(driver, unset):
    radeon, _ = driver.open().devices
    driver.refresh(RADEON, LOADED | dict.fromkeys((1, 2, 27, 73), unset) | {19: 101})
    assert driver.read(radeon) == {}


def test_a_reading_counts_only_while_it_is_fresh(driver):
    radeon, _ = driver.open().devices
    assert driver.read(radeon) == {}  # what was in the memory before the first refresh
    for _ in range(5):  # a driver that refreshes once a second, whatever it is asked for
        driver.refresh(RADEON, LOADED)
        assert [driver.read(radeon, 0.1) for _ in range(10)] == [READING] * 2 + [{}] * 8
    assert driver.warnings == []
    assert driver.read(radeon, 3) == {}
    assert driver.warnings == ["0000:03:00.0: the driver did not refresh its sensors for 3 s, so readings are missing."]
    driver.refresh(RADEON, LOADED)
    assert driver.read(radeon) == READING


def test_a_copy_that_the_driver_wrote_into_does_not_count(driver, monkeypatch):
    radeon, _ = driver.open().devices
    string_at = ctypes.string_at
    monkeypatch.setattr(ctypes, "string_at", lambda *at: driver.refresh(RADEON, LOADED) or string_at(*at))
    assert driver.read(radeon) == {}


@pytest.mark.parametrize("call", ["Device_PMLog_Device_Create", "Adapter_PMLog_Support_Get", "Adapter_PMLog_Start"])
def test_a_card_without_a_log_is_listed_and_says_why(driver, call):
    driver.library.stand_in_fail(f"ADL2_{call}".encode())
    radeon, _ = driver.open().devices
    assert radeon.remarks == [f"No sensor can be read, because ADL2_{call} gave error -1. Update the driver."]
    assert (driver.read(radeon), driver.library.stand_in_held()) == ({}, 1)


@pytest.mark.parametrize("call", ["Main_Control_Create", "Adapter_NumberOfAdapters_Get", "Adapter_AdapterInfo_Get"])
def test_a_library_that_does_not_start_says_so(driver, call):
    driver.library.stand_in_fail(f"ADL2_{call}".encode())
    with pytest.raises(UnavailableError, match=f"does not start: ADL2_{call} gave error -1"):
        driver.open()
    assert driver.library.stand_in_held() == 0


def test_a_library_without_our_calls_says_so():
    with pytest.raises(UnavailableError, match="the driver has no ADL2_Main_Control_Create"):
        AdlSource(pytest.fail, SimpleNamespace())


def test_it_is_silent_with_no_library_or_no_card(driver):
    for entry in range(5):
        driver.library.stand_in_vendor(entry, 8086)
    for open_source in (AdlSource, driver.open):
        with pytest.raises(UnavailableError, match=r"^$"):
            open_source(pytest.fail)
    assert driver.library.stand_in_held() == 0


def test_the_energy_meter_leaves_no_log_running(driver, monkeypatch):
    monkeypatch.setattr(meter, "SOURCES", [driver.open])
    assert not meter.EnergyMeter("0000:03:00.0").counts
    assert driver.library.stand_in_held() == 0


def as_through_adl(run, refresh_s):
    """No cycles, and our five fields alone: as means over each refresh, which stand as long as the source lets them."""
    first, samples = run.samples[0], []
    times_s = np.array([x.t_ns - first.t_ns for x in run.samples]) / 1e9
    columns = {name: np.array([getattr(x, name) for x in run.samples], float) for name in READING}
    for at_s in np.arange(refresh_s, times_s[-1], refresh_s):
        start, end = times_s.searchsorted([at_s - refresh_s, at_s], "right")
        means = {name: float(column[min(start, end - 1) : end].mean()) for name, column in columns.items()}
        known = {name: mean for name, mean in means.items() if not np.isnan(mean)}
        for age_s in np.arange(0, min(0.15, refresh_s), 0.03):
            samples.append(Sample(first.t_ns + round(1e9 * (at_s + age_s)), first.device, **known))
    return replace(with_cycles_at(run, None), samples=samples)


@pytest.mark.parametrize("refresh_s", [0.05, 1])
@pytest.mark.parametrize(
    ("name", "cause"), [("data", "power_management"), ("hot", "power_management"), ("kernel", "kernel_selection")]
)
def test_so_few_and_so_slow_readings_give_no_wrong_cause(name, cause, refresh_s):
    (seen,) = summarize(as_through_adl(recorded(TESTS / "recordings" / name), refresh_s)).comparisons
    assert seen.verdict in (cause, "inconclusive")
    assert seen.likely in (cause, None)
    assert seen.limiter in ("unknown", None)


@pytest.mark.skipif("CHECK_ADL_HEADERS" not in os.environ, reason="needs AMD's headers in the folder CHECK_ADL_HEADERS")
def test_against_amds_headers(tmp_path):
    # As 64-bit Windows reads them, where `unsigned long` has 32 bits.
    for header in Path(os.environ["CHECK_ADL_HEADERS"]).glob("adl_*.h"):
        text = header.read_bytes().replace(b"unsigned long long", b"uint64_t").replace(b"unsigned long", b"uint32_t")
        (tmp_path / header.name).write_bytes(b"#include <stdint.h>\n#include <wchar.h>\n" + text)
    flags = ("-D_WIN64", "-D__stdcall=", "-DREAL_HEADERS", "-I", tmp_path)
    claims = {name: value for name, value in vars(adl).items() if name.startswith("ADL_")}
    claims |= {f"ADL_PMLOG_{sensor.name}": int(sensor) for sensor in adl.AdlSensor}
    claims |= {"ADL_OK": 0, "ADL_SENSOR_MAXTYPES": 0, "sizeof(ADL_D3DKMT_HANDLE)": 4}
    structures = [x for x in ctypes.Structure.__subclasses__() if x.__module__ == adl.__name__]
    assert len(structures) == 6
    for structure in structures:
        name = structure.__name__
        claims[f"sizeof({name})"] = ctypes.sizeof(structure)
        for field, _ in structure._fields_:
            claims[f"offsetof({name}, {field})"] = getattr(structure, field).offset
            claims[f"sizeof((({name} *)0)->{field})"] = getattr(structure, field).size
    lines = [f'_Static_assert({claim} == {value}, "{claim}");' for claim, value in claims.items()]
    (tmp_path / "claims.c").write_text("\n".join(["#include <stddef.h>", '#include "adl_sdk.h"', *lines]))
    driver = Driver(build(tmp_path / "atiadlxx.so", "-shared", "-fPIC", *flags, tmp_path / "claims.c", STAND_IN))
    radeon, _ = driver.open().devices
    driver.refresh(RADEON, LOADED)
    assert (radeon.address, radeon.driver, driver.read(radeon)) == ("0000:03:00.0", "25.10.13.01", READING)
