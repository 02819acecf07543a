"""Under pytest-xdist, tests run side by side. One that is marked `serial` or `gpu` runs last, and with no other."""

import gc
import os
import pickle
from pathlib import Path

import pytest
from hypothesis import settings

# OpenBLAS's threads spin while they wait for each other, which on shared cores ruins every timing.
# It reads this when NumPy is imported, so a fixture would be too late for the tests' own process.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(20_000)  # most objects here are recordings, which hold no cycles

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "serial: takes a device's real lock, which other tests must not ask for")


def is_serial(item):
    return bool(item.get_closest_marker("serial") or item.get_closest_marker("gpu"))


def pytest_collection_modifyitems(items):
    items.sort(key=is_serial)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    import fcntl  # on Windows the tests run one by one

    shared = Path(item.config.option.basetemp).parent  # each worker's folder lies in the session's
    with (shared / "turn").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX if is_serial(item) else fcntl.LOCK_SH)
        return (yield)


@pytest.fixture(scope="session")
def once(request, tmp_path_factory):
    """`once(name, make)` shares a costly result among the workers, each of which runs a module's fixtures anew."""
    own, is_shared = tmp_path_factory.getbasetemp(), hasattr(request.config, "workerinput")
    shared = own.parent if is_shared else own

    def result(name, make):
        with (shared / f"{name}.pickle").open("a+b") as file:
            if is_shared:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if not (kept := file.read()):
                file.write(kept := pickle.dumps(make()))
        return pickle.loads(kept)

    return result


@pytest.fixture(autouse=True)
def side_by_side(request, monkeypatch):
    if not is_serial(request.node):
        monkeypatch.setenv("GEMMSCOPE_HELD", "cpu 0000:05:00.0")  # the simulated GPU's usual address


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMSCOPE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
