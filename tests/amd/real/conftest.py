"""Tests against AMD's real libraries, which scripts/check-rocm fetches. tests/amd/null_hip says what is real."""

import os
from pathlib import Path

import pytest
from null_hip.build import CARDS, build
from null_hip.machine import RealMachine


@pytest.fixture(scope="session")
def programs():
    """The folder of the Python and the benches that run over the null runtime."""
    packages = Path(os.environ.get("CHECK_ROCM_FOLDER", ""), "blas").absolute()
    if "CHECK_ROCM_FOLDER" not in os.environ or not (packages / "packages").exists():
        pytest.skip("needs ROCm's libraries: run scripts/check-rocm")
    return build(packages)


@pytest.fixture(params=CARDS)
def architecture(request):
    """Each in turn, unless the test parametrizes `architecture` itself."""
    return request.param


@pytest.fixture
def machine(programs, architecture, tmp_path):
    return RealMachine(tmp_path, programs, architecture)
