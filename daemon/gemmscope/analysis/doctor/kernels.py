"""Whether kernels give right results, have names, and can be forced."""

from collections.abc import Iterator

from gemmscope.analysis.doctor.figures import SEND, misleading
from gemmscope.model.checkup import Checkup, Diagnosis

# So many different kernels never run this much alike.
_SEVERAL, _ALIKE = 4, 1.005


def check_default(seen: Checkup) -> Iterator[Diagnosis]:
    if not seen.kernels[0]["correct"]:
        remedy = f"The library or our check is wrong on this card, so runs will call their results wrong. {SEND}"
        yield misleading("result", "PyTorch's own GEMM failed the check of its result", remedy)


def check_forcing(seen: Checkup) -> Diagnosis:
    forced, remedy = seen.kernels[1:], "Experiments on data still run. For kernels, try a newer PyTorch."
    if not forced:
        return Diagnosis("kernel forcing", False, seen.faults.get("forcing") or "the library offered none", remedy)
    if wrong := sum(not x["correct"] for x in forced):
        return Diagnosis("kernel forcing", False, f"{wrong} of {len(forced)} candidates gave a wrong result", remedy)
    column = "cycles" if all(x["cycles"] for x in forced) else "time_us"
    costs = [x[column] for x in forced]
    if len(forced) >= _SEVERAL and max(costs) <= _ALIKE * min(costs):
        detail = f"all {len(forced)} candidates took equally long, as if one kernel ran for each"
        return misleading("kernel forcing", detail, f"Distrust `kernels`, `tune` and forced arms. {SEND}")
    return Diagnosis("kernel forcing", True, f"{len(forced)} candidates ran and passed their check")


def check_names(seen: Checkup) -> Diagnosis:
    identities, forced = [(x["kernel"], x["solution"]) for x in seen.kernels], len(seen.kernels) - 1
    if unnamed := sum(not name for name, _ in identities):
        detail = f"{unnamed} of {len(identities)} kernels have no name"
        return Diagnosis("kernel names", False, detail, f"A change of kernel may stay inconclusive. {SEND}")
    if forced >= _SEVERAL and len(set(identities[1:])) == 1:
        detail = f"all {forced} candidates have one name and solution"
        return misleading("kernel names", detail, f"A change of kernel would be blamed on something else. {SEND}")
    return Diagnosis("kernel names", True, f"every kernel has one; different kernels: {len(set(identities))}")
