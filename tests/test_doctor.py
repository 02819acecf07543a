"""What `doctor` makes of healthy cards, real and simulated, and of cards with one fault each."""

import json
import lzma
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from amd_bundle import recorded

from gemmscope.analysis.doctor import clocks, sensors
from gemmscope.analysis.doctor.checks import diagnose
from gemmscope.formats import recording_folder
from gemmscope.model.checkup import AFTER, CLOSED, IDLE, LOADS, NORMAL, ZEROS, Checkup, Phase
from gemmscope.model.recording import Batch, Sample
from gemmscope.report import doctor as report
from gemmscope.workflows.doctor import DoctorReport, GpuReport

PHASES = (CLOSED, IDLE, ZEROS, NORMAL, AFTER)
STEPS, STEP_NS, CYCLES = 20, 10**8, 400_000


def by_phase(rest, zeros, normal):
    return {CLOSED: rest, IDLE: rest, ZEROS: zeros, NORMAL: normal, AFTER: rest}


def kernels(count=8, **changes):
    usual = ({"kernel": f"Cijk_{x}", "solution": str(x), "time_us": 200 + 5 * x, "cycles": None} for x in range(count))
    return [kernel | {"correct": True} | changes for kernel in usual]


MI300X = {
    "true_mhz": by_phase(132, 2100, 1500),
    "chip_mhz": by_phase(132, 2100, 1500),
    "core_mhz": by_phase(132, 2100, 1500),
    "true_w": by_phase(135, 450, 745),
    "power_w": by_phase(135, 450, 745),
    "power_limit_w": 750,
    "temp_c": by_phase(40, 55, 70),
    "busy_share": by_phase(0, 1, 1),
    "limiters": by_phase((), (), ("power",)),
    "other_processes": 0,
    "listed": by_phase(1, 1, 1) | {CLOSED: 0},
    "timer_rate": 1,
}


def card(vendor="amd", ratings=None, listing=None, remote=False, **changes):
    """A value is for all phases, or by phase. The GEMM follows `true_mhz`, and the energy counter `true_w`."""
    seen, energy_j = Checkup(vendor, ratings or {}, kernels=listing or kernels(), remote=remote), 0.0
    for number, name in enumerate(PHASES):
        now = {key: value[name] if isinstance(value, dict) else value for key, value in (MI300X | changes).items()}
        true_mhz, chip_mhz, true_w, listed = (now.pop(key) for key in ("true_mhz", "chip_mhz", "true_w", "listed"))
        duration_ns, gemms = round(STEP_NS * now.pop("timer_rate")), round(STEP_NS * true_mhz / 1e3 / CYCLES)
        times_ns = [(number * STEPS + step) * STEP_NS for step in range(STEPS)]
        cycles = chip_mhz and round(chip_mhz * duration_ns / 1e3)
        batches = [Batch(t_ns, duration_ns, gemms, cycles, 0, duration_ns) for t_ns in times_ns if name in LOADS]
        seen.phases[name] = Phase(times_ns[0], times_ns[-1] + STEP_NS - 1, listed, batches)
        for t_ns in times_ns:
            seen.samples.append(Sample(t_ns, energy_j=None if true_w is None else energy_j, **now))
            energy_j += (true_w or 0) * STEP_NS / 1e9
    return seen


def same(value, *names):
    return dict.fromkeys(names, value)


CLOCKS, POWERS = ("true_mhz", "chip_mhz", "core_mhz"), ("true_w", "power_w")
UNLIMITED = same(by_phase(135, 300, 500), *POWERS) | {"limiters": ()}
HEALTHY = {
    "at its limit": {},
    "never at its limit": UNLIMITED | same(2100, *CLOCKS),
    "the driver reads 13% high": {"core_mhz": by_phase(1980, 2100 * 1.13, 1500 * 1.13)},
    "the driver misses a fall of 13%": UNLIMITED | same(by_phase(1980, 1980, 1750), *CLOCKS) | {"core_mhz": 1980},
    "NVIDIA's power flag at rest": {"vendor": "nvidia", "limiters": ("power",)},
    "a set clock": UNLIMITED | same(210, *CLOCKS) | {"vendor": "nvidia", "limiters": ("clock_setting",)},
    "partly bound by memory": {"true_mhz": by_phase(132, 2100, 1800)},
    "hot": {"limiters": by_phase((), (), ("thermal",)), "temp_c": 95},
    "a desktop beside it": {"other_processes": 2, "listed": by_phase(3, 3, 3) | {CLOSED: 2}},
    "one partition of eight": same(by_phase(135, 170, 200), *POWERS)
    | same(2100, *CLOCKS)
    | {"ratings": {"partition": "CPX"}, "busy_share": by_phase(0, 0.12, 0.12), "limiters": ()},
}
IDLE_CARD = same(135, *POWERS) | {"core_mhz": 132, "busy_share": 0, "limiters": ()}
FAULTS = {
    "cycles at 100 MHz": ({"chip_mhz": 100}, "stamps", "not the core clock"),
    "cycles at 100 MHz, and no driver": ({"chip_mhz": 100, "core_mhz": None}, "stamps", "not the core clock"),
    "cycles at half rate": ({"chip_mhz": by_phase(66, 1050, 750)}, "stamps", "one of the two"),
    "cycles over the top clock": ({"ratings": {"max_core_mhz": 1700}}, "stamps", "not the core clock"),
    "cycles at the top clock, whatever the chip does": (
        same(by_phase(132, 2100, 1950), *CLOCKS) | {"chip_mhz": 2100},
        "stamps",
        "8% more cycles",
    ),
    "a timer four times too fast": ({"timer_rate": 4}, "timer", "8.00 s"),
    "a timer four times too slow": ({"timer_rate": 0.25}, "timer", "0.50 s"),
    "a clock in tens of MHz": ({"chip_mhz": None, "core_mhz": by_phase(13, 210, 150)}, "clock", "no such"),
    "a stuck clock": ({"chip_mhz": None, "core_mhz": 2100}, "clock", "does not follow"),
    "a stuck clock, and a small fall": (
        {"chip_mhz": None, "core_mhz": 2100, "true_mhz": by_phase(132, 2100, 1950)},
        "clock",
        "does not follow",
    ),
    "an idle GPU's sensors": (IDLE_CARD, "same GPU", "another GPU's"),
    "a busy GPU's sensors": (same(700, *POWERS) | {"busy_share": 1}, "same GPU", "another GPU's"),
    "power in tenths": (same(by_phase(1350, 4500, 4900), *POWERS), "power", "another unit"),
    "power in 256 W": (same(by_phase(0.5, 1.8, 2.9), *POWERS) | {"power_limit_w": None}, "power", "another unit"),
    "a limit of one die": ({"power_limit_w": 375}, "power", "another part"),
    "stuck power": (same(400, *POWERS), "power", "does not follow"),
    "slow power": ({"power_w": MI300X["power_w"] | {AFTER: 600}}, "power", "a second later"),
    "energy in another unit": ({"true_w": by_phase(77, 257, 426)}, "energy", "426 W"),
    "stuck energy": ({"true_w": 0}, "energy", "did not advance"),
    "the thermal bit always on": (
        {"vendor": "nvidia", "limiters": ("thermal",)},
        "limiters",
        "thermal reported at rest",
    ),
    "the power bit always on": ({"limiters": ("power",)}, "limiters", "power reported at rest"),
    "heat on a cool card": ({"limiters": by_phase((), (), ("thermal",)), "temp_c": 35}, "limiters", "35 °C"),
    "bits that never come on": ({"limiters": ()}, "limiters", "none reported"),
    "temperature in another unit": ({"temp_c": 158}, "temperature", "158"),
    "always busy": ({"busy_share": 1}, "busy share", "was idle"),
    "never busy": ({"busy_share": by_phase(0, 0.01, 0.01)}, "busy share", "no gaps"),
    "our worker as a neighbour": ({"other_processes": 1}, "processes", "our worker is among them"),
    "a list that hides processes": ({"listed": 0}, "processes", "does not list our worker"),
    "forcing without effect": ({"listing": kernels(time_us=200)}, "kernel forcing", "equally long"),
    "one name for all": ({"listing": kernels(kernel="Cijk", solution=None)}, "kernel names", "one name"),
    "a wrong default": ({"listing": kernels(1, correct=False) + kernels()}, "result", "own GEMM"),
}
# These leave verdicts undecided, and make none wrong.
LACKS = {
    "stamps": {"chip_mhz": None},
    "kernel forcing": {"listing": kernels(1)},
    "kernel names": {"listing": kernels(kernel=None)},
    "limiters": {"limiters": None},
    "other_processes": {"other_processes": None, "listed": None},
    "same GPU": IDLE_CARD | {"remote": True},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_card_passes_every_check(name):
    assert [check for check in diagnose(card(**HEALTHY[name])) if not check.ok] == []


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_can_make_a_verdict_wrong_fails_loudly(name):
    changes, expected, words = FAULTS[name]
    checks = diagnose(card(**changes))
    (failed,) = [check for check in checks if check.check == expected]
    assert (failed.ok, failed.misleads, words in failed.detail, bool(failed.remedy)) == (False, True, True, True)
    gpu = GpuReport("0000:05:00.0", None, None, "amdsmi", [], checks=checks)
    shown = " ".join(report.lines(asdict(DoctorReport([], [gpu]))))
    assert expected in shown.partition("VERDICTS ON 0000:05:00.0 CAN BE WRONG")[2]


@pytest.mark.parametrize("name", LACKS)
def test_what_a_card_lacks_fails_without_an_alarm(name):
    assert [(x.check, x.misleads) for x in diagnose(card(**LACKS[name])) if x.ok is False] == [(name, False)]


def test_a_clock_that_had_no_reason_to_move_is_not_vouched_for():
    assert "a stuck reading would not show" in clocks.check_driver_clock(card(**same(2100, *CLOCKS))).detail


@pytest.mark.parametrize(
    ("name", "quiet", "noisy"),
    [
        ("data", "ones", "normal"),
        ("hot", "ones", "normal"),
        ("sgemm", "ones", "uniform"),
        ("halfbound", "zeros", "normal"),
        ("h200-grid", "ones-default", "normal-default"),
    ],
)
def test_real_cards_pass_under_load(name, quiet, noisy):
    run = recording_folder.read(Path(__file__).parent / "recordings" / name, pytest.fail)
    rest = card(vendor="nvidia", power_w=120, limiters=())  # the recordings hold no rest
    seen = replace(rest, samples=rest.samples + run.samples)
    pairs = zip(*([x for x in run.trials if x.arm == arm] for arm in (quiet, noisy)), strict=False)
    for pair in pairs:
        for load, trial in zip(LOADS, pair, strict=True):
            seen.phases[load] = Phase(trial.start_ns, trial.end_ns, 1, list(run.batches[trial.trial]))
        checks = [clocks.check_stamps(seen), clocks.check_driver_clock(seen), *sensors.check_limiters(seen)]
        assert [check.ok for check in (*checks, *sensors.check_power(seen))] == [True] * 4, checks


def test_a_real_h100_passes_each_check():
    bundle = json.loads(lzma.decompress((Path(__file__).parent / "amd/bundles/h100-schema-2.json.xz").read_bytes()))
    seen = recorded(bundle["gpus"][0])
    assert [x.ok for x in diagnose(seen)] == [True] * 10
