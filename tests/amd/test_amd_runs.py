"""Whole runs on a simulated ROCm machine, which has neither cycle stamps nor hipBLASLt."""

import json
import sys

import pytest
from amd_machine import Machine

from commands import experiment, in_process, json_in_process, start, stored_trials, wait_for

# Precision ends these runs, since a budget would buy fewer trials on a busy machine.
LOOSE = "precision: 10%\nbudget: 2min\nmargin: 5%\n"
DATA = LOOSE + "vary: {data: [ones, normal]}\ntrial_time: 1.5s\n"
BRIEF = LOOSE + "trial_time: 150ms\n"
QUIET = {"power_w": 450, "power_share": 0, "thermal_share": 0}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("table", "noisy", "limiter", "wording"),
    [
        ("1.9", {"power_w": 750, "power_share": 0.9}, "power", "Limiter: power, reported"),
        ("1.6", {"power_w": 600, "thermal_share": 0.7}, "thermal", "Limiter: thermal, reported"),
        ("1.5", {"power_w": 749}, "power", "Limiter: power, inferred since power was at its limit"),
    ],
)
def test_a_lower_clock_is_found_without_stamps(machine, table, noisy, limiter, wording):
    machine.tree.mi300("0000:01:00.0", table, core_mhz=500)  # first in sysfs, but hidden from the job
    machine.visible = [f"0000:2{table[-1]}:00.0"]  # a lock each, so that these long runs overlap
    with machine.sensing(machine.tree.mi300(*machine.visible, table), QUIET, noisy):
        summary = machine.run(DATA, size=1024)
    (found,) = summary["comparisons"]
    named = found["likely"] or found["verdict"]  # the driver's clock proves it only where it matches the gap closely
    assert (named, found["clock_source"], found["limiter"]) == ("power_management", "driver", limiter)
    assert wording in " ".join(found["evidence"])
    assert found["time_ratio"]["value"] == pytest.approx(2100 / 1500, rel=0.05)
    assert "No cycle stamps" in " ".join(summary["notes"])


def test_without_forcing_the_data_experiment_still_runs(machine):
    machine.tree.mi300()
    summary = machine.run("budget: 0.3s", call=json_in_process)
    assert [arm["name"] for arm in summary["arms"]] == ["ones-default", "normal-default"]
    assert "Kernels cannot be forced here" in " ".join(summary["notes"])


def test_rocblas_against_hipblaslt(machine):
    machine.tree.mi300()
    summary = machine.run(BRIEF + "vary: {library: [hipblaslt, rocblas], data: ones}", call=json_in_process)
    assert [arm["kernel"] for arm in summary["arms"]] == ["Cijk_from_hipblaslt", "Cijk_from_rocblas"]
    assert summary["comparisons"][0]["verdict"] == "kernel_selection"
    done = in_process("run", "--library", "cublas", "--python", sys.executable, env=machine.environment, status=2)
    assert "this GPU has rocblas and hipblaslt, not cublas" in done.stderr


def test_a_partition_gets_its_gpus_sensors(machine):
    machine.tree.mi300("0000:05:00.0", partitions=8, power_w=333)
    machine.visible = ["0000:85:00.0", "0000:05:00.3"]
    (arm,) = machine.run("vary: {data: ones}\ndevice: 1\ntrial_time: 500ms\nbudget: 0.1s", call=json_in_process)["arms"]
    assert (arm["device"], arm["power_w"], arm["peak_share"]) == ("0000:05:00.0", 333, None)


def test_one_arm_under_a_lowered_cap_gets_its_answer(machine):
    machine.tree.mi300().set(core_mhz=1400, power_w=500, cap_w=500)
    summary = machine.run("vary: {data: ones}\ntrial_time: 500ms\nbudget: 0.1s", call=json_in_process)
    (arm,) = summary["arms"]
    assert (arm["default_power_limit_w"], arm["max_core_mhz"], arm["abnormal"][0]) == (750, 2100, "power_cap")
    assert "amd-smi set --gpu ID --power-cap 750" in summary["findings"][0]


def test_the_two_dies_of_a_package_share_its_power_and_take_turns(machine):
    first, second = machine.tree.mi250(power_w=444)
    text = (
        "problem: {m: 64, n: 48, k: 32, dtype: fp32}\nvary: {data: [ones, normal]}\ntrial_time: 400ms\nprecision: 1e-9"
    )
    path = experiment(machine.folder, text)
    machine.visible = [second.address, first.address]
    flags = {"env": machine.environment}
    with start("run", path, "--python", sys.executable, "--json", **flags) as holder:
        wait_for(stored_trials)
        with start("run", path, "--python", sys.executable, "--device", "1", **flags) as waiter:
            told = next((line for line in waiter.stderr if "Waiting" in line), "")
            waiter.terminate()
        holder.terminate()
        arm = json.loads(holder.communicate()[0])["arms"][0]
    assert f"Waiting for {first.address}" in told
    assert (arm["device"], arm["power_w"]) == (second.address, 444)


def test_a_sweep_names_each_points_kernel(machine):
    machine.tree.mi300()
    points = machine.command("sweep", "--shape", "32:48:16", "--dtype", "fp32")["points"]
    assert [(x["m"], x["kernel"], x["correct"]) for x in points] == [(m, "Cijk_from_hipblaslt", True) for m in (32, 48)]
