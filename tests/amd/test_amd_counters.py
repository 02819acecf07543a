"""Energy and limiters: the readings that need history or a second opinion."""

import pytest
from amd_rig import Rig

from amd_tree import CURRENT_BIT, HOTSPOT_BIT, MEMORY_HEAT_BIT, POWER_BIT


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch)


def shares(reading):
    return reading.get("power_limited_share"), reading.get("thermal_limited_share"), reading.get("limiters")


@pytest.mark.parametrize(
    ("bits", "temp_c", "limiters"),
    [
        (0, 60, ()),
        (POWER_BIT | CURRENT_BIT, 60, ("power", "current")),
        (MEMORY_HEAT_BIT, 60, ("thermal",)),
        (1 << 57, 60, ("hardware",)),
        (1 << 30, 60, None),
        (HOTSPOT_BIT, 54, ()),
        (HOTSPOT_BIT | POWER_BIT, 100, ("power",)),
        (HOTSPOT_BIT, 100, None),
        (HOTSPOT_BIT, 0, None),
        (HOTSPOT_BIT, 108, ("thermal",)),
        (2**64 - 1, 60, None),
    ],
)
def test_limiter_bits(rig, bits, temp_c, limiters):
    rig.radeon(limiter_bits=bits, temp_c=temp_c)
    assert rig.read().get("limiters") == limiters


def test_shares_wait_for_a_window_and_stand_while_the_next_fills(rig):
    gpu = rig.mi300(power_share=0.5)
    assert [shares(rig.read(after_s=0.02)) for _ in range(5)] == [(None, None, None)] * 5
    assert shares(rig.read(after_s=0.02)) == (0.5, 0, ("power",))
    gpu.set(power_share=0, thermal_share=1)
    assert shares(rig.read(after_s=0.02)) == (0.5, 0, ("power",))
    assert shares(rig.read(after_s=0.08)) == (0, 1, ("thermal",))
    gpu.set(thermal_share=0)
    assert shares(rig.read(after_s=0.1)) == (0, 0, ())


@pytest.mark.parametrize("version", ["1.6", "1.9"])
def test_shares_across_a_wrap(rig, version):
    rig.mi300(version=version, steps=2**32 - 50, power_steps=2**32 - 10, power_share=0.25)
    rig.read()
    assert shares(rig.read(after_s=0.2)) == (0.25, 0, ("power",))


def test_counters_that_stop_are_no_readings(rig):
    rig.mi300(power_share=0.5)
    rig.read()
    assert {"energy_j", "limiters"} <= rig.read(after_s=0.2).keys()
    rig.clock_s += 1
    reading = rig.read()
    assert shares(reading) == (None, None, None)
    assert "energy_j" not in reading


def test_a_reset_is_neither_a_share_nor_a_step_in_energy(rig):
    gpu = rig.mi300(power_share=0.5)
    assert rig.read()["energy_j"] == 5000
    gpu.set(steps=0, power_steps=0, thermal_steps=0, energy_j=1)
    reading = rig.read(after_s=0.25)
    assert shares(reading) == (None, None, None)
    assert "energy_j" not in reading
    reading = rig.read(after_s=0.25)
    assert (reading["energy_j"], reading["power_limited_share"]) == (5200, 0.5)


def test_counters_that_never_moved_do_not_clear_a_gpu_at_its_cap(rig):
    gpu = rig.mi300(power_steps=0, thermal_steps=0)
    rig.read()
    assert shares(rig.read(after_s=0.2)) == (0, 0, ())
    gpu.set(power_w=750)
    assert shares(rig.read(after_s=0.2)) == (None, None, None)


def test_energy_across_the_64_bit_wrap(rig):
    rig.mi300(energy_j=2**48 - 100)
    before_j = rig.read()["energy_j"]
    assert rig.read(after_s=1)["energy_j"] - before_j == 400


def test_radeon_energy_is_believed_once_it_agrees_with_power_and_survives_its_wrap(rig):
    rig.radeon(energy_j=65_000)  # 32 bits hold 65,536 J
    energies_j = [rig.read(after_s=0.5).get("energy_j") for _ in range(7)]
    assert energies_j == [None, None, 65_375, 65_500, 65_625, 65_750, 65_875]


@pytest.mark.parametrize("step_j", [0, 12.5, 1250])
def test_radeon_energy_that_is_dead_or_in_another_unit_is_missing(rig, step_j):
    gpu = rig.radeon(energy_j=270)
    for _ in range(6):
        rig.clock_s += 0.5
        gpu.set(energy_j=gpu.state.energy_j + step_j)
        assert "energy_j" not in rig.read()
