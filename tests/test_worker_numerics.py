"""Operands, patterns, the result check and the stamps' arithmetic."""

import itertools
import math

import numpy as np
import pytest

from gemmscope.worker import check, operands, patterns, stamps
from gemmscope.worker.arrays import Arrays
from gemmscope.worker.backend import Kernel
from gemmscope.worker.bench import Bench
from gemmscope.worker.cpu import CpuBackend
from gemmscope.worker.operands import Operands
from gemmscope.worker.problem import Gemm, tolerance
from gemmscope.worker.protocol import RefusedError

GEMM = Gemm(96, 80, 128, "fp32")
ARRAYS = Arrays()


def filled(data, gemm=GEMM, seed=0):
    found = Operands(gemm, ARRAYS)
    found.fill(data, seed)
    return found


HOLDS = {
    "zeros": lambda x: not x.any(),
    "ones": lambda x: (x == 1).all(),
    "constant:-0.5": lambda x: (x == -0.5).all(),
    "periodic:7": lambda x: len(set(x)) == 7 and (x[7:] == x[:-7]).all(),
    "periodic4": lambda x: len(set(x)) == 4 and (x[4:] == x[:-4]).all(),
    "uniform": lambda x: 0 <= x.min() < 0.01 and 0.99 < x.max() <= 1,
    "normal": lambda x: abs(x.mean()) < 0.05 and abs(x.std() - 1) < 0.05,
    "integers": lambda x: set(x) == {-2, -1, 0, 1, 2},
    "sine": lambda x: np.allclose(x, np.sin(np.arange(len(x)))),
    "shifted:8": lambda x: abs(x.mean() - 8) < 0.1 and 0.9 < x.std() < 1.1,
    "sparse:0.9": lambda x: 0.88 < (x == 0).mean() < 0.92 and not np.signbit(x[x == 0]).any(),
    "sorted": lambda x: (np.diff(x) >= 0).all() and x[0] < 0 < x[-1],
    "denormal": lambda x: (x > 0).all() and (x < np.finfo(np.float32).smallest_normal).all(),
}


@pytest.mark.parametrize("data", HOLDS)
def test_a_pattern_in_memory_order(data):
    assert all(HOLDS[data](buffer.ravel()) for buffer in filled(data).buffers[:2])


def test_every_pattern_is_tested():
    assert {patterns.parse(data).name for data in HOLDS} == set(patterns.NAMES)


def test_a_period_runs_on_across_chunks(monkeypatch):
    monkeypatch.setattr(operands, "CHUNK_ELEMENTS", 1000)
    assert HOLDS["periodic:7"](filled("periodic:7").buffers[0].ravel())


def test_data_is_seeded():
    assert (filled("normal").a == filled("normal").a).all()
    assert (filled("normal").a != filled("normal", seed=1).a).any()


def test_contents_are_read_from_the_buffers_without_their_padding():
    padded = Gemm(96, 80, 128, "fp32", lda=200)
    assert filled("ones", padded).contents() == {"zero_share": 0, "bit_density": 7 / 32}
    assert filled("constant:1e-60").contents()["zero_share"] == 1
    assert filled("sparse:0.9").contents()["zero_share"] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("trans_a", "trans_b"), [tuple(pair) for pair in ("NN", "NT", "TN", "TT")])
def test_own_operands_are_stored_column_major(tmp_path, trans_a, trans_b):
    a, b = np.arange(6).reshape(2, 3), np.arange(24.0).reshape(2, 3, 4)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", np.asfortranarray(b))
    gemm = Gemm(2, 4, 3, "fp64", trans_a, trans_b, batch=2, lda=5, ldb=6, ldc=7)
    found = filled({name: str(tmp_path / f"{name}.npy") for name in "ab"}, gemm)
    assert found.buffers[0].ravel()[1 + 5 * 2 if trans_a == "N" else 2 + 5 * 1] == a[1, 2]
    for kernel in CpuBackend().candidates(found):
        found.c[...] = 0
        kernel.bind(found)()
        assert (found.c == a @ b).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros((128, 96)), r"has shape \(128, 96\), but operand a must be m × k = \(96, 128\)"),
        (np.full((96, 128), np.nan), "holds NaN"),
        (np.full((96, 128), 1e300), "where fp32 ends"),
        (np.zeros((96, 128), complex), "not real numbers"),
        (np.array([{}], object), "not a .npy file of numbers"),
        (b"1,2,3", "not a .npy file"),
        (None, "No such file"),
    ],
)
def test_a_wrong_operand_file(tmp_path, content, message):
    path = tmp_path / "a.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(RefusedError, match=f"a.npy: .*{message}"):
        filled({"a": str(path), "b": str(path)})


@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
@pytest.mark.parametrize("data", [*HOLDS, "constant:0.1"])
def test_right_results_pass(dtype, data):
    gemm = Gemm(40, 24, 2000, dtype, "T", "N")
    found = filled(data, gemm)
    for kernel in CpuBackend().candidates(found):
        assert check.relative_error(found, ARRAYS, kernel.bind(found)) <= tolerance(gemm, data)


def test_wrong_results_fail():
    found = filled("normal")

    def error(call):
        return check.relative_error(found, ARRAYS, call)

    assert error(lambda: np.matmul(found.a[:, :-1], found.b, out=found.c[:, :-1])) == math.inf
    assert error(lambda: np.matmul(found.a[:, :, 1:], found.b[:, 1:], out=found.c)) > 100 * tolerance(GEMM, "normal")
    assert error(lambda: np.matmul(found.a.astype(np.float16), found.b, out=found.c)) > 10 * tolerance(GEMM, "normal")


def test_the_alternative_is_never_the_default_or_a_wrong_kernel():
    class WithAWrongKernel(CpuBackend):
        def candidates(self, operands):
            blas, _, einsum = super().candidates(operands)
            return [blas, Kernel("quick", "writes zeros", None, lambda x: lambda: x.c.fill(0)), einsum]

    bench = Bench(WithAWrongKernel(), GEMM, rotated=False, seed=0)
    assert bench.find("alternative").id == "einsum"
    assert bench.ready({"data": "normal", "kernel": "quick", "cache": "warm", "launch": "auto"})[1]["correct"] is False


def test_kernels_are_found_by_id_or_by_a_part_of_their_name():
    bench = Bench(CpuBackend(), GEMM, rotated=False, seed=0)
    assert [bench.find(level).id for level in ("first", "split-k", "without BLAS")] == ["blas", "split-k", "einsum"]
    with pytest.raises(RefusedError, match="fits several kernels: blas, split-k"):
        bench.find("matmul")


def stamp_rows(clock_ghz=1.5, wrap=2**62):
    """Three stamps 10 ms apart, from four multiprocessors whose counters start anywhere."""
    rows = np.zeros((3, 512, 2), np.int64)
    for row, slot in itertools.product(range(3), range(4)):
        rows[row, slot] = (slot * 10**12 + round(row * 1e7 * clock_ghz)) % wrap, 10**18 + row * 10**7
    return rows


def test_counters_that_stop_while_idle_are_no_clock():
    rows = stamp_rows()
    rows[2, 3, 0] -= 10**7
    assert stamps.intervals(rows, 1.0, 2e7) is None


def test_a_counter_at_a_timers_rate_is_no_clock():
    assert stamps.intervals(stamp_rows(clock_ghz=0.1), 1.0, 2e7) is None
    assert stamps.intervals(stamp_rows(clock_ghz=0.132), 1.0, 2e7) == [(10**7, 1_320_000)] * 2


def test_stamps_count_within_each_multiprocessor():
    rows = stamp_rows()
    rows[1, 2] = 0  # no block of the second stamp ran there
    assert stamps.intervals(rows, 1.0, 2e7) == [(10**7, 15 * 10**6)] * 2


@pytest.mark.parametrize(("rows", "tick_ns"), [(stamp_rows(wrap=2**20), 1), (stamp_rows(), 4), (stamp_rows() * 0, 1)])
def test_stamps_that_cannot_be_true_are_dropped(rows, tick_ns):
    assert stamps.intervals(rows, tick_ns, 2e7) is None


def test_tf32_does_not_pass_for_fp32_however_long_the_sum():
    assert tolerance(Gemm(8, 8, 2**17, "fp32"), "normal") < 1e-4
