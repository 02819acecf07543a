"""hipblaslt-bench, from ROCm 6.1 on."""

from collections.abc import Sequence

from gemmscope.external.records import Record
from gemmscope.jobs.benches.bench import ALTERNATIVE, DEFAULT, HPL, Call, Fill, Tool, blas_flags, judged, of_gemm
from gemmscope.worker.problem import Gemm

_COMPUTE = {"fp64": "f64_r", "tf32": "xf32_r"}
_CANDIDATES = 8


class HipblasltBench(Tool[Gemm]):
    name = program = "hipblaslt-bench"
    kernel_form, kernel_words = r"default|alternative|0|[1-9]\d{0,9}", "default, alternative or a solution index"

    def fills(self, problem: Gemm) -> dict[str, Fill]:
        narrow = problem.dtype in ("fp16", "bf16")
        integers = Fill("rand_int", "integers:2" if narrow else "integers 1 to 10, alternating in sign in B")
        return {
            DEFAULT: HPL,
            "zeros": Fill("zero", "zeros"),
            "normal": Fill("norm_dist", "normal"),
            "uniform": Fill("uniform_01", "uniform"),
            **({"integers:2": integers} if narrow else {}),
            "rand_int": integers,
            "trig_float": Fill("trig_float", "sine in A, cosine in B"),
            "special": Fill("special", "65280 in A, 6.08e-5 in B"),
        }

    def arguments(self, call: Call[Gemm]) -> list[str]:
        gemm = call.problem
        choice = {DEFAULT: [], ALTERNATIVE: ["--requested_solution", str(_CANDIDATES)]}
        return [
            *blas_flags(call),
            *("--transA", gemm.trans_a, "--transB", gemm.trans_b, "--compute_type", _COMPUTE.get(gemm.dtype, "f32_r")),
            *choice.get(call.kernel, ["--algo_method", "index", "--solution_index", call.kernel]),
            "--print_kernel_info",
            *(["--verify"] if call.check else []),
        ]

    def results(self, records: Sequence[Record], call: Call[Gemm]) -> list[Record]:
        timed = [judged(record, call.problem) for record in of_gemm(records, call.problem)]
        return [record for record in timed if call.kernel in (DEFAULT, ALTERNATIVE, record.solution)]
