"""The tables of arms, as cells of text. A dash is unknown."""

from collections.abc import Mapping, Sequence

from gemmscope.model.summary import ArmSummary
from gemmscope.report.text import fixed, number, paragraph, time_unit

Columns = dict[str, list[str]]
TIME, CYCLES = "µs ms s", "kcycles Mcycles"  # one of each is present
SHORT = f"{TIME} TFLOP/s MHz W"
LEGEND = {
    "arm": "one of the things compared",
    "trials": "how often it was timed, in turn with the others",
    "pJ/FLOP": "the energy of one floating-point operation, in picojoules",
    "mJ": "the energy of one call, in millijoules",
    "kcycles": "thousands of GPU clock cycles for one call, which is the work whatever the clock",
    "Mcycles": "millions of GPU clock cycles for one call, which is the work whatever the clock",
    "limited": "the share of the time in which the driver reported a limit on the clock",
    "r(clock)": "the correlation of throughput with the clock, within trials",
    "sensitivity": "1 if throughput follows the clock, and 0 if it does not depend on it",
    "error": "the relative error of the result",
}


def legend(*headings: str) -> list[str]:
    """Return lines that explain those of the headings that need it."""
    entries = (f"{name}: {meaning}." for name, meaning in LEGEND.items() if name in headings)
    return [line for entry in entries for line in paragraph(entry, hanging="  ")]


def short(arms: Sequence[ArmSummary]) -> Columns:
    """Return the few columns of a short answer."""
    return pick(columns(arms), SHORT + " error" * any(arm.correct is False for arm in arms))


def _error(arm: ArmSummary) -> str:
    size = fixed(arm.error, ".0e")
    return f"FAILED {size}".removesuffix(" -") if arm.correct is False else size


def columns(arms: Sequence[ArmSummary]) -> Columns:
    """Return the cells, by heading."""
    unit, unit_us = time_unit(arm.time_us for arm in arms)
    cycles, per = ("kcycles", 1e3) if unit == "µs" else ("Mcycles", 1e6)
    return {
        "trials": [str(arm.trials) for arm in arms],
        unit: [number(arm.time_us / unit_us) for arm in arms],
        "TFLOP/s": [number(arm.tflops) for arm in arms],
        "MHz": [fixed(arm.core_mhz, ".0f") for arm in arms],
        "W": [fixed(arm.power_w, ".0f") for arm in arms],
        "°C": [fixed(arm.temp_c, ".0f") for arm in arms],
        "pJ/FLOP": [number(arm.energy_pj_per_flop, 3) for arm in arms],
        "mJ": [number(None if arm.tflops else arm.energy_mj) for arm in arms],
        cycles: [number(arm.cycles and arm.cycles / per) for arm in arms],
        "limited": [fixed(arm.limited_share, ".0%") for arm in arms],
        "r(clock)": [fixed(arm.throughput_clock_correlation, ".2f") for arm in arms],
        "sensitivity": [fixed(arm.clock_sensitivity, ".2f") for arm in arms],
        "error": [_error(arm) for arm in arms],
    }


def pick(cells: Mapping[str, list[str]], headings: str) -> Columns:
    """Return those of the headings, given between spaces, under which anything is known."""
    return {name: cells[name] for name in headings.split() if set(cells.get(name, ())) - {"-"}}
