"""One side alone: what is abnormal, what is not, and the most that it can have cost."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from alterations import stuck, with_cycles_at
from commands import ROOT, json_in_process
from gemmscope.analysis import cards
from gemmscope.analysis.attribute.alone import health, most_clock_cost
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.summarize import summarize
from gemmscope.formats import recording_folder
from gemmscope.model.run_meta import DeviceInfo, RunMeta
from gemmscope.report import terminal
from gemmscope.workflows import import_
from simulated import Load, record

TESTS = ROOT / "tests"
FOLDERS = [*sorted(TESTS.glob("recordings/*/")), *sorted(TESTS.glob("programs/recordings/*/"))]
ABNORMAL = {("hot", "normal"): ["heat"], ("neighbour", "b"): ["neighbour"]}
H100, MI300X = "NVIDIA H100 80GB HBM3", "AMD Instinct MI300X"


def only(recording, arm):
    trials = [trial for trial in recording.trials if trial.arm == arm]
    return replace(recording, trials=trials, meta=RunMeta(devices=recording.meta.devices))


def real(name, arm):
    return only(recording_folder.read(TESTS / "recordings" / name, pytest.fail), arm)


def simulated(mhz=1360, name=H100, shape=(512, 512, 512), device=None, load=None, **readings):
    sample = {"power_w": 700, "power_limit_w": 700, "temp_c": 60, "limiters": ("power",)} | readings
    recording = record({"a": Load(mhz, trial={"device_name": name, "dtype": "bf16"}, sample=sample, **load or {})}, 2)
    recording.trials = [replace(trial, **dict(zip("mnk", shape, strict=True))) for trial in recording.trials]
    recording.meta = RunMeta(devices=[DeviceInfo(**device)] if device else [])
    return recording


def answer(recording):
    summary = summarize(recording)
    return summary.arms[0], summary.findings[0]


def cost(recording):
    return math.expm1(most_clock_cost(health(arm_groups(recording)[0][0])))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.parent.name}-{path.name}")
def test_of_all_real_arms_only_the_hot_and_the_shared_are_abnormal(folder):
    recording = recording_folder.read(folder, pytest.fail)
    for name in {trial.arm for trial in recording.trials}:
        summary, expected = summarize(only(recording, name)), ABNORMAL.get((folder.name, name), [])
        for arm in summary.arms:
            assert arm.abnormal == (None if arm.regime == "burst" else expected), name
            assert (arm.default_power_limit_w, arm.max_core_mhz) == (700, 1980)
            assert 0 < arm.peak_share < 1 if arm.tflops else arm.peak_share is None
        assert summary.findings[0].startswith("Abnormal") == bool(expected)
        assert not any("may have been set" in finding for finding in summary.findings)


def test_heat_leads_the_answer_and_its_bound_holds():
    hot = real("hot", "normal")
    summary = summarize(hot)
    assert str(terminal.render(summary)).startswith("Abnormal: heat held the clock down 95% of the time, at 87 °C")
    assert "at most" in summary.findings[0] and "cooling" in summary.findings[0]
    true_cost = summary.arms[0].time_us / summarize(real("data", "normal")).arms[0].time_us - 1
    assert 0.04 < true_cost < cost(hot) < 1980 / summary.arms[0].core_mhz - 1


def test_a_clock_that_the_rest_contradicts_is_neither_shown_as_fact_nor_used_for_a_bound():
    _, at_top = answer(stuck(with_cycles_at(real("hot", "normal"), None), 1980))
    assert "heat held" in at_top and "1980 MHz does not fit" in at_top and "at most" not in at_top
    _, too_low = answer(with_cycles_at(real("data", "normal"), 1000))
    assert "1000 MHz does not fit" in too_low and "nothing abnormal" not in too_low


def test_a_busy_card_at_its_limit_is_normal():
    arm, text = answer(real("data", "normal"))
    assert arm.peak_share == pytest.approx(677.7 / 989.5, rel=1e-3)
    assert all(part in text for part in ("nothing abnormal", "as a busy card does", "31% under its top clock", "68%"))


def test_a_host_that_may_set_the_pace_is_not_cleared():
    arm, text = answer(real("launch", "eager"))
    assert arm.abnormal == [] and "no clear fault" in text and "may have waited" in text


@pytest.mark.parametrize(
    ("case", "abnormal", "said"),
    [
        ({"mhz": 1100, "power_w": 500, "power_limit_w": 500}, ["power_cap"], "the 700 W that is usual for this card"),
        (
            {"mhz": 1100, "power_w": 500, "power_limit_w": 500, "device": {"default_power_limit_w": 650}},
            ["power_cap"],
            "nvidia-smi -i ID -pl 650",
        ),
        (
            {"name": MI300X, "power_w": 500, "power_limit_w": 500, "device": {"default_power_limit_w": 750}},
            ["power_cap"],
            "amd-smi set --gpu ID --power-cap 750",
        ),
        (
            {"mhz": 1100, "power_w": 500, "power_limit_w": 500, "device": {"default_power_limit_w": 500}},
            [],
            "busy card",
        ),
        ({"mhz": 1650, "power_w": 480, "power_limit_w": 600}, [], "costs this load nothing"),
        ({"mhz": 1650, "power_w": 560, "power_limit_w": 600}, [], "may have reached"),
        ({"name": "Other", "power_w": 300, "power_limit_w": 300}, [], "whose default was not recorded"),
        ({"mhz": 500, "power_w": 250, "limiters": ("hardware",)}, ["limiter"], "power supply"),
        ({"power_w": 600, "limiters": ("thermal", "hardware")}, ["heat"], "cooling"),
        ({"mhz": 1200, "power_w": 450, "limiters": ("clock_setting",)}, ["limiter"], "nvidia-smi -rgc"),
        ({"mhz": 1980, "power_w": 450, "limiters": ("clock_setting",)}, [], "its top clock"),
        ({"mhz": 1000, "power_w": 350}, ["low_clock"], "nvidia-smi -rgc"),
        ({"mhz": 1000, "power_w": 350, "limiters": None}, ["low_clock"], "check the cooling"),
        ({"name": MI300X, "power_w": 400, "power_limit_w": 750, "limiters": ()}, ["low_clock"], "--perf-level AUTO"),
        ({"mhz": 1450, "power_w": 450, "limiters": ()}, [], "may have been set"),
        ({"mhz": 1000, "power_w": 350, "limiters": ("current",)}, [], "board's current limit"),
        ({"mhz": 1000, "power_w": 150, "load": {"idle": 0.8}}, ["host"], "at most 80% of the time"),
        ({"mhz": 1980, "power_w": 450, "load": {"idle": 0.3}}, [], "nothing abnormal"),
        ({"limiters": None}, [], "heat is not excluded"),
        ({"limiters": ("thermal",), "other_processes": 1}, ["heat", "neighbour"], "another process"),
        ({"mhz": 2600, "name": "Radeon", "power_w": 300, "device": {"max_core_mhz": 2219}}, [], "at 2600 MHz."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_sign_and_its_harmless_twin(case, abnormal, said):
    arm, text = answer(simulated(**case))
    assert arm.abnormal == abnormal
    assert said in text
    assert text.count(". ") <= 2


def test_without_sensors_nothing_is_cleared():
    arm, text = answer(replace(simulated(), samples=[]))
    assert arm.abnormal is None and "no sensor readings" in text


def test_the_bound_uses_the_sensitivity_and_allows_for_the_drivers_clock():
    def locked(**load):
        return cost(simulated(990, power_w=300, limiters=("clock_setting",), load=load))

    assert locked() == pytest.approx(1.0, abs=0.01)
    assert locked(cycles=False) > 1.2
    assert 2**0.2 - 1 <= locked(swing=0.05, sensitivity=0.2) < 0.25


def test_more_than_the_peak_is_a_wrong_shape_or_card():
    arm, text = answer(simulated(shape=(8192, 8192, 8192)))
    assert arm.peak_share > 1 and "must be misidentified" in text


def test_a_card_that_boosts_may_pass_its_peak():
    arm, text = answer(simulated(2750, "NVIDIA GeForce RTX 4090", (368, 368, 368)))
    assert 1 < arm.peak_share < 2750 / 2520 and "which assumes 2520 MHz" in text


@pytest.mark.parametrize(
    ("name", "bf16"),
    [
        ("AMD Instinct MI300X OAM", 1307.4),
        ("AMD Instinct MI250X", 191.5),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA H200 NVL", 835.5),
        ("AMD Instinct MI250X/MI250", None),
        ("AMD Instinct MI300X VF", None),
        ("AMD Radeon Graphics", None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", None),
        ("NVIDIA GH200 480GB", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        (None, None),
    ],
)
def test_a_peak_needs_a_name_that_settles_the_card(name, bf16):
    assert cards.ratings(None, name, []).peak_tflops.get("bf16") == bf16


def test_a_card_s_own_word_counts_only_for_that_card_and_if_it_is_possible():
    recorded = [DeviceInfo(device="a", max_core_mhz=2000, partition="CPX"), DeviceInfo(device="b", max_core_mhz=-1)]
    first, second = (cards.ratings(device, MI300X, recorded) for device in "ab")
    assert (first.max_core_mhz, first.peak_tflops) == (2000, {})
    assert (second.max_core_mhz, second.peak_tflops["bf16"]) == (2100, 1307.4)


def test_of_many_arms_without_partners_the_abnormal_come_first():
    loads = {
        f"a{n}": Load(trial={"n": n}, sample={"limiters": ("thermal",) if n == 6 else (), "power_w": 600})
        for n in range(1, 7)
    }
    first, *_, last = findings = summarize(record(loads, 1)).findings
    assert len(findings) == 4 and first.startswith("For 8192×6×8192: Abnormal: heat") and "3 more arms" in last


def test_arms_with_partners_have_the_keys_but_no_answer():
    summary = summarize(recording_folder.read(TESTS / "recordings/hot", pytest.fail))
    assert ([arm.abnormal for arm in summary.arms], summary.findings) == ([[], ["heat"]], [])


@pytest.mark.parametrize(("start_up_s", "abnormal"), [(10, []), (60, ["host"])])
def test_a_process_may_take_its_time_to_start(start_up_s, abnormal):
    recording = only(recording_folder.read(TESTS / "programs/recordings/data", pytest.fail), "ones")
    for name, (batch,) in recording.batches.items():
        longer = batch._replace(duration_ns=batch.duration_ns + start_up_s * 10**9)
        recording.batches[name] = type(recording.batches[name])([longer])
    assert answer(recording)[0].abnormal == abnormal


def log(path, default_w=700, busy=100, watts=499, mhz=1110):
    names = "name, power.draw [W], power.limit [W], power.default_limit [W], clocks.current.sm [MHz]"
    rows = [f"timestamp, {names}, clocks.max.sm [MHz], utilization.gpu [%], clocks_event_reasons.active"]
    for step in range(120):
        time = (datetime(2026, 3, 24, 15) + timedelta(seconds=step / 10)).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]
        draw_w, clock_mhz, load = (watts, mhz + step % 3 * 15, busy) if 20 <= step < 100 else (70, 1980, 0)
        rows.append(
            f"{time}, NVIDIA X1, {draw_w} W, 500 W, {default_w} W, {clock_mhz} MHz, 1980 MHz, {load} %, 0x{4:016x}"
        )
    path.write_text("\n".join(rows) + "\n")
    return path


def test_one_imported_log_states_its_card(tmp_path):
    summary = json_in_process(
        "import", log(tmp_path / "slow.csv"), "--time", "2ms", "--shape", "8192", "--dtype", "bf16"
    )
    (arm,), (device,) = summary["arms"], summary["environment"]["devices"]
    assert (device["default_power_limit_w"], device["max_core_mhz"]) == (700, 1980)
    assert (arm["abnormal"], arm["peak_share"]) == (["power_cap"], None)
    assert "power limit of 500 W, under its default of 700 W" in summary["findings"][0]


def test_an_imported_log_of_a_waiting_gpu(tmp_path):
    request = import_.ImportRequest([log(tmp_path / "slow.csv", 500, 30, 200, 1950)], times=["2ms"])
    assert answer(import_.join(request, pytest.fail))[0].abnormal == ["host"]


def test_logs_that_disagree_on_a_card_state_nothing_of_it(tmp_path):
    logs = [log(tmp_path / "a.csv"), log(tmp_path / "b.csv", default_w=500, mhz=1200)]
    devices = import_.join(import_.ImportRequest(logs, times=["2ms", "2ms"]), pytest.fail).meta.devices
    assert {(x.default_power_limit_w, x.max_core_mhz) for x in devices} == {(None, 1980)}
