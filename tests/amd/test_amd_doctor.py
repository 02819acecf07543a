"""`doctor` and its bundle, on a simulated ROCm machine."""

import getpass
import json
import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import amd_bundle
import pytest
from amd_machine import Machine
from amd_rig import Rig

from commands import gemmscope, in_process
from gemmscope.analysis.doctor.checks import diagnose
from gemmscope.experiment.session import RunSession
from gemmscope.jobs.worker import Worker
from gemmscope.model.checkup import AFTER, IDLE, NORMAL, ZEROS
from gemmscope.telemetry.amd.source import AmdSource
from gemmscope.workflows import doctor

BUNDLES = Path(__file__).parent / "bundles"
AT_REST = {"core_mhz": 132, "power_w": 135, "busy_percent": 0, "power_share": 0}
LOADED = {
    ZEROS: {"core_mhz": 2100, "power_w": 450, "busy_percent": 100},
    NORMAL: {"core_mhz": 1500, "power_w": 745, "busy_percent": 100, "power_share": 0.9},
}


def outcomes(checks):
    return {check.check: check.ok for check in checks if check.check != "worker"}


async def test_a_bundle_replays_to_the_same_findings(tmp_path, monkeypatch):
    machine, ask, data = Machine(tmp_path), Worker.ask, []
    gpu = machine.tree.mi300(version="1.9", thermal_share=1.0, **AT_REST)  # a limiter that is always on
    machine.tree.start_process(7001, gpu)

    async def sensed(worker, op, *arguments, **settings):
        """Show in sysfs what the worker is asked to do."""
        if op == "open":
            machine.tree.start_process(7002, gpu)  # its id on the host
        elif op == "prepare":
            data.append(settings["levels"]["data"])
        gpu.set(**LOADED[data[-1]] if op == "trial" else {})
        reply = await ask(worker, op, *arguments, **settings)
        gpu.set(**AT_REST)
        return reply

    monkeypatch.setattr(Worker, "ask", sensed)
    monkeypatch.setattr(os, "environ", machine.environment)
    monkeypatch.setattr(doctor, "_LOAD", {"m": 64, "n": 64, "k": 64, "dtype": "fp32"})
    monkeypatch.setattr(doctor, "_PHASES_S", doctor._PHASES_S | {IDLE: 0.6, ZEROS: 0.6, NORMAL: 2.0, AFTER: 0.6})
    monkeypatch.setattr("platform.release", lambda: "6.12.0-built-by-alice")
    with machine.tree.running():
        session = RunSession(SimpleNamespace(step=print), [AmdSource])
        report, bundle = await doctor.doctor(session, {"python": sys.executable})
    (examined,) = report.gpus
    found = outcomes(examined.checks)
    assert [check.check for check in examined.checks if check.misleads] == ["limiters"]
    assert all(found[name] for name in ("same GPU", "timer", "clock", "power", "energy", "processes"))
    fields = {entry.field: entry for entry in examined.fields}
    assert fields["energy_j"].refresh_ms > 0 < fields["energy_j"].read_us
    assert (fields["power_limit_w"].present, fields["power_limit_w"].refresh_ms) == (True, None)

    text, serial = json.dumps(bundle), (gpu.folder / "unique_id").read_text().strip()
    private = serial, str(int(serial, 16)), f'"{socket.gethostname()}"', f"/{getpass.getuser()}", str(tmp_path), "alice"
    assert [word for word in private if word in text] == []
    (saved,) = json.loads(text)["gpus"]
    assert diagnose(amd_bundle.recorded(saved)) == examined.checks[1:]
    assert outcomes(diagnose(amd_bundle.replayed(saved, tmp_path / "replay", monkeypatch))) == found


def test_a_bundle_of_the_first_release_still_replays(tmp_path, monkeypatch):
    bundle = amd_bundle.read(BUNDLES / "simulated-mi300x-schema-1.json.xz")
    (saved,) = bundle["gpus"]
    seen = amd_bundle.replayed(saved, tmp_path, monkeypatch)
    assert (bundle["schema"], seen.samples[-1].power_w, seen.samples[-1].limiters) == (1, 745, ("power",))
    assert outcomes(diagnose(seen))["energy"] is saved["checks"]["energy"] is True


@pytest.mark.parametrize("card", ["second die", "no table"])
def test_raw_readings_hold_all_that_a_card_is_read_from(tmp_path, monkeypatch, card):
    rig = Rig(tmp_path, monkeypatch)
    first, gpu = rig.mi250() if card == "second die" else [rig.radeon()] * 2
    raws, powers_w = [], (100, 250)
    for step, power_w in enumerate(powers_w):
        first.set(power_w=power_w)
        if card == "no table":
            (gpu.folder / "gpu_metrics").unlink()
        raws.append({"t_ns": step * 10**8, **rig.open()[-1].raw(whole=not step)})
    saved = json.loads(json.dumps({"device": gpu.address, "raw": raws, "samples": []}))
    assert tuple(x.power_w for x in amd_bundle.replayed(saved, tmp_path / "copy", monkeypatch).samples) == powers_w


def test_a_fault_is_bundled_without_its_folders():
    seen = doctor.Checkup(faults={"stamps": "No cycle stamps (/home/Ann Lee/lib/libhiprtc.so: no such file)."})
    saved = doctor._bundled(doctor.GpuReport("0000:05:00.0", None, None, "amdsmi", []), seen)
    assert saved["faults"] == {"stamps": "No cycle stamps libhiprtc.so: no such file)."}


def test_without_pytorch_the_sensors_are_still_examined_and_saved(tmp_path):
    machine, path = Machine(tmp_path), tmp_path / "bundle.json"
    machine.tree.radeon()
    variables = machine.environment | {"PYTHONPATH": ""}
    shown = gemmscope("doctor", "--python", sys.executable, "--bundle", path, env=variables).stdout
    assert "NO  worker: found no Python whose PyTorch reaches the GPU." in shown
    assert "pip install torch" in shown
    assert "Measured while idle" in shown
    assert amd_bundle.recorded(amd_bundle.read(path)["gpus"][0]).samples[-1].power_w == 250
    assert "exists already" in in_process("doctor", "--bundle", path, status=2).stderr


def test_a_closed_device_file_gets_its_remedy(tmp_path, monkeypatch):
    assert "Load the GPU's driver" in doctor.check_permissions(tmp_path).remedy
    (tmp_path / "kfd").touch()
    assert doctor.check_permissions(tmp_path).ok
    monkeypatch.setattr("os.access", lambda *_: False)  # root may open anything
    assert f"usermod -aG {(tmp_path / 'kfd').group()} " in doctor.check_permissions(tmp_path).remedy
