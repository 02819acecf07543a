"""Pairs of the programs in tests/programs whose cause is known, for benchmarks/program_causes.py and its recordings."""

from typing import NamedTuple


class Case(NamedTuple):
    commands: tuple[str, str]
    verdict: str | None  # None where nothing was planted
    part: str | None = None


CLOCK, KERNEL = ("power_management", "clock"), ("kernel_selection", "kernel_selection")
IDLE, ADDED = ("launch_overhead", "idle"), ("other_work", "added_work")
CASES = {
    "again": Case(("decoder.py", "decoder.py again"), None),
    "quiet": Case(("decoder.py", "decoder.py quiet"), *CLOCK),
    "attention": Case(("decoder.py", "decoder.py attention"), *KERNEL),
    "vocab": Case(("decoder.py", "decoder.py vocab"), *KERNEL),
    "stall": Case(("decoder.py", "decoder.py stall"), *IDLE),
    "upcast": Case(("decoder.py", "decoder.py upcast"), *ADDED),
    "quiet-upcast": Case(("decoder.py quiet", "decoder.py upcast"), *CLOCK),
    "triton-data": Case(("triton_matmul.py ones 128x256", "triton_matmul.py normal 128x256"), *CLOCK),
    "triton-tiles": Case(("triton_matmul.py normal 128x256", "triton_matmul.py normal 128x128"), *KERNEL),
    "mm-integers": Case(("matmul.py integers bf16 1500", "matmul.py normal bf16 1500"), *CLOCK),
    "cublas-data": Case(("cublas_data.cu constant", "cublas_data.cu random"), *CLOCK),
    # These three were written after the rules.
    "training": Case(("training.py", "training.py recompute"), *ADDED),
    "decoding": Case(("decoding.py", "decoding.py host-sampling"), *IDLE),
    "convolution": Case(("convolution.py", "convolution.py exact"), *KERNEL),
}


def is_right(case, comparison):
    if not case.verdict:
        return {comparison["verdict"], comparison["likely"]} <= {"no_difference", "inconclusive", None}
    found = comparison["verdict"], comparison["parts"][0]["part"], comparison["clock_source"]
    return found == (case.verdict, case.part, "on_chip")
