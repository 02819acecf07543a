"""An index counts as the runtime does in `run`, and by address in `compare`."""

import sys

import pytest
from amd_machine import Machine
from amd_rig import Rig

from commands import gemmscope
from gemmscope.jobs import gpus
from gemmscope.telemetry.source import Device

LOW, MIDDLE, HIGH = "0000:05:00.0", "0000:45:00.0", "0000:85:00.0"


@pytest.mark.parametrize(
    ("variables", "order"),
    [
        ({}, [HIGH, LOW, LOW, MIDDLE]),
        ({"HIP_VISIBLE_DEVICES": "3,0", "CUDA_VISIBLE_DEVICES": "1"}, [MIDDLE, HIGH]),
        ({"ROCR_VISIBLE_DEVICES": "3,0", "CUDA_VISIBLE_DEVICES": "1"}, [HIGH]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-9a3c5e7f1b2d4c00"}, None),
    ],
)
def test_hip_counts_kfds_nodes(tmp_path, monkeypatch, variables, order):
    rig = Rig(tmp_path, monkeypatch)
    for address, partitions in ((HIGH, 1), (LOW, 2), (MIDDLE, 1)):
        rig.mi300(address, partitions=partitions)
    assert gpus.by_runtime(rig.open(), variables) == order


@pytest.mark.parametrize(
    ("other", "variables", "order"),
    [
        ("H100", {"CUDA_VISIBLE_DEVICES": "1"}, [HIGH]),
        ("L4", {}, None),
        ("L4", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [LOW, HIGH]),
    ],
)
def test_cuda_counts_by_address_only_among_equals(other, variables, order):
    cards = [Device(x, name, None, "nvml", x, [], vendor="nvidia") for x, name in ((HIGH, "H100"), (LOW, other))]
    assert gpus.by_runtime(cards, variables) == order


@pytest.mark.parametrize(("order", "words"), [([LOW, HIGH], None), ([HIGH], "it is no GPU"), (None, "may be another")])
def test_only_counts_that_part_get_a_warning(order, words):
    warning = gpus.index_warning(1, HIGH, order, "They count otherwise")
    assert words in warning if words else warning is None


def test_each_command_keeps_its_meaning_and_names_the_others(tmp_path):
    machine = Machine(tmp_path)
    machine.visible = [machine.tree.mi300(address).address for address in (HIGH, LOW)]
    flags = {"env": machine.environment | {"GEMMSCOPE_HELD": f"{LOW} {HIGH}"}}
    problem = "--shape", "32x32x32", "--dtype", "fp32"
    listed = gemmscope("kernels", "--device", "0", *problem, "--python", sys.executable, **flags).stderr
    watched = gemmscope("watch", "--device", "0", "--no-probe", "--", "true", **flags).stdout
    for shown, here, there in ((listed, HIGH, LOW), (watched, LOW, HIGH)):
        assert f"Device 0 is {here} here." in (text := " ".join(shown.split()))
        assert f"where it is {there}." in text
