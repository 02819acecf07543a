"""The driver lists processes by their ids on the host, which mean nothing in a container."""

import subprocess

import pytest

from gemmscope.telemetry import neighbours
from gemmscope.telemetry.neighbours import Neighbours, OwnProgram

ONE, TWO, THREE = range(2**22 + 1, 2**22 + 4)  # above any id that we could see


@pytest.mark.parametrize(("worker_ends", "others"), [(True, 1), (False, 0)])
def test_of_two_that_arrived_together_the_one_that_outlives_our_worker_is_a_neighbour(worker_ends, others):
    counter = Neighbours()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as worker:
        counter.worker_opens()
        counter.count([ONE, TWO])
        counter.worker_opened({worker.pid})
        assert counter.count([ONE, TWO]) == 1
        if worker_ends:
            worker.communicate()
        assert counter.count([TWO]) == others


def test_more_newcomers_than_the_program_has_processes_on_the_driver_are_not_called_its_own(tmp_path, monkeypatch):
    (driver := tmp_path / "kfd").touch()
    monkeypatch.setattr(neighbours, "_DRIVER_FILES", (str(driver),))
    script = 'exec 3<"$0" 4<&0; cat <&4 & echo; wait'  # the shell and its child hold it
    with subprocess.Popen(["sh", "-c", script, driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        counter = Neighbours()
        counter.program_runs(OwnProgram(program.pid))
        assert [counter.count(pids) for pids in ([ONE], [ONE, TWO], [ONE, TWO, THREE], [ONE])] == [0, 0, None, 0]
