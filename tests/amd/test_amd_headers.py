"""Against ROCm's real headers and run-time compiler, which scripts/check-rocm provides."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from amd_machine import Machine

from gemmscope.worker import check, hip_runtime, lt
from gemmscope.worker.arrays import Arrays
from gemmscope.worker.operands import Operands
from gemmscope.worker.problem import Gemm

pytestmark = pytest.mark.skipif(
    "CHECK_ROCM_PATH" not in os.environ, reason="needs ROCm's files: run scripts/check-rocm"
)
ROCM = Path(os.environ.get("CHECK_ROCM_PATH", ""))
FLAGS = ("-std=c++17", "-D__HIP_PLATFORM_AMD__", "-isystem", ROCM / "include")
HIP = lt.HIPBLASLT
FIRST, WRONG, UNUSABLE = 140215, 140216, 140217


@pytest.fixture
def machine(tmp_path):
    found = Machine(tmp_path)
    found.tree.mi300()
    found.hipblaslt = found.build("g++", "hipblaslt.cpp", *FLAGS)
    return found


def test_constants_and_sizes():
    claims = {
        **{f"HIPBLAS_OP_{name}": value for name, value in HIP.operations.items()},
        "HIPBLAS_COMPUTE_32F": HIP.compute_types["fp32"],
        "HIPBLAS_COMPUTE_32F_FAST_TF32": HIP.compute_types["tf32"],
        "HIPBLAS_COMPUTE_64F": HIP.compute_types["fp64"],
        **{
            f"HIP_R_{theirs}": HIP.element_types[ours]
            for ours, theirs in {"fp32": "32F", "fp64": "64F", "fp16": "16F", "bf16": "16BF", "fp8": "8F_E4M3"}.items()
        },
        "HIP_R_8F_E4M3_FNUZ": lt.HIP_E4M3_FNUZ,
        "HIPBLASLT_MATMUL_DESC_TRANSA": HIP.transpose_attributes[0],
        "HIPBLASLT_MATMUL_DESC_TRANSB": HIP.transpose_attributes[1],
        "HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT": HIP.batch_attributes[0],
        "HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": HIP.batch_attributes[1],
        "HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": lt.PREFERENCE_MAX_WORKSPACE,
        "HIPBLAS_STATUS_NOT_SUPPORTED": HIP.not_supported,
        "sizeof(hipblasLtMatmulAlgo_t)": HIP.algo_bytes,
        "sizeof(hipblasLtMatmulHeuristicResult_t)": HIP.result_bytes,
        "offsetof(hipblasLtMatmulHeuristicResult_t, algo)": 0,
        "offsetof(hipblasLtMatmulHeuristicResult_t, state)": HIP.state_offset,
        "hipDeviceAttributeWallClockRate": hip_runtime.WALL_CLOCK_RATE,
        "hipDeviceAttributeComputeMode": hip_runtime.COMPUTE_MODE,
        "hipDeviceAttributeMultiprocessorCount": hip_runtime.MULTIPROCESSORS,
        "hipComputeModeDefault": 0,
        "hipDeviceScheduleBlockingSync": hip_runtime.BLOCKING_SYNC,
        "hipHostMallocCoherent": hip_runtime.HOST_COHERENT,
    }
    source = "#include <hipblaslt/hipblaslt.h>\n" + "".join(f"static_assert({x} == {y});\n" for x, y in claims.items())
    done = subprocess.run(["g++", *FLAGS, "-fsyntax-only", "-xc++", "-"], input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


COMPILE = """
import sys
from gemmscope.worker import hip_runtime, runtime
sys.stdout.buffer.write(hip_runtime.compile_stamp(runtime.Library(sys.argv[1]), sys.argv[2]))
"""


@pytest.mark.parametrize(
    "architecture", ["gfx908", "gfx90a:sramecc+:xnack-", "gfx942:sramecc+:xnack-", "gfx950", "gfx1030", "gfx1201"]
)
def test_the_stamp_kernel_compiles(architecture, tmp_path):
    compiler = min(ROCM.glob("lib*/**/libhiprtc.so*"), key=lambda path: (not path.exists(), str(path)))
    command = [*os.environ["CHECK_ROCM_LOADER"].split(), sys.executable, "-c", COMPILE, compiler, architecture]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    (tmp_path / "stamp.hsaco").write_bytes(done.stdout)  # for llvm-objdump
    assert done.stdout.startswith(b"\x7fELF")
    assert b"gemmscope_stamp.kd" in done.stdout
    assert f"amdgcn-amd-amdhsa--{architecture}".encode() in done.stdout


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product("NT", "NT")))
def test_the_binding_lists_forces_and_runs(machine, trans_a, trans_b):
    library, arrays = lt.Lt(str(machine.hipblaslt), HIP), Arrays()
    gemm = Gemm(9, 7, 5, "fp32", trans_a, trans_b, batch=3, lda=11, ldb=12, ldc=13)
    operands, problem, workspace = Operands(gemm, arrays), lt.LtProblem(library, gemm), np.zeros(1)
    operands.fill("normal", 0)
    addresses = [buffer.ctypes.data for buffer in operands.buffers]
    passed = {
        lt.solution_index(x): check.relative_error(
            operands, arrays, problem.bind(x, addresses, workspace.ctypes.data, 0)
        )
        < 1e-6
        for x in problem.algorithms(4, 256)
    }
    assert passed == {FIRST: True, WRONG: False, UNUSABLE + 1: True}
    assert library.version() == "1.2.0 abc123"


def test_a_run_forces_solution_indices_whether_listed_or_not(machine):
    summary = machine.run(f"vary: {{kernel: [first, {WRONG}, {FIRST + 30}, alternative]}}\nbudget: 0.2s")
    *forced, alternative = [(arm["solution"], arm["correct"]) for arm in summary["arms"]]
    assert forced == [(str(FIRST), True), (str(WRONG), False), (str(FIRST + 30), True)]
    assert alternative[1] is True
    assert summary["environment"]["workers"][0]["versions"]["hipblaslt"] == "1.2.0 abc123"
