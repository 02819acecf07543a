"""The figures that the summary gives for each arm."""

from collections.abc import Sequence

from gemmscope.analysis import sensitivity
from gemmscope.analysis.arm import DRIVER, NO_CLOCK, ON_CHIP, Arm
from gemmscope.analysis.interval import mean
from gemmscope.model.summary import ArmSummary

_FACTORS = ("data", "kernel", "cache", "launch", "regime", "setup", "device")


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _level(arm: Arm, factor: str) -> str | None:
    columns = ("kernel_asked", "kernel", "solution") if factor == "kernel" else (factor,)
    return next((level for column in columns if (level := arm.level(column))), None)


def varied_factors(arms: Sequence[Arm]) -> list[str]:
    return [factor for factor in _FACTORS if len({_level(arm, factor) for arm in arms}) > 1]


def figures(arm: Arm, varied: Sequence[str]) -> ArmSummary:
    problem = arm.trials[0].problem
    source = next(iter(arm.clock_sources), NO_CLOCK)
    clock_mhz = correlation = slope = None
    if source != NO_CLOCK:
        clock_mhz, points = arm.clock_mhz(source), arm.points(source)
        correlation = sensitivity.correlation(points, sensitivity.MIN_SWING)
        slope = sensitivity.slope(points, source == ON_CHIP)
    both_clocks = len(arm.clock_sources) == 2
    power_w, busy = arm.sensed("power_w"), mean(arm.share("gpu_busy_ns"))
    return ArmSummary(
        name=arm.name,
        problem=arm.group,
        device=arm.level("device"),
        device_name=arm.level("device_name"),
        factors={factor: level for factor in varied if (level := _level(arm, factor))},
        trials=len(arm.trials),
        time_us=float(f"{arm.time_ns / 1e3:.6g}"),
        tflops=_rounded(problem.flop and problem.flop / arm.time_ns / 1e3),
        cycles=_rounded(clock_mhz * arm.time_ns / 1e3 if clock_mhz and source == ON_CHIP else None),
        core_mhz=_rounded(clock_mhz),
        clock_source=source,
        driver_clock_bias=_rounded(arm.clock_mhz(DRIVER) / arm.clock_mhz(ON_CHIP) - 1 if both_clocks else None),
        power_w=_rounded(power_w),
        power_limit_w=_rounded(arm.sensed("power_limit_w")),
        temp_c=_rounded(arm.sensed("temp_c")),
        energy_pj_per_flop=_rounded(power_w * arm.time_ns * 1e3 / problem.flop if power_w and problem.flop else None),
        limited_share=_rounded(arm.sensed("limited")),
        gpu_idle_share=_rounded(None if busy is None else max(0.0, 1 - busy)),
        throughput_clock_correlation=_rounded(correlation),
        clock_sensitivity=_rounded(slope.sensitivity.value if slope else None),
        regime=arm.regime,
        lead_in_s=round(arm.lead_in_s, 3),
        period_s=_rounded(arm.period_s),
        kernel=arm.level("kernel"),
        solution=arm.level("solution"),
        zero_share=_rounded(mean(list(arm.levels("zero_share")))),
        bit_density=_rounded(mean(list(arm.levels("bit_density")))),
        error=_rounded(max(arm.levels("error"), default=None)),
        correct=all(arm.levels("correct")) if arm.levels("correct") else None,
    )
