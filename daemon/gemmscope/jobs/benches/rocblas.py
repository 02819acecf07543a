"""rocblas-bench, through gemm_ex: plain gemm would ignore a solution index."""

from collections.abc import Sequence
from dataclasses import replace

from gemmscope.external.records import Record
from gemmscope.jobs.benches.bench import DEFAULT, HPL, LARGEST_INDEX, Call, Fill, Tool, blas_flags, judged, of_gemm
from gemmscope.worker.problem import Gemm

_DECOY_SIZE = 64


class RocblasBench(Tool[Gemm]):
    name = program = "rocblas-bench"
    dtypes = ("fp64", "fp32", "fp16", "bf16")  # asked for tf32, it may run fp32 and not say so
    # 0 and -1 select the default, and rocBLAS reserves the indices down to -10.
    kernel_form = r"default|[1-9]\d{0,9}|-(?!10$)[1-9]\d{1,9}"
    kernel_words = "default, or a solution index above 0 or below -10"
    naming_variables = {"TENSILE_DB": "0x8000"}  # noqa: RUF012

    def fills(self, problem: Gemm) -> dict[str, Fill]:
        integers = Fill("rand_int", "integers 1 to 10, alternating in sign in B")
        if problem.dtype in ("fp16", "bf16"):
            integers = Fill("rand_int", "integers 1 to 10, or -2 to 2", by_release=True)
        return {
            DEFAULT: HPL,
            "zeros": Fill("zero", "zeros"),
            "rand_int": integers,
            "trig_float": Fill("trig_float", "cosine in A, sine in B"),
            "denorm": Fill("denorm", "65280 in A, 65280 or 6.08e-5 in B", by_release=True),
        }

    def arguments(self, call: Call[Gemm]) -> list[str]:
        gemm = call.problem
        return [
            *("-f", "gemm_strided_batched_ex" if gemm.batch > 1 else "gemm_ex", *blas_flags(call)),
            *("--transposeA", gemm.trans_a, "--transposeB", gemm.trans_b),
            *("--compute_type", "f64_r" if gemm.dtype == "fp64" else "f32_r"),
            *([] if call.kernel == DEFAULT else ["--algo", "1", "--solution_index", call.kernel]),
            *(["-v", "1"] if call.check else []),
        ]

    def decoy(self, call: Call[Gemm]) -> Call[Gemm] | None:
        # rocblas-bench does not print its release. A release that supports negative indices rejects this unused one.
        small = Gemm(_DECOY_SIZE, _DECOY_SIZE, _DECOY_SIZE, call.problem.dtype)
        return replace(call, problem=small, kernel=str(-LARGEST_INDEX)) if call.kernel.startswith("-") else None

    def results(self, records: Sequence[Record], call: Call[Gemm]) -> list[Record]:
        # rocblas-bench prints no index. Its timed loop ignores errors, so only the check shows that the solution ran.
        pinned = None if call.kernel == DEFAULT else call.kernel
        return [replace(judged(record, call.problem), solution=pinned) for record in of_gemm(records, call.problem)]
