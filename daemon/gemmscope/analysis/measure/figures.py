"""The figures that the summary gives for each arm."""

from collections import Counter
from collections.abc import Sequence
from typing import overload

from gemmscope.analysis.identity import LoggedKernel
from gemmscope.analysis.measure import sensitivity
from gemmscope.analysis.measure.arm import DRIVER, NO_CLOCK, ON_CHIP, Arm
from gemmscope.analysis.measure.interval import contrast, mean
from gemmscope.analysis.measure.kernel_log import KernelLog, Site, kernel_of, site_of
from gemmscope.analysis.measure.profile import Profile
from gemmscope.analysis.measure.sensors import LIMITERS
from gemmscope.model.summary import ArmSummary, Cause, KernelLoad, Logged

_LOGGED_SITES = 50  # a summary must fit in a message; the recording has them all


@overload
def rounded(value: float) -> float: ...
@overload
def rounded(value: float | None) -> float | None: ...
def rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _level(arm: Arm, factor: str) -> str | None:
    columns = ("kernel_asked", "kernel", "solution") if factor == "kernel" else (factor,)
    return next((level for column in columns if (level := arm.level(column))), None)


def varied_factors(arms: Sequence[Arm]) -> list[str]:
    names = dict.fromkeys(["data", "kernel", *(name for arm in arms for name in arm.factors)])
    del names["device_name"]  # it has a key of its own
    return [factor for factor in names if len({_level(arm, factor) for arm in arms}) > 1]


def _logged(log: KernelLog) -> list[Logged]:
    calls = Counter[tuple[Site, LoggedKernel]]()
    for choice in (choice for trial in log.trials for choice in trial):
        calls[site_of(choice), kernel_of(choice)] += choice.calls or 1
    return [
        Logged(x.library, site.label, x.solution, x.name, x.fallback, trials, round(calls[site, x] / trials, 1))
        for site in log.heaviest_first()[:_LOGGED_SITES]
        for x, trials in Counter(x for pick in log.picks[site] for x in sorted(pick, key=str)).most_common()
    ]


def _loads(profile: Profile, step_ns: float) -> list[KernelLoad]:
    return [
        KernelLoad(
            *(x.launch.name, x.launch.kind, x.launch.operator, x.problem and x.problem.label, x.launch.shapes),
            calls=round(x.calls, 3),
            us=round(x.time_ns / 1e3, 3),
            share=round(x.time_ns / step_ns, 6),
            tflops=rounded(x.tflops),
        )
        for x in profile.heaviest[:_LOGGED_SITES]
    ]


def figures(arm: Arm, varied: Sequence[str], abnormal: list[Cause] | None = None) -> ArmSummary:
    problem = arm.trials[0].problem
    source = next(iter(arm.clock_sources), NO_CLOCK)
    clock_mhz = correlation = slope = None
    if source != NO_CLOCK:
        clock_mhz, points = arm.clock_mhz(source), arm.points(source)
        correlation = sensitivity.correlation(points, sensitivity.MIN_SWING)
        slope = sensitivity.slope(points, source == ON_CHIP)
    both_clocks = len(arm.clock_sources) == 2
    power_w, busy = arm.sensed("power_w"), mean(arm.busy_share())
    if arm.profile:  # by steps, as its time is
        busy_ns = arm.profile.time_ns - float(arm.profile.idle_ns.mean())
        busy = busy_ns / (arm.untraced_step_ns or arm.profile.time_ns)
    limited = arm.sensed("limited")
    limiter_shares = {name: round(share, 3) for name in LIMITERS if (share := arm.sensed(name))}
    return ArmSummary(
        name=arm.name,
        problem=arm.group,
        device=arm.level("device"),
        device_name=arm.level("device_name"),
        factors={factor: level for factor in varied if (level := _level(arm, factor))},
        trials=len(arm.trials),
        time_us=rounded(arm.time_ns / 1e3),
        tflops=rounded(problem.flop and problem.flop / arm.time_ns / 1e3),
        cycles=rounded(clock_mhz * arm.time_ns / 1e3 if clock_mhz and source == ON_CHIP else None),
        core_mhz=rounded(clock_mhz),
        clock_source=source,
        driver_clock_bias=rounded(arm.clock_mhz(DRIVER) / arm.clock_mhz(ON_CHIP) - 1 if both_clocks else None),
        power_w=rounded(power_w),
        power_limit_w=rounded(arm.sensed("power_limit_w")),
        temp_c=rounded(arm.sensed("temp_c")),
        energy_pj_per_flop=rounded(power_w * arm.time_ns * 1e3 / problem.flop if power_w and problem.flop else None),
        limited_share=rounded(limited),
        gpu_idle_share=rounded(None if busy is None else max(0.0, 1 - busy)),
        throughput_clock_correlation=rounded(correlation),
        clock_sensitivity=rounded(slope.sensitivity.value if slope else None),
        regime=arm.regime,
        lead_in_s=round(arm.lead_in_s, 3),
        period_s=rounded(arm.period_s),
        kernel=arm.level("kernel"),
        solution=arm.level("solution"),
        zero_share=rounded(mean(list(arm.levels("zero_share")))),
        bit_density=rounded(mean(list(arm.levels("bit_density")))),
        error=rounded(max(arm.levels("error"), default=None)),
        correct=all(arm.levels("correct")) if arm.levels("correct") else None,
        timing=arm.evidence.name,
        logged=_logged(arm.log),
        time_uncertainty=rounded(contrast([(1, arm.log_time - arm.log_time.mean())], arm.bias).ratio().half_width),
        mem_mhz=rounded(arm.sensed("mem_mhz")),
        limiter_shares=None if limited is None else limiter_shares,
        other_processes=rounded(arm.sensed("other_processes")),
        peak_share=rounded(arm.card.peak_share(problem, arm.time_ns)),
        max_core_mhz=arm.card.max_core_mhz,
        default_power_limit_w=arm.card.default_power_limit_w,
        abnormal=abnormal,
        steps=len(arm.profile) if arm.profile else None,
        kernels=_loads(arm.profile, arm.untraced_step_ns or arm.profile.time_ns) if arm.profile else None,
        tracing_cost=rounded(arm.tracing_cost),
        energy_mj=rounded(power_w * arm.time_ns / 1e6 if power_w and arm.evidence.steady_loop else None),
    )
