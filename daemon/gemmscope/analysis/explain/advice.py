"""What to do after each verdict."""

from gemmscope.analysis.attribute.causes import Attribution
from gemmscope.analysis.attribute.differences import added_kernels
from gemmscope.analysis.attribute.pair import POWER_LIMIT, Pair
from gemmscope.analysis.attribute.rules import Reason
from gemmscope.analysis.explain.words import percent
from gemmscope.analysis.identity import Identity
from gemmscope.analysis.measure.arm import DRIVER
from gemmscope.model.recording import CPU
from gemmscope.model.summary import Verdict
from gemmscope.worker.protocol import BLOCKING

_BY_LIMITER = {
    "thermal": "Check the cooling: air flow, inlet temperature and the neighbouring cards.",
    "current": "The board's current limit holds the clock down; only a lighter load raises it.",
    "hardware": "Check the power supply and its cables: the board asked for the slowdown.",
    "clock_setting": "Look for a locked clock or a performance level that someone has set.",
    "ramp": "Warm the GPU up for longer before timing.",
    "memory_clock": "Look for a memory clock setting, or hot memory.",
}
_BY_LIBRARY = {
    "hipblaslt": "Pin the solutions of {} with HIPBLASLT_TUNING_OVERRIDE_FILE; `gemmscope tune --pin` writes one.",
    "rocblas": "Pin the solutions of {} with ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH; `gemmscope tune` can help.",
    "cublaslt": "cuBLASLt has no override file: use the version and workspace of {}, or pass its algorithm.",
    "miopen": "Use the tuning database of {}; `gemmscope miopen diff` compares two.",
}
_ANY_LIBRARY = "Use the same library version and settings as {}."
_PROFILERS = {"NVIDIA": "Nsight Compute", "AMD": "rocprof-compute"}
_CACHE = "Time the cache state that you will run in: operands from memory take longer, and draw more power."
ONE_KIND_OF_CARD = "To find a cause other than the card, measure both on one kind of card."
_RECORD_CYCLES = "Record cycles, as `gemmscope run` does on a GPU, to separate the clock from the work."
_BY_REASON = {
    Reason.ONE_TRIAL: "Record at least four trials of each arm, interleaved: one timing has no interval.",
    Reason.ACROSS_MARGIN: "Record more trials (raise the budget), or choose a margin clearly above or below this gap.",
    Reason.NEIGHBOUR: "Repeat on a GPU that nothing else uses.",
    Reason.NEIGHBOUR_UNCLEAR: "Repeat on a GPU that nothing else uses.",
    Reason.GPU_IDLE: "Replay a graph, or batch the calls, so that the GPU does not wait for the host.",
    Reason.HOST_BUSY: "Replay a graph, or batch the calls, so that the GPU does not wait for the host.",
    Reason.HOST_UNCLEAR: "Replay a graph in both arms, which takes the host out of the comparison.",
    Reason.MIXED_KERNELS: "Force one kernel in each arm, and compare those.",
    Reason.KERNEL_MINOR: "Compare the two in a profiler, which shows where the time goes.",
    Reason.CONFOUNDED: "Run both kernels under the same conditions and on the same data, to separate the causes.",
    Reason.GRID_UNCLEAR: "Record more trials: the effect of each change alone is not yet clear.",
    Reason.NO_CLOCK: _RECORD_CYCLES,
}
_MARK_REGION = "Time the work inside `with gemmscope.region():`, which counts its cycles and leaves start-up out."
_FOR_PROGRAMS = {
    Reason.ACROSS_MARGIN: "Launch more often, or time the work alone: with --pattern, or `gemmscope.region`.",
    Reason.GPU_IDLE: "Profile the host: start-up, data loading, or many small launches.",
    Reason.HOST_UNCLEAR: "Time the GPU's work alone, or compare the two in a profiler.",
    Reason.MIXED_KERNELS: "Run `gemmscope launches` with more launches, to find the choice that matters.",
    Reason.NO_CLOCK: "Keep the GPU busy for two seconds or more, where its sensors can be read. " + _MARK_REGION,
    Reason.CLOCK_UNPROVEN: _MARK_REGION,
}


def clock_advice(pair: Pair, whole_gap: bool) -> str | None:
    """Return the remedy for a lower clock, or None if the cause is different data."""
    if "device_name" in pair.differing:
        return ONE_KIND_OF_CARD
    if pair.limiter and pair.limiter.name in _BY_LIMITER:
        return _BY_LIMITER[pair.limiter.name]
    if POWER_LIMIT in pair.clock_reasons:
        return "Give both the same power limit."
    size = f" by {percent(pair.time.value)}" if whole_gap else ""
    if "regime" in pair.differing and pair.fast.regime == "burst":
        return f"Time the regime that you will run in: a burst overstates sustained throughput{size}."
    if "cache" in pair.differing and "data" not in pair.differing:
        return _CACHE
    return None if "data" in pair.differing else "Compare the data, the power limit and the temperature of the two."


def _data_advice(pair: Pair, whole_gap: bool) -> str:
    whose = "this GEMM's" if pair.slow.trials[0].problem.flop or not pair.slow.evidence.steady_loop else "its"
    size = f": {pair.fast.level('data')} overstates {whose} speed by {percent(pair.time.value)}"
    return f"Benchmark with the data that you will run on{size if whole_gap else ''}."


def _kernel_of(name: str) -> str:
    """Return the words for an arm's kernel. Some arms are named after theirs."""
    if name == "default":
        return "the default kernel"
    return name if name.removeprefix("kernel").isdigit() and not name.isdigit() else f"the kernel of {name}"


def _kernel_advice(pair: Pair, after_data: bool) -> str:
    if pair.fast.failed:
        return f"Do not use {_kernel_of(pair.fast.name)}: it is faster, but failed its check."
    if pair.tf32_arm:
        return (
            "Decide whether TF32's lower precision is enough, and set it the same in both: in PyTorch,"
            " torch.backends.cuda.matmul.allow_tf32."
        )
    if any(x.fallback for x in pair.changed_kernels(pair.slow)):
        return "Tune again, or repair the database: `gemmscope miopen audit` finds such entries."
    if libraries := {x.library for x in pair.changed_kernels(pair.fast)}:
        return " ".join(_BY_LIBRARY.get(x, _ANY_LIBRARY).format(pair.fast.name) for x in sorted(libraries)[:2])
    if "data" in pair.differing or not pair.data_known:
        return f"Choose between the kernels on {'that data' if after_data else 'the data that you will run on'}."
    return f"Use {_kernel_of(pair.fast.name)}, if your data is like this run's."


def _work_advice(pair: Pair) -> str:
    if pair.slow.sensed("other_processes"):
        return _BY_REASON[Reason.NEIGHBOUR]
    if added_kernels(pair.slow, pair.fast):
        return f"Remove the extra kernels of {pair.slow.name}, or fuse them with the others."
    if "cache" in pair.differing:
        return _CACHE
    if pair.identity is Identity.UNKNOWN and not pair.slow.launched:
        return "Record the kernels' names; if they are equal, compare the two in a profiler."
    card = str(pair.slow.level("device_name"))
    tool = next((f" such as {tool}" for maker, tool in _PROFILERS.items() if maker in card), "")
    if pair.neighbours_unseen:
        return f"Make sure that nothing else uses the GPU. If the gap stays, compare the two in a profiler{tool}."
    return f"Compare the two in a profiler{tool}: caches, layout or the code differ."


def _to_settle(pair: Pair, reason: Reason) -> str | None:
    """Return the next step if the reason alone decides it, and otherwise None."""
    timed = pair.slow.evidence
    if pair.conflict and reason is Reason.NO_CLOCK:
        return "Check the source of the clock: `gemmscope doctor` tests the cycle counts and the driver's reading."
    if reason is Reason.NO_CLOCK and pair.slow.level("device") == CPU and not any(pair.slow.kernels):
        if pair.slow.launched:
            return "No GPU was seen. If you expected one, run `gemmscope doctor`; or else use a CPU profiler."
        if timed.steady_loop:
            return "Compare the two in a profiler, which shows where the time goes."
    if reason is Reason.HOST_UNCLEAR and pair.slow.level("launch") == BLOCKING:
        return f"Take the wait for the GPU (as in .item() or a print) out of {pair.slow.name}, or profile both."
    if reason in _FOR_PROGRAMS and pair.slow.launched and not timed.placed:
        return _FOR_PROGRAMS[reason]
    if reason is not Reason.CLOCK_UNPROVEN:
        return _BY_REASON.get(reason)
    if not (timed.placed or timed.holds_waiting) and pair.slow.reuse is None and pair.limiter:
        return "Give the shape, which can show that the GEMM follows the clock; or count cycles with `gemmscope run`."
    from_driver = pair.split is not None and pair.split.source == DRIVER
    return _RECORD_CYCLES if from_driver else "Add an arm whose data makes the clock vary, such as normal."


def next_steps(result: Attribution) -> list[str]:
    pair, reason = result.pair, result.reason
    wrong = [arm.name for arm in (pair.baseline, pair.candidate) if arm.failed]
    if wrong and not (pair.fast.failed and reason.verdict in (Verdict.KERNEL_SELECTION, Verdict.BOTH)):
        return [f"Find out why the result of {' and '.join(wrong)} is wrong. Until then, the times mean little."]
    if step := _to_settle(pair, reason):
        remedy = _BY_LIMITER.get(result.limiter.name) if result.limiter and result.likely else None
        return [remedy, step] if remedy else [step]
    steps, about_data = [], False
    clock_too = reason is Reason.WORK and pair.split is not None and pair.split.clock.low > pair.margin
    if reason.verdict in (Verdict.POWER_MANAGEMENT, Verdict.BOTH) or clock_too:
        whole_gap = reason is Reason.CLOCK and not (pair.split and pair.split.work.beyond(pair.margin))
        remedy = clock_advice(pair, whole_gap)
        steps.append(remedy or _data_advice(pair, whole_gap))
        about_data = remedy is None
    if reason.verdict in (Verdict.KERNEL_SELECTION, Verdict.BOTH):
        steps.append(_kernel_advice(pair, about_data))
    if reason.verdict is Verdict.OTHER_WORK:
        steps.append(_work_advice(pair))
    return list(dict.fromkeys(steps))
