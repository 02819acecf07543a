"""What both ends of the pipe agree on."""

import re

# Starts every reply, to set it apart from whatever a launcher prints.
MARKER = "@gemmscope "
CHECKS = ("contents", "result")  # what `prepare` can look at; each takes longer than a burst
BLOCKING = "blocking"  # the `launch` of a function that waits for the GPU, whose idle time is then unknown
# Between the kernels of one function, and likewise between their launches. No mangled name holds it.
KERNEL_SEPARATOR = " | "


def alike_but_for_helpers(first: str, second: str) -> bool:
    """Return whether one is hipBLASLt's name of a kernel, and the other a profiler's, which adds those of a split."""
    return any("Cijk_" in a and a != b and a in b.split("+") for a, b in ((first, second), (second, first)))


class RefusedError(Exception):
    """The request cannot be met as it was asked; the user can change it."""


class NoGpuError(Exception):
    """This interpreter cannot reach a GPU; another one may."""


def split_of(solution_name: str) -> int | None:
    """Return the parts into which a hipBLASLt solution splits K, which its kernel's name does not say."""
    split = re.search(r"_GSU([1-9]\d{0,8})(?:_|$)", solution_name)
    return int(split[1]) if split else None
