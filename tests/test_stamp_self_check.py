"""The stamps' self-check, on a simulated GPU of two chiplets."""

import ctypes
import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gemmscope.worker.hip_runtime import compile_stamp
from gemmscope.worker.runtime import DriverError
from gemmscope.worker.stamps import Stamper


class Rows(np.ndarray):
    def data_ptr(self):
        return self.ctypes.data

    def cpu(self):
        return SimpleNamespace(numpy=lambda: self)


class Chip:
    """Stands in for PyTorch too. A wait keeps only the first chiplet at work."""

    int64, float16, version = np.int64, np.float16, SimpleNamespace(hip=None)

    def __init__(self, working_ghz, idle_ghz):
        self.now_ns, self.cycles, self._working_ghz = 1000, np.zeros(2), working_ghz
        self.cuda = SimpleNamespace(
            Event=self._event,
            _sleep=lambda ticks: self._run(ticks // 2, idle_ghz),
            **dict.fromkeys(("synchronize", "current_device", "get_device_properties"), lambda *_: None),
        )

    def _run(self, duration_ns, second_ghz):
        self.now_ns += duration_ns
        self.cycles += duration_ns * np.array([self._working_ghz, second_ghz])

    def _event(self, enable_timing):
        at_ms = self.now_ns / 1e6
        return SimpleNamespace(at_ms=at_ms, record=list, elapsed_time=lambda later: later.at_ms - at_ms)

    def zeros(self, shape, dtype, device):
        return np.zeros(shape, dtype).view(Rows)

    def mm(self, left, right, out):
        self._run(200_000, self._working_ghz)

    def stamp(self, address):
        (ctypes.c_int64 * 4).from_address(address)[:] = [x for own in self.cycles for x in (int(own), self.now_ns)]


@pytest.mark.parametrize(
    ("working_ghz", "idle_ghz", "at_rest", "under_load"),
    [(2.1, 2.1, True, True), (2.1, 0.132, False, True), (2.1, 0, False, True), (0.1, 0.1, False, False)],
)
def test_a_gemm_tells_sleeping_chiplets_from_a_false_counter(monkeypatch, working_ghz, idle_ghz, at_rest, under_load):
    chip, spec = Chip(working_ghz, idle_ghz), importlib.util.find_spec("gemmscope.worker.gpu_timer")
    monkeypatch.setitem(sys.modules, "torch", chip)
    spec.loader.exec_module(timer := importlib.util.module_from_spec(spec))
    stamper = Stamper(chip.stamp, 1.0, 2)
    assert (timer.stamps_work(stamper), timer.stamps_work_under_load(stamper)) == (at_rest, under_load)


@pytest.mark.parametrize(("architecture", "why"), [("gfx1100", "wide enough"), ("gfx1250", "not known")])
def test_a_chip_whose_counters_cannot_be_trusted_gets_no_stamps(architecture, why):
    with pytest.raises(DriverError, match=why):
        compile_stamp(None, architecture)
