"""Composable Kernel's ckProfiler. It is row-major, so its A is our B and its M is our n."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gemmscope.external.records import Record
from gemmscope.jobs.benches.bench import DEFAULT, Call, Fill, Tool, of_gemm
from gemmscope.worker.problem import Gemm

_TYPES = {"fp32": 0, "fp16": 1, "bf16": 2}
_SPLIT_K = re.compile(r"split-k:([1-9]\d{0,3})")


class _CkProfiler(Tool[Gemm]):
    program, sweeps = "ckProfiler", True

    def objection(self, problem: Gemm) -> str | None:
        return "runs no batches" if problem.batch > 1 else super().objection(problem)

    def _leading(self, call: Call[Gemm]) -> list[object]:
        """Return the arguments that follow each operation's name."""
        gemm = call.problem
        a, b, c = gemm.layouts
        layout = 2 * (gemm.trans_b == "T") + (gemm.trans_a == "T")
        switches = int(call.check), call.fill.argument, 0, 1  # 0: print no tensors; 1: time the kernels
        return [_TYPES[gemm.dtype], layout, *switches, gemm.n, gemm.m, gemm.k, b.leading, a.leading, c.leading]

    def results(self, records: Sequence[Record], call: Call[Gemm]) -> list[Record]:
        named, seen = [], Counter[str | None]()
        for record in of_gemm(records, call.problem):
            seen[record.solution] += 1  # instances may share a name, but their order is fixed
            solution = f"{record.solution} #{seen[record.solution]}".removesuffix(" #1")
            # A check that passes prints nothing.
            correct = record.correct is not False if call.check else None
            named.append(replace(record, solution=solution, correct=correct))
        if call.kernel == DEFAULT or _SPLIT_K.fullmatch(call.kernel):
            return named
        return [x for x in named if re.search(rf"(?<!\d){re.escape(call.kernel)}(?!\d)", x.solution or "")]


class CkGemm(_CkProfiler):
    # Needs ROCm 6.1 or later. Older releases, whose fills differ, reject the iteration counts.
    name, dtypes = "ck-gemm", tuple(_TYPES)
    kernel_form, kernel_words = r"(?!(first|alternative)$|split-k).+", "default, or a part of an instance's name"

    def fills(self, problem: Gemm) -> dict[str, Fill]:
        # In some releases, ckProfiler's cast of 1 to bf16 gives the smallest denormal.
        ones = {} if problem.dtype == "bf16" else {"ones": Fill("0", "ones")}
        return {DEFAULT: Fill("2", "uniform in ±1"), **ones, "integers:5": Fill("1", "integers:5")}

    def arguments(self, call: Call[Gemm]) -> list[str]:
        return [*map(str, ("gemm", *self._leading(call), call.warm_ups, call.iterations))]


class CkGemmUniversal(_CkProfiler):
    name, dtypes = "ck-gemm-universal", ("fp16", "bf16")
    kernel_form = rf"{_SPLIT_K.pattern}|{CkGemm.kernel_form}"
    kernel_words = "default, split-k:N, or a part of an instance's name"

    def objection(self, problem: Gemm) -> str | None:
        if problem.m % 8 and not problem.n % 8:
            return "would swap m and n, as it does when only n is a multiple of 8"
        return super().objection(problem)

    def fills(self, problem: Gemm) -> dict[str, Fill]:
        return {
            DEFAULT: Fill("2", "uniform in ±0.5 or -1 to 2 in A, 0 to 1 in B", by_release=True),
            "zeros": Fill("0", "zeros"),
            "integers:1": Fill("1", "integers:1"),
        }

    def arguments(self, call: Call[Gemm]) -> list[str]:
        split_k = asked[1] if (asked := _SPLIT_K.fullmatch(call.kernel)) else -1  # -1 tries several values
        return [*map(str, ("gemm_universal", *self._leading(call), split_k, call.warm_ups, call.iterations, 0))]
