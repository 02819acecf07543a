"""Whole runs and `doctor` on a simulated ROCm machine, which has neither cycle stamps nor hipBLASLt."""

import getpass
import json
import socket
import sys

import pytest
from amd_machine import Machine

from amd_tree import AmdTree
from commands import as_json, experiment, gemmscope, start, stored_trials, wait_for
from gemmscope.workflows import doctor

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
        ("1.5", {"power_w": 749}, "power", "Limiter: power, inferred from the draw at its limit"),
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
    summary = machine.run("budget: 0.3s")
    assert [arm["name"] for arm in summary["arms"]] == ["ones-default", "normal-default"]
    assert "Kernels cannot be forced here" in " ".join(summary["notes"])


def test_rocblas_against_hipblaslt(machine):
    machine.tree.mi300()
    summary = machine.run(BRIEF + "vary: {library: [hipblaslt, rocblas], data: ones}")
    assert [arm["kernel"] for arm in summary["arms"]] == ["Cijk_from_hipblaslt", "Cijk_from_rocblas"]
    assert summary["comparisons"][0]["verdict"] == "kernel_selection"
    done = gemmscope("run", "--library", "cublas", "--python", sys.executable, env=machine.environment, status=2)
    assert "this GPU has rocblas and hipblaslt, not cublas" in done.stderr


def test_a_partition_gets_its_gpus_sensors(machine):
    machine.tree.mi300("0000:05:00.0", partitions=8, power_w=333)
    machine.visible = ["0000:85:00.0", "0000:05:00.3"]
    (arm,) = machine.run("vary: {data: ones}\ndevice: 1\ntrial_time: 500ms\nbudget: 0.1s")["arms"]
    assert (arm["device"], arm["power_w"], arm["peak_share"]) == ("0000:05:00.0", 333, None)


def test_one_arm_under_a_lowered_cap_gets_its_answer(machine):
    machine.tree.mi300().set(core_mhz=1400, power_w=500, cap_w=500)
    summary = machine.run("vary: {data: ones}\ntrial_time: 500ms\nbudget: 0.1s")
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


def test_doctor_and_its_bundle(machine, tmp_path):
    gpu = machine.tree.mi300(version="1.5")
    with machine.sensing(gpu, QUIET, {"power_w": 700}):
        (report,) = machine.command("doctor", "--bundle", tmp_path / "bundle.json")["gpus"]
    outcomes = {check["check"]: check["ok"] for check in report["checks"]}
    assert outcomes == {"worker": True, "stamps": False, "kernel forcing": False, "energy": True, "limiters": False}
    assert all(check["remedy"] for check in report["checks"] if check["ok"] is False)
    fields = {entry["field"]: entry for entry in report["fields"]}
    assert fields["core_mhz"]["refresh_ms"] > 0 < fields["core_mhz"]["read_us"]
    assert (fields["power_limit_w"]["present"], fields["power_limit_w"]["refresh_ms"]) == (True, None)

    text = (tmp_path / "bundle.json").read_text()
    serial = (gpu.folder / "unique_id").read_text().strip()
    assert not any(
        private in text for private in (serial, f'"{socket.gethostname()}"', f"/{getpass.getuser()}", str(tmp_path))
    )
    raw = json.loads(text)["gpus"][0]["raw"][-1]
    rebuilt = AmdTree(tmp_path / "rebuilt")
    rebuilt.captured(raw["files"], bytes.fromhex(raw["gpu_metrics"]))
    sample = as_json("sample", "--seconds", "0", env=machine.environment | {"GEMMSCOPE_SYSFS_ROOT": str(rebuilt.root)})[
        "samples"
    ][0]
    assert (sample["power_w"], sample["power_limit_w"]) == (700, 750)
    assert "exists already" in gemmscope("doctor", "--bundle", tmp_path / "bundle.json", status=2).stderr


def test_doctor_without_pytorch_still_examines_the_sensors(machine):
    machine.tree.radeon()
    variables = machine.environment | {"PYTHONPATH": ""}
    shown = gemmscope("doctor", "--python", sys.executable, env=variables).stdout
    assert "NO  worker: found no Python whose PyTorch reaches the GPU." in shown
    assert "pip install torch" in shown
    assert "Measured while idle" in shown


def test_a_closed_device_file_and_a_false_counter_get_their_remedies(tmp_path, monkeypatch):
    assert "Load the GPU's driver" in doctor.check_permissions(tmp_path).remedy
    (tmp_path / "kfd").touch()
    assert doctor.check_permissions(tmp_path).ok
    monkeypatch.setattr("os.access", lambda *_: False)  # root may open anything
    assert f"usermod -aG {(tmp_path / 'kfd').group()} " in doctor.check_permissions(tmp_path).remedy
    assert [doctor.check_energy(powers).ok for powers in ((187, 327), (690, 700), None)] == [False, True, None]


def test_a_sweep_names_each_points_kernel(machine):
    machine.tree.mi300()
    points = machine.command("sweep", "--shape", "32:48:16", "--dtype", "fp32")["points"]
    assert [(x["m"], x["kernel"], x["correct"]) for x in points] == [(m, "Cijk_from_hipblaslt", True) for m in (32, 48)]
